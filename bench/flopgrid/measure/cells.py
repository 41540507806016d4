"""Turns a race's measurements into cells, the records that a run stores.

A cell is one contender's outcome for one case, and a gap is a cell with no speed. Its figure is the seconds for one
plain call, and its alternatives are other ways to write that call. A pass is a series of rounds in one set of worker
processes, and the scatter is how much a race's cells vary between passes.

These functions change nothing, and no other code gives a new cell its stage (partial, final or curve).
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from flopgrid.devices import limits
from flopgrid.devices.device import Device
from flopgrid.measure import yardstick
from flopgrid.measure.groups import PlannedCell
from flopgrid.measure.measurement import Measurement
from flopgrid.model.outcomes import FAULTS, NoSpeedError, WrongResultError
from flopgrid.model.precisions import BASELINE, PRECISIONS
from flopgrid.spec.hosts import Host
from flopgrid.stats import passes, verdict
from flopgrid.stats.passes import Scatter
from flopgrid.stats.stopping import WORTH_CHANGING
from flopgrid.stats.verdict import Interval, Speedup
from flopgrid.store.records import Cell, Details, Race, Yardstick, pack_rounds
from flopgrid.store.write import now

# Two frameworks' first losses must agree within these relative tolerances.
_STRICT_TOLERANCE = 1e-3  # For fp32.
_ROUGH_TOLERANCE = 5e-2  # For any other precision.
_FEWEST_IN_A_THIRD = 3  # A drift is given only if each third of the rounds has this many to take a median of.


@dataclass(frozen=True)
class Location:
    """Names one device of one machine, which is what all its cells have in common."""

    host: Host
    device: Device
    node: str = ""  # The name of a cluster's node.

    def cell(self, planned: PlannedCell) -> Cell:
        """Return an `ok` cell for the planned one, with no times yet."""
        return Cell(
            contender=planned.contender.name,
            framework=planned.contender.framework,
            device=self.device.id,
            hardware=self.device.hardware,
            case=planned.case,
            status="ok",
            time=now(),
            host=self.host.address,
            platform=self.host.label,
            price=self.host.price,
            node=self.node,
            stage="curve" if planned.on_curve else "",
            matrix_size=planned.matrix_size,
        )

    def gap(self, planned: PlannedCell, problem: NoSpeedError) -> Cell:
        return replace(self.cell(planned), status=problem.status, reason=problem.reason, cause=problem.cause)


def gap_cell(location: Location, measurement: Measurement) -> Cell:
    """Return the cell of a measurement that has a problem, with the worker's log if that may explain it."""
    assert measurement.problem is not None
    cell = location.gap(measurement.planned, measurement.problem)
    client = measurement.client
    log = client.log if cell.status in (*FAULTS, "unavailable") and client.has_log() else ""
    return replace(cell, log=log, environment=client.environment.id if client.environment else "")


def _typical(readings: Iterable[float | None]) -> float | None:
    known = [reading for reading in readings if reading is not None]
    return statistics.median(known) if known else None


def _drift(times: list[float]) -> float | None:
    """Return how much longer calls took in the last third of the rounds than in the first, as a fraction."""
    third = len(times) // 3
    if third < _FEWEST_IN_A_THIRD:
        return None
    return round(statistics.median(times[-third:]) / statistics.median(times[:third]) - 1, 4)


def _interval(measurement: Measurement, scatter: Scatter) -> Interval:
    """Return the figure with its interval, which comes from its passes.

    That of a single pass comes from its rounds, and is at least as wide as the other cells' passes were apart.
    """
    if passes.are_enough(measurement.passes):
        return passes.interval(measurement.passes, scatter)
    figure_s = passes.figure(measurement.passes)
    _, low_s, high_s = verdict.median_interval(verdict.known(measurement.counted))
    luck = scatter.of_one_pass
    return figure_s, min(figure_s / luck, low_s), max(figure_s * luck, high_s)


