"""Every way to run a step: each device of the catalogue, and each machine of the user's own runs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

from flopgrid.analysis.advice import footprint, steps
from flopgrid.analysis.advice.curve import Products
from flopgrid.analysis.advice.demand import Demand
from flopgrid.analysis.advice.estimates import BASES, Basis, Estimate
from flopgrid.analysis.advice.fitted import fitted
from flopgrid.analysis.advice.footprint import Footprint
from flopgrid.analysis.advice.sellers import NOT_MEASURED, Seller
from flopgrid.analysis.advice.steps import Setup
from flopgrid.model.precisions import NUMBERS, PRECISIONS, TRAINED_IN
from flopgrid.spec.question import Work
from flopgrid.workloads.programs.program import Part, Step

_SIXTEEN_BITS = ("bf16", "fp16")  # where the user names no precision, the first that a device has
ONE_MACHINE, _MOST_DEVICES = 8, 1 << 17
STEPS_PRICED, TOKENS_PRICED = 1000, 1_000_000


class _Task:
    """A program's products in one precision. All devices share them."""

    def __init__(self, work: Work, precision: str) -> None:
        self.step = work.program.step(precision)
        parts: dict[tuple[str, str], list[Part]] = defaultdict(list)
        for part in self.step.parts:
            parts[part.operation.precision, part.operation.kind].append(part)
        self.parts = [part for own in parts.values() for part in own]
        self.products = [Products([part.operation for part in own], quantised=True) for own in parts.values()]


@dataclass(eq=False)
class Option:
    """A step on some devices of one kind. Where only its products are known, their time on one stands for it."""

    seller: Seller
    precision: str
    step: Step
    need: Footprint
    devices: int | None = None  # None if that is not known
    fits: bool | None = None  # on one device, or on as many as the user named
    setup: Setup | None = None  # of a whole step
    tokens: float = 0  # that one step handles
    seconds: float = 0
    range_s: tuple[float, float] = (0, 0)
    own_error: float = 0  # the logarithm of the part of its error that other devices do not share
    basis: Basis = "datasheet"
    parts: list[Part] = field(default_factory=list)  # the step's, in the order of `estimates`
    estimates: list[Estimate] = field(default_factory=list)
    is_priced: bool = True
    reason: str = ""  # why it has no time
    shortfall: str = ""  # why it is no candidate, though it has one

    @cached_property
    def products_s(self) -> float:
        return self.total(0)

    def total(self, end: int) -> float:
        return sum(part.count * float(its[end]) for part, its in zip(self.parts, self.estimates, strict=True))

    @property
    def tokens_per_s(self) -> float | None:
        return self.tokens / self.seconds if self.tokens else None

    @property
    def price(self) -> float | None:
        """Of all its devices, for an hour."""
        if self.seller.price is None or not self.is_priced:
            return None
        return self.seller.price * (self.setup.devices if self.setup else 1)

    def cost_of(self, seconds: float) -> float | None:
        """For a million tokens; or for a thousand steps, if a step has no tokens."""
        count = TOKENS_PRICED / self.tokens if self.tokens else STEPS_PRICED
        return None if self.price is None else count * seconds / 3600 * self.price

    @property
    def cost(self) -> float | None:
        return self.cost_of(self.seconds)


def _of_products(work: Work, seller: Seller, precision: str, task: _Task) -> Option:
    option = Option(
        seller, precision, task.step, footprint.of_products(work, precision), is_priced=not work.program.model
    )
    if seller.memory and work.program.model:
        option.devices = option.need.devices(seller.memory)
        option.fits = option.devices == 1
    elif seller.memory and not option.need.fits(1, seller.memory):
        option.fits, option.shortfall = False, "its largest product does not fit"
    for found in map(seller.estimate, task.products):
        if isinstance(found, str):
            return replace(option, estimates=[], reason=found)
        option.estimates += found
    option.parts, option.tokens = task.parts, task.step.tokens if option.is_priced else 0
    option.seconds, option.range_s = option.products_s, (option.total(1), option.total(2))
    option.basis = max({estimate.basis for estimate in option.estimates}, key=BASES.index)
    option.own_error = math.log(option.range_s[1] / option.seconds)
    if not seller.contender:
        option.own_error = math.log(fitted().pair) / math.sqrt(2) + math.log(seller.doubt(task.step.precision))
    return option


