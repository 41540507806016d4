"""Matrix products: plain, transposed, batched and chained."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace
from functools import cache, partial
from time import perf_counter
from typing import Any

import numpy as np

from flopgrid.model.messages import REPLAYED, Facts, Prepare, Proof
from flopgrid.model.outcomes import UnsupportedError, WrongResultError
from flopgrid.model.precisions import NUMBERS, PRECISIONS, Float32Mode, Precision, accuracy_class

from .. import operands, replay
from ..backends.base import Backend, Kernel, Product
from ..operands import Operand
from ..replay import ReplayLoop
from ..timing import Loop
from ..tuning import Maker, Tuner
from ..verify import Reference
from .base import Job, read_back

MOST_COPIES = 2048
LARGE_BYTES = 64e6
_UNUSED_TF32_ERROR = 2e-5  # TF32 is permitted, never promised. Its error is 3e-4 at any K


@dataclass(frozen=True)
class Variant:
    kernel_name: str
    layout: str
    kernel: Kernel
    replayed: bool = False

    @property
    def name(self) -> str:
        return f"{self.kernel_name}{REPLAYED if self.replayed else ''}, {self.layout}"


def _free_layouts(backend: Backend, precision: Precision) -> tuple[str, ...]:
    """An accelerator's 8-bit kernels take only NT, and for NN a compiler transposes B in every call."""
    return ("NT", "NN") if NUMBERS[precision.second].size <= 1 and not backend.config.on_host else ("NN", "NT")


def _variants(backend: Backend, product: Product, layout: str) -> dict[str, Variant]:
    """The layouts and kernels open to this contender, by name. The first is what the framework does untuned."""
    found, refusals = [], {}
    for each in (layout,) if layout else _free_layouts(backend, product.precision):
        try:
            kernels = backend.in_mode(backend.kernels(replace(product, layout=each)))
            found += [Variant(name, each, kernel) for name, kernel in kernels.items()]
        except UnsupportedError as refusal:
            refusals[each] = refusal
    if not found:
        raise refusals[layout or "NT"]  # NN may be refused just for being NN
    if not backend.config.tuning:
        found = found[:1]
    elif backend.can_record and product.flops < replay.LONGEST_FLOPS:
        found += [replace(variant, replayed=True) for variant in found if variant.kernel_name == "eager"]
    return {variant.name: variant for variant in found}


def _chained(backend: Backend, kernel: Kernel, depth: int, scale: float, dtype: str) -> Kernel:
    def chain(x: Any, b: Any) -> Any:
        for _ in range(depth - 1):
            x = backend.narrow(kernel(x, b), scale, dtype)
        return kernel(x, b)

    return chain if depth > 1 else kernel


def _tolerance(precision: Precision, k: int, depth: int) -> float:
    """Between the links of a chain the product is rounded to the input type, and those errors add at random."""
    if depth == 1:
        return precision.tolerance(k)
    number = NUMBERS[precision.input]
    link = 1 / operands.spread(precision.input) if number.is_integer else 2.0**-number.bits
    return (precision.tolerance(k) + link) * math.sqrt(depth)


@cache
def _empty_call_s(backend: Backend, kernel_name: str, replayed: bool) -> float | None:
    """What a call of this kind costs when there is next to nothing to compute. None if the framework has none."""
    with contextlib.suppress(Exception):  # only a mark hangs on it, and a spoilt device shows in the next call
        kernel = backend.kernels(Product(PRECISIONS["default"], 2, 2, 2))[kernel_name]
        tiny = backend.place(np.ones((2, 2), np.float32), "float32")
        loop = (ReplayLoop if replayed else Loop)(backend, kernel, [(tiny, tiny)])
        loop.warm_up(0.05)
        return loop.call_s
    return None