def _details(measurement: Measurement, scatter: Scatter) -> Details:
    assert measurement.finished is not None
    states = [turn.timed.card for turn in measurement.turns if turn and turn.timed.card]
    learning = measurement.finished.check_result.learning
    by_pass = measurement.passes
    return Details(
        sm_mhz=_typical(state.sm_mhz for state in states),
        max_sm_mhz=_typical(state.max_sm_mhz for state in states),
        memory_mhz=_typical(state.memory_mhz for state in states),
        temperature_c=_typical(state.temperature_c for state in states),
        throttled=sorted({reason for state in states for reason in state.throttled}),
        passes=list(by_pass) if passes.are_enough(by_pass) else [],
        scatter=round(scatter.deviation, 5),
        scatter_sources=scatter.sources,
        processes=len(verdict.known(by_pass)),
        shapes_tried=measurement.planned.shapes_tried,
        cut_short=measurement.problem.reason if measurement.problem else "",
        **(vars(learning) if learning else {}),
    )


def _measured(location: Location, measurement: Measurement, scatter: Scatter) -> Cell:
    """Return the cell of a measurement that has a figure, as yet without its race or its alternatives."""
    assert measurement.prepared and measurement.finished and measurement.client.environment
    prepared = measurement.prepared
    facts = prepared.facts
    check_result = measurement.finished.check_result
    precision = measurement.precision
    times = verdict.known(measurement.counted)
    support = limits.support(location.device, precision)
    figure_s, low_s, high_s = _interval(measurement, scatter)
    turns = list(filter(None, measurement.counted_turns))
    usages = [turn.timed.of_calls or turn.timed.usage for turn in turns]
    turns_for_other_cores = filter(measurement.is_crowded, turns) if measurement.crowded else turns
    return replace(
        location.cell(measurement.planned),
        environment=measurement.client.environment.id,
        cost_s=round(sum(turn.timed.usage.wall_s for turn in measurement.turns if turn), 3),
        clock=measurement.clock,
        calls=prepared.calls,
        rounds=pack_rounds([measurement.samples(turn.timed) if turn else [] for turn in measurement.counted_turns]),
        round_calls=[turn.timed.calls if turn else 0 for turn in measurement.counted_turns],
        median_s=figure_s,
        low_s=low_s,
        high_s=high_s,
        first_call_s=prepared.first_call_s,
        compile_s=prepared.compile_s,
        empty_call_s=facts.empty_call_s,
        setup_s=facts.setup_s,
        flops=facts.flops or measurement.case.operation.flops,
        rel_error=check_result.rel_error,
        operands=facts.operands,
        copies_of_b=measurement.client.copies_of_b.get(measurement.case, 0),
        new_values=facts.new_values,
        types=facts.types or PRECISIONS[precision].types,
        accuracy=check_result.accuracy,
        arithmetic="emulated" if facts.emulation else support.arithmetic,
        computed=facts.emulation or support.note,
        kernel=facts.kernel,
        variant=facts.variant,
        call=facts.call,
        tuned=bool(measurement.variant),
        drift=_drift(times),
        busy_cores=round(sum(usage.own_s for usage in usages) / sum(usage.wall_s for usage in usages), 2),
        other_cores=_typical(turn.other_cores for turn in turns_for_other_cores),
        watts=_typical(turn.timed.card.watts for turn in turns if turn.timed.card),
        details=_details(measurement, scatter),
    )


def _gain(plain: Measurement, alternative: Measurement, scatter: Scatter) -> tuple[Speedup, bool]:
    """Return an alternative's speed over its plain call's, and whether the interval of that can prove anything."""
    is_crowded = plain.crowded or alternative.crowded
    if by_pass := passes.paired(plain.passes, alternative.passes, scatter):
        return by_pass, not is_crowded
    traits = plain.client.plan.kind.traits
    return verdict.paired(plain.counted, alternative.counted, traits.drift), not is_crowded and not traits.is_cpu


def _with_alternatives(cell: Cell, plain: Measurement, scatter: Scatter) -> Cell:
    """Add the alternatives' figures. The best call is the fastest of those that are proven worth changing to."""
    assert plain.prepared is not None
    lines = plain.prepared.facts.alternatives
    trials = {}  # The seconds for each alternative's call, by its line of code.
    dropped = {}  # Why each of those that failed did so.
    proven = []
    for alternative in plain.alternatives:
        line = lines[alternative.variant]
        if alternative.problem:
            dropped[line] = alternative.problem.reason
        if alternative.has_figure:
            gain, can_prove = _gain(plain, alternative, scatter)
            trials[line] = cell.interval[0] / gain.value
            if can_prove and gain.low >= 1 + WORTH_CHANGING:
                proven.append(line)
    cell = replace(cell, trials=trials, dropped=dropped)
    if best := min(proven, key=trials.__getitem__, default=None):
        return replace(cell, best_call=best, best_gflops=cell.flops / trials[best] / 1e9)
    return cell


