"""Builds the jobs that measure bandwidth: c = a + b in the device's memory, and copies to the device and back."""

from __future__ import annotations

from time import perf_counter
from typing import Any

import numpy as np

from flopgrid.model.messages import CheckResult, Facts, Prepare
from flopgrid.model.outcomes import WrongResultError
from flopgrid.model.precisions import PRECISIONS

from .. import operands
from ..backends.base import Backend
from ..operands import Array
from ..timing import Loop, read_back
from .base import Job

# The arrays repeat this many random values, which is several times quicker to make and to check. It is a prime, so the
# values never line up with a row, a page or a thread's share.
_PERIOD = 100_003


def _fill(array: Array, period: Array) -> Array:
    """Fill the array with repeats of `period`, and return it."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, _PERIOD):
        flat[start : start + _PERIOD] = period[: flat.size - start]
    return array


def _repeats(array: Array, period: Array) -> bool:
    """Say whether the array holds just what `_fill` would put in it."""
    flat = array.reshape(-1)
    starts = range(0, flat.size, _PERIOD)
    return all(np.array_equal(flat[start : start + _PERIOD], period[: flat.size - start]) for start in starts)


def prepare(backend: Backend, request: Prepare) -> Job:
    """Build and warm up the call for the request's kind: "memory", "to_device" or "from_device"."""
    backend.set_precision(PRECISIONS[request.precision])
    start = perf_counter()
    host_array = np.empty((request.m, request.n), np.float32)
    a = operands.generate((_PERIOD,), "float32", request.seed, 0)
    b = operands.generate((_PERIOD,), "float32", request.seed, 1)
    arguments: tuple[Any, ...]
    expected = a
    name = "eager"
    line = ""
    if request.kind == "memory":
        expected = a + b
        # `place` returns only once its copy is complete, so one array serves for both operands.
        arguments = tuple(backend.place(_fill(host_array, period), "float32") for period in (a, b))
        ways_to_add = backend.in_mode(backend.additions())
        name, code = next(iter(ways_to_add.items()))  # The first is the fastest.
        kernel = backend.function_of(code)
        line = code.line
    elif request.kind == "to_device":
        kernel = backend.upload
        arguments = (_fill(host_array, a),)
    else:
        kernel = backend.download
        arguments = (backend.place(_fill(host_array, a), "float32"),)
    facts = Facts(name, line, setup_s=perf_counter() - start)
    loop = Loop(backend, kernel, [arguments])
    loop.warm_up(compiled=True)  # In any mode, the first call may take longer than its own work.

    def check() -> CheckResult:
        result = loop.result
        if request.kind != "from_device":
            read_back(backend, result, "float32")  # This raises if its device or its type is wrong.
            result = backend.fetch(result)
        if result.shape != (request.m, request.n) or not _repeats(result, expected):
            raise WrongResultError("the data did not arrive intact")
        return CheckResult(rel_error=0.0)

    is_compiled = not name.startswith("eager")
    return Job(loop, check, facts, is_compiled, first_check=check, awaited=request.kind != "from_device")
