"""Prints remarks, warnings and errors on standard error, so that they stay out of the data."""

import sys

from flopgrid.display import escape
from flopgrid.errors import FlopgridError


def tell(text: str) -> None:
    print(escape.terminal(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    tell(f"Warning: {text.removesuffix('.')}.")


def complain(error: object) -> None:
    """Print an error as a sentence.

    One that ends with a command or a path gets no full stop, since the user would copy that with it.
    """
    text = str(error)
    ends_with_a_command = isinstance(error, FlopgridError) and bool(error.next_command)
    ends_with_a_path = "/" in text.rpartition(" ")[2]
    needs_no_stop = ends_with_a_command or ends_with_a_path or text.endswith((".", "?"))
    tell(f"flopgrid: {text}" if needs_no_stop else f"flopgrid: {text}.")
