"""The `images` command, which builds the images or venvs of a run, and `prune`, which removes stale ones."""

from __future__ import annotations

import argparse
import contextlib
from itertools import chain

from flopgrid.cli import options
from flopgrid.display.remarks import complain, tell, warn
from flopgrid.errors import UnavailableError


def images(parser: argparse.ArgumentParser) -> options.Execute:
    """Build the images that a run would need, without measuring. A device need not be present."""
    options.add_spec(parser, ("framework", "device"))
    options.add_runtime(parser)
    return _images


def _images(args: argparse.Namespace) -> int:
    spec = options.spec_from(args)
    from flopgrid.devices.detect import detect
    from flopgrid.display.output import print_lines
    from flopgrid.measure.plan import plan_device
    from flopgrid.runtimes.choose import choose_runtime
    from flopgrid.runtimes.own_python import runtime_for

    runtime = choose_runtime(args.runtime or "docker", options.base_image(args), tell, python=args.python)
    devices = map(runtime.adapt, detect(spec.devices))
    device_plans = [plan_device(spec, device, runtime, rehearsal=True) for device in devices]
    worker_plans = [plan for device_plan in device_plans for plan in device_plan.workers]
    problems = []
    for device_plan in device_plans:
        for contender, gap in device_plan.absent:
            if gap.status == "unavailable" or not worker_plans:
                problems.append(f"{contender.name} on {device_plan.device.id}: {gap.reason}")
    for plan in worker_plans:
        try:
            installed = runtime_for(plan.contender, runtime).install(plan)
            print_lines([installed.image or installed.location])
        except UnavailableError as error:  # The others are still built.
            problems.append(f"{plan.contender.name} on {plan.device.id}: {error}")
    for device_plan in device_plans:
        # The yardstick times a reference product, through which runs are compared. A run can do without it.
        if device_plan.yardstick:
            with contextlib.suppress(UnavailableError):
                runtime.install(device_plan.yardstick)
    for problem in problems:
        complain(problem)
    return 1 if problems else 0


def prune(parser: argparse.ArgumentParser) -> options.Execute:
    """Remove the images and venvs that flopgrid made and that its present pins and code no longer use, and the
    wheels that it downloaded. Nothing else."""
    parser.add_argument("--dry-run", action="store_true", help="only list them")
    return _prune


def _prune(args: argparse.Namespace) -> int:
    from flopgrid.display.output import print_lines
    from flopgrid.runtimes.disk import kept_by_runtimes
    from flopgrid.runtimes.leftovers import clear_downloads

    kept_by_noun = kept_by_runtimes()
    removed = []
    for kept in chain.from_iterable(kept_by_noun.values()):
        if not kept.is_stale:
            continue
        try:
            if not args.dry_run:
                kept.remove()
        except UnavailableError as error:
            warn(f"{kept.name} stays: {error}")
        else:
            print_lines([kept.name])
            removed.append(kept)
    if not args.dry_run:
        clear_downloads()
    verb = "Would remove" if args.dry_run else "Removed"
    gigabytes = sum(kept.bytes for kept in removed) / 1e9
    tell(f"{verb} {len(removed)} stale {' and '.join(kept_by_noun)}: up to {gigabytes:.1f} GB.")
    return 0
