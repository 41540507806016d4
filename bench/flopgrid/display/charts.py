"""Defines the report's charts in Altair. One definition gives the page's inline SVG and the exported SVG and PNG.

`drawing.py` turns the definitions into pictures. Most charts start from the frame that `points_of` makes, which has a
row for each measured cell: one contender's result for one case. A contender is a framework with its settings. The
frame's column "row" names the series that a point belongs to, which is usually its contender.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from flopgrid.analysis.cost import CostRow
from flopgrid.analysis.history import Series
from flopgrid.analysis.matrix import Entry
from flopgrid.analysis.results import CellResult
from flopgrid.display import escape
from flopgrid.display.export import CELL_COLUMNS, Export
from flopgrid.display.matrix_boxes import doubt_marks, smaller_size
from flopgrid.display.order import framework_rank, precisions_of
from flopgrid.display.wording.words import figure, times, unit_for
from flopgrid.frameworks import frameworks
from flopgrid.grouping import grouped
from flopgrid.inputs.vocabulary import PRECISION
from flopgrid.model.precisions import TRAINED_IN

LOOKS = {name: (framework.colour, framework.shape) for name, framework in frameworks().items()}
OTHER = ("#56B4E9", "triangle-down")  # the colour and shape of a framework that flopgrid does not know
GUIDE = "#888888"  # the colour of lines and rings that are no series
WIDTH = 280
HEIGHT = 190
MOST_POINTS = 40  # of one series
MOST_BARS = 24
MOST_SERIES = 12
_EXACT = 1e-18  # where an error of zero is drawn on a logarithmic axis
ROOM_FOR_LABELS = {"left": 30, "right": 5, "top": 5, "bottom": 5}  # a browser's font may be wider than Vega's
_DECADES_OF_A_LABEL = 2.8  # a label's width, on the axis of errors
_SPARE_DECADES = 0.05  # keep the highest value off the end of a logarithmic axis
_DASHES = ([1, 0], [5, 3], [2, 2], [8, 3, 2, 3])  # The first is a solid line.


@dataclass
class Chart:
    """An Altair drawing, with its titles and with how the page is to place it."""

    title: str
    subtitle: str
    drawing: Any
    legend_columns: int = 4
    precision: str = ""  # where there is one such chart for each
    caption: str = ""  # under it, on the page

    @property
    def name(self) -> str:
        """The stem of the chart's exported files."""
        return re.sub(r"[^a-z0-9]+", "-", f"{self.title} {self.subtitle}".lower()).strip("-")[:80]

    def spec(self, background: str | None = None) -> dict[str, Any]:
        """Return the chart's Vega-Lite specification, with its title and the style that all charts share."""
        title = alt.Title(
            escape.terminal(self.title), subtitle=escape.terminal(self.subtitle), anchor="start", limit=330, fontSize=13
        )
        chart = self.drawing.properties(title=title).configure(
            background=background or "transparent", font="sans-serif"
        )
        chart = chart.configure_view(stroke=None).configure_axis(
            labelFontSize=11, titlePadding=12, titleFontWeight="normal", gridColor="#e3e3e3"
        )
        chart = chart.configure_axisX(labelSeparation=8)  # A browser's font may be wider than Vega's.
        spec: dict[str, Any] = chart.configure_legend(
            symbolOpacity=1, orient="bottom", title=None, columns=self.legend_columns, labelFontSize=11
        ).to_dict(validate=False)
        return spec


def points_of(results: list[CellResult]) -> pd.DataFrame:
    """Return a frame with a row for each measured cell, as the functions below take it."""
    names = "framework workload precision m n k size layout devices gflops gflops_low gflops_high rel_error arithmetic"
    names += " intensity peak_gflops peak_basis scaling_efficiency"
    columns = {
        **{name: CELL_COLUMNS[name] for name in names.split()},
        "row": lambda result: result.source.contender,
        "flops": lambda result: result.record.flops,
        "headline": lambda result: result.work.is_headline,
        "one_product": lambda result: result.work.has_flops and not (result.work.spreads or result.is_whole_model),
        "on_cpu": lambda result: result.source.machine.is_cpu,
        "roof_gbps": lambda result: result.source.roof_gbps,
        "roof_measured": lambda result: result.source.machine.measured_gbps is not None,
    }
    return Export.of(results, columns).frame()


