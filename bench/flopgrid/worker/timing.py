"""The one timing loop, and the checks that it timed real work."""

from __future__ import annotations

import gc
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from time import perf_counter
from typing import TYPE_CHECKING, Any

from flopgrid.model.outcomes import WrongResultError

if TYPE_CHECKING:
    from .backends.base import Backend

_SLOW_CALL_S = 0.05  # a call this long needs no call to wake the caches
_OUTLASTS_SETTLING = 10  # a call that takes this many times as long as a card's clock does to settle needs no others
_LONG_CALL_S = 1.0  # on a CPU, a call this long is too dear to repeat for anything but its rounds
WARM_UP_S = 0.05  # the most. Longer calls need none: a turn begins with one that is not recorded
_MOST_CALLS = 100_000  # in one sample
_STILL_FALLING = 0.97  # a sample over the best before it


def outputs(result: Any) -> tuple[Any, ...]:
    """A call gives an array, or a tuple of them."""
    return result if type(result) is tuple else (result,)


class Loop:
    """Calls one function on operands that are already on the device, keeps the result, and waits for it."""

    def __init__(
        self,
        backend: Backend,
        call: Callable[..., Any],
        operands: Sequence[tuple[Any, ...]],
        calls_in_one: int = 1,
        in_turn: Iterator[tuple[Any, ...]] | None = None,
    ) -> None:
        """Where the function makes `calls_in_one` calls, all counts and times here are still of those calls.
        `in_turn` is a cycle of the operands that other loops share."""
        self.calls_in_one = calls_in_one
        self.backend = backend
        self.call = call
        self.copies = operands
        self.operands = in_turn or cycle(operands)
        self.least_s = math.inf  # of any call so far
        self.result: Any = None
        self.calls = 1  # per sample
        self.first_call_s = self.call_s = self.time(1)

    def time(self, calls: int, events: list[float] | None = None) -> float:
        """Seconds per call by the host's clock. Where the device has a clock, its reading is added to `events`."""
        call, result, self.result = self.call, self.result, None
        batch = list(islice(self.operands, math.ceil(calls / self.calls_in_one)))
        calls = len(batch) * self.calls_in_one
        stop = self.backend.start_events() if events is not None else None
        collecting = gc.isenabled()
        gc.disable()
        try:
            start = perf_counter()
            for operands in batch:
                result = call(*operands)
            on_device = stop() if stop else 0.0
            self.backend.wait(result)
            elapsed = perf_counter() - start
        finally:
            if collecting:
                gc.enable()
        self.result = result
        self.least_s = min(self.least_s, elapsed / calls)
        if stop and events is not None:
            events.append(on_device / calls)
        return elapsed / calls

    def sample(self) -> float:
        """One sample. Short calls are batched, so that the clock and the wait are a negligible part of it."""
        self.call_s = self.time(self.calls)
        self.calls = max(1, min(math.ceil(self.backend.sample_s / self.call_s), 10 * self.calls, _MOST_CALLS))
        return self.call_s

    @property
    def is_long(self) -> bool:
        return self.call_s > _LONG_CALL_S and self.backend.config.on_host

    def warm_up(self, compiled: bool = False) -> None:
        """Sample until times stop falling. A short batch reads slow, so that also brings it to its length."""
        if self.is_long and not compiled:  # then the first call was all the kernel's own time
            return
        deadline, seen = perf_counter() + WARM_UP_S, [self.sample()]
        while perf_counter() + self.call_s * self.calls < deadline:
            seen.append(self.sample())
            if len(seen) >= 4 and min(seen[-2:]) > _STILL_FALLING * min(seen[:-2]):
                break
        self.call_s = statistics.median_low(seen[-3:])

    def settle(self) -> None:
        """Unrecorded calls. The others' turns emptied the caches, put threads to sleep, and left a card's clock at
        what their own load allowed."""
        settle_s = self.backend.config.settle_s
        if self.call_s < max(_SLOW_CALL_S, _OUTLASTS_SETTLING * settle_s):
            deadline = perf_counter() + settle_s
            call_s = self.time(self.calls)
            while perf_counter() < deadline:
                call_s = self.time(math.ceil(self.calls / 4))  # so as not to run far past it
            self.calls = min(math.ceil(self.backend.sample_s / call_s), _MOST_CALLS) if settle_s else self.calls

    def prove_wait(self) -> None:
        """After a real wait the result is there: reading one element takes no longer than reading it again."""
        self._peek_s()  # may compile
        for _ in range(4):  # a busy machine can delay one reading, but hardly four
            batch_s = self.time(self.calls) * self.calls
            lag = self._peek_s() - self._peek_s()
            if lag < max(0.25 * batch_s, 2e-3):
                return
        raise WrongResultError(f"the result was not awaited: it arrived {lag * 1e3:.1f} ms after the clock stopped")

    def _peek_s(self) -> float:
        start = perf_counter()
        self.backend.peek(outputs(self.result)[-1])
        return perf_counter() - start
