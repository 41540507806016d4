import sys

from flopgrid.cli.main import main

sys.exit(main())
