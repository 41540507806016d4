"""A final's cells, with all that depends on the other runners: the figures, the yardstick, and which size leads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from msgspec.structs import replace

from flopgrid.measure import cells, yardstick
from flopgrid.measure.agreement import FirstLoss, agreeing
from flopgrid.measure.cells import Site
from flopgrid.measure.plan import has_yardstick
from flopgrid.measure.runner import WorkerRunner
from flopgrid.model.messages import Learning
from flopgrid.model.outcomes import WrongResultError
from flopgrid.stats import polish
from flopgrid.stats.stopping import is_proven_behind
from flopgrid.store.records import Cell, Race


def _learning(runner: WorkerRunner) -> Learning | None:
    return runner.finished.proof.learning if runner.finished else None


def _first_loss(runner: WorkerRunner, learning: Learning) -> FirstLoss:
    contender = runner.worker.plan.contender
    return FirstLoss(contender.name, contender.framework, learning.first_loss)


class Standings:
    """Of runners that have all just been checked."""

    def __init__(self, runners: list[WorkerRunner], race: Race, site: Site, earlier: list[Cell]) -> None:
        self.runners = runners
        self.race = race
        self.site = site
        standing = [runner for runner in runners if cells.can_stand(runner)]
        for runner in standing:
            runner.forget_unproven()
        self.figures = dict(zip(standing, polish.figures([runner.counted for runner in standing]), strict=True))
        self.reference = next((runner for runner in standing if runner.reference), None)
        self.losses = [_first_loss(runner, learning) for runner in standing if (learning := _learning(runner))]
        for cell in earlier:
            if cell.details.first_loss is not None:
                self.losses.append(FirstLoss(cell.contender, cell.framework, cell.details.first_loss))

    def cells(self) -> list[Cell]:
        outranked = self._outranked()
        made = {runner: self._cell(runner) for runner in self.runners if not runner.reference}
        for runner, cell in made.items():
            if cell.status == "ok":
                cell.stage = "curve" if runner in outranked else "final"
        return list(made.values())

    def so_far(self, racing: list[WorkerRunner]) -> list[Cell]:
        changed = [runner for runner in self.runners if runner in racing or runner.problem]
        made = [self._cell(runner) for runner in changed if not runner.reference]
        return [replace(cell, stage="partial") if cell.status == "ok" else cell for cell in made]

    def _outranked(self) -> set[WorkerRunner]:
        """A size that left before another of its ladder did, and was not clearly the faster."""
        ladders: dict[Hashable, list[WorkerRunner]] = defaultdict(list)
        for runner in self.figures:
            if runner.place.ladder is not None:
                ladders[runner.place.ladder].append(runner)
        found: set[WorkerRunner] = set()
        for sizes in ladders.values():
            last = max(sizes, key=lambda runner: (len(runner.turns), runner.place.work / self.figures[runner]))
            left = (runner for runner in sizes if len(runner.turns) < len(last.turns))
            found.update(runner for runner in left if not is_proven_behind(last, runner))
        return found

    def _cell(self, runner: WorkerRunner) -> Cell:
        if runner in self.figures:
            try:
                return self._measured(runner)
            except WrongResultError as problem:
                runner.problem = problem
        return cells.gap_cell(self.site, runner)

    def _measured(self, runner: WorkerRunner) -> Cell:
        cell = cells.raced_cell(self.site, runner, self.figures[runner])
        cell.race, cell.schedule = self.race.id, self.race.schedule
        if learning := _learning(runner):
            agrees_with = agreeing(_first_loss(runner, learning), self.losses, runner.case.operation.precision)
            cell.details = replace(cell.details, **vars(learning), agrees_with=agrees_with)
        if self.reference and has_yardstick(runner.case.operation):
            cell.yardstick = yardstick.beside(runner, self.reference, self.figures)
        return cell
