"""Fills in the HTML templates of this folder, with users' text kept as text."""

from __future__ import annotations

from pathlib import Path

import jinja2

from flopgrid.display import escape
from flopgrid.display.charts.style import LOOKS
from flopgrid.display.sections import MOST_ROWS


def _printable(value: object) -> object:
    """Escape the control characters of a plain string. Markup, which is a subclass of str, passes as it is."""
    return escape.terminal(value) if type(value) is str else value


def render(template: str, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    colours = {framework: colour for framework, (colour, _shape) in LOOKS.items()}
    templates.globals.update(code_spans=escape.code_spans, most_rows=MOST_ROWS, colours=colours)
    return templates.get_template(template).render(values)
