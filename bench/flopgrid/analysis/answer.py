"""Picks what to use: the contender, the precision and the machine, for the work that is nearest to the user's own.

It reads the matrix's entries (its boxes) and contests (the entries of one machine, task and precision). The answer
has no English: `display/` words it.
"""

from __future__ import annotations

from dataclasses import dataclass

import msgspec

from flopgrid.analysis.compare import Comparison, compare
from flopgrid.analysis.cost import Choice, Ranking, is_priceable
from flopgrid.analysis.findings import share_of_products, telling_contests
from flopgrid.analysis.matrix import MATTERS, Contest, Entry
from flopgrid.analysis.pricing import Pricing
from flopgrid.analysis.results import Result
from flopgrid.grouping import grouped
from flopgrid.model.outcomes import STATUSES_BY_WEIGHT
from flopgrid.model.precisions import PRECISIONS
from flopgrid.stats.stopping import WORTH_CHANGING

_DOUBT_MAY_HIDE = 2  # A figure that is crowded, or otherwise in doubt, may read this many times too slow.


class _LeadRank(msgspec.Struct, frozen=True, order=True, gc=False):
    """Ranks an entry by how far it is from the user's own work. The lowest leads the answer.

    The fields are compared in this order, and False comes before True. One is made for every entry, so it is a Struct,
    which is quicker to make than a NamedTuple.
    """

    lacks_own_figure: bool  # it has no speed, or one that a user's function borrowed from its framework
    is_product_of_step: bool  # a step says more than any of its products
    is_not_whole_model: bool
    is_not_sum_of_products: bool
    is_bandwidth: bool
    is_counted_in_flops: bool  # training, which is counted in other units, comes before plain products
    workload_rank: int
    negated_matrix_size: int  # so that the largest comes first
    negated_product_size: int  # of m * n * k, likewise


def _lead_rank(entry: Entry) -> _LeadRank:
    result = entry.result
    work = result.work
    return _LeadRank(
        lacks_own_figure=not entry.speed or result.is_borrowed,
        is_product_of_step=result.is_product_of_step,
        is_not_whole_model=not result.is_whole_model,
        is_not_sum_of_products=not result.step,
        is_bandwidth=work.unit == "GB/s",
        is_counted_in_flops=work.has_flops,
        workload_rank=work.workload_rules.rank,
        negated_matrix_size=-entry.matrix_size,
        negated_product_size=-work.operation.m * work.operation.n * work.operation.k,
    )


def main_entries(entries: list[Entry]) -> list[Entry]:
    """Return the entries of the task that leads the answer.

    That is a whole model, or else a program's step, or else training, or else the largest plain product.
    """
    main_task = min(entries, key=_lead_rank).task
    return [entry for entry in entries if entry.task == main_task]


def other_steps(entries: list[Entry], main: list[Entry]) -> list[list[Entry]]:
    """Return the main entries of each other step of the user's own, since each model and file has its own answer."""
    users_programs = dict.fromkeys(entry.result.program for entry in entries if entry.result.work.workload_rules.source)
    steps = []
    for program in users_programs:
        if program and program is not main[0].result.program:
            steps.append(main_entries([entry for entry in entries if entry.result.program is program]))
    return steps


def _candidates(contests: list[Contest]) -> list[Contest]:
    """Return the contests of one machine to choose from, widest precision first.

    They are those that models are trained in, if any such was measured. The others trade away accuracy.
    """
    names = list(PRECISIONS)
    usual = [contest for contest in contests if PRECISIONS[contest.precision].keras_policy]
    return sorted(usual or contests, key=lambda contest: names.index(contest.precision))


def _best_precision(contests: list[Contest]) -> Contest:
    """Return the widest of one machine's candidates, or a narrower one where that is proven worth changing to."""
    best, *narrower = _candidates(contests)
    for contest in narrower:
        comparison = compare(best.leader.result, contest.leader.result)
        if comparison.verdict == "faster" and comparison.ratio.value >= 1 + WORTH_CHANGING:
            best = contest
    return best


def _may_be_far_faster(comparison: Comparison) -> bool:
    """Say whether a gain that would change the answer is neither proven nor ruled out."""
    if comparison.doubt:
        return comparison.ratio.high >= 1 / _DOUBT_MAY_HIDE
    if comparison.verdict != "unclear":
        return False
    return comparison.ratio.value >= 1 + WORTH_CHANGING or comparison.ratio.high > MATTERS


