"""Errors that are shown to the user as a message, with no traceback."""

from collections.abc import Callable

# A function that shows the user a note or a warning. Code that must not print by itself is handed one.
Say = Callable[[str], None]


class FlopgridError(Exception):
    """Something went wrong that the user can fix. The message names the cause and the fix."""

    exit_code = 1

    def __init__(self, message: str, *, next_command: str = "") -> None:
        """`next_command` is one for the user to paste. It is shown after the message and a colon."""
        super().__init__(f"{message}: {next_command}" if next_command else message)
        self.message = message
        self.next_command = next_command


class UsageError(FlopgridError):
    """A bad option, spec or input file."""

    exit_code = 2


class UnavailableError(FlopgridError):
    """A device, framework or runtime cannot be had here."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output  # all that a failed installer printed, without credentials