class Placer:
    """Puts the operands on the device, once for each way that they are stored."""

    def __init__(self, backend: Backend, precision: Precision, a: Operand, b: Operand) -> None:
        self.backend = backend
        self.precision = precision
        self.operands = a, b
        self.bytes = sum(operand.values.size * NUMBERS[operand.dtype].size for operand in self.operands)
        # On an accelerator, enough copies that a call never finds its operands in the L2 cache.
        self.copies = max(1, min(math.ceil(2 * backend.cache_bytes / self.bytes), MOST_COPIES))
        self.placed: dict[tuple[int, str], list[Any]] = {}

    def _side(self, side: int, letter: str) -> list[Any]:
        if (side, letter) not in self.placed:
            stored = self.operands[side].transposed() if letter == "T" else self.operands[side]
            if stored.scales is None:
                place = partial(self.backend.place, stored.values, stored.dtype)
            else:
                place = partial(self.backend.place_scaled, stored.values, stored.scales, stored.dtype, self.precision)
            self.placed[side, letter] = [place() for _ in range(self.copies)]
        return self.placed[side, letter]

    def pairs(self, layout: str) -> list[tuple[Any, Any]]:
        return list(zip(self._side(0, layout[0]), self._side(1, layout[1])))  # noqa: B905


@dataclass(frozen=True)
class Referee:
    """Holds what a result is checked against, and none of the operands."""

    backend: Backend
    precision: Precision
    order: Prepare
    reference: Reference | None  # None for a pilot

    def prove(self, loop: Loop) -> Proof:
        if self.reference is None:
            return Proof()
        precision, k, depth = self.precision, self.order.k, self.order.depth
        read_back(self.backend, loop.result, precision.output)
        try:
            error = self.reference.check(self.backend.fetch(loop.result), _tolerance(precision, k, depth))
        except WrongResultError as wrong:
            raise WrongResultError(f"the {precision.name} product failed its check: {wrong}") from None
        if depth > 1 or precision.float32_mode is Float32Mode.STRICT:
            return Proof(error)
        if precision.float32_mode is Float32Mode.TF32 and error < _UNUSED_TF32_ERROR:
            raise UnsupportedError("the library computes this shape in fp32 even when TF32 is allowed")
        return Proof(error, accuracy_class(error, k))


def prepare(backend: Backend, order: Prepare, tuner: Tuner) -> Job:
    precision = PRECISIONS[order.precision]
    product = Product(precision, order.m, order.n, order.k, order.batch)
    variants = _variants(backend, product, order.layout)
    backend.set_precision(precision)

    start = perf_counter()
    a, b = operands.of_product(order, backend.config.threads)
    link_scale = 1 / (math.sqrt(order.k) * b.spread)  # keeps a chain's values at one size
    reference = None
    if not order.pilot:  # a wrong scale of B spoils a column, which the checks of rows would hardly see
        reference = Reference(a.meant(), b.meant(), order.seed, order.depth, link_scale, columns=b.scales is not None)
    setup_s = perf_counter() - start
    placer, referee = Placer(backend, precision, a, b), Referee(backend, precision, order, reference)

    def make(variant: Variant) -> Loop:
        call = _chained(backend, variant.kernel, order.depth, link_scale, precision.input)
        if not variant.replayed:
            return Loop(backend, call, placer.pairs(variant.layout))
        loop = ReplayLoop(backend, call, placer.pairs(variant.layout))
        referee.prove(loop)  # now, so that the plain call stands if it fails
        return loop

    makers: dict[str, Maker] = {name: partial(make, variant) for name, variant in variants.items()}

    def empty_call_s(name: str) -> float | None:
        return _empty_call_s(backend, variants[name].kernel_name, variants[name].replayed)

    search = tuner.search(precision.name, product.flops * order.depth, makers, order, empty_call_s)
    name, loop = search.winner()
    proof = referee.prove(loop)
    facts = Facts(
        search.outcome(),
        setup_s,
        operands=operands.fingerprint(a.values, b.values),
        empty_call_s=empty_call_s(name),
        emulation=backend.emulation(precision),
        proof=proof,
    )
    compiled = not name.startswith("eager")
    return Job(loop, partial(referee.prove, loop), facts, compiled, large=placer.bytes > LARGE_BYTES)
