"""Every way to run a step: each device of the catalogue, and each machine of the user's own runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

from flopgrid.analysis.advice import estimates
from flopgrid.analysis.advice.curve import Products
from flopgrid.analysis.advice.estimates import BASES, Basis, Estimate
from flopgrid.analysis.advice.footprint import Footprint, footprint
from flopgrid.analysis.pricing import Prices, Pricing, offer_for
from flopgrid.analysis.results import Machine, Result
from flopgrid.analysis.table import Table
from flopgrid.devices.catalogue import Entry, catalogue
from flopgrid.model.precisions import PRECISIONS, TRAINED_IN
from flopgrid.workloads.programs.program import Part, Program, Step

_SIXTEEN_BITS = ("bf16", "fp16")  # where the user names no precision, the first that a device has
_NOT_MEASURED = "it was not measured in this precision"
_ONLY_THIN = "its runs have only thin products, which do not show its arithmetic, so measure this step on it"
_IN_CACHE = "its products were timed with their weights in the cache, so measure this step on it"
STEPS_PRICED, TOKENS_PRICED = 1000, 1_000_000

Estimator = Callable[[Products], "list[Estimate] | str"]  # their times, or why they have none


class _Task:
    """A program in one precision. All devices share it."""

    def __init__(self, program: Program, precision: str) -> None:
        self.step, self.need = program.step(precision), footprint(program, precision)
        parts: dict[str, list[Part]] = defaultdict(list)
        for part in self.step.parts:
            parts[part.operation.precision].append(part)
        self.parts = [part for own in parts.values() for part in own]
        self.products = [Products([part.operation for part in own]) for own in parts.values()]


@dataclass(eq=False)
class Option:
    """A step on one device. Its times are for one device, also where the work needs several."""

    hardware: str  # as the driver names it
    name: str  # short
    step: Step
    need: Footprint
    memory: float  # bytes; 0 if that is not known
    price: float | None  # for one device and an hour
    price_source: str = ""
    contender: str = ""  # on the user's own machine, the fastest
    kind: str = ""  # of device
    parts: list[Part] = field(default_factory=list)  # the step's, in the order of `estimates`
    estimates: list[Estimate] = field(default_factory=list)
    reason: str = ""  # why it has no time

    @property
    def devices(self) -> int | None:
        return self.need.devices(self.memory) if self.memory else None

    def _total(self, end: int) -> float:
        return sum(part.count * float(its[end]) for part, its in zip(self.parts, self.estimates, strict=True))

    @cached_property
    def seconds(self) -> float:
        return self._total(0)

    @cached_property
    def range_s(self) -> tuple[float, float]:
        return self._total(1), self._total(2)

    @cached_property
    def basis(self) -> Basis:
        return max({estimate.basis for estimate in self.estimates}, key=BASES.index)

    @property
    def tokens_per_s(self) -> float | None:
        return self.step.tokens / self.seconds if self.step.tokens else None

    def cost_of(self, seconds: float) -> float | None:
        """For a million tokens; or for a thousand steps, if a step has no tokens."""
        steps = TOKENS_PRICED / self.step.tokens if self.step.tokens else STEPS_PRICED
        return None if self.price is None else steps * seconds / 3600 * self.price

    @property
    def cost(self) -> float | None:
        return self.cost_of(self.seconds)

    def fill(self, task: _Task, estimate: Estimator) -> Option:
        for found in map(estimate, task.products):
            if isinstance(found, str):
                self.estimates, self.reason = [], found
                return self
            self.estimates += found
        self.parts = task.parts
        return self


def _listed_price(entry: Entry, prices: Prices) -> tuple[float | None, str]:
    """With its source, if it is an example. The user's prices are never mixed with those."""
    if offer := offer_for(entry.every_name, prices):
        return offer.per_hour, ""
    if entry.price and not prices:
        return entry.price.usd_per_hour, f"{entry.price.source}, {entry.price.date}"
    return None, ""


