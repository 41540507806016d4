"""How a cell can end."""

from __future__ import annotations

import textwrap
from typing import Literal

Status = Literal["ok", "unsupported", "unavailable", "too_slow", "out_of_memory", "wrong_result", "failed"]
FAULTS = ("wrong_result", "failed")
# Where one gap must speak for several: a fault first, then the nearest miss.
STATUSES_BY_WEIGHT = (*FAULTS, "too_slow", "out_of_memory", "unavailable", "unsupported")

# A code beside the reason, where a status has causes that are treated differently. Nothing reads a reason's wording.
#   timeout  one request took, or would take, longer than the spec allows
#   budget   the plan left it out, as a size that the kernel is too slow for
#   crash    the worker died
#   restart  the framework fixes a setting for the life of its process, and this case needs another value
#   import   the framework could not be imported. This one is never stored
Cause = Literal["", "timeout", "budget", "crash", "restart", "import"]


class NoSpeedError(Exception):
    """A cell's end, with any status but `ok`."""

    def __init__(self, status: Status, reason: str, cause: Cause = "") -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.cause = cause


class UnsupportedError(NoSpeedError):
    def __init__(self, reason: str) -> None:
        super().__init__("unsupported", reason)


class MissingError(NoSpeedError):
    def __init__(self, reason: str) -> None:
        super().__init__("unavailable", reason)


class TooSlowError(NoSpeedError):
    def __init__(self, reason: str, cause: Cause = "timeout") -> None:
        super().__init__("too_slow", reason, cause)


class WrongResultError(NoSpeedError):
    def __init__(self, reason: str) -> None:
        super().__init__("wrong_result", reason)


class RestartError(NoSpeedError):
    def __init__(self, reason: str) -> None:
        super().__init__("failed", reason, "restart")


def one_line(error: BaseException, most: int = 300) -> str:
    """A library's message, which may run to pages, as part of a reason."""
    return textwrap.shorten(str(error), most, placeholder=" ...", break_on_hyphens=False)
