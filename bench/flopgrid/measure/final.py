"""A final: runners that were prepared take shared rounds, and all their figures come from those."""

from __future__ import annotations

import random
import secrets
from dataclasses import dataclass
from itertools import accumulate

from flopgrid.measure.cells import Site
from flopgrid.measure.neighbours import Neighbours
from flopgrid.measure.race import Order, take_rounds
from flopgrid.measure.runner import WorkerRunner
from flopgrid.measure.standings import Standings
from flopgrid.stats.stopping import UntilClear
from flopgrid.store.records import Cell, Clock, Race, RaceEntry, Schedule
from flopgrid.store.write import RunWriter

HEAT_S, HEAT_OF_BUDGET = 3.0, 1 / 20  # an accelerator's clocks swing for about this long under a new load
HEAT_CALL_S = 1e-3  # shorter calls leave it mostly idle
ENERGY_S, _ENERGY_OF_ALLOWANCE = 1.0, 1 / 2  # that measuring one runner's power takes; the most for them all
STINTS, SHORTEST_STINT_S = 3, 4.0  # after each stint, results are checked and saved
_REFRESH_OF_STINT = 1 / 8  # the most that fresh operands may cost
_REFRESH_CALLS = 6  # the first, and warm-up


@dataclass
class Final:
    runners: list[WorkerRunner]  # with the yardstick, if there is one
    rule: UntilClear
    schedule: Schedule
    site: Site
    writer: RunWriter
    earlier: list[Cell]  # other contenders' cells of these cases

    def __post_init__(self) -> None:
        self._id = secrets.token_hex(6)
        self._stint_s = max(SHORTEST_STINT_S, self.rule.span_s / STINTS)
        self._started_s = 0.0
        self._stint_ends_s = self._stint_s
        has_events = all(runner.prepared and runner.prepared.has_events for runner in self.runners)
        self._clock: Clock = "device" if has_events else "host"  # one kind for all
        neighbours = Neighbours()
        for runner in self.runners:
            runner.clock, runner.neighbours = self._clock, neighbours

    def spent_s(self) -> float:
        """The race's clock. It stands still while a worker is started again."""
        return sum(runner.spent_s for runner in self.runners)

    def run(self, shuffler: random.Random) -> list[Cell]:
        """A cell for each contender, for the caller to save."""
        heavy = self._heavy()
        self._heat(heavy)
        self._started_s = self.spent_s()
        order = take_rounds(self.runners, self.rule, shuffler, self.spent_s, self._between_rounds)
        metered = [runner for runner in heavy if not runner.place.ladder or len(runner.turns) == len(order)]
        has_time = ENERGY_S * len(metered) < _ENERGY_OF_ALLOWANCE * self.rule.allowance_s
        for runner in self.runners:
            runner.finish(energy=has_time and runner in metered)
        return self._standings(order).cells()

    def _heavy(self) -> list[WorkerRunner]:
        """Those that load an accelerator."""
        if self.runners[0].worker.plan.kind.traits.is_host:
            return []
        return [runner for runner in self.runners if runner.call_s > HEAT_CALL_S]

    def _heat(self, heavy: list[WorkerRunner]) -> None:
        until_s = self.spent_s() + min(HEAT_S, HEAT_OF_BUDGET * self.rule.budget_s)
        while (ready := [runner for runner in heavy if not runner.problem]) and self.spent_s() < until_s:
            min(ready, key=lambda runner: runner.call_s).sample()

    def _between_rounds(self, order: Order, racing: list[WorkerRunner]) -> None:
        elapsed_s = self.spent_s() - self._started_s
        if not self._stint_ends_s <= elapsed_s < self.rule.allowance_s - self._stint_s / 2:
            return
        kept = self._kept(racing)
        for runner in self.runners:
            runner.finish(keep=runner in kept)
        self.writer.add_cells(self._standings(order).so_far(racing))
        self._stint_ends_s = elapsed_s + max(self._stint_s, elapsed_s / 2)

    def _kept(self, racing: list[WorkerRunner]) -> list[WorkerRunner]:
        """The others get fresh operands for the next stint, so that no figure rests on where they happened to lie."""
        by_cost = sorted(racing, key=_refresh_s)
        totals_s = accumulate(map(_refresh_s, by_cost))
        most_s = _REFRESH_OF_STINT * self._stint_s
        return [runner for runner, total_s in zip(by_cost, totals_s, strict=True) if total_s > most_s]

    def _standings(self, order: Order) -> Standings:
        """Saves the race as it stands."""
        entries = [
            RaceEntry(runner.worker.name, runner.case, runner.reference, runner.times if runner.reference else [])
            for runner in self.runners
        ]
        race = Race(self._id, self.site.device.id, self.schedule, self._clock, entries, order, self.site.host.address)
        self.writer.add_race(race)
        return Standings(self.runners, race, self.site, self.earlier)


def _refresh_s(runner: WorkerRunner) -> float:
    assert runner.prepared is not None
    return 2 * runner.prepared.facts.setup_s + _REFRESH_CALLS * runner.call_s + (runner.prepared.compile_s or 0)
