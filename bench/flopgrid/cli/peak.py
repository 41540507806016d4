"""Search shapes for the highest sustained speed, then measure the winner afresh so that luck does not count."""

from __future__ import annotations

import argparse

from flopgrid.cli import options
from flopgrid.devices.detect import ALL
from flopgrid.devices.kinds import kind_of
from flopgrid.workloads.builtin.products import MATMUL


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_spec(parser, ("framework", "device", "precision", "budget", "timeout", "threads", "tuning", "seed"))
    options.add_runtime(parser)
    options.add_out(parser)
    parser.epilog = "Defaults: torch; fp32 on a CPU, else bf16; a budget of 2m, shared by all that is named."


def execute(args: argparse.Namespace) -> int:
    on_host = all(name != ALL and kind_of(name).traits.is_host for name in options.spec_from(args).devices)
    precision = "fp32" if on_host else "bf16"
    defaults = {} if args.spec else {"frameworks": "torch", "precisions": precision, "budget": 120}
    # The size is only the search's start.
    spec = options.spec_from(args, **defaults, workloads=MATMUL.name, sizes=256, yardstick=False)
    from flopgrid.cli import measure

    return measure.conclude(measure.start(args, spec, "peak"))
