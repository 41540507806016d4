"""What to use: the contender, the precision and the machine, for the work that is nearest to the user's own."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from flopgrid.analysis.compare import compare
from flopgrid.analysis.cost import Choice, Ranking, is_priceable
from flopgrid.analysis.findings import outcomes
from flopgrid.analysis.matrix import Entry, Outcome
from flopgrid.analysis.pricing import Pricing
from flopgrid.analysis.results import Machine
from flopgrid.model.precisions import PRECISIONS
from flopgrid.stats.stopping import WORTH_CHANGING


def main_entries(entries: list[Entry]) -> list[Entry]:
    """Those of a program's step, else of training, else of the largest plain product."""

    def nearness(entry: Entry) -> tuple[object, ...]:
        result, work = entry.result, entry.result.work
        kind = not entry.speed, result.is_product_of_step, not result.step, work.unit == "GB/s", work.has_flops
        return *kind, work.owner.rank, -entry.matrix_size, -work.operation.m * work.operation.n * work.operation.k

    main = min(entries, key=nearness).task
    return [entry for entry in entries if entry.task == main]


def _best_precision(own: list[Outcome]) -> Outcome:
    """On one machine, among those that models are trained in if any was measured: the others trade away accuracy.
    A narrower one is taken only where it is proven worth changing to."""
    names = list(PRECISIONS)
    usual = [outcome for outcome in own if PRECISIONS[outcome.leader.result.work.precision].keras_policy]
    best, *narrower = sorted(usual or own, key=lambda outcome: names.index(outcome.leader.result.work.precision))
    for outcome in narrower:
        found = compare(best.leader.result, outcome.leader.result)
        if found.verdict == "faster" and found.ratio.value >= 1 + WORTH_CHANGING:
            best = outcome
    return best


@dataclass(frozen=True)
class Answer:
    pick: Outcome  # on the cheapest machine; or on the fastest, where none has a price
    machines: Ranking  # of each machine's own pick. It is empty for work that has no cost, such as a copy
    currency: str
    exceptions: list[Outcome]  # other tasks on that machine and in that precision, which another contender wins

    @property
    def is_proven(self) -> bool:
        return self.pick.verdict == "faster" or all(entry.result.usable for entry in self.pick.level)

    @classmethod
    def of(cls, entries: list[Entry], main: list[Entry], pricing: Pricing) -> Answer | None:
        by_machine: dict[Machine, list[Outcome]] = defaultdict(list)
        for entry in main:
            if entry.outcome:
                by_machine[entry.result.source.machine].append(entry.outcome)
        leaders = [_best_precision(own).leader for own in by_machine.values()]
        if not leaders:
            return None
        ranking = Ranking.of([Choice.of(entry, pricing) for entry in leaders if is_priceable(entry)])
        best = [choice.entry for choice in ranking.cheapest or ranking.fastest] or [max(leaders, key=lambda e: e.speed)]
        pick = best[0].outcome
        assert pick is not None
        return cls(pick, ranking, pricing.currency, _exceptions(pick, entries))


def _exceptions(pick: Outcome, entries: list[Entry]) -> list[Outcome]:
    picked, names = pick.leader.result, {entry.result.source.contender for entry in pick.level}
    return [
        outcome
        for outcome in outcomes([entry for entry in entries if entry.result.source.machine is picked.source.machine])
        if (result := outcome.leader.result).work.precision == picked.work.precision and result.work.unit != "GB/s"
        if {result.source.contender} != names
        if outcome.verdict == "faster" and outcome.lead >= 1 + WORTH_CHANGING
    ]