def _plot(points: pd.DataFrame, *columns: str, height: int = HEIGHT) -> Any:
    """Start a chart that embeds only these columns, with control characters escaped in those that hold text."""
    words = {name: points[name].map(escape.terminal) for name in columns if name in ("row", "text", "bar")}
    return alt.Chart(points[list(columns)].assign(**words), width=WIDTH, height=height)


def _looks(points: pd.DataFrame) -> dict[str, Any]:
    """Return the encodings of each series' colour, shape and dashes.

    A framework keeps its colour and shape in every chart. Its second and later contenders differ by their dashes.
    """
    framework_of = dict(zip(points["row"].map(escape.terminal), points["framework"], strict=True))
    rows = sorted(framework_of, key=lambda row: framework_rank(framework_of[row]))
    row_frameworks = [framework_of[row] for row in rows]
    colours, shapes = zip(*(LOOKS.get(framework, OTHER) for framework in row_frameworks), strict=True)
    dashes = []
    for index, framework in enumerate(row_frameworks):
        earlier_contenders = row_frameworks[:index].count(framework)
        dashes.append(_DASHES[earlier_contenders % len(_DASHES)])
    has_dashes = any(dash != _DASHES[0] for dash in dashes)
    return {
        "color": alt.Color("row:N", scale=alt.Scale(domain=rows, range=list(colours))),
        "shape": alt.Shape("row:N", scale=alt.Scale(domain=rows, range=list(shapes))),
        "strokeDash": alt.StrokeDash("row:N", scale=alt.Scale(domain=rows, range=dashes))
        if has_dashes
        else alt.Undefined,
    }


def _dots(base: Any, looks: dict[str, Any], size: int = 45) -> Any:
    return base.mark_point(filled=True, size=size, opacity=0.9).encode(color=looks["color"], shape=looks["shape"])


def _lines(base: Any, looks: dict[str, Any]) -> Any:
    return base.mark_line(strokeWidth=1.8).encode(color=looks["color"], strokeDash=looks["strokeDash"])


def _log_axis(field: str, title: str, values: Any, channel: Any = alt.Y) -> Any:
    """Return the encoding of a logarithmic axis that spans `values` in whole powers of ten."""
    low = np.floor(np.log10(np.min(values)))
    high = np.ceil(np.log10(np.max(values)) + _SPARE_DECADES)
    axis = alt.Axis(values=[10.0**power for power in range(int(low), int(high) + 1)], format=",~r")
    return channel(f"{field}:Q", title=title, scale=alt.Scale(type="log", domain=[10**low, 10**high]), axis=axis)


def _thinned(points: pd.DataFrame, by: str) -> pd.DataFrame:
    """Keep at most MOST_SERIES series, and of each at most MOST_POINTS points, evenly spread in the order of `by`."""
    kept = []
    for _, series in list(points.groupby("row", sort=False))[:MOST_SERIES]:
        positions = np.linspace(0, len(series) - 1, MOST_POINTS).round().astype(int)
        kept.append(series.sort_values(by).iloc[np.unique(positions)])
    return pd.concat(kept)


