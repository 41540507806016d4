"""One row per cell. CSV and JSON have every column; the table has the main ones."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from flopgrid.cli import options

if TYPE_CHECKING:
    import pandas as pd

    from flopgrid.report.sheet import Sheet


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser)
    options.add_format(parser)


def _sheets(table: pd.DataFrame) -> list[Sheet]:
    from flopgrid.analysis.words import duration, figure
    from flopgrid.report.sheet import plain_sheet

    sheets = []
    for (run, column, workload, unit), cells in table.groupby(["run", "column", "workload", "unit"], sort=False):
        reasons = {reason: f"[{n}]" for n, reason in enumerate(dict.fromkeys(filter(None, cells["reason"])), 1)}
        status = [f"{s} {reasons.get(r, '')}".strip() for s, r in zip(cells["status"], cells["reason"], strict=True)]
        shown = cells.assign(
            status=status, time=cells["median_s"], error=cells["rel_error"], **{str(unit): cells["speed"]}
        )
        formats = {"contender": str, "precision": str, "size": str, "status": str, str(unit): figure, "time": duration}
        sheets.append(
            plain_sheet(f"{workload} on {column}, run {run}", shown, {**formats, "error": "{:.1e}".format}, 3)
        )
        sheets[-1].notes = [f"{number} {reason}" for reason, number in reasons.items()]
    return sheets


def execute(args: argparse.Namespace) -> int:
    from flopgrid.analysis.table import COLUMNS
    from flopgrid.cli import output

    _, table = output.load(args.paths)
    output.show(args.format, table[list(COLUMNS)], lambda: _sheets(table))
    return 0
