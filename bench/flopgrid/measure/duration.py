"""Says how a budget is spent, and estimates how long a plan takes. The estimate decides nothing: it is only printed.

A cell is one contender's outcome for one case. The cells of a group race each other in rounds, in each of which every
call takes one timed turn. A pass is a series of rounds in one set of worker processes. Some rounds and passes are owed
whatever the budget. The yardstick is a fixed product through which two runs can be compared.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from flopgrid.devices import limits
from flopgrid.devices.kinds import kind_of
from flopgrid.measure import exporting, pilot
from flopgrid.measure.groups import Group, PlannedCell
from flopgrid.measure.plan import DevicePlan
from flopgrid.measure.slow_kernels import TIMES_SLOWER
from flopgrid.model.messages import SAMPLE_S, SETTLE_S
from flopgrid.model.precisions import BASELINE
from flopgrid.runtimes.base import WorkerPlan
from flopgrid.stats.passes import FEWEST_PASSES
from flopgrid.stats.repeating import USUAL_PASSES, USUAL_ROUNDS, owed_passes
from flopgrid.stats.stopping import FEWEST_ROUNDS
from flopgrid.workloads.operation import GB

# A group of this many cells may spend the whole budget on making its figures precise, and a smaller one its share.
_CELLS_THAT_FILL = 28
# A group that can be compared with another build only through the yardstick counts as at least this many cells.
_BESIDE_YARDSTICK = 4
SPAN_IN_PASSES = 1.5  # Passes may go on this many times as long, since their time goes on new processes too.

# Rough costs, from two-core VMs.
_START_S = 6.0  # To start the workers.
_CALL_S = 0.15  # To build a call on a CPU.
_COMPILED_CALL_S = 0.6  # To build a call on an accelerator.
_VALUE_S = 1.5e-8  # To make, place and check one value of an operand or a result.
_MODEL_S = 10.0  # To build a model and see it learn.
_LOADING_S = 2.0  # To build a user's whole model, whatever its size.
_PARAMETER_S = 1.5e-8  # For each parameter of that model.
_COMPILING_S = 60.0  # To compile that model.
_LATER_PASS_SHARE = 1 / 3  # The share of these costs of building that a later pass pays: it has no first checks.
_LONG_CALL_S = 1  # A longer call is taken to get no more than FEWEST_ROUNDS.
_TURN_OVER_SAMPLES = 1.5  # Once it has settled, a turn is taken to last this many times as long as its samples.

# The speeds that are assumed.
_SHARE_OF_PEAK = 0.7
_CORE_GFLOPS = 50.0  # For each thread of a CPU whose peak the catalogue lacks.
_CARD_GFLOPS = 5e4  # For an accelerator whose peak it lacks.


def span_s(cells: list[PlannedCell], has_yardstick: bool, budget_s: float) -> float:
    """Return for how many seconds these cells take rounds to improve their figures, unless those are precise sooner."""
    builds = Counter((cell.case, cell.contender.framework) for cell in cells)
    relies_on_yardstick = has_yardstick and max(builds.values()) == 1
    counted_cells = max(len(cells), _BESIDE_YARDSTICK) if relies_on_yardstick else len(cells)
    return budget_s * min(1.0, counted_cells / _CELLS_THAT_FILL)


def fewest_passes(plan: DevicePlan) -> int:
    """Return how many passes each race of the plan is owed."""
    if not plan.takes_passes:
        return 1
    # A race of whole models has too few cells to judge two passes by, and building them takes most of its budget.
    return USUAL_PASSES if plan.times_a_model else owed_passes(len(plan.workers))


def fewest_rounds(plan: DevicePlan) -> int:
    """Return how many rounds a cell is owed in each pass."""
    in_all = kind_of(plan.device.kind).traits.fewest_rounds
    return min(in_all // FEWEST_PASSES, USUAL_ROUNDS) if plan.takes_passes else in_all


def _likely_gflops(precision: str, worker: WorkerPlan) -> float:
    if peak := limits.peak(worker.device, precision, worker.threads):
        return _SHARE_OF_PEAK * peak.gflops
    return _CORE_GFLOPS * worker.threads if worker.kind.traits.is_cpu else _CARD_GFLOPS


def _call_s(cell: PlannedCell, worker: WorkerPlan) -> float:
    """Return the likely seconds for one call of the cell, at its smaller size if its kernel will prove slow."""
    operation = cell.case.operation
    gflops = _likely_gflops(operation.precision, worker)
    will_shrink = cell.small_side and TIMES_SLOWER * gflops < _likely_gflops(BASELINE, worker)
    flops = 2 * cell.small_side**3 if will_shrink else operation.flops
    return flops / gflops / 1e9


def _host_s(cell: PlannedCell) -> float:
    """Return the seconds to make one pair of operands, and to check their result."""
    operation = cell.case.operation
    return _VALUE_S * operation.values * (1 if operation.flops else 1 / 2)


def _timed(plan: DevicePlan, group: Group) -> Iterator[tuple[PlannedCell, float]]:
    """Yield the cells that will get rounds, each with the seconds for its call."""
    workers = {worker.contender.name: worker for worker in plan.workers}
    for cell in group.cells:
        call_s = _call_s(cell, workers[cell.contender.name])
        if not pilot.is_too_slow(call_s, plan.spec.timeout):
            yield cell, call_s


def _fewest_rounds_s(plan: DevicePlan, group: Group) -> float:
    """Return the seconds for the rounds that a group is owed in one pass."""
    seconds = 0.0
    for cell, call_s in _timed(plan, group):
        samples = 1 if cell.brief else kind_of(plan.device.kind).traits.samples
        rounds = min(fewest_rounds(plan), plan.spec.rounds)
        if call_s > _LONG_CALL_S:
            rounds = min(rounds, FEWEST_ROUNDS)
        alternative_rounds = min(rounds, FEWEST_ROUNDS) if cell.alternatives else 0
        turn_s = SETTLE_S + _TURN_OVER_SAMPLES * max(call_s, samples * SAMPLE_S)
        if plan.spec.has_function:  # Every turn then makes new operands, and checks their result.
            turn_s += _host_s(cell)
        seconds += (rounds + alternative_rounds) * turn_s
    return seconds


def _whole_model_s(cell: PlannedCell, call_s: float) -> float:
    """Return the seconds to build a whole model and its reference, and to compile its alternative."""
    if not cell.is_whole_model:
        return 0
    compiling_s = _COMPILING_S if cell.alternatives else 0
    return _LOADING_S + _PARAMETER_S * cell.case.operation.parameters + 2 * call_s + compiling_s


def _preparing_s(plan: DevicePlan, group: Group) -> float:
    """Return the seconds to build and check all of a group's calls for the first time."""
    building_s = _CALL_S if kind_of(plan.device.kind).traits.is_cpu else _COMPILED_CALL_S
    seconds = 0.0
    for cell, call_s in _timed(plan, group):
        host_s = _MODEL_S if cell.case.operation.model else _host_s(cell) / group.at_once
        seconds += _whole_model_s(cell, call_s)
        calls_built = 2 if cell.alternatives else 1
        seconds += host_s + calls_built * (building_s + 2 * call_s)
    return seconds


