"""Measures the host's work for a product at size 8192, and prints it as JSON.

It runs in JAX's venv. No card is needed: a stand-in answers each call with a result that was computed before.
"""

import json
import os
import sys
import time
from functools import partial
from types import SimpleNamespace
from unittest import mock

import jax.numpy as jnp
import numpy as np

from flopgrid.model.messages import Finish, Prepare, Start, Turn
from flopgrid.model.precisions import PRECISIONS
from flopgrid.worker import operands, product_reference
from flopgrid.worker.backends.jax_backend import JaxBackend
from flopgrid.worker.server import Server

SIDE = 8192
CALL_S = 2e-3  # that the stand-in takes for a call
TRIES = 2


class StandInCard(JaxBackend):
    """Plays a card, with JAX's own casts and no bus. A result that is fetched is a new array, as from a card."""

    def place(self, values, dtype):
        with mock.patch("jax.device_put", lambda array, device: SimpleNamespace(block_until_ready=lambda: array)):
            return super().place(values, dtype)

    def fetch(self, result):
        return super().fetch(result.copy())

    def device_of(self, result):
        return "cpu"


def product(a, b):
    """Return a·b as XLA computes it, since a worker's NumPy has one thread."""
    return np.asarray(jnp.matmul(a, b))


def least_s(work):
    times = []
    for _ in range(TRIES):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def cell_s(server, precision):
    """Return the seconds from the request to prepare to the last check, with one turn between, less the calls' time."""
    backend = server.backend
    request = Prepare(precision=precision, m=SIDE, n=SIDE, k=SIDE, slot=1)
    a, b = (operand.values.astype(np.float32) for operand in operands.of_product(request))
    exact = product(a, b)
    first = float(a[0, 0])
    results = {sign: backend.place(sign * exact, PRECISIONS[precision].output) for sign in (1, -1)}
    del a, b, exact

    def kernel(a, b):
        nonlocal in_calls_s
        start = time.perf_counter()
        time.sleep(CALL_S)
        result = results[1 if float(a[0, 0]) == first else -1]
        in_calls_s += time.perf_counter() - start
        return result

    backend.kernels = lambda product: {"compiled": kernel}
    times = []
    for _ in range(TRIES):
        start = time.perf_counter()
        in_calls_s = 0.0
        if not getattr(server.prepare(request), "is_checked", True):
            server.finish(Finish(slot=1, keep=True))
        server.turn(Turn(1, slot=1))
        server.finish(Finish(slot=1))
        times.append(time.perf_counter() - start - in_calls_s)
    return round(min(times), 2)


def steps_ns(backend):
    """Return the nanoseconds that each of the host's steps takes for each element of one operand, on one core."""
    request = Prepare(m=SIDE, n=SIDE, k=SIDE)
    a, b = operands.of_product(request)
    exact = product(a.values, b.values)
    reference = product_reference.ProductReference(a.values, b.values, 0)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    steps = {
        "gather": partial(a.recipe.made, np.float32),
        "transpose": partial(operands._transposed, b.values),
        "copy": a.values.copy,
        "reference": partial(product_reference.ProductReference, a.values, b.values, 0),
        "check": partial(reference.check, exact, 1e-4),
        "widen": partial(operands.widened, backend.place(exact, "bfloat16")),
    }
    return {name: round(least_s(work) / SIDE**2 * 1e9, 2) for name, work in steps.items()}


def main():
    server = Server()
    start = Start("jax", on_cpu=False, threads=os.cpu_count())
    server.start(start)
    server.backend = StandInCard(start)
    report = {"cell_s": {precision: cell_s(server, precision) for precision in ("fp32", "bf16", "fp16", "fp8")}}
    if "--cells-only" not in sys.argv:
        report["ns_per_element"] = steps_ns(server.backend)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
