"""Cost against speed, for the devices that hold a step. Estimates are hollow, and have their range."""

from __future__ import annotations

from collections.abc import Iterator

import altair as alt
import pandas as pd

from flopgrid.analysis.advice.shortlist import Advice
from flopgrid.display import escape
from flopgrid.display.charts import GUIDE, Chart
from flopgrid.display.wording.prices import cost_unit, option_title

MOST_POINTS = 10
_KINDS = {"measured": ("#0072B2", "#0072B2", "circle"), "estimated, with its range": (GUIDE, "transparent", "diamond")}


def cost_by_speed(advice: Advice) -> Iterator[Chart]:
    rows = []
    for option in (option for option in advice.worth_a_look(MOST_POINTS) if option.cost):
        (low_s, high_s), kind = option.range_s, list(_KINDS)[option.basis != "measured"]
        work = option.tokens or 1
        ends = {
            "slow": work / high_s,
            "fast": work / low_s,
            "dear": option.cost_of(high_s),
            "cheap": option.cost_of(low_s),
        }
        name = escape.terminal(option_title(advice, option))
        rows.append({"name": name, "kind": kind, "speed": work / option.seconds, "cost": option.cost, **ends})
    if not rows:
        return
    log, axis = alt.Scale(type="log", nice=False, padding=18), alt.Axis(format=",~r", tickCount=5, labelOverlap=True)
    x = alt.X("speed:Q", title=f"{'tokens' if advice.program.tokens else 'steps'} a second", scale=log, axis=axis)
    y = alt.Y("cost:Q", title=f"{advice.currency} per {cost_unit(advice)}", scale=log, axis=axis)
    base = alt.Chart(pd.DataFrame(rows), width=460, height=280)
    strokes, fills, shapes = (
        alt.Scale(domain=list(_KINDS), range=list(its)) for its in zip(*_KINDS.values(), strict=True)
    )
    ranges = base.transform_filter(alt.datum.kind != "measured").mark_rule(color=GUIDE, strokeDash=[3, 3], opacity=0.6)
    points = base.mark_point(size=80, opacity=1).encode(
        x=x,
        y=y,
        stroke=alt.Stroke("kind:N", scale=strokes),
        fill=alt.Fill("kind:N", scale=fills),
        shape=alt.Shape("kind:N", scale=shapes),
    )
    names = base.mark_text(align="left", dx=7, dy=-6, fontSize=11).encode(x=x, y=y, text="name:N")
    drawing = points + ranges.encode(x="slow:Q", y="dear:Q", x2="fast:Q", y2="cheap:Q") + names
    yield Chart("Cost against speed", "lower and further right is better", drawing, wide=True)
