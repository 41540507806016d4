"""Takes one device through its cases."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable
from typing import Any

import msgspec

from flopgrid.analysis import verdict
from flopgrid.scheduling import cells
from flopgrid.scheduling.admission import Admission
from flopgrid.scheduling.budget import Budget
from flopgrid.scheduling.entrant import Entrant
from flopgrid.scheduling.memory import Memory
from flopgrid.scheduling.plan import Column
from flopgrid.scheduling.progress import Progress
from flopgrid.scheduling.race import Lane, race
from flopgrid.scheduling.worker import NoSpeed
from flopgrid.spec.cases import Step
from flopgrid.spec.model import Case, Spec
from flopgrid.store.records import Cell, pack_rounds, unpack_rounds
from flopgrid.store.write import now

Done = dict[tuple[str, Case], Cell]


class Scheduler:
    def __init__(
        self,
        column: Column,
        entrants: list[Entrant],
        spec: Spec,
        where: dict[str, Any],
        save: Callable[[list[Cell]], None],
        progress: Progress,
        done: Done,
    ) -> None:
        self.column = column
        self.entrants = entrants
        self.spec = spec
        self.where = where
        self.save = save
        self.progress = progress
        self.done = dict(done)
        self.memory = Memory(column.device, spec)
        self.admission = Admission(self.memory)
        self.shuffler = random.Random(spec.seed)
        self.alive = entrants
        self.together = column.device.kind != "tpu" and self.memory.holds_workers(self._frameworks(entrants))

    @staticmethod
    def _frameworks(entrants: list[Entrant]) -> list[str]:
        return [entrant.seat.contender.framework for entrant in entrants]

    def run(self) -> None:
        if self.together or len(self.entrants) == 1:
            self._pass(self.entrants, self.spec.budget)
            return
        # A TPU serves one process at a time, and a small machine holds one. The second pass runs in reverse order,
        # so that a drift over the run shows in every contender's interval instead of favouring the first.
        share_s = self.spec.budget / len(self.entrants)
        for entrant in self.entrants:
            self._pass([entrant], 0.75 * share_s)
            if entrant is not self.entrants[-1]:
                entrant.close()
        for entrant in reversed(self.entrants):
            self._second_pass(entrant, 0.25 * share_s)
            entrant.close()

    def _pass(self, entrants: list[Entrant], budget_s: float) -> None:
        self.alive = entrants
        steps, names = self.column.steps, {entrant.name for entrant in entrants}
        self.progress.now("starting workers")
        for entrant in entrants:
            entrant.launch()
        for entrant in entrants:
            with contextlib.suppress(NoSpeed):  # its cells will give the reason
                entrant.ready()
        budget = Budget(budget_s, steps, sum(cell.cost_s for (name, _), cell in self.done.items() if name in names))
        for step in steps:
            self.progress.now(step.case.title)
            waiting = [entrant for entrant in entrants if (entrant.name, step.case) not in self.done]
            measured = self._step(step, waiting, budget) if waiting else []
            budget.spend(step, sum(cell.cost_s for cell in measured))
            for entrant in entrants:
                self.admission.remember(entrant, self.done[entrant.name, step.case])

    def _step(self, step: Step, entrants: list[Entrant], budget: Budget) -> list[Cell]:
        lanes = [Lane(entrant) for entrant in entrants]
        known = self.admission.admit(lanes, step, budget, self._frameworks(self.alive))
        racing = [lane for lane in lanes if not lane.problem]
        allowance_s = budget.allowance_s(step, len(racing), known)
        fit = not self.memory.shortfall(step.case, len(racing), self._frameworks(self.alive))
        schedule = "alone" if not fit else "turns" if self.alive is self.entrants else "passes"
        measured = self._record([lane for lane in lanes if lane.problem], step.case, schedule)
        for heat in [racing] if fit else [[lane] for lane in racing]:
            if heat:
                race(heat, step.case, self.spec, allowance_s * len(heat) / len(racing), self.shuffler)
                measured += self._record(heat, step.case, schedule)
            for lane in heat if self.memory.stays_taken(step.case, len(self.alive)) else ():
                lane.entrant.close()
        self.progress.case_done(measured)
        return measured

    def _cells(self, lanes: list[Lane], case: Case, schedule: str) -> list[Cell]:
        earlier = [cell for seat in self.column.seats if (cell := self.done.get((seat.contender.name, case)))]
        return cells.from_lanes(lanes, case, schedule, {**self.where, "time": now()}, self.spec.timeout, earlier)

    def _record(self, lanes: list[Lane], case: Case, schedule: str) -> list[Cell]:
        made = self._cells(lanes, case, schedule)
        self._keep(made)
        return made

    def _keep(self, made: list[Cell]) -> None:
        if made:
            self.save(made)
            self.done.update({(cell.contender, cell.case): cell for cell in made})

    def _second_pass(self, entrant: Entrant, budget_s: float) -> None:
        """Measure each ladder's fastest cell again. Its interval then spans both passes."""
        best = []
        for (name, *_), ladder in self.admission.ladders.items():
            measured = [cell for cell in ladder if cell.median_s] if name == entrant.name else []
            if measured:
                best.append(max(measured, key=lambda cell: cell.case.work / (cell.median_s or 1)))
        for first in (cell for cell in best if "passes" not in cell.details):
            self.progress.now(f"{first.case.title}, second pass")
            lane = Lane(entrant)
            race([lane], first.case, self.spec, budget_s / len(best), self.shuffler)
            second = self._cells([lane], first.case, "passes")[0]
            self._keep([_both_passes(first, second) if second.status == "ok" else second])


def _both_passes(first: Cell, second: Cell) -> Cell:
    rounds = unpack_rounds(first.rounds) + unpack_rounds(second.rounds)
    return msgspec.structs.replace(
        second,
        rounds=pack_rounds(rounds),
        median_s=verdict.median_interval(verdict.round_times(rounds))[0],
        low_s=min(filter(None, (first.low_s, second.low_s))),
        high_s=max(filter(None, (first.high_s, second.high_s))),
        cost_s=first.cost_s + second.cost_s,
        details={**second.details, "passes": [first.median_s, second.median_s]},
    )
