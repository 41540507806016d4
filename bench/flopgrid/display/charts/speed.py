"""Draws one machine's speed against size, numerical error, operations per byte, and the number of devices.

Each chart starts from the frame that `points_of` makes, which has a row for each measured cell: one contender's result
for one case. A contender is a framework with its settings, and the frame's column "row" names it.
"""

from __future__ import annotations

from collections.abc import Iterator

import altair as alt
import numpy as np
import pandas as pd

from flopgrid.analysis.results import CellResult
from flopgrid.display.charts.style import (
    GUIDE,
    SPARE_DECADES,
    Chart,
    dots_of,
    in_unit,
    lines_of,
    log_axis,
    plot,
    series_looks,
    thinned,
)
from flopgrid.display.export import CELL_COLUMNS, Export
from flopgrid.display.wording.words import figure, unit_for
from flopgrid.inputs.vocabulary import PRECISION
from flopgrid.model.precisions import TRAINED_IN

_EXACT = 1e-18  # where an error of zero is drawn on a logarithmic axis
_DECADES_OF_A_LABEL = 2.8  # a label's width, on the axis of errors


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


def speed_by_size(cells: pd.DataFrame, machine: str) -> Iterator[Chart]:
    """Yield a chart of speed against size for each precision with several sizes. `cells` are of one machine."""
    plain = cells[cells["headline"] & (cells["layout"] == "")]
    for precision in PRECISION.choices:
        points = plain[plain["precision"] == precision]
        if not (points.groupby("row")["size"].nunique() > 1).any():
            continue
        points = points.assign(side=(points["flops"] / 2) ** (1 / 3))  # that of a square product with as much work
        points, unit = in_unit(thinned(points, "side"))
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
        base = plot(points, "row", "side", "gflops", "gflops_low", "gflops_high").encode(x=x)
        looks = series_looks(points)
        band = base.mark_area(opacity=0.15).encode(
            y=alt.Y("gflops_low:Q", title=unit), y2="gflops_high:Q", color=looks["color"]
        )
        base = base.encode(y=alt.Y("gflops:Q", title=unit))
        yield Chart(
            f"{precision} speed against size",
            machine,
            band + lines_of(base, looks) + dots_of(base, looks),
            precision=precision,
        )


def speed_by_accuracy(best: pd.DataFrame, machine: str) -> Iterator[Chart]:
    """Yield a chart of speed against error, if there are several precisions. `best` is one machine's matrix."""
    points = best[best["headline"] & best["rel_error"].notna()]
    if points["precision"].nunique() < 2:
        return
    points, unit = in_unit(points.assign(error=points["rel_error"].clip(lower=_EXACT)))
    ticks = [_EXACT, 1e-15, 1e-12, 1e-9, 1e-6, 1e-3]
    axis = alt.Axis(values=ticks, labelExpr="datum.value < 1e-17 ? 'exact' : format(datum.value, '.0e')")
    x = alt.X(
        "error:Q",
        title="relative error (left is better)",
        scale=alt.Scale(type="log", domain=[_EXACT / 10, 1], nice=False),
        axis=axis,
    )
    y = log_axis("gflops", unit, [*points["gflops"], points["gflops"].max() * 2])
    # Precisions with nearly the same error share a label, above the fastest of them.
    tops = points.sort_values("gflops").drop_duplicates("precision", keep="last").sort_values("error")
    starts_a_label = np.log10(tops["error"]).diff() > _DECADES_OF_A_LABEL
    near = tops.groupby(starts_a_label.cumsum())
    labels = near.agg(error=("error", "median"), gflops=("gflops", "max"), text=("precision", "|".join))
    text = plot(labels, "error", "gflops", "text").mark_text(
        baseline="bottom", lineBreak="|", fontSize=10, dy=alt.expr("4 - 11 * length(split(datum.text, '|'))")
    )
    dots = dots_of(plot(points, "row", "error", "gflops").encode(x=x, y=y), series_looks(points), 60)
    yield Chart("Speed against accuracy", machine, dots + text.encode(x=x, y=y, text="text:N"))


def roofline(cells: pd.DataFrame, machine: str) -> Iterator[Chart]:
    """Yield charts of speed against operations per byte, under the roof that the peak and the bandwidth set.

    There is one for each native precision that models are trained in, or else one for the first precision.
    """
    usable = cells[cells["one_product"] & cells["peak_gflops"].notna() & cells["roof_gbps"].notna()]
    native = usable[usable["arithmetic"] != "emulated"]
    trained_in = [name for name in TRAINED_IN if name in set(native["precision"])]
    for precision in trained_in or list(usable["precision"][:1]):
        points = thinned(usable[usable["precision"] == precision], "intensity")
        unit = unit_for("GFLOP/s", [points["peak_gflops"].max()])
        gbps = points["roof_gbps"].max()
        points = points.assign(gflops=points["gflops"] / unit.size)
        peak = points["peak_gflops"].max() / unit.size
        slope = gbps / unit.size
        ridge = peak / slope  # the intensity at which the sloping part of the roof meets the flat part
        leftmost = min(points["intensity"].min(), ridge / 10)
        rightmost = max(points["intensity"].max(), ridge * 10)
        left_edge = 10 ** np.floor(np.log10(leftmost))
        right_edge = 10 ** np.ceil(np.log10(rightmost) + SPARE_DECADES)
        corners = np.array([left_edge, ridge, right_edge])
        roof = pd.DataFrame({"intensity": corners, "gflops": np.minimum(corners * slope, peak)})
        x = log_axis("intensity", "operations per byte", [leftmost, rightmost], alt.X)
        y = log_axis("gflops", unit.name, [*points["gflops"], *roof["gflops"], 1.5 * peak])
        source = "measured" if points["roof_measured"].any() else "published"
        basis = f"{figure(peak)} {unit.name} ({points['peak_basis'].iloc[0]}), {figure(gbps)} GB/s ({source})"
        right_end = roof.iloc[[2]].assign(text=basis)
        label = plot(right_end, "intensity", "gflops", "text").mark_text(align="right", dy=-9, fontSize=10)
        line = plot(roof, "intensity", "gflops").mark_line(color=GUIDE).encode(x=x, y=y)
        guide = line + label.encode(x=x, y=y, text="text:N")
        dots = dots_of(plot(points, "row", "intensity", "gflops").encode(x=x, y=y), series_looks(points), 35)
        yield Chart(f"{precision} roofline", machine, guide + dots)


def scaling(cells: pd.DataFrame, machine: str) -> Iterator[Chart]:
    """Yield a chart of total speed against the number of devices, for all work that ran on several such numbers."""
    spread = cells[cells["scaling_efficiency"].notna()]
    for (workload, precision, *_), same_work in spread.groupby(["workload", "precision", "m", "n", "k"], sort=False):
        points, unit = in_unit(same_work)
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
        base = plot(points, "row", "devices", "gflops").encode(x=x, y=y)
        looks = series_looks(points)
        guide = plot(ideal, "devices", "gflops").mark_line(color=GUIDE, strokeDash=[4, 3]).encode(x=x, y=y)
        subtitle = "logical devices that share one CPU" if points["on_cpu"].iloc[0] else machine
        yield Chart(f"{workload} {precision} scaling", subtitle, guide + lines_of(base, looks) + dots_of(base, looks))