def _undecided(pick: Contest, contests: list[Contest]) -> list[Comparison]:
    """Return the comparisons with the pick that leave open whether a narrower precision is the one to use."""
    widest, *narrower = _candidates(contests)
    if pick is not widest:  # The pick is then a proven gain. Whether another gains yet more is a lesser question.
        return []
    comparisons = [compare(pick.leader.result, contest.leader.result) for contest in narrower]
    return list(filter(_may_be_far_faster, comparisons))


@dataclass(frozen=True)
class Answer:
    """Holds the pick, with all that the first screen says of it."""

    pick: Contest  # on the cheapest machine; or on the fastest, where none has a price
    machines: Ranking  # of each machine's own pick. It is empty for work that has no cost, such as a copy
    currency: str
    exceptions: list[Contest]  # other tasks on that machine and in that precision, which another contender wins
    undecided: list[Comparison]  # narrower precisions against the pick, of which this run cannot tell
    share_of_products: float | None  # of the pick's time, if it is a whole model
    # If the pick is only a sum of a model's products, the cells that say why the model itself has no figure.
    unrun: list[Result]

    @property
    def is_a_bound(self) -> bool:
        """Say whether the model was not run, so that the pick only says what it can reach at most."""
        return self.pick.leader.result.is_models_products

    @property
    def is_spoilt(self) -> bool:
        """Say whether the answer would rest on figures that are crowded or unfinished."""
        return self.pick.verdict != "faster" and not all(entry.result.usable for entry in self.pick.front_runners)

    @property
    def is_from_one_process(self) -> bool:
        return self.pick.leader.result.is_from_one_process

    @property
    def is_proven(self) -> bool:
        return not (self.is_a_bound or self.is_spoilt or self.is_from_one_process or self.undecided)

    @classmethod
    def of(cls, entries: list[Entry], main: list[Entry], pricing: Pricing) -> Answer | None:
        """Return the answer for the `main` entries, or None if none of them has a speed."""
        main_contests = [entry.leads for entry in main if entry.leads]
        by_machine = grouped(main_contests, lambda contest: contest.leader.result.source.machine)
        leaders = [_best_precision(machine_contests).leader for machine_contests in by_machine.values()]
        if not leaders:
            return None
        ranking = Ranking.of([Choice.of(entry, pricing) for entry in leaders if is_priceable(entry)])
        best_choices = ranking.cheapest or ranking.fastest
        best = best_choices[0].entry if best_choices else max(leaders, key=lambda entry: entry.speed)
        pick = best.leads
        assert pick is not None
        picked = pick.leader.result
        undecided = _undecided(pick, by_machine[picked.source.machine])
        share = share_of_products(picked, entries) if picked.is_whole_model else None
        return cls(
            pick, ranking, pricing.currency, _exceptions(pick, entries), undecided, share, _unrun(picked, entries)
        )


def _unrun(picked: Result, entries: list[Entry]) -> list[Result]:
    """Return the gaps of the picked step's whole model, the weightiest first."""
    results = (entry.result for entry in entries if entry.result.program is picked.program)
    gaps = [result for result in results if result.is_whole_model and not result.speed]
    return sorted(
        gaps, key=lambda gap: (STATUSES_BY_WEIGHT.index(gap.status), gap.work.precision != picked.work.precision)
    )


def _exceptions(pick: Contest, entries: list[Entry]) -> list[Contest]:
    """Return the contests on the pick's machine and in its precision that another contender clearly wins."""
    picked = pick.leader.result
    picked_names = {entry.result.source.contender for entry in pick.front_runners}
    on_that_machine = [entry for entry in entries if entry.result.source.machine is picked.source.machine]
    exceptions = []
    for contest in telling_contests(on_that_machine):
        result = contest.leader.result
        if result.work.precision != picked.work.precision or result.work.unit == "GB/s":
            continue
        if {result.source.contender} == picked_names or result.is_whole_model:
            continue
        if contest.verdict == "faster" and contest.lead_over_second.value >= 1 + WORTH_CHANGING:
            exceptions.append(contest)
    return exceptions
