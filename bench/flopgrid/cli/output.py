"""Reading runs for a command, and printing its table in the format asked for.

Data goes to stdout, the rest to stderr.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from flopgrid import paths
from flopgrid.analysis.table import cells_table
from flopgrid.errors import UsageError
from flopgrid.report import data, escape, markdown
from flopgrid.report.sheet import Sheet
from flopgrid.report.terminal import Terminal
from flopgrid.store.read import Run, read_runs


def tell(text: str) -> None:
    print(escape.terminal(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    tell(f"Warning: {text}.")


def load(given: list[Path], skipped: list[str] | None = None) -> tuple[list[Run], pd.DataFrame]:
    """The runs and their table. Whatever is damaged is warned of, and added to `skipped`."""
    skipped = [] if skipped is None else skipped
    try:
        runs = read_runs(given or [paths.RUNS], skipped.append)
    finally:
        for text in skipped:
            warn(text)
    if not any(run.cells for run in runs):
        raise UsageError(f"{runs[0].folder} has no cell yet. Go on with: flopgrid run --resume {runs[0].folder}")
    return runs, cells_table(runs)


def show(
    form: str,
    frame: pd.DataFrame,
    sheets: Callable[[], Iterable[Sheet]],
    sentences: Callable[[], Iterable[Iterable[str]]] = tuple,
) -> None:
    if form in ("csv", "json"):
        sys.stdout.write((data.to_csv if form == "csv" else data.to_json)(frame))
    elif form == "md":
        sys.stdout.write(markdown.document(sheets(), *sentences()))
    else:
        Terminal(sys.stdout).document(sheets(), *sentences())
