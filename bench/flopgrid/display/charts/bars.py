"""Draws the bar charts of measured results: the speeds in a matrix, and time and cost relative to a baseline.

An entry is one box of the matrix, and a contender is a framework with its settings.
"""

from __future__ import annotations

from collections.abc import Iterator

import altair as alt
import pandas as pd

from flopgrid.analysis.cost import CostRow
from flopgrid.analysis.matrix import Entry
from flopgrid.display.charts.style import (
    GUIDE,
    ROOM_FOR_LABELS,
    WIDTH,
    Chart,
    plot,
    series_looks,
)
from flopgrid.display.export import Export
from flopgrid.display.matrix_boxes import doubt_marks, smaller_size
from flopgrid.display.order import framework_rank, precisions_of
from flopgrid.display.wording.words import times, unit_for

MOST_BARS = 24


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
    base = plot(bars, "bar", "row", "speed", "text", height=16 * len(bars)).encode(x=x, y=y)
    coloured = base.mark_bar().encode(color=series_looks(bars)["color"].legend(None))
    labels = base.mark_text(align="left", dx=4).encode(text="text:N")
    title = f"{measured[0].result.work.workload} speed"
    return Chart(title, machine.name, (coloured + labels).properties(width=1.5 * WIDTH))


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
        base = plot(bars, "row", "bar", "order", "ratio", "text", height=height).encode(x=x, y=y)
        line_at_one = (
            alt.Chart(pd.DataFrame({"ratio": [1.0]})).mark_rule(color=GUIDE, strokeDash=[4, 3]).encode(x="ratio:Q")
        )
        drawing = (
            line_at_one
            + base.mark_bar().encode(color=series_looks(bars)["color"].legend(None))
            + base.mark_text(align="left", dx=4).encode(text="text:N")
        )
        baselines = list(dict.fromkeys(bars["baseline"]))
        against = baselines[0] if len(baselines) == 1 else "the same framework on the baseline platform"
        yield Chart(
            f"{costs[0].title}: {measure}",
            f"1× is {against}",
            drawing.properties(width=WIDTH - 50, height=height, padding=ROOM_FOR_LABELS),
        )
