"""Defines the job that a workload builds from the host's request, and the refusals that the workloads share.

A request asks for the plain call, which is what the framework's documentation has you write, or names an alternative to
it as its `variant`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from flopgrid.model.messages import CheckResult, Facts, Prepare
from flopgrid.model.outcomes import NoSpeedError, UnsupportedError, one_line

from ..backends.base import Backend
from ..fresh import FreshCalls
from ..timing import Loop

# XLA says this when it has no kernel, as for 16-bit products that it has folded into a loop.
_XLA_HAS_NO_KERNEL = "Algorithm not supported"


@dataclass
class Job:
    """A job is one call that is ready to be timed, with the checks of its result."""

    loop: Loop
    check: Callable[[], CheckResult]  # It checks the loop's last result, and raises if that is wrong.
    facts: Facts
    compiled: bool = False  # If so, the first call's extra time is reported as compiling.
    large: bool = True  # If so, its memory is worth a full garbage collection.
    # This takes the place of `check`, once. If it is None, the workload has made the first check or needs none.
    first_check: Callable[[], CheckResult] | None = None
    close: Callable[[], None] = lambda: None
    awaited: bool = True  # It is False where the result is a host array, which cannot be pending.
    fresh: FreshCalls | None = None  # If it is set, it takes the samples in place of the loop.


def refuse_new_values(backend: Backend, request: Prepare) -> None:
    """Raise UnsupportedError if every call needs new operands, and the backend builds B into its graph."""
    if backend.bakes_weights and request.new_values:
        raise UnsupportedError(
            f"a race with a function has a new B in each call, and in {backend.name} B is a constant"
        )


def chosen(request: Prepare, names: Sequence[str]) -> str:
    """Return the name of the call that the request asks for. The first of `names` is the plain call's."""
    if request.variant not in ("", *names):
        raise UnsupportedError(f"this {request.kind} has no call named {request.variant}")
    return request.variant or names[0]


@contextmanager
def declining(backend: Backend, request: Prepare) -> Iterator[None]:
    """Turn the errors by which a framework declines a call into UnsupportedError.

    An alternative that raises any error is only dropped, unless the error may have spoilt a device's context.
    """
    try:
        yield
    except Exception as error:
        if _XLA_HAS_NO_KERNEL in str(error):
            raise UnsupportedError(f"XLA cannot compile this shape here: {one_line(error)}") from error
        was_not_launched = isinstance(error, (NotImplementedError, ValueError)) or "No available kernel" in str(error)
        is_harmless = backend.config.on_cpu or was_not_launched
        if request.variant and is_harmless and not isinstance(error, NoSpeedError):
            raise UnsupportedError(one_line(error)) from error
        raise