def _listed(entry: Entry, task: _Task, prices: Prices) -> Option:
    def estimate(products: Products) -> list[Estimate] | str:
        if not entry.bandwidth_gbs:
            return "its bandwidth is unknown"
        model = estimates.of_catalogue(entry, products.precision.name)
        return model.estimates(products) if model else f"the catalogue has no {products.precision.name} peak for it"

    memory, (price, price_source) = (entry.memory_gb or 0) * 1e9, _listed_price(entry, prices)
    option = Option(entry.names[0], entry.short_name, task.step, task.need, memory, price, price_source)
    option.kind = entry.kind
    return option.fill(task, estimate)


def _from_cells(cells: list[Result], program: Program) -> Estimator:
    """One contender's. A product that it measured has that time, unless a real step could not match it."""
    source, tried = cells[0].source, {cell.work.precision for cell in cells}
    cells = [cell for cell in cells if not (program.totalled and cell.work.operation.is_thin and cell.stayed_in_cache)]
    device = source.environment.device
    entry, models = catalogue().find(device.name), {}
    for precision in {cell.work.precision for cell in cells}:
        prior = estimates.of_catalogue(entry, precision, device.chip_share) if entry else None
        models[precision] = estimates.calibrated(prior, [cell for cell in cells if cell.work.precision == precision])
    drift, measured = 1 + source.machine.drift, {}  # as between any two runs
    for cell in sorted(cells, key=lambda cell: cell.cell.time):
        median_s, low_s, high_s = cell.cell.interval
        measured[cell.work.operation] = Estimate(median_s, low_s / drift, high_s * drift, "measured")

    def estimate(products: Products) -> list[Estimate] | str:
        if (model := models.get(products.precision.name)) is None:
            return _IN_CACHE if products.precision.name in tried else _NOT_MEASURED
        if any(x not in measured and x.flops / x.bytes > model.most_intensity for x in products.operations):
            return _ONLY_THIN
        return list(map(measured.get, products.operations, model.estimates(products)))

    return estimate


def is_plain_product(result: Result) -> bool:
    rules, work = result.work.rules, result.work
    return result.usable and bool(rules and rules.shares_rounds) and work.has_flops and work.operation.depth == 1


def _own(
    table: Table, program: Program, precisions: tuple[str, ...], prices: Prices, task_in: Callable[[str], _Task]
) -> Iterator[Option]:
    machines: dict[Machine, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for cell in filter(is_plain_product, table.standing):
        machines[cell.source.machine][cell.source.contender].append(cell)
    pricing = Pricing((cell.source for cell in table.cells), prices)
    for machine, contenders in machines.items():
        entry = catalogue().find(machine.hardware)
        estimators = {cells[-1].source: _from_cells(cells, program) for cells in contenders.values()}
        for precision in precisions or (TRAINED_IN if machine.is_host else _SIXTEEN_BITS[:1]):
            task, found = task_in(precision), []
            for source, estimate in estimators.items():
                device = source.environment.device
                memory = entry.memory_gb * 1e9 if entry and entry.memory_gb else device.memory
                price = pricing.price_of(source)
                option = Option(machine.hardware, machine.short_name, task.step, task.need, memory, price)
                option.contender, option.kind = source.contender, device.kind
                if option.price is None and entry:
                    option.price, option.price_source = _listed_price(entry, prices)
                found.append(option.fill(task, estimate))
            if timed := [option for option in found if not option.reason]:
                yield min(timed, key=lambda option: (BASES.index(option.basis), option.seconds))
            elif gaps := [option for option in found if option.reason != _NOT_MEASURED]:
                yield gaps[0]


def options(program: Program, precisions: tuple[str, ...], prices: Prices, table: Table | None) -> list[Option]:
    """Those with a time first, from the fastest. The user's own runs stand in for the catalogue's estimate."""
    task_in = cache(partial(_Task, program))
    found = list(_own(table, program, precisions, prices, task_in)) if table else []
    own = {(option.hardware, option.step.precision) for option in found}
    for entry in filter(lambda entry: catalogue().find(entry.names[0]) is entry, catalogue().device):
        usual = next((name for name in _SIXTEEN_BITS if PRECISIONS[name].arithmetic in entry.tflops), _SIXTEEN_BITS[0])
        for precision in precisions or (usual,):
            if not any((name, precision) in own for name in entry.names):
                found.append(_listed(entry, task_in(precision), prices))
    return sorted(found, key=lambda option: (bool(option.reason), 0 if option.reason else option.seconds))
