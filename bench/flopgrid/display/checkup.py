"""Writes the report of `flopgrid doctor` as plain lines: what the machine has, and how a short trial run on it went.

A contender is a framework with its settings, and its stack is the packages that put it on one kind of device. A cell is
one contender's outcome for one case.
"""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from flopgrid.analysis import siblings
from flopgrid.analysis.diagnostics import Topic
from flopgrid.analysis.results import CellResult
from flopgrid.devices.device import Device
from flopgrid.devices.kinds import kind_of
from flopgrid.display import escape
from flopgrid.display.summary import Summary
from flopgrid.display.terminal import wrap
from flopgrid.display.wording.words import with_unit
from flopgrid.errors import UnavailableError
from flopgrid.grouping import grouped
from flopgrid.measure.plan import plan_device
from flopgrid.redaction import redacted
from flopgrid.runtimes import environment
from flopgrid.runtimes.base import Runtime
from flopgrid.runtimes.choose import choose_runtime
from flopgrid.runtimes.disk import kept_by_runtimes
from flopgrid.runtimes.own_python import runtime_for
from flopgrid.runtimes.venv import VenvRuntime
from flopgrid.spec.keys import Spec
from flopgrid.store.read import Run
from flopgrid.store.records import Cell
from flopgrid.version import __version__

_LOG_LINES = 12  # from the end of a log, on the screen
_ATTACHED_LOG_LINES = 300  # and in the file for a bug report


def _wrapped(text: str, indent: int) -> list[str]:
    return wrap(text, indent=" " * indent, hang="  ")


def _facts(device: Device) -> str:
    facts = []
    if device.memory:
        facts.append(f"{device.memory / 1e9:.0f} GB free")
    if device.count > 1:
        facts.append(f"{device.count} such devices")
    if device.power_limit_w:
        facts.append(device.cap if device.is_capped else f"power limit {device.power_limit_w:.0f} W")
    facts += kind_of(device.kind).facts(device)
    return ", ".join(facts)


def _device(spec: Spec, device: Device, runtime: Runtime, with_stacks: bool) -> Iterator[str]:
    """Yield what is known of a device, and with `with_stacks` the state of each contender's stack on it."""
    device = runtime.adapt(device)
    yield ""
    yield f"{device.id}: {device.hardware if device.name else 'unavailable'}"
    for line in filter(None, (device.name and _facts(device), device.problem, *device.warnings)):
        yield from _wrapped(line, 2)
    if with_stacks and not device.problem:
        device_plan = plan_device(replace(spec, devices=(device.id,)), device, runtime)
        for plan in device_plan.workers:
            yield from _wrapped(f"{plan.contender.name:<6} {runtime_for(plan.contender, runtime).state(plan)}", 2)
        for contender, problem in device_plan.absent:
            yield from _wrapped(f"{contender.name:<6} {problem.status}: {problem.reason}", 2)


def _disk() -> Iterator[str]:
    """Yield a line for each kind of thing that the runtimes keep on disk, with how much of it is stale."""
    for what, kept in kept_by_runtimes().items():
        total_gb = sum(item.bytes for item in kept) / 1e9
        stale_gb = [item.bytes / 1e9 for item in kept if item.is_stale]
        fix = f"; {len(stale_gb)} stale, {sum(stale_gb):.1f} GB, which `flopgrid prune` removes" if stale_gb else ""
        yield f"{what}: {len(kept)}, {total_gb:.1f} GB{fix}"


def machine(
    spec: Spec, devices: list[Device], runtime_name: str, base: str | None, python: str | None
) -> Iterator[str]:
    """Yield the part of the report that needs no measurement: versions, the runtime, disk use and each device."""
    yield (
        f"flopgrid {__version__}, Python {platform.python_version()}, {platform.system()} "
        f"{platform.release()} {platform.machine()}"
    )
    engine_notes: list[str] = []
    try:
        runtime = choose_runtime(runtime_name, base, engine_notes.append, python=python)
    except UnavailableError as error:
        engine_notes.append(f"{error}.")
        runtime = VenvRuntime(print)
    if engine_notes:
        yield from _wrapped(
            f"engine: {engine_notes[0]} For containers, install Docker or Podman, or set DOCKER_HOST.", 0
        )
    yield f"runtime: {runtime.title}"
    if runtime.inherits and (cleared := environment.cleared()):
        yield from _wrapped(f"cleared for workers: {', '.join(cleared)}", 0)
    if runtime_name != "current":
        yield from _disk()
    for index, device in enumerate(devices):
        is_first = all(other.hardware != device.hardware for other in devices[:index])
        yield from _device(spec, device, runtime, with_stacks=is_first)


