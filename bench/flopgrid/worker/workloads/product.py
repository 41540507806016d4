"""Builds the job that times a matrix product: plain, transposed, batched or chained.

A job is one variant, or way of making one product. The plain call is what the framework's documentation has you write,
and the other variants are its alternatives. A layout, like "NT", has a letter for A and one for B, where T means that
the operand is stored transposed.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from flopgrid.model.messages import CheckResult, Facts, Prepare
from flopgrid.model.outcomes import UnsupportedError, WrongResultError, one_line
from flopgrid.model.precisions import PRECISIONS

from .. import replay
from ..backends.base import Backend, Kernel, Product
from ..chain import Chain
from ..code import joined
from ..fresh import FreshCalls
from ..kept_result_check import KeptResultCheck
from ..placed import DrawnOperands, PlacedProduct, shared
from ..product_check import require_tf32_used
from ..replay import ReplayLoop
from ..timing import Loop
from . import own_function
from .base import Job, chosen, declining, refuse_new_values

TAKES_FUNCTIONS = True
_LARGE_BYTES = 64e6  # Operands above this size are worth a full garbage collection.
_LONGEST_RAGGED = 524  # A side this long spans a few tiles, so a ragged shape needs no longer one.
# A small product is checked on more sets of operands, until their results have this many entries together.
_ENOUGH_ENTRIES = 512
_MOST_SETS = 16


@dataclass(frozen=True)
class Variant:
    """A variant is one way of making the product: a kernel in a layout, called directly or replayed from a graph."""

    kernel_name: str
    layout: str
    line: str
    kernel: Kernel
    replayed: bool = False

    @property
    def is_own(self) -> bool:
        """Say whether the kernel is a user's own function."""
        return self.kernel_name == "function"

    @property
    def name(self) -> str:
        return f"{self.kernel_name}{'+graph' if self.replayed else ''}, {self.layout}"


def _in_layout(backend: Backend, request: Prepare, product: Product) -> list[Variant]:
    """Return the variants in the product's layout. A user's function is the only one where it stands in."""
    if own_function.stands_in(backend, request):
        return [Variant("function", product.layout, *own_function.product(backend, product))]
    kernels = backend.kernels(product)
    switch = backend.switch(product.precision)
    calls = backend.in_mode(backend.calls(product))
    return [Variant(name, product.layout, joined(switch, code.line), kernels[name]) for name, code in calls.items()]


def _variants(backend: Backend, request: Prepare) -> list[Variant]:
    """Return the plain call, and then its alternatives.

    Those are the other calls in its layout, the first call in each other layout, and its replay from a graph.
    """
    product = Product(PRECISIONS[request.precision], request.m, request.n, request.k, request.batch)
    layout, *other_layouts = (request.layout,) if request.layout else backend.layouts(product)
    plain, *alternatives = _in_layout(backend, request, replace(product, layout=layout))
    for other_layout in other_layouts:
        alternatives += _in_layout(backend, request, replace(product, layout=other_layout))[:1]
    if backend.can_record and plain.kernel_name == "eager" and request.depth == 1 and not request.new_values:
        alternatives.append(replace(plain, line=f"{plain.line}  # replayed from a CUDA graph", replayed=True))
    return [plain, *alternatives]


@cache
def _empty_call_s(backend: Backend, kernel_name: str, layout: str) -> float | None:
    """Return the seconds of such a call with next to nothing to compute, or None if the framework cannot make it."""
    # Any error is ignored: only a mark in the report depends on this time, and a spoilt device shows in the next call.
    with contextlib.suppress(Exception):
        kernel = backend.kernels(Product(PRECISIONS["default"], 2, 2, 2, layout=layout))[kernel_name]
        tiny = backend.place(np.ones((2, 2), np.float32), "float32")
        loop = Loop(backend, kernel, [(tiny, tiny)])
        loop.warm_up()
        return loop.call_s
    return None


def _proofs_on_more_operands(backend: Backend, request: Prepare, variant: Variant) -> Iterator[CheckResult]:
    """Check a small product on further operands, since one with few entries can be near enough by luck."""
    sets = min(_MOST_SETS, math.ceil(_ENOUGH_ENTRIES / (request.m * request.n * request.batch)))
    for seed in range(request.seed + 1, request.seed + sets):
        other = PlacedProduct(backend, replace(request, seed=seed, depth=1, copies_of_b=1))
        result = variant.kernel(*other.pairs(variant.layout)[0])
        backend.wait(result)
        yield other.judge.run_check(result)


def _ragged(side: int) -> int:
    """Return an odd side near this one, which no tile divides, but no longer than it takes to span a few tiles."""
    if side > 5:
        side = min(side, _LONGEST_RAGGED) - 3
    return side | 1


