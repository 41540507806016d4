"""Makes the sections of the HTML report, which `page.py` puts in order.

A sheet is a table for people to read. An entry is one box of the matrix, and a source is one contender (a framework
with its settings) on one machine in one run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import pandas as pd

from flopgrid.analysis.advice.shortlist import Advice
from flopgrid.analysis.cost import Costs
from flopgrid.analysis.findings import machine_ratios
from flopgrid.analysis.history import Judge, series_of
from flopgrid.analysis.matrix import Entry
from flopgrid.analysis.results import CellResult, Machine, Source, cell_results
from flopgrid.analysis.table import Table
from flopgrid.display.advice_sheets import advice_sheet
from flopgrid.display.charts import advice as advice_charts
from flopgrid.display.charts.bars import relative_bars
from flopgrid.display.charts.history import speed_over_time
from flopgrid.display.charts.speed import points_of, roofline, scaling, speed_by_accuracy, speed_by_size
from flopgrid.display.charts.style import Chart
from flopgrid.display.cost_sheets import by_work, cost_sheets
from flopgrid.display.history_sheets import history_sheets
from flopgrid.display.metrics import METRICS
from flopgrid.display.sheet import Sheet, plain_sheet
from flopgrid.display.summary import Summary
from flopgrid.display.wording import advice as advice_words
from flopgrid.display.wording import changes, decision, prices
from flopgrid.display.wording.decision import Decision
from flopgrid.display.wording.words import counted, times
from flopgrid.grouping import grouped
from flopgrid.invocation import without_folders
from flopgrid.model.precisions import PRECISIONS, TRAINED_IN

# A page is for reading. Past these it says what it left out, and the table commands have the rest.
MOST_CHARTED_DEVICES = 6
MOST_CHARTS = 36
MOST_ROWS = 400
MOST_UNFOLDED_ROWS = 12

Points = dict[str, pd.DataFrame]  # by machine


@dataclass
class Section:
    """One part of the page. What is folded shows only when the reader opens it. An empty section is false."""

    title: str
    lead: str = ""
    decisions: list[Decision] = field(default_factory=list)
    sheets: list[Sheet] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)
    folded: list[Sheet] = field(default_factory=list)
    folded_charts: list[Chart] = field(default_factory=list)

    @property
    def has_text(self) -> bool:
        return bool(self.decisions or self.sentences or self.sheets or self.folded)

    def __bool__(self) -> bool:
        return self.has_text or bool(self.charts or self.folded_charts)


def _points(results: list[CellResult]) -> Points:
    machines = grouped((result for result in results if result.usable), lambda result: result.source.machine.name)
    return {name: points_of(on_machine) for name, on_machine in islice(machines.items(), MOST_CHARTED_DEVICES)}


def _charts(points: Points, draw: Callable[[pd.DataFrame, str], Iterator[Chart]]) -> list[Chart]:
    """Return the charts that `draw` yields for each machine, up to MOST_CHARTS in all."""
    return list(islice((chart for machine, frame in points.items() for chart in draw(frame, machine)), MOST_CHARTS))


def _ratio_sheets(entries: list[Entry]) -> list[Sheet]:
    """Return a sheet of the other machines' speeds over one machine's, if there are several."""
    ratios = sorted(
        machine_ratios(entries), key=lambda row: (row.result.source.machine.name, row.result.work.precision)
    )
    if not ratios:
        return []
    sheet = plain_sheet(
        f"Speed over {ratios[0].base.name}",
        ratios,
        keys={
            "device": lambda row: row.result.source.machine.name,
            "precision": lambda row: row.result.work.precision,
            "contender": lambda row: row.result.source.contender,
        },
        figures={"size": lambda row: row.result.work.size, "ratio": lambda row: times(row.ratio)},
    )
    return [sheet]


def _has_several_platforms(costs: Costs) -> bool:
    return len({row.platform for row in costs.rows}) > 1


def cost_section(costs: Costs | None, main: Entry) -> Section:
    """Return the section on time and cost, which leads with the workload of `main`.

    It is empty unless there is a price, or there are several platforms to compare.
    """
    if costs is None or not (_has_several_platforms(costs) or any(row.cost is not None for row in costs.rows)):
        return Section("")
    # Of a product's many precisions, the two that people train in get bars. The tables have them all.
    usual = [row for row in costs.rows if row.unit != "PFLOP" or row.precision in TRAINED_IN] or costs.rows
    bars = list(islice((chart for rows in by_work(usual) for chart in relative_bars(rows)), MOST_CHARTS // 2))
    leading = [row for row in usual if row.workload == main.result.work.workload][:MOST_ROWS]
    others = [row for row in costs.rows[:MOST_ROWS] if row not in leading]
    sentences = [*prices.buying(costs), *prices.cost_notes(costs)]
    return Section(
        "Time and cost",
        sheets=cost_sheets(leading),
        sentences=sentences,
        folded=cost_sheets(others),
        folded_charts=bars,
    )


def decision_section(summary: Summary, advice: Advice | None) -> Section:
    """Return the section that opens the page, with what to rent and what to use."""
    answers = filter(None, (summary.answer, *summary.other_answers))
    decisions = [decision.of_a_rental(advice)] if advice else []
    decisions += map(decision.of_a_measurement, answers)
    warning_count = len(summary.warnings())
    caveat = f"The measurements come with {counted(warning_count, 'warning')}, under the matrix."
    return Section("What to use", decisions=decisions, sentences=[caveat] if warning_count and decisions else [])


def renting_section(advice: Advice | None) -> Section:
    if advice is None:
        return Section("")
    return Section(
        "What to rent",
        sheets=[advice_sheet(advice, advice_charts.MOST_OPTIONS, every_note=True)],
        charts=list(advice_charts.rental_charts(advice)),
        sentences=[*advice_words.verdicts(advice), *advice.program.named_notes, *advice.price_notes],
    )


def matrix_section(summary: Summary, sheets: list[Sheet]) -> Section:
    sentences = [*summary.warnings(), *summary.answer_sentences(), *summary.notes]
    return Section("The matrix", sheets=sheets, sentences=sentences)


def detail_section(summary: Summary, shown: list[Sheet]) -> Section:
    """Return the section with all that the sheets which are already `shown` do not say."""
    sheets = [sheet for sheet in summary.sheets(verbose=True) if sheet not in shown]
    plain = [entry for entry in summary.entries if entry.result.work.is_headline]
    if any(entry.result.share_of_peak for entry in plain):
        precisions = {entry.result.work.precision for entry in plain if entry.speed}
        measured = [entry for entry in plain if entry.result.work.precision in precisions]
        sheets += replace(summary, entries=measured, metric=METRICS["peak"]).sheets(verbose=True)
    return Section(
        "In detail",
        sentences=summary.contests(),
        sheets=[sheet for sheet in sheets if len(sheet.rows) <= MOST_UNFOLDED_ROWS],
        folded=[sheet for sheet in sheets if len(sheet.rows) > MOST_UNFOLDED_ROWS],
    )


def history_section(table: Table) -> Section:
    all_series = series_of(table, Judge()) if len(table.runs) > 1 else []
    if not all_series:
        return Section("")
    return Section(
        "History",
        "Speeds as they were measured. A ring marks a proven change; on a CPU, one that the yardstick did not share.",
        sentences=changes.history(all_series),
        charts=list(islice(speed_over_time(all_series), MOST_CHARTS // 2)),
        folded=history_sheets(all_series),
    )


def _extensions(source: Source) -> str:
    cpu = source.environment.device.cpu
    return " ".join(cpu.extensions) if cpu and source.machine.is_cpu else ""


def _function(source: Source) -> str:
    return f"{without_folders(source.environment.function)} {source.environment.source_hash}".strip()


class _EnvironmentKey(NamedTuple):
    """What makes a source's environment worth a row of its own."""

    machine: Machine
    contender: str
    version: str
    library: str
    runtime: str
    threads: int


