"""What a workload makes of the host's request."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flopgrid.model.messages import Facts, Proof
from flopgrid.model.outcomes import WrongResultError

from ..backends.base import Backend
from ..timing import Loop

if TYPE_CHECKING:
    from ..fresh import FreshCalls


@dataclass
class Job:
    loop: Loop
    check: Callable[[], Proof]  # proves the loop's last result, or raises
    facts: Facts
    compiled: bool = False
    large: bool = True  # worth a full garbage collection afterwards
    first_check: Callable[[], Proof] | None = None  # in place of `check`, once. Without it, the workload has made that
    close: Callable[[], None] = lambda: None
    awaited: bool = True  # False where the result is a host array, which cannot be pending
    fresh: FreshCalls | None = None  # takes the samples in place of the loop


def read_back(backend: Backend, result: Any, dtype: str) -> None:
    """Frameworks narrow types and fall back to the CPU without a word, so ask the result itself."""
    if (found := backend.type_of(result)) != dtype:
        raise WrongResultError(f"the result has type {found}, not {dtype}")
    if (found := backend.device_of(result)) != backend.config.device:
        raise WrongResultError(f"the result was computed on {found}, not on {backend.config.device}")
