"""Builds the job that times work on several devices of one host, through each framework's own distribution.

The host's request asks for one of three kinds of work:

- data_parallel: Every device multiplies its own M×K block by the same B.
- sharded: Every device has a slice of K, and the partial products are added across the devices.
- all_reduce: One M×N array from each device is added across the devices, with no product.

The check is here and the operands are in shares.py, so both are the same for every framework.
"""

from __future__ import annotations

import copy
import importlib
import math
from typing import Any

import numpy as np

from flopgrid.model.messages import CheckResult, Facts, Prepare
from flopgrid.model.outcomes import UnsupportedError, WrongResultError
from flopgrid.model.precisions import PRECISIONS

from ...backends.base import Backend
from ...product_reference import ProductReference
from ...timing import Loop
from ..base import Job
from .shares import SpreadProgram, shares

# For each backend, this names the module whose `spread` puts the work on the devices.
_MODULES = {"torch": "torch_spread", "jax": "jax_spread", "tf": "tf_spread", "tftpu": "tf_spread"}
_MOST_TOLERANCE_FACTOR = 2  # A sharded product may err by at most this many times what one device's product may.
_SUM_TOLERANCE = 1e-5  # In all_reduce, an entry may be off by this times the square root of the device count.


def prepare(backend: Backend, request: Prepare) -> Job:
    """Spread the work over the devices, warm it up, check its result once, and return the job."""
    precision = PRECISIONS[request.precision]
    if backend.config.backend not in _MODULES:
        raise UnsupportedError(f"flopgrid cannot launch {backend.name} on several devices; JAX and TensorFlow can be")
    if precision.input != precision.output or precision.weights:
        raise UnsupportedError(f"the scaling workloads do not run in {precision.name}")
    if request.kind == "sharded" and request.k % request.devices:
        raise UnsupportedError(f"K = {request.k} does not divide among {request.devices} devices")
    backend.set_precision(precision)

    device_shares = shares(request)
    references: list[ProductReference] = []  # There is one for each device, except in all_reduce.
    if request.kind == "all_reduce":
        expected_sum = np.sum([share[0] for share in device_shares], axis=0, dtype=np.float64)
    elif request.kind == "sharded":
        whole_a = np.concatenate([a for a, _ in device_shares], axis=1)
        whole_b = np.concatenate([b for _, b in device_shares])
        references = [ProductReference(whole_a, whole_b, request.seed)] * request.devices
    else:
        references = [ProductReference(a, b, request.seed) for a, b in device_shares]
    module = importlib.import_module(f".{_MODULES[backend.config.backend]}", __name__)
    spread: SpreadProgram = module.spread(backend, request, device_shares)
    tolerance = precision.tolerance(request.k)
    if request.kind == "sharded":  # Each partial product is rounded before it is added.
        tolerance *= min(_MOST_TOLERANCE_FACTOR, math.sqrt(request.devices))

    def check() -> CheckResult:
        """Check the type, the place and the values of every device's last result, and return the largest error."""
        outputs = spread.collect(loop.result)
        places = {output.place for output in outputs}
        types_and_devices = {(output.dtype, output.device) for output in outputs}
        if len(places) != request.devices or types_and_devices != {(precision.output, backend.config.device)}:
            raise WrongResultError(
                f"the results are {sorted(types_and_devices)} on {len(places)} devices, not on {request.devices}"
            )
        if references:
            pairs = zip(references, outputs)  # noqa: B905
            return CheckResult(max(reference.check(output.values, tolerance) for reference, output in pairs))
        errors = [float(np.abs(output.values - expected_sum).max()) / math.sqrt(request.devices) for output in outputs]
        if not all(error < _SUM_TOLERANCE for error in errors):
            raise WrongResultError(f"a device's sum is off by {max(errors):.1e}")
        return CheckResult(max(errors))

    # The timing loop must wait for every device, so it gets a copy of the backend that does.
    waiter: Any = copy.copy(backend)
    waiter.wait = spread.wait
    waiter.peek = spread.peek
    waiter.start_events = lambda: None  # One device's own clock would not cover the others.
    try:
        loop = Loop(waiter, spread.call, [()])
        loop.warm_up(compiled=True)
        check()
    except BaseException:
        spread.close()
        raise
    return Job(loop, check, Facts(spread.name), compiled=True, close=spread.close)
