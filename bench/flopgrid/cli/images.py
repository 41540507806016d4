"""Build the images that a run would need, without measuring. A device need not be present."""

from __future__ import annotations

import argparse

from flopgrid.cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_spec(parser, ("framework", "device"))
    options.add_runtime(parser)


def execute(args: argparse.Namespace) -> int:
    spec = options.spec_from(args)
    from flopgrid.cli.output import tell
    from flopgrid.errors import UnavailableError
    from flopgrid.hardware.detect import detect
    from flopgrid.runtimes.choose import choose_runtime
    from flopgrid.scheduling.plan import plan_column

    runtime = choose_runtime(args.runtime or "docker", options.base_image(args), tell)
    columns = [plan_column(spec, device, runtime.name, rehearsal=True) for device in detect(spec.devices)]
    seats = [seat for column in columns for seat in column.seats]
    for seat in seats:
        installed = runtime.install(seat)
        print(installed.image or installed.location, flush=True)
    for column in columns:
        for contender, (status, reason) in column.absent:
            if status == "unavailable" or not seats:
                raise UnavailableError(f"{contender.name} on {column.device.id}: {reason}")
    return 0
