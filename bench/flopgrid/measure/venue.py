"""What all the finals on one device share: its memory, its records, and the cells known so far."""

from __future__ import annotations

import random

from flopgrid.measure import cells
from flopgrid.measure.budget import Budget
from flopgrid.measure.cells import Site
from flopgrid.measure.final import Final
from flopgrid.measure.memory import Memory
from flopgrid.measure.plan import DevicePlan
from flopgrid.measure.progress import Progress
from flopgrid.measure.runner import WorkerRunner
from flopgrid.stats.stopping import UntilClear
from flopgrid.store.records import PROVISIONAL, Cell, Schedule
from flopgrid.store.write import RunWriter
from flopgrid.workloads.case import Case

Known = dict[tuple[str, Case], Cell]  # by contender and case


def is_done(known: Known, contender: str, case: Case) -> bool:
    cell = known.get((contender, case))
    return cell is not None and cell.stage not in PROVISIONAL


def has_raced(known: Known, contender: str, case: Case) -> bool:
    """It is done, or lacks only its second pass."""
    return is_done(known, contender, case) or ((contender, case) in known and known[contender, case].stage == "pass")


class Venue:
    def __init__(self, plan: DevicePlan, site: Site, writer: RunWriter, progress: Progress, known: Known) -> None:
        self.plan = plan
        self.site = site
        self.writer = writer
        self.progress = progress
        self.known = dict(known)
        self.spec = writer.manifest.spec
        self.memory = Memory(plan.device, self.spec)
        self._shuffler = random.Random(self.spec.seed)

    def keep(self, made: list[Cell]) -> list[Cell]:
        if made:
            self.writer.add_cells(made)
            self.known.update({(cell.contender, cell.case): cell for cell in made})
        return made

    def race(self, runners: list[WorkerRunner], rule: UntilClear, schedule: Schedule, budget: Budget) -> list[Cell]:
        """A final of runners that were prepared. Gives their cells, for the caller to keep."""
        gaps = [cells.gap_cell(self.site, runner) for runner in runners if runner.problem]
        ready = [runner for runner in runners if not runner.problem]
        if not ready:
            return gaps
        cases, own = {runner.case for runner in ready}, {(runner.worker.name, runner.case) for runner in ready}
        earlier = [cell for key, cell in self.known.items() if cell.case in cases and key not in own]
        final = Final(ready, rule, schedule, self.site, self.writer, earlier)
        before_s = final.spent_s()
        made = final.run(self._shuffler)
        budget.spend(final.spent_s() - before_s, on_final=True)
        return gaps + made
