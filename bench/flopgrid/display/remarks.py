"""What is said beside the data, on standard error."""

import sys

from flopgrid.display import escape


def tell(text: str) -> None:
    print(escape.terminal(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    tell(f"Warning: {text.removesuffix('.')}.")
