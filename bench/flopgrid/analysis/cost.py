"""Works out the time and the cost of a unit of work, both absolute and against a baseline, for `flopgrid cost`.

Each entry (box) of the matrix that can be priced becomes a choice: one contender on one platform, which is a machine
under the name it is priced by. The choices for the same piece of work are ranked against each other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from flopgrid.analysis.baseline import Baseline, natural
from flopgrid.analysis.compare import compare
from flopgrid.analysis.matrix import Entry
from flopgrid.analysis.pricing import Prices, Pricing
from flopgrid.analysis.results import PRODUCTS_ONLY, WHOLE_STEP, Machine, Result, Work
from flopgrid.errors import UsageError
from flopgrid.inputs.vocabulary import Vocabulary
from flopgrid.spec.renting import Price, Rental

_CLOSEST = 3  # rivals that the lowest must be proven to beat
_GFLOP_IN_A_PFLOP = 1e6


@dataclass(frozen=True)
class CostRow:
    """Holds one row of `flopgrid cost`."""

    workload: str
    platform: str
    framework: str
    relative_time: float | None  # over the baseline's
    relative_cost: float | None
    contender: str
    precision: str
    case: str  # tells one piece of work from the others of its workload and precision
    unit: str  # of work, that the next two are for
    seconds: float
    cost: float | None
    currency: str
    price_per_hour: float | None
    baseline: str
    fastest: bool  # the lowest figure, proven or not
    cheapest: bool
    break_even_hours: float | None  # of use, after which buying beats renting
    imported: bool
    note: str

    @property
    def title(self) -> str:
        case = self.case.replace(WHOLE_STEP, PRODUCTS_ONLY, 1)
        return " ".join(filter(None, (self.workload, "(imported)" if self.imported else self.precision, case)))


@dataclass(frozen=True, eq=False)
class Choice:
    """Describes one way to get a piece of work done."""

    entry: Entry
    place: str
    rental: Rental | None
    unit: str
    seconds: float
    note: str

    @property
    def result(self) -> Result:
        return self.entry.result

    @property
    def name(self) -> str:
        return f"{self.result.source.contender} on {self.place}"

    @property
    def price(self) -> float | None:
        return self.rental.per_hour if self.rental else None

    @property
    def cost(self) -> float | None:
        return None if self.price is None else self.seconds / 3600 * self.price

    @classmethod
    def of(cls, entry: Entry, pricing: Pricing) -> Choice:
        result = entry.result
        return cls(entry, pricing.places[result.source.machine], pricing.rental_for(result), *_unit_of_work(result))


@dataclass(frozen=True)
class Ranking:
    """Ranks the ways to get one piece of work done.

    `fastest` and `cheapest` each begin with the lowest choice, and go on with those that it is not proven to beat.
    """

    choices: list[Choice]
    fastest: list[Choice]
    cheapest: list[Choice]

    @property
    def epochs(self) -> set[int]:
        """Return the numbers of epochs that the imported logs among the choices have."""
        return {len(choice.result.times) for choice in self.choices if choice.result.epochs_averaged}

    @classmethod
    def of(cls, choices: list[Choice]) -> Ranking:
        return cls(
            choices, _lowest(choices, lambda choice: choice.seconds), _lowest(choices, lambda choice: choice.cost)
        )


@dataclass
class Costs:
    """Holds all that `flopgrid cost` shows."""

    rows: list[CostRow]
    rankings: dict[str, Ranking]  # by the title of their rows
    offers: list[Price]  # that the rows are priced by


@dataclass(frozen=True)
class Purchase:
    """Describes a machine that might be bought in place of renting it."""

    platform: str  # "" for the only one, or the baseline's
    price: float
    watts: float
    per_kwh: float

    def add_to(self, pricing: Pricing, baseline: str | None) -> None:
        """Add the purchase to the prices of its platform. Raise UsageError if that has no hourly price."""
        priced = {pricing.places[machine]: machine for machine, prices in pricing.prices.items() if prices}
        name = self.platform or (next(iter(priced)) if len(priced) == 1 else (baseline or "").partition("/")[0])
        if not priced or not name:
            raise UsageError("name a platform that has an hourly price with --buy")
        machine = priced[Vocabulary("priced platform", tuple(priced))(name)]
        pricing.prices[machine] = [
            replace(price, purchase=self.price, watts=self.watts, per_kwh=self.per_kwh)
            for price in pricing.prices[machine]
        ]


class _PieceOfWork(NamedTuple):
    """Is equal for the choices that are ranked against each other."""

    workload: str
    step_or_precision: Work | str
    case: str


def _unit_of_work(result: Result) -> tuple[str, float, str]:
    """Return the name of the unit that the result is priced by, the seconds that one unit takes, and a note."""
    assert result.median_s and result.speed
    operation = result.work.operation
    if result.is_a_step:
        return "1,000 steps", 1000 * result.median_s, ""
    if result.epoch_s:
        return "epoch", result.epoch_s, f"batch {operation.batch}"
    if not result.work.has_flops:
        return "epoch", result.median_s, ""
    note = f"all {operation.devices} devices" if operation.devices > 1 else ""
    return "PFLOP", _GFLOP_IN_A_PFLOP / result.speed, note


def is_priceable(entry: Entry) -> bool:
    return bool(entry.speed) and entry.result.work.unit != "GB/s" and not entry.result.is_product_of_step


def _case(entry: Entry, has_one_size: bool) -> str:
    """Return the text that tells the entry's work from the others of its workload and precision."""
    result = entry.result
    if has_one_size and result.work.is_headline:
        return result.work.operation.layout
    if not result.is_a_step:
        return entry.item if result.work.has_flops and not result.work.spreads else ""
    return f"{entry.item} of {result.program.title}" if result.program and result.program.title else entry.item