class _WholeStep:
    """One device's ways to run a model's step."""

    def __init__(self, demand: Demand, products: Option, card: steps.Card) -> None:
        self.demand, self.work, self.products, self.card = demand, demand.work, products, card
        self.fit = fitted().training if self.work.task.trains else fitted().serving
        self.errors = self.fit.experts if demand.model.in_experts or not demand.model.is_fused else self.fit.dense
        self.doubt = products.seller.doubt(products.step.precision, of_a_step=True)

    def _timed(self, setup: Setup) -> Option:
        work, (low, high) = self.work, self.errors.range
        seconds = sum(self.fit.factors[name] * s for name, s in steps.terms(self.demand, self.card, setup).items())
        users = work.batch if work.task.trains else setup.at_once
        option = replace(
            self.products,
            need=footprint.footprint(self.demand, setup if work.task.trains else replace(setup, at_once=work.batch)),
            devices=setup.devices,
            setup=setup,
            tokens=users * (1 if work.task.writes else work.sequence),
            seconds=seconds,
            range_s=(seconds * low / self.doubt, seconds * high * self.doubt),
            own_error=math.log(self.errors.pair) / math.sqrt(2) + math.log(self.doubt),
            basis=max(self.products.basis, "calibrated", key=BASES.index),
            is_priced=True,
        )
        if users < work.batch:
            option.shortfall = f"only {users:,.0f} of the batch fit at once, and the others wait"
        elif seconds * work.min_tokens_per_s > 1:
            option.shortfall = f"it does not give each user {work.min_tokens_per_s:g} tokens a second"
        return option

    def _on(self, devices: int) -> list[Option]:
        recompute = self.work.recompute
        choices = (False, True) if recompute is None and self.work.task.trains else (bool(recompute),)
        setups = (footprint.laid_out(self.demand, self.products.seller.memory, devices, it) for it in choices)
        return [self._timed(setup) for setup in setups if setup]

    def _holds(self, options: list[Option]) -> bool:
        return any(option.need.fits(option.devices or 1, option.seller.memory) for option in options)

    def cheapest(self) -> Option:
        """Of the counts in one machine; if none of those holds it, the first that does."""
        named, found = self.work.device_count, list[Option]()
        devices = named or 1
        fits = self._holds(found := self._on(devices))
        while not named and devices < (ONE_MACHINE if self._holds(found) else _MOST_DEVICES):
            devices *= 2
            found += self._on(devices)
        if not found:
            least = Setup(devices, min(1, self.work.batch / devices), self.work.recompute is not False)
            need = footprint.footprint(self.demand, least if self.work.task.trains else Setup(devices, self.work.batch))
            return replace(
                self.products, need=need, devices=devices, fits=False, reason=f"it does not fit on {devices}"
            )
        if sound := [option for option in found if not option.shortfall]:
            return replace(min(sound, key=lambda its: (its.devices or 1) * its.seconds), fits=fits)
        return replace(min(found, key=lambda its: (-its.tokens, its.seconds)), fits=fits)


def _computed_in(work: Work, seller: Seller, precision: str) -> str:
    """Adapters, and a device that lacks a checkpoint's precision, widen the weights for each product."""
    usual = next((name for name in _SIXTEEN_BITS if seller.has(name)), _SIXTEEN_BITS[0])
    is_narrow = bool(PRECISIONS[precision].attention)
    if is_narrow and work.task.has_adapters:
        return usual
    if is_narrow and work.is_as_stored and not seller.has(precision):
        return "int4" if NUMBERS[PRECISIONS[precision].second].size < 1 and seller.has("int4") else usual
    return precision


def _precisions(work: Work, seller: Seller) -> tuple[str, ...]:
    usual = next((name for name in _SIXTEEN_BITS if seller.has(name)), _SIXTEEN_BITS[0])
    return work.precisions or (TRAINED_IN if seller.is_host else (usual,))


def _each(work: Work, sellers: list[Seller]) -> Iterator[Option]:
    task_in = cache(partial(_Task, work))
    demand_in = cache(partial(Demand, work))
    for seller in sellers:
        for precision in _precisions(work, seller):
            computed = _computed_in(work, seller, precision)
            option = _of_products(work, seller, precision, task_in(computed))
            card = None if option.reason or not work.has_whole_step else seller.card(computed)
            if card and seller.memory:
                yield _WholeStep(demand_in(precision), option, card).cheapest()
            elif work.has_whole_step and seller.memory:
                need = footprint.footprint(demand_in(precision), Setup(1, work.batch, bool(work.recompute)))
                yield replace(option, need=need, devices=need.devices(seller.memory), fits=need.fits(1, seller.memory))
            else:
                yield option


def options(work: Work, sellers: list[Seller]) -> list[Option]:
    """Those with a time first, from the fastest. Each of the user's own machines has its best contender, and stands
    in for the catalogue's device."""
    found, own = [], defaultdict(list)
    for option in _each(work, sellers):
        if not option.seller.contender:
            found.append(option)
        elif option.reason != NOT_MEASURED:
            own[option.seller.machine, option.precision].append(option)
    best = [min(its, key=lambda x: (bool(x.reason), BASES.index(x.basis), x.seconds)) for its in own.values()]
    taken = {(option.seller.entry and option.seller.entry.names[0], option.precision) for option in best}
    found = [*best, *(option for option in found if (option.seller.hardware, option.precision) not in taken)]
    return sorted(found, key=lambda option: (bool(option.reason), 0 if option.reason else option.seconds))
