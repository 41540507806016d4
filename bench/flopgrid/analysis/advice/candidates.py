"""Lists the devices that advice chooses from, each with its memory, its price and what is known of its speed.

They are the devices of the catalogue, and each contender (a framework with its settings) on the user's own machines. A
`DeviceModel` here is the estimator's model of a device, and no neural network.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from flopgrid.analysis.advice import estimates
from flopgrid.analysis.advice.curve import Products
from flopgrid.analysis.advice.estimates import DeviceModel, Estimate
from flopgrid.analysis.advice.steps import DeviceSpeeds
from flopgrid.analysis.offers import Offers
from flopgrid.analysis.pricing import Prices, Pricing
from flopgrid.analysis.results import CellResult, Machine, Result, cell_results
from flopgrid.analysis.table import Table
from flopgrid.devices.catalogue import Datasheet, catalogue
from flopgrid.grouping import grouped
from flopgrid.model.precisions import PRECISIONS
from flopgrid.spec.renting import Price
from flopgrid.workloads.operation import Operation

_IN_REAL_RUNS = ("bf16", "fp16", "fp8", "mxfp8", "nvfp4", "mxfp4")  # the precisions that real runs were fitted in
_WITHOUT_RUNS = 1.25  # widens the range where no real run was fitted. It is assumed.


class NoEstimate(NamedTuple):
    """Says why some products have no time on a device."""

    reason: str
    is_worth_showing: bool = True


_NOT_MEASURED = NoEstimate("it was not measured in this precision", is_worth_showing=False)
_ONLY_THIN = NoEstimate(
    "its runs have only thin products, which do not show its arithmetic, so measure this step on it"
)
_IN_CACHE = NoEstimate("its products were timed with their weights in the cache, so measure this step on it")


@dataclass(eq=False)
class Candidate:
    """Describes a device that might be rented, and estimates its times from its datasheet."""

    datasheet: Datasheet | None  # None for a machine of the user's that the catalogue lacks
    hardware: str  # as the driver names it
    name: str  # short
    kind: str  # of device
    memory: float  # bytes; 0 if that is not known
    prices: list[Price] = field(default_factory=list)  # at which it can be rented
    contender: str = ""  # Only a machine of the user's has this and `machine`.
    machine: Machine | None = None

    @classmethod
    def of(cls, datasheet: Datasheet, prices: Sequence[Price] = ()) -> Candidate:
        return cls(
            datasheet, datasheet.names[0], datasheet.short_name, datasheet.kind, datasheet.memory_bytes, list(prices)
        )

    @property
    def is_cpu(self) -> bool:
        return self.machine is not None and self.machine.is_cpu

    @property
    def has_own_price(self) -> bool:
        """Say whether the user gave its price."""
        return any(not price.is_example for price in self.prices)

    def has(self, precision: str) -> bool:
        """Say whether it has multipliers for this precision. A device with no datasheet is assumed to."""
        return self.datasheet is None or PRECISIONS[precision].arithmetic in self.datasheet.tflops

    def model(self, precision: str, for_attention: bool = False) -> DeviceModel | None:
        return (
            estimates.of_catalogue(self.datasheet, precision, for_attention=for_attention) if self.datasheet else None
        )

    def estimate(self, products: Products) -> list[Estimate] | NoEstimate:
        """Return the products' times, or the reason why they have none."""
        if self.datasheet and not self.datasheet.bandwidth_gbs:
            return NoEstimate("its bandwidth is unknown")
        model = self.model(products.precision.name, products.is_attention)
        if not model:
            return NoEstimate(f"the catalogue has no {products.precision.name} peak for it")
        return model.estimates(products)

    def doubt(self, precision: str, of_a_step: bool = False) -> float:
        """Return the factor by which its ranges are widened for want of data."""
        model = None if of_a_step else self.model(precision)
        if model:
            return model.doubt
        has_runs = self.kind == estimates.USUAL_KIND and self.has("bf16") and precision in _IN_REAL_RUNS
        return 1 if has_runs else _WITHOUT_RUNS

    def card(self, precision: str) -> DeviceSpeeds | None:
        """Return the speeds that a whole step is estimated from.

        Return None for a CPU, and for any device that the catalogue lacks or has too few figures for.
        """
        wide_precision = PRECISIONS[precision].attention or precision
        narrow = self.model(precision)
        wide = self.model(wide_precision)
        of_attention = self.model(wide_precision, for_attention=True)
        if self.datasheet and narrow and wide and of_attention:
            return estimates.card(self.datasheet, precision, narrow, wide, of_attention)
        return None


