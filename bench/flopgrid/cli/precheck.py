"""Checks the options of `make bench` before .venv exists, so that a mistake costs no install.

Only the standard library is at hand. What needs another library is passed over here, and checked by the real run.
"""

from __future__ import annotations

import argparse
import sys

from flopgrid.cli import options
from flopgrid.cli.main import parse
from flopgrid.devices.detect import detect
from flopgrid.display.remarks import complain
from flopgrid.errors import FlopgridError, UnavailableError, UsageError
from flopgrid.runtimes.interpreter import inspect
from flopgrid.spec.load import read_options


def _devices(args: argparse.Namespace) -> tuple[str, ...]:
    """Return the names of the devices that the run asks for."""
    try:
        return options.spec_from(args).devices
    except ImportError:  # Reading a spec file needs a library, so only the flags can be read.
        named: tuple[str, ...] = read_options(options.spec_options(args)).get("devices", ())
        return named


def _require_usable(python: str) -> None:
    try:
        inspect(python)
    except UnavailableError as error:
        raise UsageError(str(error)) from None


def precheck(words: list[str]) -> int:
    """Check a `run` command line. Return 0, or print the mistake and return its exit code."""
    try:
        _, args = parse(words)
        if args.python:
            _require_usable(args.python)
        if args.resume:
            return 0
        names = _devices(args)
        devices = [] if args.dry_run or args.hosts else detect(names)
        if devices and all(device.problem for device in devices):
            raise UnavailableError(f"{devices[0].id} is unavailable: {devices[0].problem}")
    except ImportError:  # Reading a hosts file needs a library. The real run will check it.
        pass
    except FlopgridError as error:
        complain(error)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(precheck(sys.argv[1:]))
