"""Times a product on values that its kernel has never seen, and checks every call that it times.

So a kernel gains nothing by keeping results, by skipping calls, or by finishing after it has returned. A race with a
user's function is timed like this, the function's rivals too.
"""

from __future__ import annotations

import gc
import statistics
from dataclasses import dataclass, replace
from time import perf_counter, process_time
from typing import Any

import numpy as np

from flopgrid.model.messages import Prepare, Proof, Usage
from flopgrid.model.outcomes import WrongResultError
from flopgrid.model.precisions import NUMBERS, PRECISIONS

from .operands import Array
from .placed import Placed
from .referee import Referee
from .timing import Loop
from .workloads.base import read_back

# A sample's calls, and the values in all their operands and results. They follow from the shape alone, so that every
# rival finds as much of its operands in the cache.
_MOST_CALLS, _MOST_VALUES = 16, 1 << 19
# Entries that are read first, in microseconds. Copying the rest takes long enough for a thread to stay ahead of it.
_FIRST_ENTRIES = 128


def require_plain(result: Any, given: Any) -> None:
    """Only then is it the framework that waits for the result and reads it, and not the kernel's own code."""
    if type(result) is not type(given):
        raise WrongResultError(f"it returned {type(result).__name__}, and was given {type(given).__name__}")
    for name, value in getattr(result, "__dict__", {}).items():
        if callable(value) and hasattr(type(result), name):
            raise WrongResultError(f"it returned an array with a `{name}` of its own")


@dataclass(frozen=True)
class _Call:
    seconds: float
    first_entries: Array
    product: Array


class FreshCalls:
    def __init__(self, loop: Loop, order: Prepare, layout: str) -> None:
        """The `loop` has the kernel, and makes the unrecorded calls."""
        self.loop = loop
        self.backend = loop.backend
        self.order = order
        self.layout = layout
        self.precision = PRECISIONS[order.precision]
        values = order.batch * (order.m * order.k + order.k * order.n + order.m * order.n)
        self.calls = max(1, min(_MOST_CALLS, _MOST_VALUES // values))  # in one sample
        self.proof = Proof()  # of the last of them

    def _call(self, pair: tuple[Any, Any], entries: Array) -> _Call:
        kernel, wait, (a, b) = self.loop.call, self.backend.wait, pair
        start = perf_counter()
        result = kernel(a, b)
        wait(result)
        seconds = perf_counter() - start
        if self.backend.function:
            require_plain(result, a)
        values = self.backend.fetch(result)
        call = _Call(seconds, values.flat[entries[entries < values.size]], np.array(values))
        read_back(self.backend, result, self.precision.output)
        return call

    def _timed(self, pairs: list[tuple[Any, Any]], entries: Array) -> tuple[list[_Call], Usage]:
        collecting = gc.isenabled()
        gc.disable()
        try:
            wall_s, own_s = perf_counter(), process_time()
            self.loop.settle()
            calls = [self._call(pair, entries) for pair in pairs]
            return calls, Usage(perf_counter() - wall_s, process_time() - own_s)
        finally:
            if collecting:
                gc.enable()

    def _require_unaltered(self, placed: Placed) -> None:
        for side, array in enumerate(placed.pairs(self.layout)[0]):
            values = placed.stored(side, self.layout[side]).values
            if not np.array_equal(self.backend.fetch(array).astype(values.dtype, copy=False), values):
                raise WrongResultError("it alters its inputs")

    def _check(self, placed: Placed, call: _Call, entries: Array) -> Proof:
        if self.backend.function:
            self._require_unaltered(placed)
        proof = Referee(self.backend, placed.order, *placed.on_host).proof_of(call.product)
        if not np.array_equal(call.product.flat[entries], call.first_entries):
            raise WrongResultError("it was still writing the product after it had returned")
        return proof

    def sample(self, seed: int) -> tuple[float, Usage]:
        """Seconds per call, and what the calls used of the CPUs. Raises WrongResultError."""
        order, random = self.order, np.random.default_rng([seed, 4])
        seeds = random.integers(1 << 62, size=self.calls).tolist()
        operands = [Placed(self.backend, replace(order, seed=its, copies_of_b=1)) for its in seeds]
        pairs = [placed.pairs(self.layout)[0] for placed in operands]
        entries = random.integers(order.batch * order.m * order.n, size=_FIRST_ENTRIES)
        if order.copies_of_b > 1:  # a step's weights: writing as much as their copies take pushes them out of the cache
            bytes_of_b = order.batch * order.k * order.n * NUMBERS[self.precision.second].size
            np.ones(int(order.copies_of_b * bytes_of_b), np.uint8)
        calls, usage = self._timed(pairs, entries)
        with self.backend.checking():
            for placed, call in zip(operands, calls):  # noqa: B905
                self.proof = self._check(placed, call, entries)
        return statistics.fmean(call.seconds for call in calls), usage
