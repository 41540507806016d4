"""The commands that measure: `run`, and `peak`, which searches for the fastest shape.

Each turns its flags into a spec, and hands that to a `Session`. A contender is a framework with its settings.
"""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from flopgrid.cli import options
from flopgrid.devices.detect import ALL
from flopgrid.devices.kinds import kind_of
from flopgrid.display.remarks import tell
from flopgrid.errors import UsageError
from flopgrid.inputs import values
from flopgrid.spec.hosts import Host, read_hosts
from flopgrid.workloads.builtin.products import MATMUL

if TYPE_CHECKING:
    from flopgrid.store.records import Manifest


def run(parser: argparse.ArgumentParser) -> options.Execute:
    """Measure every contender in turns, verify each result, and print the matrix."""
    parser.add_argument("named_spec", metavar="SPEC", nargs="?", help="the same as --spec")
    options.add_spec(parser)
    options.add_verbose(parser)
    options.add_runtime(parser)
    options.add_out(parser)
    options.add_hardware(parser)
    text = "ssh://me@vm,... (`local` is this machine), or a TOML or CSV file with each host's devices and price"
    hosts_reader = options.reader("--hosts", lambda given: read_hosts(given, tell))
    parser.add_argument("--hosts", metavar="LIST|FILE", type=hosts_reader, help=text)
    parser.add_argument("--resume", metavar="DIR", type=options.path, help="finish a run that was interrupted")
    parser.add_argument("--dry-run", action="store_true", help="print the plan, the images and the docker run lines")
    parser.add_argument(
        "--platform",
        metavar="NAME",
        type=options.reader("--platform", values.text),
        help="this machine's name in cost tables",
    )
    parser.add_argument(
        "--price", metavar="USD", type=options.reader("--price", values.price), help="this machine's price per hour"
    )
    return _run


def _manifest(args: argparse.Namespace) -> Manifest:
    """Return the record with which a new run starts: its spec, its runtime and its hosts."""
    spec = options.spec_from(args)  # before the slower imports, so that a mistake is answered at once
    from flopgrid.store.write import new_manifest

    hosts = args.hosts or (Host(),)
    if any(host.url for host in hosts) and args.runtime not in (None, "auto", "docker"):
        flag = "--python" if args.python else f"--runtime {args.runtime}"
        raise UsageError(f"remote hosts run containers, so they cannot have {flag}. Leave it out")
    if args.platform or args.price is not None:
        if len(hosts) > 1:
            raise UsageError("--platform and --price are for one machine. Give several theirs in a hosts file")
        price = hosts[0].price if args.price is None else args.price
        hosts = (replace(hosts[0], platform=args.platform or hosts[0].platform, price=price),)
    return new_manifest(args.command, spec, "run", args.runtime, options.base_image(args), hosts, args.python)


def _refuse_settings_beside_resume(args: argparse.Namespace) -> None:
    given = list(options.spec_options(args))
    if args.named_spec:
        given.append(args.named_spec)
    given += [name for name in ("spec", "out", "hosts", "platform", "price") if getattr(args, name) is not None]
    if given:
        raise UsageError(f"--resume goes on with the run's own settings and folder: leave out {', '.join(given)}")


def _run(args: argparse.Namespace) -> int:
    if args.resume:
        _refuse_settings_beside_resume(args)
    manifest = None if args.resume else _manifest(args)
    from flopgrid.cli import measure
    from flopgrid.display.live import live_progress
    from flopgrid.measure.session import Session

    with live_progress() as progress:
        session = Session(manifest, progress) if manifest else Session.resuming(args.resume, progress)
        if args.resume:
            measure.choose_runtime(session.manifest, args)
        if args.dry_run:
            return measure.print_plan(session)
        outcome = session.run(args.resume or args.out)
    return measure.conclude(outcome, verbose=args.verbose)


def peak(parser: argparse.ArgumentParser) -> options.Execute:
    """Search shapes for the highest sustained speed, then measure the winner afresh so that luck does not count."""
    options.add_spec(parser, ("framework", "device", "precision", "budget", "timeout", "threads", "tuning", "seed"))
    options.add_runtime(parser)
    options.add_out(parser)
    parser.epilog = "Defaults: torch; fp32 on a CPU, else bf16; a budget of 2m, shared by all that is named."
    return _peak


def _peak(args: argparse.Namespace) -> int:
    only_on_cpu = all(name != ALL and kind_of(name).traits.is_cpu for name in options.spec_from(args).devices)
    precision = "fp32" if only_on_cpu else "bf16"
    defaults = {} if args.spec else {"frameworks": "torch", "precisions": precision, "budget": 120}
    # The size is only the search's start.
    spec = options.spec_from(args, **defaults, workloads=MATMUL.name, sizes=256, yardstick=False)
    from flopgrid.cli import measure

    outcome = measure.start(args, spec, "peak")
    return measure.conclude(outcome)
