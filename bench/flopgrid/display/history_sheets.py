"""Lays out `flopgrid history`, as a sheet for each machine and unit, and as rows for CSV and JSON.

A series is one contender's results for one piece of work on one machine, over many runs. A point is one of those
results, with its verdict against an earlier one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from flopgrid.analysis.history import Point, Series
from flopgrid.display.export import Export
from flopgrid.display.matrix_boxes import Boxes, doubt_marks
from flopgrid.display.order import framework_rank
from flopgrid.display.sheet import Box, Sheet
from flopgrid.display.wording.changes import change, when
from flopgrid.display.wording.words import ShownUnit, counted, times, unit_for
from flopgrid.grouping import grouped
from flopgrid.inputs.vocabulary import PRECISION

MOST_RUNS = 8


def _box(point: Point | None, unit: ShownUnit, legend: Boxes) -> Box:
    if point is None:
        return Box()
    result = point.result
    if result.status != "ok":
        return Box(result.status, tone="fault", tip=result.record.reason)
    under = f"{point.verdict} {times(point.comparison.ratio.value)}" if point.changed and point.comparison else ""
    tone = {"faster": "winner", "slower": "fault"}.get(point.verdict, "")
    return Box(unit.figure(result.speed) + legend.marked(doubt_marks(result)), under, tone)


class _RowOrder(NamedTuple):
    """What the rows of a sheet are sorted by."""

    workload_rank: int
    workload: str
    precision_rank: int
    framework_rank: int
    contender: str
    amount_of_work: float


def _row_order(series: Series) -> _RowOrder:
    work = series.latest.work
    return _RowOrder(
        workload_rank=work.workload_rules.rank,
        workload=work.workload,
        precision_rank=PRECISION.choices.index(work.precision),
        framework_rank=framework_rank(series.latest.source.framework),
        contender=series.contender,
        amount_of_work=work.operation.work,
    )


def _sheet(machine: str, stored_unit: str, all_series: list[Series]) -> Sheet:
    """Return one machine's sheet, with a row for each series and a column for each of the latest runs."""
    results = [point.result for series in all_series for point in series.points]
    runs = sorted({result.source.run for result in results}, key=lambda run: run.manifest.created)
    shown = runs[-MOST_RUNS:]
    unit = unit_for(stored_unit, (result.speed for result in results))
    rows = []
    legend = Boxes()
    for series in sorted(all_series, key=_row_order):
        points = {point.result.source.run: point for point in series.points}
        boxes = [_box(points.get(run), unit, legend) for run in shown]
        rows.append([Box(series.latest.work.title), Box(series.contender), *boxes])
    notes = legend.notes()
    if len(runs) > len(shown):
        notes.append(f"`flopgrid history --format csv` has the {counted(len(runs) - len(shown), 'earlier run')}")
    return Sheet(f"{unit.name} over time (UTC), on {machine}", ["", "", *map(when, shown)], rows, 2, notes)


def history_sheets(all_series: list[Series]) -> list[Sheet]:
    """Return sheets of the series that a matrix would show, and of any others that have changed."""
    shown = [series for series in all_series if series.is_entry or any(point.changed for point in series.points)]
    groups = grouped(shown, lambda series: (series.latest.source.machine.name, series.latest.work.unit))
    return [_sheet(machine, unit, group) for (machine, unit), group in groups.items()]


@dataclass(frozen=True)
class HistoryRow:
    """A row of `flopgrid history`."""

    contender: str
    framework: str
    device: str
    hardware: str
    platform: str
    workload: str
    precision: str
    size: str
    run: str
    time: str
    status: str
    speed: float | None
    unit: str
    crowded: bool
    against: str  # the run that it was judged by
    speedup: float | None  # over that run, through the yardstick where both have it
    low: float | None
    high: float | None
    machine_speedup: float | None
    verdict: str
    changed: bool
    environment: str  # what differs from that run's


def _row(series: Series, point: Point) -> HistoryRow:
    result = point.result
    comparison = point.comparison
    source = result.source
    work = result.work
    return HistoryRow(
        contender=series.contender,
        framework=source.framework,
        device=source.machine.device,
        hardware=source.machine.hardware,
        platform=source.machine.platform,
        workload=work.workload,
        precision=work.precision,
        size=work.size,
        run=source.run.manifest.id,
        time=result.record.time,
        status=result.status,
        speed=result.speed,
        unit=work.unit,
        crowded=result.crowded,
        against=point.against.source.run.manifest.id if point.against else "",
        speedup=comparison.ratio.value if comparison else None,
        low=comparison.ratio.low if comparison else None,
        high=comparison.ratio.high if comparison else None,
        machine_speedup=comparison.machine_speedup if comparison else None,
        verdict=point.verdict,
        changed=point.changed,
        environment="; ".join(map(change, point.environment_changes)),
    )


def history_export(all_series: list[Series]) -> Export:
    return Export.of_records(HistoryRow, [_row(series, point) for series in all_series for point in series.points])