@dataclass(eq=False)
class OwnMachine(Candidate):
    """Describes one contender on one of the user's own machines. A product that it measured has that time."""

    tried: set[str] = field(default_factory=set)  # precisions
    models: dict[str, DeviceModel] = field(default_factory=dict)
    measured: dict[Operation, Estimate] = field(default_factory=dict)

    def learn(self, cells: list[CellResult], is_for_a_step: bool) -> None:
        """Keep the times of these cells, and fit a model of the machine to them in each precision.

        For a step, thin products whose weights stayed in the cache are left out, since a real step could not match
        them.
        """
        source = cells[0].source
        self.tried = {cell.work.precision for cell in cells}
        cells = [cell for cell in cells if not (is_for_a_step and cell.work.operation.is_thin and cell.stayed_in_cache)]
        products = [cell for cell in cells if not cell.work.operation.query_heads]
        chip_share = source.environment.device.chip_share
        for precision, in_precision in grouped(products, lambda cell: cell.work.precision).items():
            prior = estimates.of_catalogue(self.datasheet, precision, chip_share) if self.datasheet else None
            self.models[precision] = estimates.calibrated(prior, in_precision)
        drift = 1 + source.machine.drift  # as between any two runs
        for result in sorted(cells, key=lambda result: result.cell.time):
            median_s, low_s, high_s = result.cell.interval
            self.measured[result.work.operation] = Estimate(median_s, low_s / drift, high_s * drift, "measured")

    def model(self, precision: str, for_attention: bool = False) -> DeviceModel | None:
        if self.datasheet and (for_attention or precision not in self.models):
            return super().model(precision, for_attention)
        return self.models.get(precision)

    def estimate(self, products: Products) -> list[Estimate] | NoEstimate:
        """Return the measured time of each product, or else its model's; or the reason why they have none."""
        precision = products.precision.name
        unmeasured = [operation for operation in products.operations if operation not in self.measured]
        if not unmeasured:
            return [self.measured[operation] for operation in products.operations]
        model = None
        if precision in self.models or products.is_attention:
            model = self.model(precision, products.is_attention)
        if model is None:
            return _IN_CACHE if precision in self.tried else _NOT_MEASURED
        if any(operation.flops / operation.bytes > model.most_intensity for operation in unmeasured):
            return _ONLY_THIN
        modelled = zip(products.operations, model.estimates(products), strict=True)
        return [self.measured.get(operation, estimate) for operation, estimate in modelled]


def is_plain_product(result: Result) -> bool:
    """Say whether it is a usable figure for a single product or attention, which an estimate can be set beside."""
    work = result.work
    rules = work.rules
    is_one_call = bool(rules and rules.shares_rounds) and work.operation.depth == 1 and not result.is_whole_model
    return result.usable and is_one_call and work.has_flops


def _own_machines(table: Table, is_for_a_step: bool) -> Iterator[OwnMachine]:
    """Yield a candidate for each machine and contender that has measured products."""
    products = filter(is_plain_product, cell_results(table.standing))
    groups = grouped(products, lambda cell: (cell.source.machine, cell.source.contender))
    for (machine, contender), cells in groups.items():
        datasheet = catalogue().find(machine.hardware)
        device = cells[-1].source.environment.device
        candidate = OwnMachine(
            datasheet=datasheet,
            hardware=machine.hardware,
            name=machine.short_name,
            kind=device.kind,
            memory=datasheet.memory_bytes if datasheet and datasheet.memory_gb else device.memory,
            contender=contender,
            machine=machine,
        )
        candidate.learn(cells, is_for_a_step)
        yield candidate


def candidates(prices: Prices, table: Table | None, is_for_a_step: bool) -> tuple[list[Candidate], list[str]]:
    """Return the user's own machines and the catalogue's devices, with what the user should know of the prices.

    A file of prices is never mixed with the catalogue's examples.
    """
    pricing = Pricing((cell.source for cell in table.cells) if table else (), prices)
    offers = pricing.offers if prices else Offers.of_examples()
    own_machines = list(_own_machines(table, is_for_a_step)) if table else []
    for candidate in own_machines:
        assert candidate.machine is not None
        candidate.prices = pricing.prices[candidate.machine] or (
            offers.for_device(candidate.datasheet) if candidate.datasheet else []
        )
    datasheets = (datasheet for datasheet in catalogue().device if catalogue().find(datasheet.names[0]) is datasheet)
    listed = [Candidate.of(datasheet, offers.for_device(datasheet)) for datasheet in datasheets]
    return [*own_machines, *listed], offers.notes(used=pricing.named_rows)