def _beside_yardstick(cell: Cell, measurement: Measurement, reference: Measurement | None) -> Yardstick | None:
    """Return the cell's time over that of the yardstick, a fixed product, if they shared enough passes."""
    if reference is None or not yardstick.has_yardstick(measurement.case.operation):
        return None
    ratio = passes.paired(measurement.passes, reference.passes, cell.scatter)
    if ratio is None:
        return None
    assert reference.client.environment is not None
    identity = yardstick.identity(reference.client.environment)
    return Yardstick(identity, cell.interval[0] / ratio.value, ratio.low, ratio.high)


def _scatter(measurements: list[Measurement]) -> Scatter:
    entries = [measurement for measurement in measurements if measurement.is_entry and measurement.has_figure]
    return Scatter.of([entry.passes for entry in entries], contenders=len({entry.client for entry in entries}))


def cells_of(location: Location, race: Race, measurements: list[Measurement], is_over: bool) -> list[Cell]:
    """Return the cells of a race's measurements, which have all just been checked.

    A training step stays partial until `judged` has seen it.
    """
    scatter = _scatter(measurements)
    references = (measurement for measurement in measurements if measurement.reference and measurement.has_figure)
    reference = next(references, None)
    cells = []
    for entry in (measurement for measurement in measurements if measurement.is_entry):
        if not entry.has_figure:
            if entry.problem:
                cells.append(gap_cell(location, entry))
        elif is_over or not entry.planned.on_curve:
            cell = _with_alternatives(_measured(location, entry, scatter), entry, scatter)
            cell.race = race.id
            cell.schedule = race.schedule
            cell.yardstick = _beside_yardstick(cell, entry, reference)
            if not cell.stage:
                cell.stage = "final" if is_over and cell.details.first_loss is None else "partial"
            cells.append(cell)
    return cells


def judged(cells: list[Cell]) -> list[Cell]:
    """Return the cells of one training step, each made final or marked as wrong, once every contender has run.

    From the same weights and data, they must reach the same first loss. A cell's witnesses are the other frameworks, or
    failing those its own framework's other contenders. A cell that agrees with none of its witnesses gets no speed. So
    if there are two and they differ, neither does.
    """
    losses = [(cell, loss) for cell in cells if (loss := cell.details.first_loss) is not None]
    judged_cells = []
    for cell, loss in losses:
        tolerance = _STRICT_TOLERANCE if cell.case.operation.precision == BASELINE else _ROUGH_TOLERANCE
        others = [(other, other_loss) for other, other_loss in losses if other is not cell]
        witnesses = [(other, other_loss) for other, other_loss in others if other.framework != cell.framework] or others
        agreeing = [
            other.framework for other, other_loss in witnesses if math.isclose(other_loss, loss, rel_tol=tolerance)
        ]
        if witnesses and not agreeing:
            theirs = ", ".join(f"{other.contender} {other_loss:.4f}" for other, other_loss in witnesses)
            judged_cells.append(
                _without_speed(cell, WrongResultError(f"its first loss is {loss:.4f}, against {theirs}"))
            )
        else:
            agrees_with = [name for name in dict.fromkeys(agreeing) if name != cell.framework]
            judged_cells.append(replace(cell, stage="final", details=replace(cell.details, agrees_with=agrees_with)))
    return judged_cells


def _without_speed(cell: Cell, problem: NoSpeedError) -> Cell:
    """Return a gap in place of the cell, which keeps only what says who ran what, and where."""
    return Cell(
        contender=cell.contender,
        framework=cell.framework,
        device=cell.device,
        hardware=cell.hardware,
        case=cell.case,
        status=problem.status,
        time=now(),
        reason=problem.reason,
        platform=cell.platform,
        host=cell.host,
        node=cell.node,
        price=cell.price,
        environment=cell.environment,
    )
