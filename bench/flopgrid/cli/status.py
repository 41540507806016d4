"""The state of a submitted run's jobs, and how far each has got."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from flopgrid.cli import options

if TYPE_CHECKING:
    from flopgrid.cluster.submission import Standing


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=options.path, help="the folder that `flopgrid submit` printed")
    options.add_format(parser)


def advice(folder: Path, standings: list[Standing]) -> list[str]:
    if stopped := [standing.job.name for standing in standings if standing.wants_resuming]:
        return [
            f"Not complete: {', '.join(stopped)}. Each has a slurm.log in its folder. "
            f"Go on with: flopgrid submit --resume {shlex.quote(str(folder))}"
        ]
    waiting = [standing.job.name for standing in standings if not standing.finished]
    return [f"Still queued or running: {', '.join(waiting)}."] * bool(waiting)


def execute(args: argparse.Namespace) -> int:
    import pandas as pd

    from flopgrid.cli import output
    from flopgrid.cluster.submission import Submission
    from flopgrid.report.sheet import plain_sheet
    from flopgrid.store.read import latest_cells

    standings, rows = Submission.read(args.folder).standings(args.folder), []
    for standing in standings:
        cells, job = latest_cells(standing.run.cells), standing.job
        node, measured = cells[-1].node if cells else "", sum(cell.status == "ok" for cell in cells)
        rows.append((job.name, job.id, standing.state, node, len(cells), measured, standing.finished))
    table = pd.DataFrame(rows, columns=["job", "id", "state", "node", "cells", "ok", "finished"])
    sheet = plain_sheet(f"Jobs of {args.folder}", table, dict.fromkeys(table.columns[:-1], str), 1)
    output.show(args.format, table, lambda: [sheet], lambda: [advice(args.folder, standings)])
    return 0