def _outcome(cell: Cell) -> str:
    if cell.status != "ok":
        return f"{cell.status}: {cell.reason}"
    notes = [
        f"at {cell.case.size}",
        f"as {cell.accuracy}" if cell.accuracy else "",
        cell.computed or cell.arithmetic,
        cell.call,
    ]
    operation = cell.case.operation
    speed = with_unit(operation.rules.speed(operation, cell.interval[0]), operation.rules.unit)
    error = "" if cell.rel_error is None else f"error {cell.rel_error:.0e}  "
    return f"ok {speed:>14}  {error}{', '.join(filter(None, notes))}"


def _tail(log: Path, lines: int) -> list[str]:
    return log.read_text(errors="replace").splitlines()[-lines:]


def _contender(run: Run, cells: list[Cell]) -> Iterator[str]:
    """Yield what one contender did on one device: its versions, each cell's outcome, and the ends of its logs."""
    title = f"{cells[0].contender} on {cells[0].device}"
    setup = run.environments.get(cells[-1].environment)
    if setup and setup.version:
        title += f": {setup.version}, {setup.library}, Python {setup.python}, sees {setup.device_name}"
    else:  # it never started, and one reason does for all
        by_reason = {(cell.status, cell.reason): cell for cell in cells if cell.status != "unsupported"}
        cells = list(by_reason.values()) or cells
    yield from _wrapped(title, 0)
    for cell in cells:
        yield from _wrapped(f"{cell.case.operation.precision:<8}{_outcome(cell)}", 2)
    dropped = {variant: why for cell in cells for variant, why in cell.dropped.items()}
    for variant, why in dropped.items():
        yield from _wrapped(f"dropped {variant}: {why}", 2)
    for log in {cell.log for cell in cells if cell.log}:
        yield from (f"    | {line[:160]}" for line in _tail(run.folder / log, _LOG_LINES))


def _card(name: str, results: list[CellResult], share: float | None) -> str:
    """Return one card's line. `share` is its speed over that of its siblings, the other cards of its kind."""
    measured = [result.cell for result in results if result.speed]
    facts = [f"{len(measured)} cells verified", f"{share:.0%} of its siblings' speed" if share else ""]
    watts = [cell.watts for cell in measured]
    temperatures = [cell.details.temperature_c for cell in measured]
    for unit, readings in (("W", watts), ("°C", temperatures)):
        facts.append(f"up to {max(filter(None, readings)):.0f} {unit}" if any(readings) else "")
    return f"{name}: {', '.join(filter(None, facts))}"


def verification(run: Run, summary: Summary) -> Iterator[str]:
    """Yield the trial run's results: every cell of the first of like cards, the others' faults, and a line per card."""
    cells = run.cells
    first_device = {cell.hardware: cell.device for cell in reversed(cells)}
    shown = [
        cell for cell in cells if cell.device == first_device[cell.hardware] or cell.status not in ("ok", "unsupported")
    ]
    for contender_cells in grouped(shown, lambda cell: (cell.device, cell.contender)).values():
        yield from _contender(run, contender_cells)
    yield ""
    shares = siblings.card_shares(summary.table.cells)
    on_cards = [result for result in summary.table.every_cell if not result.source.machine.is_cpu]
    for name, results in sorted(grouped(on_cards, siblings.card_name).items()):
        yield from _wrapped(_card(name, results, shares.get(name)), 0)
    for sentence in (*summary.hardware_faults(), *summary.diagnostics_on(Topic.CAPPED)):
        yield from _wrapped(sentence, 0)


def attachment(run: Run, printed: list[str]) -> str:
    """Return the text to attach to a bug report: what was `printed`, the environments, and the end of every log."""
    lines = [run.manifest.command, "", *printed]
    for setup in run.environments.values():
        as_json = msgspec.json.format(msgspec.json.encode(setup)).decode()
        lines += ["", f"== environment {setup.id}", *as_json.splitlines()]
    for log in sorted(run.folder.glob("logs/*")):
        lines += ["", f"== {log.name}", *_tail(log, _ATTACHED_LOG_LINES)]
    return redacted("\n".join(map(escape.terminal, lines)), os.environ).replace(f"{Path.home()}/", "~/") + "\n"
