"""Holds the timing loop that all frameworks share, and the checks that it timed the work that was asked for.

A sample is one timed batch of calls. A turn is some unrecorded calls and then a few samples. The host gives turns to
the contenders, which are the frameworks and kernels that it compares, one after another.
"""

from __future__ import annotations

import gc
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from time import perf_counter, sleep
from typing import TYPE_CHECKING, Any

from flopgrid.model.messages import SAMPLE_S, SETTLE_S
from flopgrid.model.outcomes import WrongResultError

if TYPE_CHECKING:
    from .backends.base import Backend

_OUTLASTS_SETTLING = 10  # A call that takes this many times as long as a device does to settle needs no settling.
_LONG_CALL_S = 1.0  # On a CPU, a call this long costs too much to repeat for anything but its samples.
WARM_UP_S = 0.05  # This limits the warm-up. Longer calls need none, since a turn begins with unrecorded ones.
_MOST_CALLS = 100_000  # One sample has at most this many.
_MOST_GROWTH = 10  # In the warm-up, a sample has at most this many times the calls of the one before it.
_STILL_FALLING = 0.97  # Times are still falling while a sample takes at most this share of the best before it.
_WAIT_TRIALS = 16  # On a crowded machine a single trial can fail half of the time.
# A result counts as awaited if it lags by less than this share of its batch's time, or by less than these seconds.
_ALLOWED_LAG_SHARE = 0.25
_ALLOWED_LAG_S = 2e-3


def outputs(result: Any) -> tuple[Any, ...]:
    """Return a call's result, which is an array or a tuple of them, as a tuple."""
    return result if type(result) is tuple else (result,)


def read_back(backend: Backend, result: Any, dtype: str) -> None:
    """Raise WrongResultError unless the result has the type, and is on the device, that were asked for.

    Frameworks narrow types and fall back to the CPU without a word, so this asks the result itself.
    """
    actual_type = backend.type_of(result)
    if actual_type != backend.held_as(dtype):
        raise WrongResultError(f"the result has type {actual_type}, not {dtype}")
    actual_device = backend.device_of(result)
    if actual_device != backend.config.device:
        raise WrongResultError(f"the result was computed on {actual_device}, not on {backend.config.device}")


class Loop:
    """A loop times one function on operands that are already on the device. It waits for the result, and keeps it."""

    def __init__(
        self,
        backend: Backend,
        call: Callable[..., Any],
        operands: Sequence[tuple[Any, ...]],
        calls_in_one: int = 1,
        in_turn: Iterator[tuple[Any, ...]] | None = None,
    ) -> None:
        """Make and time the first call. `operands` has the function's arguments, once for each copy of them.

        Where the function itself makes `calls_in_one` calls, all counts and times here are of those inner calls.
        `in_turn` is a cycle of the operands that other loops share.
        """
        self.calls_in_one = calls_in_one
        self.backend = backend
        self.call = call
        self.copies = operands
        self.operands = in_turn or cycle(operands)
        self.least_s = math.inf  # This is the least time per call of any batch so far.
        self.result: Any = None
        self.calls = 1  # One sample has this many.
        self.first_call_s = self.time(1)
        self.call_s = self.first_call_s

    def time(self, calls: int, events: list[float] | None = None) -> float:
        """Time a batch of calls, and return the seconds per call by the host's clock.

        Where the device has a clock of its own, that clock's seconds per call are added to `events`.
        """
        call = self.call
        # Only this name holds the last result, so the first call frees it, as every later call frees the one before.
        result = self.result
        self.result = None
        batch = list(islice(self.operands, math.ceil(calls / self.calls_in_one)))
        calls = len(batch) * self.calls_in_one
        stop = self.backend.start_events() if events is not None else None
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            start = perf_counter()
            for operands in batch:
                result = call(*operands)
            on_device = stop() if stop else 0.0
            self.backend.wait(result)
            elapsed = perf_counter() - start
        finally:
            if was_collecting:
                gc.enable()
        self.result = result
        self.least_s = min(self.least_s, elapsed / calls)
        if stop and events is not None:
            events.append(on_device / calls)
        return elapsed / calls

    def sample(self) -> float:
        """Take one sample, size the next one by it, and return the seconds per call.

        Short calls are batched, so that the clock and the wait are a negligible part of a sample.
        """
        self.call_s = self.time(self.calls)
        self.calls = max(1, min(math.ceil(SAMPLE_S / self.call_s), _MOST_GROWTH * self.calls, _MOST_CALLS))
        return self.call_s

    @property
    def is_long(self) -> bool:
        """Say whether this is a CPU's call that takes too long to repeat for a warm-up or a check."""
        return self.call_s > _LONG_CALL_S and self.backend.config.on_cpu

    def warm_up(self, compiled: bool = False) -> None:
        """Take samples until the times stop falling.

        A short batch reads slow, so this also brings the batch to its full length.
        """
        if self.is_long and not compiled:  # then the first call was all the kernel's own time
            return
        deadline = perf_counter() + WARM_UP_S
        samples = [self.sample()]
        while perf_counter() + self.call_s * self.calls < deadline:
            samples.append(self.sample())
            if len(samples) >= 4 and min(samples[-2:]) > _STILL_FALLING * min(samples[:-2]):
                break
        self.call_s = statistics.median_low(samples[-3:])

    def settle(self) -> None:
        """Make unrecorded calls until the device is as a steady loop has it, and size the next sample by them.

        The others' turns emptied the caches, left cores idle, and left a card's clock at what their own load allowed.
        """
        if self.call_s >= _OUTLASTS_SETTLING * SETTLE_S:
            return
        deadline = perf_counter() + SETTLE_S
        call_s = self.time(self.calls)
        while perf_counter() < deadline:
            call_s = self.time(math.ceil(self.calls / 4))  # so as not to run far past it
        self.calls = min(math.ceil(SAMPLE_S / call_s), _MOST_CALLS)

    def check_wait(self) -> None:
        """Raise WrongResultError unless the result is there when the clock stops.

        If it is, reading one element at once takes no longer than reading it later. On a crowded machine any reading
        may have to wait for a thread to wake, so after the first trial the later reading follows a pause too.
        """
        self._peek_s()  # may compile
        pause_s = 0.0
        for _ in range(_WAIT_TRIALS):
            batch_s = self.time(self.calls) * self.calls
            at_once_s = self._peek_s()
            sleep(pause_s)
            lag_s = at_once_s - self._peek_s()
            if lag_s < max(_ALLOWED_LAG_SHARE * batch_s, _ALLOWED_LAG_S):
                return
            pause_s = SAMPLE_S
        raise WrongResultError(f"the result was not awaited: it arrived {lag_s * 1e3:.1f} ms after the clock stopped")

    def _peek_s(self) -> float:
        """Return how long it takes to read the last element of the result."""
        start = perf_counter()
        self.backend.peek(outputs(self.result)[-1])
        return perf_counter() - start