def _check_ragged_shape(backend: Backend, request: Prepare, variant: Variant) -> None:
    """Check a user's function on a shape with odd sides. It may decline that shape by raising any error.

    A partial last tile is often a kernel's weak spot, and round sizes have none.
    """
    m, n, k = map(_ragged, (request.m, request.n, request.k))
    ragged = PlacedProduct(backend, replace(request, m=m, n=n, k=k, batch=min(request.batch, 3), copies_of_b=1))
    print(f"Checking the function at the ragged shape {m}x{n}x{k}", file=sys.stderr)  # in case it crashes there
    try:
        result = variant.kernel(*ragged.pairs(variant.layout)[0])
        backend.wait(result)
    except Exception as error:
        print(f"It declines that shape: {type(error).__name__}: {one_line(error)}", file=sys.stderr)
        return
    try:
        ragged.judge.run_check(result)
    except WrongResultError as wrong:
        advice = "Raise NotImplementedError for shapes that it does not take"
        raise WrongResultError(f"at the ragged shape {m}x{n}x{k}, {wrong}. {advice}") from None
    print("It is right there", file=sys.stderr)


def _loop(backend: Backend, variant: Variant, placed: PlacedProduct) -> Loop:
    """Return the timing loop that suits this variant, with its first call made."""
    pairs = placed.pairs(variant.layout)
    judge = placed.judge
    if isinstance(judge, Chain):
        loop = Loop(backend, judge.of(variant.kernel), pairs)
        # It gets copies of the operands, so that the values which it makes are not cached in `placed`.
        judge.follow(variant.kernel, pairs[0], *map(replace, placed.host_operands))
        return loop
    if variant.is_own:
        return own_function.loop(backend, variant.kernel, pairs)
    if variant.replayed:
        return ReplayLoop(backend, variant.kernel, pairs)
    if backend.bakes_weights and len(pairs) > 1:  # One graph has all the copies, as one has all of a model's layers.
        first_a = pairs[0][0]
        every_b = [b for _, b in pairs]
        return Loop(backend, variant.kernel, [(first_a, every_b)], calls_in_one=len(pairs))
    return Loop(backend, variant.kernel, pairs, in_turn=placed.in_turn(variant.layout))


def _job(backend: Backend, request: Prepare, variant: Variant, placed: PlacedProduct, facts: Facts) -> Job:
    """Place the operands, warm the variant up, and return it with its checks."""
    placed.set_up(variant.layout)
    loop = _loop(backend, variant, placed)
    is_compiled = not variant.kernel_name.startswith(("eager", "function"))
    loop.warm_up(is_compiled or variant.is_own)
    draw = partial(DrawnOperands, backend, variant.layout)
    fresh = FreshCalls(loop, request, draw, variant.is_own) if request.new_values and request.depth == 1 else None

    def check() -> CheckResult:
        return fresh.check_result if fresh else placed.judge.run_check(loop.result)

    def first_check() -> CheckResult:
        if fresh:
            fresh.sample(request.seed)
        check_result = check()
        if kept_result_check:
            kept_result_check.run()
        require_tf32_used(placed.precision, [check_result, *_proofs_on_more_operands(backend, request, variant)])
        if variant.is_own:
            _check_ragged_shape(backend, request, variant)
        return check_result

    kept_result_check = None
    if KeptResultCheck.is_needed(loop) and not variant.replayed:
        a = placed.stored(0, variant.layout[0])
        kept_result_check = KeptResultCheck(backend, loop, placed.precision, a, request.seed)
    facts = replace(facts, setup_s=placed.setup_s, operands="" if fresh else placed.fingerprint, new_values=bool(fresh))
    is_large = placed.bytes * max(1, request.copies_of_b) > _LARGE_BYTES
    return Job(loop, check, facts, is_compiled, is_large, None if request.pilot else first_check, fresh=fresh)


def stage(backend: Backend, request: Prepare, with_alternatives: bool) -> PlacedProduct | None:
    """Set up the operands ahead of `prepare`, which finds them for as long as the caller keeps what is returned."""
    if backend.function or request.depth > 1:
        return None
    variants = _variants(backend, request)
    placed = shared(PlacedProduct, backend, request)
    backend.set_precision(placed.precision)
    for variant in variants if with_alternatives else variants[:1]:
        placed.set_up(variant.layout)
    return placed


def prepare(backend: Backend, request: Prepare) -> Job:
    """Build and warm up the variant that the request asks for. The plain call's job also lists the alternatives."""
    precision = PRECISIONS[request.precision]
    if backend.function and request.depth > 1:
        raise UnsupportedError("a chain tries a precision, and takes no function of your own")
    refuse_new_values(backend, request)
    variants = _variants(backend, request)
    names = [variant.name for variant in variants]
    variant = variants[names.index(chosen(request, names))]
    backend.set_precision(precision)
    emulation = "" if variant.is_own else backend.emulation(precision)
    facts = Facts(variant.name, variant.line, types=backend.held_types(precision), emulation=emulation)
    is_first_plain_call = not request.variant and not request.is_repeat
    if is_first_plain_call and not variant.is_own:
        facts = replace(facts, empty_call_s=_empty_call_s(backend, variant.kernel_name, variant.layout))
    # These cannot share operands: a user's function may spoil them, and a chain keeps the end that one call reached.
    is_private = variant.is_own or request.depth > 1
    placed = PlacedProduct(backend, request) if is_private else shared(PlacedProduct, backend, request)
    with declining(backend, request):
        job = _job(backend, request, variant, placed, facts)
    if is_first_plain_call:
        is_short = job.loop.least_s < replay.LONGEST_CALL_S
        offered = {other.name: other.line for other in variants[1:] if is_short or not other.replayed}
        job.facts = replace(job.facts, alternatives=offered)
    return job
