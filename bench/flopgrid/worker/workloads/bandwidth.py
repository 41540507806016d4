"""Bandwidth: c = a + b in the device's memory, and copies to the device and back."""

from __future__ import annotations

from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from flopgrid.model.messages import Facts, Prepare, Proof
from flopgrid.model.outcomes import WrongResultError
from flopgrid.model.precisions import PRECISIONS

from .. import operands
from ..backends.base import Backend
from ..timing import Loop
from ..tuning import Maker, Tuner
from .base import Job, read_back


def prepare(backend: Backend, order: Prepare, tuner: Tuner) -> Job:
    backend.set_precision(PRECISIONS[order.precision])
    start = perf_counter()
    shape, threads = (order.m, order.n), backend.config.threads
    expected = a = operands.generate(shape, "float32", order.seed, 0, threads)
    arguments: tuple[Any, ...]
    if order.kind == "memory":
        b = operands.generate(shape, "float32", order.seed, 1, threads)
        expected, arguments = a + b, (backend.place(a, "float32"), backend.place(b, "float32"))
        kernels = backend.in_mode(backend.adders(arguments[0]))
    elif order.kind == "to_device":
        kernels, arguments = {"eager": backend.upload}, (a,)
    else:
        kernels, arguments = {"eager": backend.download}, (backend.place(a, "float32"),)
    setup_s = perf_counter() - start

    def check(loop: Loop) -> Proof:
        result = loop.result
        if order.kind != "from_device":
            read_back(backend, result, "float32")
            result = backend.fetch(result)
        if not np.array_equal(result, expected):
            raise WrongResultError("the data did not arrive intact")
        return Proof(rel_error=0.0)

    names = list(kernels) if backend.config.tuning else list(kernels)[:1]
    makers: dict[str, Maker] = {name: partial(Loop, backend, kernels[name], [arguments]) for name in names}
    search = tuner.search(order.kind, a.size, makers, order)
    name, loop = search.winner()
    facts = Facts(search.outcome(), setup_s, proof=check(loop))
    return Job(loop, partial(check, loop), facts, not name.startswith("eager"), awaited=order.kind != "from_device")