def _in_unit(points: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the points with their speeds in the unit that suits them, and that unit's name."""
    unit = unit_for("GFLOP/s", [points["gflops"].max()])
    return points.assign(**{name: points[name] / unit.size for name in points.columns if "gflops" in name}), unit.name


def speed_by_size(cells: pd.DataFrame, machine: str) -> Iterator[Chart]:
    """Yield a chart of speed against size for each precision with several sizes. `cells` are of one machine."""
    plain = cells[cells["headline"] & (cells["layout"] == "")]
    for precision in PRECISION.choices:
        points = plain[plain["precision"] == precision]
        if not (points.groupby("row")["size"].nunique() > 1).any():
            continue
        points = points.assign(side=(points["flops"] / 2) ** (1 / 3))  # that of a square product with as much work
        points, unit = _in_unit(_thinned(points, "side"))
        are_square = ((points["m"] == points["n"]) & (points["n"] == points["k"])).all()
        # A cube root is inexact, so a power of two may lie just outside the sides.
        lowest_tick = points["side"].min() * 0.99
        highest_tick = points["side"].max() * 1.01
        ticks = [2**power for power in range(25) if lowest_tick <= 2**power <= highest_tick]
        x = alt.X(
            "side:Q",
            title="size" if are_square else "cube root of M·N·K",
            scale=alt.Scale(type="log", base=2, nice=False, padding=10),
            axis=alt.Axis(values=ticks or alt.Undefined, format="d"),
        )
        base = _plot(points, "row", "side", "gflops", "gflops_low", "gflops_high").encode(x=x)
        looks = _looks(points)
        band = base.mark_area(opacity=0.15).encode(
            y=alt.Y("gflops_low:Q", title=unit), y2="gflops_high:Q", color=looks["color"]
        )
        base = base.encode(y=alt.Y("gflops:Q", title=unit))
        yield Chart(
            f"{precision} speed against size",
            machine,
            band + _lines(base, looks) + _dots(base, looks),
            precision=precision,
        )


def matrix_bars(entries: list[Entry]) -> Chart | None:
    """Return a bar for each speed of the fastest machine. The entries must be of one piece of work."""
    measured = [entry for entry in entries if entry.speed]
    if not measured:
        return None
    machine = max(measured, key=lambda entry: entry.speed).result.source.machine
    measured = [entry for entry in measured if entry.result.source.machine is machine]
    precisions = precisions_of(measured)
    measured.sort(key=lambda entry: framework_rank(entry.result.source.framework))
    measured.sort(key=lambda entry: precisions.index(entry.result.work.precision))
    unit = unit_for(measured[0].result.work.unit, (entry.speed for entry in measured))
    bars = pd.DataFrame(
        {
            "bar": f"{entry.result.work.precision} · {entry.result.source.contender}",
            "row": entry.result.source.contender,
            "framework": entry.result.source.framework,
            "speed": entry.speed / unit.size,
            "text": unit.figure(entry.speed) + doubt_marks(entry.result) + smaller_size(entry),
        }
        for entry in measured[: 2 * MOST_BARS]
    )
    x = alt.X("speed:Q", title=unit.name, scale=alt.Scale(domain=[0, bars["speed"].max() * 1.15], nice=False))
    y = alt.Y("bar:N", title=None, sort=None, axis=alt.Axis(labelLimit=190, ticks=False))
    base = _plot(bars, "bar", "row", "speed", "text", height=16 * len(bars)).encode(x=x, y=y)
    coloured = base.mark_bar().encode(color=_looks(bars)["color"].legend(None))
    labels = base.mark_text(align="left", dx=4).encode(text="text:N")
    title = f"{measured[0].result.work.workload} speed"
    return Chart(title, machine.name, (coloured + labels).properties(width=1.5 * WIDTH))


def speed_by_accuracy(best: pd.DataFrame, machine: str) -> Iterator[Chart]:
    """Yield a chart of speed against error, if there are several precisions. `best` is one machine's matrix."""
    points = best[best["headline"] & best["rel_error"].notna()]
    if points["precision"].nunique() < 2:
        return
    points, unit = _in_unit(points.assign(error=points["rel_error"].clip(lower=_EXACT)))
    ticks = [_EXACT, 1e-15, 1e-12, 1e-9, 1e-6, 1e-3]
    axis = alt.Axis(values=ticks, labelExpr="datum.value < 1e-17 ? 'exact' : format(datum.value, '.0e')")
    x = alt.X(
        "error:Q",
        title="relative error (left is better)",
        scale=alt.Scale(type="log", domain=[_EXACT / 10, 1], nice=False),
        axis=axis,
    )
    y = _log_axis("gflops", unit, [*points["gflops"], points["gflops"].max() * 2])
    # Precisions with nearly the same error share a label, above the fastest of them.
    tops = points.sort_values("gflops").drop_duplicates("precision", keep="last").sort_values("error")
    starts_a_label = np.log10(tops["error"]).diff() > _DECADES_OF_A_LABEL
    near = tops.groupby(starts_a_label.cumsum())
    labels = near.agg(error=("error", "median"), gflops=("gflops", "max"), text=("precision", "|".join))
    text = _plot(labels, "error", "gflops", "text").mark_text(
        baseline="bottom", lineBreak="|", fontSize=10, dy=alt.expr("4 - 11 * length(split(datum.text, '|'))")
    )
    dots = _dots(_plot(points, "row", "error", "gflops").encode(x=x, y=y), _looks(points), 60)
    yield Chart("Speed against accuracy", machine, dots + text.encode(x=x, y=y, text="text:N"))


def roofline(cells: pd.DataFrame, machine: str) -> Iterator[Chart]:
    """Yield charts of speed against operations per byte, under the roof that the peak and the bandwidth set.

    There is one for each native precision that models are trained in, or else one for the first precision.
    """
    usable = cells[cells["one_product"] & cells["peak_gflops"].notna() & cells["roof_gbps"].notna()]
    native = usable[usable["arithmetic"] != "emulated"]
    trained_in = [name for name in TRAINED_IN if name in set(native["precision"])]
    for precision in trained_in or list(usable["precision"][:1]):
        points = _thinned(usable[usable["precision"] == precision], "intensity")
        unit = unit_for("GFLOP/s", [points["peak_gflops"].max()])
        gbps = points["roof_gbps"].max()
        points = points.assign(gflops=points["gflops"] / unit.size)
        peak = points["peak_gflops"].max() / unit.size
        slope = gbps / unit.size
        ridge = peak / slope  # the intensity at which the sloping part of the roof meets the flat part
        leftmost = min(points["intensity"].min(), ridge / 10)
        rightmost = max(points["intensity"].max(), ridge * 10)
        left_edge = 10 ** np.floor(np.log10(leftmost))
        right_edge = 10 ** np.ceil(np.log10(rightmost) + _SPARE_DECADES)
        corners = np.array([left_edge, ridge, right_edge])
        roof = pd.DataFrame({"intensity": corners, "gflops": np.minimum(corners * slope, peak)})
        x = _log_axis("intensity", "operations per byte", [leftmost, rightmost], alt.X)
        y = _log_axis("gflops", unit.name, [*points["gflops"], *roof["gflops"], 1.5 * peak])
        source = "measured" if points["roof_measured"].any() else "published"
        basis = f"{figure(peak)} {unit.name} ({points['peak_basis'].iloc[0]}), {figure(gbps)} GB/s ({source})"
        right_end = roof.iloc[[2]].assign(text=basis)
        label = _plot(right_end, "intensity", "gflops", "text").mark_text(align="right", dy=-9, fontSize=10)
        line = _plot(roof, "intensity", "gflops").mark_line(color=GUIDE).encode(x=x, y=y)
        guide = line + label.encode(x=x, y=y, text="text:N")
        dots = _dots(_plot(points, "row", "intensity", "gflops").encode(x=x, y=y), _looks(points), 35)
        yield Chart(f"{precision} roofline", machine, guide + dots)


def scaling(cells: pd.DataFrame, machine: str) -> Iterator[Chart]:
    """Yield a chart of total speed against the number of devices, for all work that ran on several such numbers."""
    spread = cells[cells["scaling_efficiency"].notna()]
    for (workload, precision, *_), same_work in spread.groupby(["workload", "precision", "m", "n", "k"], sort=False):
        points, unit = _in_unit(same_work)
        if points["devices"].nunique() < 2:
            continue
        counts = sorted(set(points["devices"].tolist()))
        fastest_on_one = points.loc[points["devices"] == 1, "gflops"].max()
        ideal = pd.DataFrame({"devices": counts, "gflops": fastest_on_one * np.array(counts)})
        x = alt.X(
            "devices:Q",
            title="devices (grey: the fastest, scaled ideally)",
            axis=alt.Axis(values=counts, format="d"),
            scale=alt.Scale(zero=False, padding=10, nice=False),
        )
        y = alt.Y("gflops:Q", title=f"total {unit}")
        base = _plot(points, "row", "devices", "gflops").encode(x=x, y=y)
        looks = _looks(points)
        guide = _plot(ideal, "devices", "gflops").mark_line(color=GUIDE, strokeDash=[4, 3]).encode(x=x, y=y)
        subtitle = "logical devices that share one CPU" if points["on_cpu"].iloc[0] else machine
        yield Chart(f"{workload} {precision} scaling", subtitle, guide + _lines(base, looks) + _dots(base, looks))


def history(all_series: list[Series]) -> Iterator[Chart]:
    """Yield a chart of speed over time for each machine and precision.

    It shows every contender's most often measured entry of the matrix. A ring marks a proven change.
    """
    plain = [series for series in all_series if series.is_entry and series.latest.work.is_headline]
    plain.sort(key=lambda series: sum(point.result.record.stage != "curve" for point in series.points))
    groups = grouped(plain, lambda series: (series.latest.source.machine.name, series.latest.work.precision))
    for machine, precision in sorted(groups, key=lambda key: (key[0], PRECISION.choices.index(key[1]))):
        # The most often measured series are sorted last, so each contender keeps that one.
        by_contender = {series.contender: series for series in groups[machine, precision]}
        rows = [
            {
                "row": f"{series.contender} @{series.latest.work.shown_size}",
                "framework": point.result.source.framework,
                "text": point.result.source.run.manifest.created[:19].replace("T", " "),
                "gflops": point.result.speed,
                "changed": point.changed,
            }
            for series in by_contender.values()
            for point in series.points[-MOST_POINTS:]
            if point.result.usable
        ]
        if not rows:
            continue
        points, unit = _in_unit(_thinned(pd.DataFrame(rows), "text"))
        axis = alt.Axis(labelExpr="slice(datum.value, 5, 16)", labelAngle=0, labelOverlap=True)
        axes = {"x": alt.X("text:O", title="run (UTC)", axis=axis), "y": alt.Y("gflops:Q", title=unit)}
        base = _plot(points, "row", "text", "gflops").encode(**axes)
        looks = _looks(points)
        rings = _plot(points[points["changed"]], "text", "gflops").mark_point(size=220, color=GUIDE).encode(**axes)
        yield Chart(
            f"{precision} over time", machine, _lines(base, looks) + _dots(base, looks) + rings, legend_columns=2
        )


def relative_bars(costs: list[CostRow]) -> Iterator[Chart]:
    """Yield bar charts of time and of cost, relative to the baseline. `costs` are the rows for one piece of work."""
    rows = Export.of_records(CostRow, costs).frame()
    for measure in ("time", "cost"):
        bars = rows.assign(ratio=rows[f"relative_{measure}"], row=rows["contender"])
        bars = bars.dropna(subset="ratio").head(MOST_BARS)
        if len(bars) < 2 or (measure == "cost" and bars["platform"].nunique() < 2):  # on one platform, cost is time
            continue
        names = [bars[name] for name in ("contender", "platform") if bars[name].nunique() > 1] or [bars["platform"]]
        bars = bars.assign(
            bar=[" · ".join(parts) for parts in zip(*names, strict=True)],
            text=bars["ratio"].map(times),
            order=range(len(bars)),
        )
        height = 22 * len(bars)
        y = alt.Y(
            "bar:N",
            title=None,
            sort=alt.EncodingSortField("order", op="min"),
            axis=alt.Axis(labelLimit=190, ticks=False),
        )
        x = alt.X(
            "ratio:Q",
            title=f"{measure}, relative (less is better)",
            scale=alt.Scale(domain=[0, max(1, bars["ratio"].max()) * 1.25], nice=False),
            axis=alt.Axis(tickCount=4),
        )
        base = _plot(bars, "row", "bar", "order", "ratio", "text", height=height).encode(x=x, y=y)
        line_at_one = (
            alt.Chart(pd.DataFrame({"ratio": [1.0]})).mark_rule(color=GUIDE, strokeDash=[4, 3]).encode(x="ratio:Q")
        )
        drawing = (
            line_at_one
            + base.mark_bar().encode(color=_looks(bars)["color"].legend(None))
            + base.mark_text(align="left", dx=4).encode(text="text:N")
        )
        baselines = list(dict.fromkeys(bars["baseline"]))
        against = baselines[0] if len(baselines) == 1 else "the same framework on the baseline platform"
        yield Chart(
            f"{costs[0].title}: {measure}",
            f"1× is {against}",
            drawing.properties(width=WIDTH - 50, height=height, padding=ROOM_FOR_LABELS),
        )
