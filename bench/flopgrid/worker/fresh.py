"""Times a call on values that its kernel has never seen, and checks every call that it times.

So a kernel gains nothing by keeping results, by skipping calls, or by finishing after it has returned. In a race (the
cells that take turns with each other) that has a user's function, every cell is timed like this, the function's rivals
too.
"""

from __future__ import annotations

import gc
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter, process_time
from typing import Any, Protocol

import numpy as np

from flopgrid.model.messages import CheckResult, Prepare, Usage
from flopgrid.model.outcomes import WrongResultError
from flopgrid.model.precisions import NUMBERS, PRECISIONS

from .operands import Array
from .timing import Loop, outputs, read_back

# These limit a sample's calls, and the values in all their operands and results. So the number of calls follows from
# the shape alone, and every rival finds as much of its operands in the cache.
_MOST_CALLS = 16
_MOST_VALUES = 1 << 19
# This many entries of a result are read first, which takes microseconds. Copying the rest takes long enough for a
# thread that is still writing the result to stay ahead of the copy.
_FIRST_ENTRIES = 128


class Drawn(Protocol):
    """These are the newly drawn operands of one call, with the check of what they must give."""

    arguments: tuple[Any, ...]  # They are on the device.

    def given(self) -> list[Array]:
        """Return the values that the arguments were made from."""

    def check_values(self, results: Sequence[Array]) -> CheckResult:
        """Check a call's results and return their error, or raise WrongResultError."""


def require_plain(result: Any, arguments: Sequence[Any]) -> None:
    """Raise WrongResultError unless the result has its operands' type, with none of its methods replaced.

    Only then is it the framework that waits for the result and reads it, and not the kernel's own code.
    """
    has_gradients = len(arguments) > 3  # Only attention with gradients has a fourth operand.
    array_type = type(arguments[0])
    for output in outputs(result) if has_gradients else (result,):
        if type(output) is not array_type:
            raise WrongResultError(f"it returned {type(output).__name__}, and was given {array_type.__name__}")
        for name, value in getattr(output, "__dict__", {}).items():
            if callable(value) and hasattr(array_type, name):
                raise WrongResultError(f"it returned an array with a `{name}` of its own")


@dataclass(frozen=True)
class _Call:
    """This is what is kept of one timed call, until it is checked."""

    seconds: float
    first_entries: list[Array]  # These were read from each result before it was copied.
    results: list[Array]


def _entries(values: Array, places: Array) -> Array:
    """Return the entries at `places`, which are fractions of the array's size."""
    indices = (places * values.size).astype(np.intp) if values.size else slice(0)
    entries: Array = values.flat[indices]
    return entries


class FreshCalls:
    """This takes a kernel's samples in place of a `Loop`, with new operands and a check for every call."""

    def __init__(self, loop: Loop, request: Prepare, draw: Callable[[Prepare], Drawn], is_own: bool) -> None:
        """Take the kernel from `loop`, which also makes the unrecorded calls before each sample.

        `draw` makes one call's operands. `is_own` says whether the kernel is a user's own function.
        """
        self.loop = loop
        self.backend = loop.backend
        self.request = request
        self.draw = draw
        self.is_own = is_own
        self.precision = PRECISIONS[request.precision]
        # A model's weights are not in the cache when their layer runs. Writing as many bytes as the copies of B would
        # take pushes the operands out of it.
        copies = request.copies_of_b if request.copies_of_b > 1 else 0
        self.evicting_bytes = copies * request.values_of_b * NUMBERS[self.precision.second].size
        self.calls = max(1, min(_MOST_CALLS, _MOST_VALUES // request.values))  # One sample has this many.
        self.check_result = CheckResult()  # This is the outcome of the last call's check.

    def _call(self, arguments: tuple[Any, ...], places: Array) -> _Call:
        """Time one call, and copy its results at once."""
        kernel = self.loop.call
        wait = self.backend.wait
        start = perf_counter()
        result = kernel(*arguments)
        wait(result)
        seconds = perf_counter() - start
        if self.is_own:
            require_plain(result, arguments)
        fetched = list(map(self.backend.fetch, outputs(result)))
        first_entries = [_entries(values, places) for values in fetched]
        call = _Call(seconds, first_entries, list(map(np.array, fetched)))
        for output in outputs(result):
            read_back(self.backend, output, self.precision.output)
        return call

    def _timed(self, drawn: list[Drawn], places: Array) -> tuple[list[_Call], Usage]:
        """Settle the device, and time one call on each set of operands. Return the calls and their use of the CPUs."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            wall_start = perf_counter()
            cpu_start = process_time()
            self.loop.settle()
            calls = [self._call(operands.arguments, places) for operands in drawn]
            return calls, Usage(perf_counter() - wall_start, process_time() - cpu_start)
        finally:
            if was_collecting:
                gc.enable()

    def _check(self, operands: Drawn, call: _Call, places: Array) -> CheckResult:
        """Check that a call left its inputs alone, gave the right results, and had finished when it returned."""
        if self.is_own:
            for array, values in zip(operands.arguments, operands.given()):  # noqa: B905
                if not np.array_equal(self.backend.fetch(array).astype(values.dtype, copy=False), values):
                    raise WrongResultError("it alters its inputs")
        check_result = operands.check_values(call.results)
        later_entries = (_entries(values, places) for values in call.results)
        if not all(map(np.array_equal, later_entries, call.first_entries)):
            raise WrongResultError("it was still writing its result after it had returned")
        return check_result

    def sample(self, seed: int) -> tuple[float, Usage]:
        """Take one sample, and return the seconds per call and what the calls used of the CPUs.

        Raise WrongResultError if any call fails its check.
        """
        random = np.random.default_rng([seed, 4])
        seeds = random.integers(1 << 62, size=self.calls).tolist()
        drawn = [self.draw(replace(self.request, seed=call_seed, copies_of_b=1)) for call_seed in seeds]
        places = random.random(_FIRST_ENTRIES)
        np.ones(int(self.evicting_bytes), np.uint8)  # It is written only to evict the operands from the cache.
        calls, usage = self._timed(drawn, places)
        with self.backend.checking():
            for operands, call in zip(drawn, calls):  # noqa: B905
                self.check_result = self._check(operands, call, places)
        return statistics.fmean(call.seconds for call in calls), usage
