"""Draws how speeds changed from run to run.

A series is the results of one contender (a framework with its settings) for the same work on one machine, oldest first.
"""

from __future__ import annotations

from collections.abc import Iterator

import altair as alt
import pandas as pd

from flopgrid.analysis.history import Series
from flopgrid.display.charts.style import (
    GUIDE,
    MOST_POINTS,
    Chart,
    dots_of,
    in_unit,
    lines_of,
    plot,
    series_looks,
    thinned,
)
from flopgrid.grouping import grouped
from flopgrid.inputs.vocabulary import PRECISION


def speed_over_time(all_series: list[Series]) -> Iterator[Chart]:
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
        points, unit = in_unit(thinned(pd.DataFrame(rows), "text"))
        axis = alt.Axis(labelExpr="slice(datum.value, 5, 16)", labelAngle=0, labelOverlap=True)
        axes = {"x": alt.X("text:O", title="run (UTC)", axis=axis), "y": alt.Y("gflops:Q", title=unit)}
        base = plot(points, "row", "text", "gflops").encode(**axes)
        looks = series_looks(points)
        rings = plot(points[points["changed"]], "text", "gflops").mark_point(size=220, color=GUIDE).encode(**axes)
        yield Chart(
            f"{precision} over time", machine, lines_of(base, looks) + dots_of(base, looks) + rings, legend_columns=2
        )
