"""Renders a run's matrix, answer and chart as one piece of HTML, which a notebook shows under a cell."""

from __future__ import annotations

import base64

from flopgrid.display import drawing
from flopgrid.display.charts.bars import matrix_bars
from flopgrid.display.summary import Summary
from flopgrid.display.templates import render
from flopgrid.errors import UnavailableError


def html(summary: Summary) -> str:
    """Return the summary as HTML.

    The chart is a PNG on white, since notebooks differ in the SVG that they allow, and in their backgrounds.
    """
    chart = matrix_bars(summary.main)
    png = b""
    problem = ""
    if chart:
        try:
            (png,) = drawing.draw([(chart.spec("white"), True)])
        except UnavailableError as error:
            problem = f"There is no chart: {error}"
    (sentences,) = summary.sentences()
    return render(
        "notebook.html",
        sheets=summary.sheets(),
        sentences=[*sentences, *summary.notes],
        chart=chart,
        png=base64.b64encode(png).decode(),
        problem=problem,
    )
