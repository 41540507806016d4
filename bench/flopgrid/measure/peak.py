"""Carries out `flopgrid peak`: searches for each cell's fastest shape, and then measures that shape as any run would.

A cell is one contender with one case to measure, and shape_search.py does the search. This run is about the hardware,
so it keeps the fastest way to write the call, where other runs keep the plain one.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from flopgrid.inputs.values import Shape
from flopgrid.measure import awake_clock
from flopgrid.measure.client import Client
from flopgrid.measure.groups import PlannedCell
from flopgrid.measure.host import HostRun
from flopgrid.measure.memory import Memory
from flopgrid.measure.scheduler import Scheduler
from flopgrid.measure.shape_search import Search
from flopgrid.model.messages import Turn
from flopgrid.model.outcomes import NoSpeedError

# The share of the budget that measures the chosen shape: half for rounds, and half for the start, warm-up and checks.
_CONFIRMING = 0.16


class Prober:
    """Gives the GFLOP/s at a shape from one unchecked turn, with the call that was last found fastest."""

    def __init__(self, client: Client, cell: PlannedCell) -> None:
        self.client = client
        self.cell = replace(cell, alternatives=False, small_side=0)
        self.variant = ""

    def at(self, shape: Shape) -> PlannedCell:
        """Return the cell at this shape, with the fastest call so far."""
        m, n, k = shape
        case = replace(self.cell.case, operation=replace(self.cell.case.operation, m=m, n=n, k=k))
        return replace(self.cell, case=case, contest=case, variant=self.variant)

    def _call_s(self, cell: PlannedCell, variant: str) -> tuple[float, list[str]]:
        """Return the seconds for one call of this variant, and the names of its alternatives if it is the plain one."""
        prepared = self.client.prepare(self.client.prepare_request(cell.case, variant, pilot=True))
        return self.client.ask(Turn(samples=1)).samples[0], list(prepared.facts.alternatives)

    def __call__(self, shape: Shape, every_call: bool = False) -> float:
        """Return the GFLOP/s at a shape, or 0 if it does not fit. With `every_call`, pick the fastest call afresh."""
        cell = self.at(shape)
        client = self.client
        if Memory(client.plan.device, client.spec).shortfall([cell], [client.plan]):
            return 0.0
        call_s, alternatives = self._call_s(cell, "" if every_call else self.variant)
        times = {"": call_s}
        if every_call and client.spec.tuning:
            for variant in alternatives:
                with contextlib.suppress(NoSpeedError):
                    times[variant] = self._call_s(cell, variant)[0]
            self.variant = min(times, key=times.__getitem__)
        return cell.case.operation.flops / min(times.values()) / 1e9


class PeakRun(HostRun):
    """Is a host's run in which each cell's shape is searched for before it is measured."""

    def steps(self, scheduler: Scheduler, to_do: list[PlannedCell]) -> Iterator[None]:
        for cell in to_do:
            client = scheduler.clients[cell.contender.name]
            seconds = self.manifest.spec.budget / len(to_do)
            # If the search fails, the cell is measured as it was planned, and gives the reason.
            with contextlib.suppress(NoSpeedError):
                cell = self._search(client, cell, (1 - _CONFIRMING) * seconds)
            client.close()  # A new process follows, so that none of the search's luck carries over.
            yield from scheduler.steps([cell], budget_s=_CONFIRMING / 2 * seconds)
            client.close()

    def _search(self, client: Client, cell: PlannedCell, seconds: float) -> PlannedCell:
        """Search for about this long, and return the cell at the best shape."""
        start = awake_clock.now()
        client.ready()
        starting_s = awake_clock.now() - start
        seconds = max(seconds / 2, seconds - 2 * starting_s)  # Measuring the best shape takes a second start.
        prober = Prober(client, cell)

        def probe(shape: Shape, every_call: bool) -> float:
            self.progress.now(f"{client.name}: {len(search.speeds)} shapes tried, now {prober.at(shape).case.title}")
            return prober(shape, every_call)

        search = Search(probe, seconds, client.plan.kind.traits.tile, client.spec.seed)
        return replace(prober.at(search.run()), shapes_tried=len(search.speeds))