def _choices_by_case(entries: list[Entry], pricing: Pricing) -> list[tuple[str, list[Choice]]]:
    """Return the case and the choices of each piece of work, in the order of the entries.

    Of a machine with several devices the whole counts, as that is what is rented. The sum of a model's products is left
    out where the whole model was run.
    """
    run_whole = {entry.result.program for entry in entries if entry.result.is_whole_model and entry.speed}
    usable = [entry for entry in entries if is_priceable(entry)]
    usable = [entry for entry in usable if not (entry.result.step and entry.result.program in run_whole)]
    sizes = {entry.item for entry in usable if entry.result.work.is_headline}
    groups: dict[_PieceOfWork, dict[tuple[Machine, str], Choice]] = defaultdict(dict)
    # A later entry replaces an earlier one, so each contender keeps its fastest on the most devices.
    for entry in sorted(usable, key=lambda entry: (entry.result.work.operation.devices, entry.speed)):
        work = entry.result.work
        source = entry.result.source
        step_or_precision = work if entry.result.is_a_step else work.precision
        piece = _PieceOfWork(work.workload, step_or_precision, _case(entry, len(sizes) == 1))
        groups[piece][source.machine, source.contender] = Choice.of(entry, pricing)
    position = {entry: index for index, entry in enumerate(usable)}
    cases = []
    for piece, group in groups.items():
        choices = sorted(group.values(), key=lambda choice: (natural(choice.place), position[choice.entry]))
        cases.append((piece.case, choices))
    return sorted(cases, key=lambda item: min(position[choice.entry] for choice in item[1]))


def _beats(first: Choice, other: Choice, ratio: float) -> bool:
    """Say whether the other's time or cost, which is `ratio` times the first's, is proven higher."""
    ours = first.result.source.machine
    theirs = other.result.source.machine
    comparison = compare(other.result, first.result, drift=None if ours is theirs else max(ours.drift, theirs.drift))
    if first.entry.contest_key != other.entry.contest_key or first.price != other.price:
        comparison = replace(comparison, ratio=comparison.ratio.times(ratio / comparison.ratio.value))
    return comparison.verdict == "faster"


