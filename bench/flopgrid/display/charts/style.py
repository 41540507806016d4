"""Holds what the report's charts share: their size, each framework's colour and shape, and the parts they are made of.

A chart is drawn from a frame of points. The frame's column "row" names the series that a point belongs to, which is
usually its contender: a framework with its settings.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from flopgrid.display import escape
from flopgrid.display.order import framework_rank
from flopgrid.display.wording.words import unit_for
from flopgrid.frameworks import frameworks

LOOKS = {name: (framework.colour, framework.shape) for name, framework in frameworks().items()}
OTHER = ("#56B4E9", "triangle-down")  # the colour and shape of a framework that flopgrid does not know
GUIDE = "#888888"  # the colour of lines and rings that are no series
WIDTH = 280
HEIGHT = 190
ROOM_FOR_LABELS = {"left": 30, "right": 5, "top": 5, "bottom": 5}  # a browser's font may be wider than Vega's
MOST_POINTS = 40  # of one series
MOST_SERIES = 12
SPARE_DECADES = 0.05  # keep the highest value off the end of a logarithmic axis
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


def plot(points: pd.DataFrame, *columns: str, height: int = HEIGHT) -> Any:
    """Start a chart that embeds only these columns, with control characters escaped in those that hold text."""
    words = {name: points[name].map(escape.terminal) for name in columns if name in ("row", "text", "bar")}
    return alt.Chart(points[list(columns)].assign(**words), width=WIDTH, height=height)


def series_looks(points: pd.DataFrame) -> dict[str, Any]:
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


def dots_of(base: Any, looks: dict[str, Any], size: int = 45) -> Any:
    return base.mark_point(filled=True, size=size, opacity=0.9).encode(color=looks["color"], shape=looks["shape"])


def lines_of(base: Any, looks: dict[str, Any]) -> Any:
    return base.mark_line(strokeWidth=1.8).encode(color=looks["color"], strokeDash=looks["strokeDash"])


def log_axis(field: str, title: str, values: Any, channel: Any = alt.Y) -> Any:
    """Return the encoding of a logarithmic axis that spans `values` in whole powers of ten."""
    low = np.floor(np.log10(np.min(values)))
    high = np.ceil(np.log10(np.max(values)) + SPARE_DECADES)
    axis = alt.Axis(values=[10.0**power for power in range(int(low), int(high) + 1)], format=",~r")
    return channel(f"{field}:Q", title=title, scale=alt.Scale(type="log", domain=[10**low, 10**high]), axis=axis)


def thinned(points: pd.DataFrame, by: str) -> pd.DataFrame:
    """Keep at most MOST_SERIES series, and of each at most MOST_POINTS points, evenly spread in the order of `by`."""
    kept = []
    for _, series in list(points.groupby("row", sort=False))[:MOST_SERIES]:
        positions = np.linspace(0, len(series) - 1, MOST_POINTS).round().astype(int)
        kept.append(series.sort_values(by).iloc[np.unique(positions)])
    return pd.concat(kept)


def in_unit(points: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the points with their speeds in the unit that suits them, and that unit's name."""
    unit = unit_for("GFLOP/s", [points["gflops"].max()])
    return points.assign(**{name: points[name] / unit.size for name in points.columns if "gflops" in name}), unit.name