def environment_section(results: list[CellResult]) -> Section:
    """Return the section that lists each distinct environment in which a contender started."""
    distinct: dict[_EnvironmentKey, Source] = {}
    for source in dict.fromkeys(result.source for result in results):
        environment = source.environment
        if environment.version:
            key = _EnvironmentKey(
                machine=source.machine,
                contender=source.contender,
                version=environment.version,
                library=environment.library,
                runtime=environment.runtime,
                threads=environment.threads,
            )
            distinct.setdefault(key, source)
    sheet = plain_sheet(
        "",
        list(distinct.values()),
        keys={"device": lambda source: source.machine.name, "contender": lambda source: source.contender},
        words={
            "hardware": lambda source: (
                source.machine.hardware if source.machine.hardware != source.machine.name else ""
            ),
            "function": lambda source: _function(source),
            "version": lambda source: source.environment.version,
            "library": lambda source: source.environment.library,
            "threads": lambda source: str(source.environment.threads),
            "runtime": lambda source: source.environment.runtime,
            "python": lambda source: source.environment.python,
            "driver": lambda source: source.environment.device.driver,
            "extensions": _extensions,
            "image": lambda source: source.environment.image,
        },
    )
    return Section("Environments", folded=[sheet] if distinct else [])


def _captioned(of_one_kind: list[Chart], caption: str) -> list[Chart]:
    """Return the charts with the caption on the first, where it says how to read them all."""
    return [replace(chart, caption="" if index else caption) for index, chart in enumerate(of_one_kind)]


def chart_section(cells: list[CellResult], summary: Summary) -> Section:
    """Return the section of charts. Where models' usual precisions have curves, those of the others are folded."""
    points = _points(cells)
    best = _points(cell_results(entry.result for entry in summary.entries))
    by_size = _charts(points, speed_by_size)
    shown = TRAINED_IN if any(chart.precision in TRAINED_IN for chart in by_size) else PRECISIONS
    drawn = [
        *_captioned(
            [chart for chart in by_size if chart.precision in shown],
            "Bands are 95% intervals. The sizes of one run took turns, so a dip beyond them is the kernel's own.",
        ),
        *_captioned(
            _charts(best, speed_by_accuracy),
            "The error is the product's own, against float64 on the same rounded operands. It leaves out the "
            "rounding of the inputs, which costs fp8 and int8 the most: the chain workload shows that.",
        ),
        *_captioned(_charts(points, roofline), "Left of the corner, memory bounds a product; right of it, arithmetic."),
        *_charts(points, scaling),
    ]
    others = [chart for chart in by_size if chart.precision not in shown]
    return Section("Charts", charts=drawn, folded=_ratio_sheets(summary.entries), folded_charts=others)
