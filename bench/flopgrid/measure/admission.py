"""Decides which of a case's cells are worth trying, from the sizes below, the memory, the timeout and the budget."""

from __future__ import annotations

from collections import defaultdict

from flopgrid.measure.budget import BEHIND_THE_FASTEST, Budget, cost_s
from flopgrid.measure.forecast import Family, Forecast, Prediction, family
from flopgrid.measure.memory import Memory
from flopgrid.measure.plan import gap
from flopgrid.measure.runner import WorkerRunner
from flopgrid.measure.worker import Worker
from flopgrid.model.outcomes import NoSpeedError, TooSlowError, UnsupportedError
from flopgrid.spec.cases import PlannedCase
from flopgrid.store.records import Cell

Fields = dict[PlannedCase, list[WorkerRunner]]  # the runners of some cases
_LADDER_ENDS = ("too_slow", "out_of_memory")
_NAME_IT = "name the size to measure it"


class Admission:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.forecast = Forecast()
        self.ladders: dict[Family, list[Cell]] = defaultdict(list)

    def remember(self, cell: Cell) -> None:
        self.ladders[family(cell.contender, cell.case)].append(cell)
        if cell.median_s:
            call_s = min(cell.median_s, cell.trials.get(cell.variant, cell.median_s))  # noise only ever adds time
            self.forecast.learn(cell.contender, cell.case, call_s, cell.setup_s, cell.empty_call_s or 0)

    def variants_below(self, runners: list[WorkerRunner]) -> dict[str, str]:
        """Each contender's choice at the last size like this one."""
        ladders = (self.ladders[family(runner.worker.name, runner.case)] for runner in runners)
        return {cell.contender: cell.variant for ladder in ladders for cell in ladder if cell.status == "ok"}

    def _below(self, runner: WorkerRunner, planned: PlannedCase) -> list[Cell]:
        return self.ladders[family(runner.worker.name, planned.case)] if planned.rung else []

    def _from_below(self, runner: WorkerRunner, planned: PlannedCase) -> NoSpeedError | None:
        below = self._below(runner, planned)
        for cell in below:
            if cell.status in _LADDER_ENDS:
                return NoSpeedError(cell.status, f"at {cell.case.size}, {cell.reason}", cell.cause)
        if [cell.status for cell in below[-2:]] == ["failed", "failed"]:
            return NoSpeedError("failed", "not tried: the two sizes before it failed")
        return None

    def _known_problem(self, runner: WorkerRunner, planned: PlannedCase, alive: list[Worker]) -> NoSpeedError | None:
        plan, operation = runner.worker.plan, planned.case.operation
        known = gap(operation, plan.device, plan.framework) or runner.worker.absent or self._from_below(runner, planned)
        if not known and (shortfall := self.memory.shortfall([operation], alive)):
            return NoSpeedError("out_of_memory", shortfall)
        return known

    def _predictions(self, runners: list[WorkerRunner]) -> dict[WorkerRunner, Prediction]:
        """For those that are still to be scouted."""
        open_runners = (runner for runner in runners if not runner.problem and not runner.fixed_variant)
        predicted = {runner: self.forecast.predict(runner.worker.name, runner.case) for runner in open_runners}
        return {runner: prediction for runner, prediction in predicted.items() if prediction}

    def _end_slow_ladders(self, runners: list[WorkerRunner], budget: Budget, alive: list[Worker]) -> None:
        """A case is reached if its fastest contender's call is short enough. Like contenders then climb alike."""
        names = {worker.name for worker in alive}
        ladders = sum(own[0].status == "ok" for own in self.ladders.values() if own and _climbs(own[0], names))
        longest_s, predictions = budget.longest_call_s(ladders), self._predictions(runners)
        is_reached = any(runner.fixed_variant for runner in runners)  # before an interruption
        if is_reached or any(predicted.call_s <= longest_s for predicted in predictions.values()):
            longest_s *= BEHIND_THE_FASTEST
        for runner, predicted in predictions.items():
            runner.expected_s = predicted.call_s
            if predicted.call_s > longest_s or not budget.affords_cell(predicted):
                reason = f"a call of about {predicted.call_s:.2g} s is beyond the time budget; {_NAME_IT}"
                runner.problem = TooSlowError(reason, "budget")

    def rule_out(self, fields: Fields, budget: Budget, alive: list[Worker]) -> None:
        """Gives each runner that is not to be tried its problem, without asking any worker."""
        for planned, runners in fields.items():
            for runner in runners:
                runner.problem = self._known_problem(runner, planned, alive)
            if planned.rung:
                self._end_slow_ladders(runners, budget, alive)
        climbing = {planned: self._predictions(runners) for planned, runners in fields.items() if planned.rung}
        promised: list[Prediction] = []
        for planned in sorted(climbing, key=lambda planned: sum(map(cost_s, climbing[planned].values()))):
            # All of a case's contenders climb or none does, so that the budget favours none of them.
            promised += climbing[planned].values()
            if not budget.affords_scouts(promised):
                for runner in climbing[planned]:
                    runner.problem = TooSlowError(f"the time budget ran out; {_NAME_IT}", "budget")
        for planned, runners in fields.items():  # an operation that does not exist is not short of time or memory
            self.stop_asking(planned, [r for r in runners if r.problem and r.problem.status in _LADDER_ENDS])

    def stop_asking(self, planned: PlannedCase, runners: list[WorkerRunner]) -> None:
        """Those that every size below has refused are taken to refuse this one too."""
        for runner in runners:
            below = self._below(runner, planned)
            if {cell.status for cell in below} == {"unsupported"}:
                runner.problem = UnsupportedError(below[-1].reason)

    def pilot(self, runner: WorkerRunner) -> None:
        """Gives it a problem if one call would outlast the timeout. Small likenesses are tried where need be."""
        worker, timeout_s = runner.worker, runner.worker.spec.timeout
        if runner.expected_s is None and not runner.fixed_variant:
            runner.expected_s = runner.attempt(lambda: self.forecast.pilot(worker, runner.case, timeout_s))
        if runner.expected_s and runner.expected_s > timeout_s:
            reason = f"one call would take about {runner.expected_s:,.0f} s, and the timeout is {timeout_s:g} s"
            runner.problem = TooSlowError(reason, "timeout")


def _climbs(cell: Cell, contenders: set[str]) -> bool:
    return cell.case.owner.headline and cell.contender in contenders
