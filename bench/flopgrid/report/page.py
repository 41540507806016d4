"""The HTML report: one file with no script, so that it works offline and in print."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from flopgrid import __version__
from flopgrid.analysis.cost import Costs, Prices, costs
from flopgrid.analysis.devices import device_ratios
from flopgrid.analysis.metrics import with_metric
from flopgrid.analysis.proxy import proxy_findings
from flopgrid.analysis.table import newest
from flopgrid.analysis.words import times
from flopgrid.errors import UsageError
from flopgrid.report import charts, escape
from flopgrid.report.cost_sheets import cost_sheets, proxy_sheets
from flopgrid.report.matrix_sheets import matrix_sheets
from flopgrid.report.sheet import Sheet, plain_sheet
from flopgrid.report.summary import Summary
from flopgrid.store.read import Run

# A page is for reading. Past these it says what it left out, and the table commands have the rest.
MOST_DEVICES, MOST_CHARTED_DEVICES, MOST_CHARTS, MOST_ROWS, MOST_RUNS = 24, 6, 36, 400, 40


@dataclass
class Section:
    title: str
    lead: str = ""
    sentences: list[str] = field(default_factory=list)
    charts: list[charts.Chart] = field(default_factory=list)
    sheets: list[Sheet] = field(default_factory=list)
    folded: list[Sheet] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.sentences or self.charts or self.sheets)


def _per_device(cells: pd.DataFrame, draw: Callable[[pd.DataFrame, str], Iterator[charts.Chart]]) -> list[charts.Chart]:
    devices = islice(cells[cells["status"] == "ok"].groupby("column", sort=False), MOST_CHARTED_DEVICES)
    return list(islice((chart for column, own in devices for chart in draw(own, str(column))), MOST_CHARTS))


def _ratio_sheets(cells: pd.DataFrame) -> list[Sheet]:
    ratios = device_ratios(cells)
    if ratios.empty:
        return []
    shown = ratios.assign(device=ratios["column"], contender=ratios["row"]).sort_values(
        ["device", "precision"], kind="stable"
    )
    formats = {"device": str, "precision": str, "contender": str, "size": str, "ratio": times}
    return [
        plain_sheet(
            f"Speed over {ratios['column_base'].iloc[0]}, at the largest size that both reached", shown, formats, 3
        )
    ]


def _cost_section(found: Costs | None) -> Section:
    if found is None:
        return Section("")
    # Of matmul's many precisions, the two that people train in get bars. The tables have them all.
    main = found.table[(found.table["workload"] != "matmul") | found.table["precision"].isin(("fp32", "bf16"))]
    groups = (main if len(main) else found.table).groupby(["workload", "precision", "case"], sort=False)
    bars = list(islice((chart for _, rows in groups for chart in charts.relative_bars(rows)), MOST_CHARTS // 2))
    if not bars and found.table["cost"].isna().all():
        return Section("")
    several = found.table["platform"].nunique() > 1
    sentences = [*(found.choices[:12] if several else []), *found.buying, *found.notes]
    return Section("Time and cost", "", sentences, bars, folded=cost_sheets(found.table.head(MOST_ROWS)))


def _environment_sheet(cells: pd.DataFrame) -> Sheet:
    started = cells[cells["version"] != ""].drop_duplicates(["column", "row", "env_key"])
    found = started["env"].tolist()
    shown = started.assign(
        device=started["column"],
        contender=started["row"],
        python=[env.python for env in found],
        driver=[env.device.driver for env in found],
        extensions=[
            " ".join(env.device.cpu.extensions) if env.device.kind == "cpu" and env.device.cpu else "" for env in found
        ],
        image=[env.image for env in found],
    )
    names = (
        "device",
        "contender",
        "version",
        "library",
        "threads",
        "runtime",
        "python",
        "driver",
        "extensions",
        "image",
    )
    return plain_sheet("", shown, dict.fromkeys(names, str), 2)


def _run_facts(run: Run) -> dict[str, str]:
    again = f"flopgrid reproduce {shlex.quote(str(run.folder))}" if run.manifest.kind != "import" else ""
    return {"id": run.manifest.id, "date": run.manifest.created[:10], "command": run.manifest.command, "again": again}


@dataclass
class Report:
    sections: list[Section]
    runs: list[Run]
    devices: list[str]

    @classmethod
    def of(
        cls, runs: list[Run], table: pd.DataFrame, prices: Prices, baseline: str | None, skipped: list[str]
    ) -> Report:
        devices = list(dict.fromkeys(table.sort_values("time", ascending=False, kind="stable")["column"]))
        if len(devices) > MOST_DEVICES:
            skipped = [
                *skipped,
                f"This page shows the {MOST_DEVICES} newest of {len(devices):,} devices. `flopgrid matrix` has all",
            ]
            table = table[table["column"].isin(devices[:MOST_DEVICES])]
        if table["column"].nunique() > MOST_CHARTED_DEVICES:
            skipped = [
                *skipped,
                f"Charts are drawn for the first {MOST_CHARTED_DEVICES} devices. Name fewer runs to see others",
            ]
        summary, cells = Summary.of(table), newest(table)
        best, proxy = summary.best, summary.proxy
        findings, advice = summary.sentences()
        priceable = (best["status"] == "ok") & ~best["kind"].isin(("memory", "to_device", "from_device", "all_reduce"))
        priced = costs(best, prices, baseline) if priceable.any() else None
        if priced and priced.table["platform"].nunique() > 1:
            findings = [*findings, *priced.choices[:3]]
        if not priced and baseline:
            raise UsageError("--baseline has nothing to apply to: these runs have no measured product or training step")
        sheets = summary.sheets()
        plain = best[best["workload"] == "matmul"]
        shares = matrix_sheets(with_metric(plain, "peak")) if plain["share_of_peak"].notna().any() else []
        main = [sheet for sheet in sheets if len(sheet.rows) <= 18 or sheet is sheets[0]]
        keyed = cells.assign(
            env_key=cells["version"] + cells["library"] + cells["runtime"] + cells["threads"].astype(str)
        )
        environments = _environment_sheet(keyed)
        sections = [
            Section("Findings", sentences=findings[:14]),
            Section(
                "The matrix",
                "Stronger colour is higher. Every figure that flopgrid measured passed its "
                "checks; every gap has its reason.",
                sheets=[*main[:1], *shares, *main[1:]],
                folded=[sheet for sheet in sheets if sheet not in main],
            ),
            Section(
                "Speed against size",
                "Bands are 95% intervals of the median. Frameworks took turns at each "
                "size, but sizes did not, so a dip "
                "that all of them share is the machine's.",
                charts=_per_device(cells, charts.speed_by_size),
                sheets=_ratio_sheets(cells),
            ),
            Section(
                "Speed against accuracy",
                "The error is the product's own, against float64 on the same rounded operands. It leaves out the "
                "rounding of the inputs, which costs fp8 and int8 the most: the chain workload shows that.",
                charts=_per_device(best, charts.speed_by_accuracy),
            ),
            Section(
                "The roofline",
                "Left of the corner, memory bounds a product; right of it, arithmetic.",
                charts=_per_device(cells, charts.roofline),
            ),
            Section("Scaling", charts=_per_device(cells, charts.scaling)),
            _cost_section(priced),
            Section(
                "Does matmul predict training?",
                "A prediction holds if it is within 25%, and misleads if it points the wrong way or "
                "is off twofold. The share is a model's FLOP/s over its matmul figure.",
                proxy_findings(proxy),
                sheets=proxy_sheets(proxy),
            ),
            Section("Warnings", sentences=[*(f"{text}." for text in skipped[:MOST_RUNS]), *advice]),
            Section("Environments", sheets=[environments] * bool(environments.rows)),
        ]
        return cls(list(filter(None, sections)), runs, list(dict.fromkeys(table["column"])))

    @property
    def charts(self) -> list[charts.Chart]:
        return [chart for section in self.sections for chart in section.charts]

    def html(self) -> str:
        def printable(value: Any) -> Any:
            return escape.terminal(value) if type(value) is str else value

        templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            finalize=printable,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        newest_first = sorted(self.runs, key=lambda run: run.manifest.created, reverse=True)
        return templates.get_template("page.html").render(
            sections=self.sections,
            devices=" · ".join(self.devices[:4]) + " · ..." * (len(self.devices) > 4),
            runs=[_run_facts(run) for run in newest_first[:MOST_RUNS]],
            run_count=len(self.runs),
            most_rows=MOST_ROWS,
            version=__version__,
            colours={name: look[0] for name, look in charts.LOOKS.items()},
            svg=lambda chart: Markup(chart.svg()),  # Vega escapes the text that it draws
        )
