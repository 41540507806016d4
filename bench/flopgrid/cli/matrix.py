"""The framework × device × precision matrix of any number of runs. Where a cell was measured twice, the newest counts."""

from __future__ import annotations

import argparse

from flopgrid.cli import options
from flopgrid.spec import values
from flopgrid.spec.names import METRIC


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser)
    options.add_format(parser)
    sizes = options.reader("--sizes", values.each(values.shape))
    parser.add_argument(
        "--sizes", metavar="LIST", type=sizes, default=(), help="show these shapes, not each cell's best"
    )
    parser.add_argument(
        "--metric", type=options.reader("--metric", METRIC), default="speed", help="speed, peak, error, dollar or watt"
    )


def execute(args: argparse.Namespace) -> int:
    from flopgrid.analysis.matrix import matrix
    from flopgrid.analysis.metrics import with_metric
    from flopgrid.cli import output
    from flopgrid.report.summary import Summary

    _, table = output.load(args.paths)
    summary = Summary(with_metric(matrix(table, args.sizes), args.metric))
    output.show(args.format, summary.frame(), summary.sheets, summary.sentences if args.metric == "speed" else tuple)
    return 0
