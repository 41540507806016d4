"""Sets a measured entry (a box of the matrix) beside what its device should reach, to tell a slow machine."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from flopgrid.analysis.advice.candidates import is_plain_product
from flopgrid.analysis.advice.curve import Products
from flopgrid.analysis.advice.estimates import Estimate, of_catalogue
from flopgrid.analysis.matrix import Entry
from flopgrid.analysis.results import CellResult, Machine
from flopgrid.devices.catalogue import catalogue
from flopgrid.workloads.operation import Operation

_LONG_ENOUGH_S = 1e-4  # a shorter call shows the framework's launch, which the estimate leaves out


@dataclass(frozen=True)
class Expectation:
    """Holds the time that an entry should take by its card's datasheet, and the slow end of that time's range."""

    entry: Entry
    seconds: float
    high_s: float

    @property
    def share(self) -> float:
        """Return the measured speed as a share of the expected one."""
        return self.seconds / (self.entry.result.median_s or self.seconds)

    @property
    def is_far_below(self) -> bool:
        return (self.entry.result.median_s or 0) > self.high_s


def _expectation(entry: Entry) -> Expectation | None:
    """Return what is expected of the entry, or None where no estimate can fairly be set beside it."""
    result = entry.result
    device = result.source.environment.device
    datasheet = catalogue().find(device.name)
    if not datasheet or not entry.speed or result.is_product_of_step or not (result.step or is_plain_product(result)):
        return None
    if any(product.work.operation.query_heads for product in (result, *result.products.values())):
        return None  # The time of attention depends on the framework's kernel.
    counts: dict[Operation, int] = {result.work.operation: 1}
    if result.step:
        counts = {part.operation: part.count for part in result.step.parts}
    estimates: list[tuple[int, Estimate]] = []
    for operation, count in counts.items():
        model = of_catalogue(datasheet, operation.precision, device.chip_share)
        if not model:
            return None
        estimates.append((count, model.estimates(Products([operation]))[0]))
    seconds = sum(count * estimate.seconds for count, estimate in estimates)
    high_s = sum(count * estimate.high_s for count, estimate in estimates)
    if isinstance(result, CellResult) and result.at_its_power_limit:  # A 70 W card never holds its highest clock.
        details = result.cell.details
        high_s *= details.max_sm_mhz / details.sm_mhz if details.max_sm_mhz and details.sm_mhz else 1
    return Expectation(entry, seconds, high_s) if seconds > _LONG_ENOUGH_S * sum(counts.values()) else None


def expectations(entries: list[Entry]) -> dict[Entry, Expectation]:
    """Return the expectation of each entry on an accelerator that has one."""
    on_cards = (entry for entry in entries if not entry.result.source.machine.is_cpu)
    return {entry: expectation for entry in on_cards if (expectation := _expectation(entry))}


def far_below(expected: dict[Entry, Expectation]) -> dict[Machine, dict[str, float]]:
    """Return each slow machine's share of the expected speed, by precision.

    Only the fastest contender at each piece of work counts, since one slow framework is no fault of the machine.
    """
    slowest_first = sorted(expected, key=lambda entry: entry.speed)
    of_fastest = {entry.contest_key: expected[entry] for entry in slowest_first}
    too_slow = [expectation for expectation in of_fastest.values() if expectation.is_far_below]
    shares: dict[Machine, dict[str, float]] = defaultdict(dict)
    for expectation in sorted(too_slow, key=lambda expectation: expectation.share):
        result = expectation.entry.result
        shares[result.source.machine][result.work.precision] = expectation.share
    return shares
