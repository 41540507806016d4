"""Builds the HTML report of stored runs. It is one file with no script, so that it works offline and in print.

`sections.py` makes its parts, and `page.html` is its template.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from flopgrid.analysis.advice.shortlist import Advice
from flopgrid.analysis.cost import costs, is_priceable
from flopgrid.analysis.pricing import Prices
from flopgrid.analysis.results import cell_results
from flopgrid.analysis.table import Table
from flopgrid.display import drawing, sections
from flopgrid.display.charts.style import Chart
from flopgrid.display.cost_sheets import proxy_sheets
from flopgrid.display.sections import MOST_CHARTED_DEVICES, Section
from flopgrid.display.summary import Summary
from flopgrid.display.templates import render
from flopgrid.display.wording.advice import TO_SETTLE, settling_command
from flopgrid.display.wording.answer import proxy_checks
from flopgrid.display.wording.words import counted
from flopgrid.errors import Say, UnavailableError, UsageError
from flopgrid.files import write_whole
from flopgrid.invocation import for_others
from flopgrid.store.read import Run
from flopgrid.version import __version__

MOST_DEVICES = 24
MOST_RUNS = 40


def _within_limits(table: Table) -> tuple[Table, list[str]]:
    """Return the table cut down to the newest devices that a page can show, and sentences on what is left out."""
    newest_first = sorted(table.cells, key=lambda result: result.cell.time, reverse=True)
    machines = list(dict.fromkeys(result.source.machine for result in newest_first))
    left_out = []
    if len(machines) > MOST_DEVICES:
        left_out.append(
            f"This page shows the {MOST_DEVICES} newest of {len(machines):,} devices. `flopgrid matrix` has all."
        )
    if len(machines) > MOST_CHARTED_DEVICES:
        left_out.append(
            f"Charts are drawn for the first {MOST_CHARTED_DEVICES} devices. Name fewer runs to see others."
        )
    shown = set(machines[:MOST_DEVICES])
    return table.only(lambda result: result.source.machine in shown), left_out


def _run_facts(run: Run) -> dict[str, str]:
    return {"id": run.manifest.id, "date": run.manifest.created[:10], "command": for_others(run.manifest.command)}


@dataclass
class Report:
    """The contents of the page, ready to be drawn and saved."""

    sections: list[Section]
    runs: list[Run]
    devices: list[str]
    faster_calls: list[str]  # These and the command are code, which is folded away after every table.
    settling_command: str

    @classmethod
    def of(
        cls, whole: Table, prices: Prices, baseline: str | None, skipped: int, advice: Advice | None = None
    ) -> Report:
        """Gather the report of a table of results.

        It opens with the `advice`, if that was asked for. `skipped` is how many warnings the reading of the runs gave.
        """
        table, left_out = _within_limits(whole)
        summary = Summary.of(table, prices=prices)
        cells = cell_results(table.standing)
        priced = costs(summary.entries, prices, baseline) if any(map(is_priceable, summary.entries)) else None
        if not priced and baseline:
            raise UsageError("--baseline has nothing to apply to: these runs have no measured product or training step")
        if skipped:
            left_out.append(f"Parts of these runs could not be read, and gave {counted(skipped, 'warning')}.")
        first_sheets = summary.first_sheets(summary.answered)
        parts = [
            sections.decision_section(summary, advice),
            sections.renting_section(advice),
            sections.matrix_section(summary, first_sheets),
            sections.cost_section(priced, summary.main[0]),
            sections.chart_section(cells, summary),
            sections.detail_section(summary, first_sheets),
            sections.history_section(table),
            Section(
                "Does matmul predict training?",
                "A prediction holds if it is within 25%, and misleads if it points the wrong way or "
                "is off twofold. The share is a model's FLOP/s over its matmul figure.",
                sentences=list(proxy_checks(summary.proxy)),
                sheets=proxy_sheets(summary.proxy),
            ),
            Section("Notes", sentences=[*left_out, *summary.explanations()]),
            sections.environment_section(cells),
        ]
        machines = dict.fromkeys(result.source.machine.name for result in table.cells)
        command = for_others(settling_command(advice)) if advice else ""
        return cls(list(filter(None, parts)), table.runs, list(machines), summary.faster_calls(verbose=True), command)

    @property
    def charts(self) -> list[Chart]:
        return [chart for section in self.sections for chart in (*section.charts, *section.folded_charts)]

    def save(self, out: Path, warn: Say, charts_folder: Path | None = None) -> None:
        """Write the page to `out`, and each chart as SVG and PNG to `charts_folder` if there is one.

        Where no chart can be drawn, the page is written without them.
        """
        orders = [(chart.spec(), False) for chart in self.charts]
        exported: dict[str, Chart] = {}
        if charts_folder:
            for chart in self.charts:
                suffix = f"-{len(exported)}" if chart.name in exported else ""
                exported[chart.name + suffix] = chart
        orders += [(chart.spec("white"), is_png) for chart in exported.values() for is_png in (False, True)]
        try:
            pictures = drawing.draw(orders)
            problem = ""
        except UnavailableError as error:
            pictures = []
            problem = f"The page has no charts: {error}"
            warn(problem)
        # The pictures come as they were ordered: first the page's, and then the two files of each exported chart.
        svgs = {id(chart): svg.decode() for chart, svg in zip(self.charts, pictures, strict=False)}
        write_whole(out, self._html(svgs, problem).encode(errors="replace"))
        files = (f"{name}.{kind}" for name in exported for kind in ("svg", "png"))
        for name, picture in zip(files, pictures[len(svgs) :], strict=False):
            write_whole((charts_folder or Path()) / name, picture)

    def _html(self, svgs: dict[int, str], problem: str) -> str:
        newest_first = sorted(self.runs, key=lambda run: run.manifest.created, reverse=True)
        return render(
            "page.html",
            sections=self.sections,
            devices=" · ".join([*self.devices[:4], "..."] if len(self.devices) > 4 else self.devices),
            runs=[_run_facts(run) for run in newest_first[:MOST_RUNS]],
            run_count=len(self.runs),
            faster_calls=self.faster_calls,
            settling_command=self.settling_command,
            to_settle=TO_SETTLE,
            version=__version__,
            problem=problem,
            svg=lambda chart: Markup(svgs.get(id(chart), "")),  # Vega escapes the text that it draws
        )
