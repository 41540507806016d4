"""Decides which of a case's cells are worth trying, from the sizes below, the memory, the timeout and the budget."""

from __future__ import annotations

from collections import defaultdict

from flopgrid.scheduling.budget import Budget
from flopgrid.scheduling.entrant import Entrant
from flopgrid.scheduling.forecast import Forecast, Seen, family
from flopgrid.scheduling.memory import Memory
from flopgrid.scheduling.plan import gap
from flopgrid.scheduling.race import Lane
from flopgrid.scheduling.worker import NoSpeed
from flopgrid.spec.cases import Step
from flopgrid.store.records import Cell

_LADDER_ENDS = ("too_slow", "out_of_memory")
_NAME_IT = "name the size to measure it"


class Admission:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.forecast = Forecast()
        self.ladders: dict[tuple[str, ...], list[Cell]] = defaultdict(list)  # by family

    def remember(self, entrant: Entrant, cell: Cell) -> None:
        self.ladders[family(entrant, cell.case)].append(cell)
        if cell.median_s:
            self.forecast.learn(entrant, cell.case, cell.median_s, cell.setup_s)

    def _below(self, lane: Lane, step: Step) -> list[Cell]:
        return self.ladders[family(lane.entrant, step.case)] if step.rung else []

    def _from_below(self, lane: Lane, step: Step) -> NoSpeed | None:
        below = self._below(lane, step)
        if ended := next((cell for cell in below if cell.status in _LADDER_ENDS), None):
            return NoSpeed(ended.status, f"at {ended.case.size}, {ended.reason}")
        if [cell.status for cell in below[-2:]] == ["failed", "failed"]:
            return NoSpeed("failed", "not tried: the two sizes before it failed")
        return None

    def _too_slow(self, lane: Lane, step: Step, budget: Budget) -> NoSpeed | None:
        entrant, timeout_s = lane.entrant, lane.entrant.spec.timeout
        if step.rung and (predicted := self.forecast.predict(entrant, step.case)):
            lane.expected_s = predicted.call_s
            if not budget.affords_cell(predicted):
                return NoSpeed(
                    "too_slow", f"a call of about {predicted.call_s:.2g} s is beyond the time budget; {_NAME_IT}"
                )
        else:
            lane.expected_s = lane.ask(lambda: {"s": self.forecast.scout(entrant, step.case, timeout_s)}).get("s")
        if lane.expected_s and lane.expected_s > timeout_s:
            return NoSpeed(
                "too_slow", f"one call would take about {lane.expected_s:,.0f} s, and the timeout is {timeout_s:g} s"
            )
        return lane.problem

    def _refusal(self, lane: Lane, step: Step, budget: Budget, alive: list[str]) -> NoSpeed | None:
        seat = lane.entrant.seat
        if reason := gap(step.case, seat.device, seat.contender.framework):
            return NoSpeed(*reason)
        if known := lane.entrant.absent or self._from_below(lane, step):
            return known
        if shortfall := self.memory.shortfall(step.case, 1, alive):
            return NoSpeed("out_of_memory", shortfall)
        return self._too_slow(lane, step, budget)

    def admit(self, lanes: list[Lane], step: Step, budget: Budget, alive: list[str]) -> list[Seen]:
        """Gives each lane that is not to be tried its problem. Returns what is predicted of the others."""
        for lane in lanes:
            lane.problem = self._refusal(lane, step, budget, alive)
        racing = [lane for lane in lanes if not lane.problem]
        predictions = [seen for lane in racing if (seen := self.forecast.predict(lane.entrant, step.case))]
        if step.rung and not budget.affords_case(predictions):
            for lane in racing:
                lane.problem = NoSpeed("too_slow", f"the time budget ran out; {_NAME_IT}")
        for lane in lanes:  # an operation that does not exist is not short of time or memory
            below = self._below(lane, step)
            if (
                lane.problem
                and lane.problem.status in _LADDER_ENDS
                and {cell.status for cell in below} == {"unsupported"}
            ):
                lane.problem = NoSpeed("unsupported", below[-1].reason)
        return predictions
