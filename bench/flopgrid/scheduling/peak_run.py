"""A run whose cases come from the shape search."""

from __future__ import annotations

import random
import time
from dataclasses import replace

from flopgrid.scheduling import cells
from flopgrid.scheduling.entrant import Entrant
from flopgrid.scheduling.host import HostRun
from flopgrid.scheduling.peak import Search
from flopgrid.scheduling.plan import Column
from flopgrid.scheduling.race import Lane, race
from flopgrid.scheduling.scheduler import Done
from flopgrid.spec.model import Case
from flopgrid.store.write import RunWriter, now

CONFIRMING = 0.16  # of the budget: half for rounds, and half for tuning, warm-up and checks


class PeakRun(HostRun):
    def measure_column(self, column: Column, entrants: list[Entrant], done: Done, writer: RunWriter) -> None:
        spec = self.manifest.spec
        seconds = spec.budget / (len(entrants) * len(column.steps))
        for entrant in entrants:
            for step in column.steps:
                lane = Lane(entrant)
                found = lane.ask(self._search, entrant, step.case, (1 - CONFIRMING) * seconds)
                case = found.get("case", step.case)
                if not lane.problem:
                    self.progress.now(f"confirming {case.title}")
                    entrant.close()  # a new process, so that none of the search's luck carries over
                    race([lane], case, replace(spec, margin=0), CONFIRMING / 2 * seconds, random.Random(spec.seed))
                    lane.facts["details"] = {"shapes_tried": found["tried"]}
                made = cells.from_lanes(
                    [lane], case, "turns", {**self.where(column.device), "time": now()}, spec.timeout, []
                )
                writer.add_cells(made)
                self.progress.case_done(made)
            entrant.close()

    def _search(self, entrant: Entrant, case: Case, seconds: float) -> dict[str, object]:
        entrant.close()  # so that its start is timed: the confirmation pays for another
        start = time.monotonic()
        entrant.ready()
        seconds = max(seconds / 2, seconds - 2 * (time.monotonic() - start))
        search = Search(
            entrant, case, seconds, lambda text: self.progress.now(f"{entrant.name} {case.precision}: {text}")
        )
        return {"case": search.run(), "tried": len(search.speeds)}