def _in_later_passes(group: Group) -> Group:
    """Return the group without the cells that only explain a model's time, which take a single pass."""
    return replace(group, cells=[cell for cell in group.cells if not cell.explains])


def estimate_s(plan: DevicePlan, cells: list[PlannedCell]) -> float:
    """Return about how many seconds these cells will take, once the frameworks are installed."""
    groups = plan.groups(cells)
    if not groups:
        return 0
    passes = fewest_passes(plan)
    if plan.one_worker_at_a_time:
        starts = passes * len(plan.workers)
    else:
        restarts_for_memory = sum(group.new_workers for group in groups)
        starts = 1 + restarts_for_memory + (passes - 1) * len(groups)
    repeated = [_in_later_passes(group) for group in groups]
    preparing_s = sum(_preparing_s(plan, group) for group in groups)
    preparing_s += (passes - 1) * _LATER_PASS_SHARE * sum(_preparing_s(plan, group) for group in repeated)
    owed_s = sum(_fewest_rounds_s(plan, group) for group in groups)
    owed_s += (passes - 1) * sum(_fewest_rounds_s(plan, group) for group in repeated)
    budget_s = plan.spec.budget
    spans_s = sum(span_s(group.cells, group.yardstick, budget_s) for group in groups)
    if plan.takes_passes:  # Setting up its passes is charged to the budget.
        return max(starts * _START_S + preparing_s + owed_s, _START_S + min(SPAN_IN_PASSES * spans_s, budget_s))
    budget_for_rounds_s = max(budget_s - preparing_s, budget_s / 2)
    rounds_s = max(owed_s, min(spans_s, budget_for_rounds_s))
    return starts * _START_S + preparing_s + rounds_s


def cost_of_plan(plan: DevicePlan, cells: list[PlannedCell]) -> str:
    """Return a sentence on the time and memory that these cells will take, with the exports that they still need."""
    export_s = exporting.exports_s(plan.spec, cells)
    minutes = max(1, round((estimate_s(plan, cells) + export_s) / 60))
    needs = [plan.memory.of_device(group.cells, plan.workers) for group in plan.groups(cells)]
    if export_s:
        needs += [exporting.export_bytes(cell.case.operation) for cell in filter(exporting.needs_export, cells)]
    with_export = ", export included" if export_s else ""
    return f"This will take about {minutes:,} min and {max(needs, default=0) / GB:,.1f} GB of memory{with_export}"