def _lowest(choices: list[Choice], amount: Callable[[Choice], float | None]) -> list[Choice]:
    """Return the choice with the lowest amount, and then the rivals that it is not proven to beat.

    Its rivals are the closest few, the others on its platform, and any whose figure is crowded.
    """
    amounts = {choice: value for choice in choices if (value := amount(choice)) is not None}
    ranked = sorted(amounts, key=amounts.__getitem__)
    if not ranked or not amounts[ranked[0]]:
        return ranked[:1]
    first = ranked[0]
    lowest = [first]
    for index, other in enumerate(ranked[1:]):
        is_rival = index < _CLOSEST or other.place == first.place or other.result.crowded
        if is_rival and not _beats(first, other, amounts[other] / amounts[first]):
            lowest.append(other)
    return lowest


def _base(choice: Choice, on_baseline: list[Choice], baseline: Baseline) -> Choice | None:
    """Return the choice on the baseline's platform that this one is set against, or None if there is none.

    A baseline that names only a platform means the same contender there, or else the platform's fastest.
    """
    if baseline.is_first:
        return next(iter(on_baseline), None)
    contender = baseline.contender or choice.result.source.contender
    bases = [other for other in on_baseline if other.result.source.contender == contender]
    if not bases and not baseline.contender:
        bases = on_baseline
    return min(bases, key=lambda other: other.seconds, default=None)


def _note(choice: Choice, ranking: Ranking) -> str:
    """Return what the choice's row must say of idle devices, epochs that were left out, and crowding."""
    epochs = ""
    if len(ranking.epochs) > 1:
        epochs = f"first {choice.result.epochs_averaged} of {len(choice.result.times)} epochs"
    working = choice.result.work.operation.devices
    idle = ""
    if choice.rental and choice.rental.devices > working:
        idle = f"on {working} of {choice.rental.devices} devices"
    return ", ".join(filter(None, (idle or choice.note, epochs, "crowded" if choice.result.crowded else "")))


def costs(
    entries: list[Entry], prices: Prices, baseline_name: str | None = None, purchase: Purchase | None = None
) -> Costs:
    """Return a row for each choice and a ranking for each piece of work. Raise UsageError if nothing can be priced."""
    pricing = Pricing((entry.result.source for entry in entries), prices)
    if purchase:
        purchase.add_to(pricing, baseline_name)
    groups = _choices_by_case(entries, pricing)
    if not groups:
        raise UsageError("these runs have no measured product, training step or imported log to price")
    baseline = Baseline.of(baseline_name, [entry.result.source for entry in entries if entry.speed], pricing)
    offers = (choice.rental.price for _, choices in groups for choice in choices if choice.rental)
    cost_table = Costs([], {}, list({offer.platform: offer for offer in offers}.values()))
    for case, choices in groups:
        ranking = Ranking.of(choices)
        work = choices[0].result.work
        on_baseline = [choice for choice in choices if choice.place == baseline.place]
        for choice in choices:
            source = choice.result.source
            base = _base(choice, on_baseline, baseline)
            row = CostRow(
                workload=work.workload,
                platform=choice.place,
                framework=source.framework,
                relative_time=choice.seconds / base.seconds if base else None,
                relative_cost=choice.cost / base.cost if base and base.cost and choice.cost is not None else None,
                contender=source.contender,
                precision=work.precision,
                case=case,
                unit=choice.unit,
                seconds=choice.seconds,
                cost=choice.cost,
                currency=pricing.currency,
                price_per_hour=choice.price,
                baseline=base.name if base else "",
                fastest=choice in ranking.fastest[:1],
                cheapest=choice in ranking.cheapest[:1],
                break_even_hours=choice.rental.price.break_even_hours if choice.rental else None,
                imported=source.machine.traits is None,
                note=_note(choice, ranking),
            )
            cost_table.rows.append(row)
        cost_table.rankings[cost_table.rows[-1].title] = ranking
    return cost_table
