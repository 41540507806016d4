"""Errors that are shown to the user as a message, with no traceback."""


class FlopgridError(Exception):
    """Something went wrong that the user can fix. The message names the cause and the fix."""

    exit_code = 1


class UsageError(FlopgridError):
    """A bad option, spec or input file."""

    exit_code = 2


class UnavailableError(FlopgridError):
    """A device, framework or runtime cannot be had here."""
