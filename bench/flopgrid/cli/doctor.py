"""The `doctor` command, which says what this machine can run. With --verify it makes a real run, as a self-test."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from flopgrid.cli import options
from flopgrid.devices.detect import ALL, detect
from flopgrid.devices.kinds import device_kinds, kind_of
from flopgrid.display.remarks import tell, warn
from flopgrid.files import write_whole
from flopgrid.frameworks import frameworks
from flopgrid.runtimes.interpreter import inspect
from flopgrid.spec.keys import Spec
from flopgrid.workloads.builtin.products import MATMUL

ATTACHMENT = "doctor.txt"
# The settings of the self-test, unless a spec file has its own. On a CPU, the size is large enough for every library to
# use its matrix units, and is a multiple of all their alignments. Cards run at their usual size, and for long enough to
# heat them.
_ON_A_CPU = {"sizes": "512", "rounds": 3, "budget": 10}
_ON_CARDS = {"workloads": MATMUL.name}


def doctor(parser: argparse.ArgumentParser) -> options.Execute:
    """What this machine can run, and how to get the rest. With --verify, a real run on every card. It exits 1 if one is
    wrong, slow or too hot, and leaves one file to attach to a bug report."""
    options.add_spec(parser, ("framework", "device"))
    options.add_runtime(parser)
    options.add_out(parser)
    parser.add_argument("--verify", action="store_true", help="run every framework and precision, on every card")
    return _doctor


def _is_card(name: str) -> bool:
    return name != ALL and not kind_of(name).traits.is_cpu


def _with_every_card(args: argparse.Namespace) -> tuple[str, ...]:
    """Return the names of the devices to examine, with a kind such as `cuda` widened to all of its cards.

    If no device is named, the listing takes every kind, and the self-test takes the cards that are here.
    """
    names = options.spec_from(args).devices
    if ":" in (args.devices or ""):  # The user picked particular cards.
        return names
    if not args.verify and not args.devices:
        names = tuple(device_kinds())
    elif not args.devices and not args.spec:
        kinds_here = dict.fromkeys(device.kind for device in detect([ALL]) if _is_card(device.kind))
        names = tuple(kinds_here) or names
    return tuple(f"{name}:{ALL}" if _is_card(name) and ":" not in name else name for name in names)


def _expected_frameworks(args: argparse.Namespace) -> set[str]:
    """Return the frameworks that must run for the self-test to pass. The user's own Python need not have them all."""
    if args.runtime != "current":
        return set(frameworks())
    interpreter = inspect(args.python or sys.executable)
    return set(filter(interpreter.has_framework, frameworks()))


def _verify(args: argparse.Namespace, spec: Spec, describe_machine: Callable[[], Iterable[str]]) -> int:
    """Run the self-test, print its verdict, save the file for a bug report, and return the exit code."""
    from flopgrid import operations
    from flopgrid.cli import measure
    from flopgrid.display import checkup
    from flopgrid.display.output import print_lines

    outcome = measure.start(args, spec)
    code = measure.conclude(outcome, show=False)
    if outcome.interrupted:
        return code
    summary = operations.matrix([outcome.folder], warn)
    (run,) = summary.table.runs
    expected = _expected_frameworks(args)
    lacks_a_framework = any(cell.status == "unavailable" and cell.framework in expected for cell in run.cells)
    code = code or int(lacks_a_framework or bool(summary.hardware_faults()))
    verdict = "The self-test failed, for the reasons above." if code else "The self-test passed."
    lines = [*describe_machine(), "", *checkup.verification(run, summary), verdict]
    write_whole(outcome.folder / ATTACHMENT, checkup.attachment(run, lines).encode(errors="replace"))
    print_lines(lines)
    tell(f"For a bug report, attach {outcome.folder / ATTACHMENT}")
    return code


def _doctor(args: argparse.Namespace) -> int:
    names = _with_every_card(args)
    devices = detect(names)
    has_cards = any(_is_card(device.kind) for device in devices)
    defaults = _ON_CARDS if has_cards else _ON_A_CPU
    spec = replace(options.spec_from(args, True, defaults), devices=names)
    from flopgrid.display import checkup
    from flopgrid.display.output import print_lines

    describe_machine = partial(
        checkup.machine, spec, devices, args.runtime or "auto", options.base_image(args), args.python
    )
    if args.verify:
        return _verify(args, spec, describe_machine)
    print_lines(describe_machine())
    lacks_a_named_device = bool(args.devices) and any(device.problem for device in devices)
    return 1 if lacks_a_named_device else 0
