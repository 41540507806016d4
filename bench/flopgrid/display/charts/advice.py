"""Draws the report's bar charts of what to rent: the price, cost and speed of the options that are worth a look.

An option is the user's work on some devices of one kind. The options' names are on an axis, where they cannot overlap.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import altair as alt
import pandas as pd

from flopgrid.analysis.advice.option import Option
from flopgrid.analysis.advice.shortlist import Advice
from flopgrid.display import escape
from flopgrid.display.charts.style import GUIDE, ROOM_FOR_LABELS, WIDTH, Chart
from flopgrid.display.wording.advice import cost_unit, option_title

MOST_OPTIONS = 10
_COLOURS = {"measured": "#0072B2", "estimated": "#9ecae1"}
_BAR_HEIGHT = 22


class Span(NamedTuple):
    """A figure, and the two ends of its range."""

    value: float
    low: float
    high: float


def _bars(advice: Advice, options: list[Option], title: str, unit: str, span_of: Callable[[Option], Span]) -> Chart:
    """Return a chart with a bar for each option's figure, and a line across it for the figure's range."""
    rows: list[dict[str, Any]] = []
    for option in options:
        name = escape.terminal(option_title(advice, option))
        is_repeated = any(row["name"] == name for row in rows)
        value, low, high = span_of(option)
        rows.append(
            {
                "name": f"{name} ({len(rows) + 1})" if is_repeated else name,
                "kind": "measured" if option.basis == "measured" else "estimated",
                "value": value,
                "low": low,
                "high": high,
            }
        )
    y = alt.Y("name:N", title=None, sort=[row["name"] for row in rows], axis=alt.Axis(labelLimit=190, ticks=False))
    x = alt.X("value:Q", title=unit, axis=alt.Axis(tickCount=4, format=",~r"))
    base = alt.Chart(pd.DataFrame(rows)).encode(y=y)
    kinds = list(dict.fromkeys(row["kind"] for row in rows))
    colour = alt.Color("kind:N", scale=alt.Scale(domain=kinds, range=[_COLOURS[kind] for kind in kinds]))
    ranges = base.mark_rule(color=GUIDE, strokeWidth=2).encode(x=alt.X("low:Q", title=unit), x2="high:Q")
    drawing = base.mark_bar().encode(x=x, color=colour) + ranges
    sized = drawing.properties(width=WIDTH, height=_BAR_HEIGHT * len(rows), padding=ROOM_FOR_LABELS)
    return Chart(title, "A line is the range.", sized)


def _price(option: Option) -> Span:
    """Return the price of an hour. Its high end is for the more devices that a slow deployment may need."""
    price = option.price or 0
    price_if_slow = option.if_slow.price if option.if_slow else None
    return Span(price, price, price_if_slow or price)


def _cost(option: Option, cost: float | None) -> Span:
    low_s, high_s = option.range_s
    value = cost or 0
    return Span(value, value * low_s / option.seconds, value * high_s / option.seconds)


def _speed(option: Option) -> Span:
    low_s, high_s = option.range_s
    work = option.tokens or 1
    return Span(work / option.seconds, work / high_s, work / low_s)


def rental_charts(advice: Advice) -> Iterator[Chart]:
    """Yield the charts of the options that have a cost and do what the user asked."""
    options = [option for option in advice.worth_a_look(MOST_OPTIONS) if option.cost and not option.shortfall]
    if not options:
        return
    options.sort(key=advice.rank)
    unit = f"{advice.currency} per {cost_unit(advice)}"
    if advice.question.ranks_by_price:
        yield _bars(advice, options, "Price of an hour", f"{advice.currency} an hour", _price)
    if advice.question.min_tokens_per_s:
        yield _bars(advice, options, "Cost when full", unit, lambda option: _cost(option, option.full_cost))
    else:
        yield _bars(advice, options, "Cost", unit, lambda option: _cost(option, option.cost))
        yield _bars(advice, options, "Speed", f"{'tokens' if advice.program.tokens else 'steps'} a second", _speed)
