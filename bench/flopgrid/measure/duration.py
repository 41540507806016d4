"""How a budget is spent, and about how long a plan takes. The estimate decides nothing: it is only printed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from flopgrid.devices import limits
from flopgrid.devices.kinds import kind_of
from flopgrid.measure.groups import Group, PlannedCell
from flopgrid.measure.plan import DevicePlan, is_slow
from flopgrid.runtimes.base import WorkerPlan
from flopgrid.stats.stopping import FEWEST_ROUNDS

_CELLS_THAT_FILL = 28  # a group of this many spends the whole budget on its figures, and a smaller one its share
_BESIDE_YARDSTICK = 4  # a group that only the yardstick sets beside another build counts as this many at least

# Rough costs, from two-core VMs.
_START_S = 6.0  # of the workers
_CALL_S, _COMPILED_CALL_S = 0.15, 0.6  # to build a call: on a CPU, on an accelerator
_VALUE_S = 1.5e-8  # to make, place and check one value of an operand or a result
_MODEL_S = 15.0  # to build a model and see it learn
_CORE_GFLOPS, _CARD_GFLOPS = 50.0, 5e4  # where the catalogue has no peak
_SHARE_OF_PEAK = 0.7


def span_s(cells: list[PlannedCell], has_yardstick: bool, budget_s: float) -> float:
    """For how long these cells take rounds for the sake of their figures, unless those are precise sooner."""
    builds = Counter((cell.case, cell.contender.framework) for cell in cells)
    is_for_later = has_yardstick and max(builds.values()) == 1
    return budget_s * min(1.0, max(len(cells), _BESIDE_YARDSTICK * is_for_later) / _CELLS_THAT_FILL)


def fewest_rounds(plan: DevicePlan, group: Group) -> int:
    """That a cell is owed each time that its group takes turns."""
    return kind_of(plan.device.kind).traits.fewest_rounds // (2 if group.schedule == "passes" else 1)


def _call_s(cell: PlannedCell, worker: WorkerPlan) -> float:
    operation, traits = cell.case.operation, worker.kind.traits
    if is_slow(worker, operation.precision):
        return operation.flops / (4 * traits.least_gflops) / 1e9
    peak = limits.peak(worker.device, operation.precision, worker.threads)
    guess = _CORE_GFLOPS * worker.threads if traits.is_host else _CARD_GFLOPS
    return operation.flops / (_SHARE_OF_PEAK * peak.gflops if peak else guess) / 1e9


def _host_s(cell: PlannedCell) -> float:
    """To make one pair of operands, and to check their result."""
    operation = cell.case.operation
    return _VALUE_S * operation.values * (1 if operation.flops else 1 / 2)


def _timed(plan: DevicePlan, group: Group) -> Iterator[tuple[PlannedCell, float]]:
    """The cells that will get rounds, each with the time of its call."""
    workers = {worker.contender.name: worker for worker in plan.workers}
    each = ((cell, _call_s(cell, workers[cell.contender.name])) for cell in group.cells)
    return ((cell, call_s) for cell, call_s in each if call_s <= plan.spec.timeout)


def fewest_rounds_s(plan: DevicePlan, group: Group) -> float:
    """Of the rounds that a group gets whatever the budget."""
    traits, seconds = kind_of(plan.device.kind).traits, 0.0
    for cell, call_s in _timed(plan, group):
        rounds = min(fewest_rounds(plan, group), plan.spec.rounds) if call_s < 1 else FEWEST_ROUNDS
        turn_s = traits.settle_s + 1.5 * max(call_s, traits.sample_s) + plan.spec.has_function * _host_s(cell)
        seconds += (rounds + FEWEST_ROUNDS * cell.alternatives) * turn_s
    return seconds


def _preparing_s(plan: DevicePlan, group: Group) -> float:
    building_s, seconds = _CALL_S if kind_of(plan.device.kind).traits.is_host else _COMPILED_CALL_S, 0.0
    for cell, call_s in _timed(plan, group):
        host_s = _MODEL_S if cell.case.operation.model else _host_s(cell) / group.at_once
        seconds += host_s + (1 + cell.alternatives) * (building_s + 2 * call_s)
    return seconds


def estimate_s(plan: DevicePlan, cells: list[PlannedCell]) -> float:
    groups, budget_s = plan.groups(cells), plan.spec.budget
    spans_s = sum(span_s(group.cells, group.yardstick, budget_s) for group in groups)
    starts = 2 * len(plan.workers) - 1 if plan.in_passes else bool(groups) + sum(its.new_workers for its in groups)
    fixed_s, owed_s = (sum(part(plan, group) for group in groups) for part in (_preparing_s, fewest_rounds_s))
    return starts * _START_S + fixed_s + max(owed_s, min(spans_s, max(budget_s - fixed_s, budget_s / 2)))
