"""Takes one device through its cases: with all contenders at once if they can live together, else in passes."""

from __future__ import annotations

from collections import defaultdict

from msgspec.structs import replace

from flopgrid.measure.budget import Budget
from flopgrid.measure.climb import Climb
from flopgrid.measure.runner import LEAST_TUNING_S, WorkerRunner
from flopgrid.measure.venue import Venue
from flopgrid.measure.worker import Worker
from flopgrid.model.outcomes import FAULTS
from flopgrid.stats import polish, verdict
from flopgrid.store.records import Cell, Schedule, pack_rounds, unpack_rounds

_FIRST_PASS = 0.75  # of a contender's share of the budget. The second pass only repeats its finals


def schedule(venue: Venue, workers: list[Worker], yardstick: Worker | None = None) -> None:
    """After an interruption, `workers` are only those with work left."""
    first, budget_s, contenders = workers[0].plan, venue.spec.budget, len(venue.plan.workers)
    together = first.kind.can_be_shared(first.device) and venue.memory.holds_workers(workers)
    began_in_passes = any(cell.schedule == "passes" for cell in venue.known.values())
    if contenders == 1 or (together and not began_in_passes):
        _climb(venue, workers, budget_s, "turns", yardstick)
        return
    # Only one worker can live at a time. The second pass runs in reverse order, so that a drift over the run
    # shows in every contender's interval instead of favouring the first.
    share_s = budget_s / contenders
    for worker in workers:
        _climb(venue, [worker], _FIRST_PASS * share_s, "passes")
        if worker is not workers[-1]:
            worker.close()
    for worker in reversed(workers):
        _second_pass(venue, worker, (1 - _FIRST_PASS) * share_s)
        worker.close()


def _climb(
    venue: Venue, workers: list[Worker], budget_s: float, schedule: Schedule, yardstick: Worker | None = None
) -> None:
    """Precisions that need a process of their own can share no final with the rest, and climb on their own budget."""
    own_process = {precision for worker in workers for precision in worker.plan.stack.own_process}
    everything = venue.plan.cases
    for apart in (False, True):
        if cases := [planned for planned in everything if (planned.case.operation.precision in own_process) == apart]:
            Climb(venue, workers, cases, budget_s * len(cases) / len(everything), schedule, yardstick).run()


def _second_pass(venue: Venue, worker: Worker, budget_s: float) -> None:
    """Each of its finals again, without the sizes that were outranked."""
    finals: dict[str, list[Cell]] = defaultdict(list)
    for cell in venue.known.values():
        if cell.contender == worker.name and cell.stage == "pass":
            finals[cell.race].append(cell)
    budget = Budget(venue.spec, budget_s, sum(map(len, finals.values())))
    for firsts in finals.values():
        venue.progress.now(f"{worker.name}, second pass")
        runners = [WorkerRunner(worker, first.case) for first in firsts]
        for runner, first in zip(runners, firsts, strict=True):
            runner.fixed_variant = first.variant
            runner.prepare(LEAST_TUNING_S)
        budget.cases_to_come -= len(firsts)
        budget.spend(sum(runner.spent_s for runner in runners))
        rule = budget.rule(len(firsts), len(firsts), climbs=venue.plan.climbs)
        seconds = venue.race(runners, rule, "passes", budget)
        venue.keep(_both_passes(firsts, seconds))
        venue.progress.say_faults(seconds)


def _after_gap(first: Cell, gap: Cell) -> Cell:
    """A fault calls the first pass into doubt. A timeout or a lack of memory does not."""
    if gap.status in FAULTS:
        return gap
    return replace(first, stage="final", details=replace(first.details, cut_short=gap.reason))


def _both_passes(firsts: list[Cell], seconds: list[Cell]) -> list[Cell]:
    """The rounds of both, still lined up, and an interval that spans both."""
    by_case = {cell.case: cell for cell in firsts}
    before = {cell.case: unpack_rounds(cell.rounds) for cell in firsts}
    length = max(map(len, before.values()))
    measured = [cell for cell in seconds if cell.status == "ok"]
    table = [
        before[cell.case] + [[]] * (length - len(before[cell.case])) + unpack_rounds(cell.rounds) for cell in measured
    ]
    figures = polish.figures([verdict.round_times(rounds) for rounds in table])
    made = [_after_gap(by_case[cell.case], cell) for cell in seconds if cell.status != "ok"]
    for second, rounds, median_s in zip(measured, table, figures, strict=True):
        first = by_case[second.case]
        both = replace(
            second,
            rounds=pack_rounds(rounds),
            median_s=median_s,
            low_s=min(*first.interval, *second.interval, median_s),
            high_s=max(*first.interval, *second.interval, median_s),
            cost_s=first.cost_s + second.cost_s,
            trials=first.trials,
            dropped=first.dropped,
            other_cores=max(first.other_cores, second.other_cores, key=lambda cores: cores or 0),
            details=replace(second.details, passes=[first.interval[0], second.interval[0]]),
        )
        made.append(both)
    return made
