"""What the measuring commands share: starting a run, printing the plan of a dry run, and reporting a run's end.

A contender is a framework with its settings, and a cell is one contender's outcome for one operation.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from flopgrid.analysis.table import table_of
from flopgrid.cli import options
from flopgrid.cli.main import EXIT_INTERRUPTED
from flopgrid.display.live import live_progress
from flopgrid.display.output import print_lines
from flopgrid.display.remarks import complain, tell, warn
from flopgrid.display.summary import Summary
from flopgrid.display.wording.words import duration
from flopgrid.grouping import grouped
from flopgrid.invocation import command
from flopgrid.measure.duration import cost_of_plan, estimate_s
from flopgrid.measure.groups import PlannedCell
from flopgrid.measure.host import HostRun
from flopgrid.measure.plan import DevicePlan
from flopgrid.measure.session import Session, SessionOutcome, exit_code, missing
from flopgrid.measure.slow_kernels import TIMES_SLOWER
from flopgrid.runtimes.image import is_in_an_image, is_on_a_volume
from flopgrid.runtimes.own_python import runtime_for
from flopgrid.spec.keys import Spec
from flopgrid.store.read import read_run
from flopgrid.store.records import MANIFEST, Manifest
from flopgrid.store.write import new_manifest

_NOT_KEPT = 'Nothing was kept. To store the run, start the container with -v "$PWD/results:/results"'
_MOST_MISSING_SHOWN = 4  # lines about what a run failed to measure


def choose_runtime(manifest: Manifest, args: argparse.Namespace) -> None:
    """Let the flags override how a stored run was started."""
    manifest.runtime = args.runtime or manifest.runtime
    manifest.python = args.python or manifest.python
    manifest.base_image = args.base_image or manifest.base_image


def start(args: argparse.Namespace, spec: Spec, kind: Literal["run", "peak"] = "run") -> SessionOutcome:
    """Measure the spec in a new run on this machine, with live progress."""
    manifest = new_manifest(args.command, spec, kind, args.runtime, options.base_image(args), python=args.python)
    with live_progress() as progress:
        return Session(manifest, progress).run(args.out)


def _cell_lines(plan: DevicePlan) -> Iterator[str]:
    """Yield the lines that list a device's cells: the contenders for each workload, size and precision."""
    for (workload, size), cells in grouped(plan.cells, _workload_and_size).items():
        yield f"  {workload} {size}"
        for precision, rivals in grouped(cells, lambda cell: cell.case.operation.precision).items():
            yield f"    {precision:<8}{', '.join(map(_contender_label, rivals))}"


def _workload_and_size(cell: PlannedCell) -> tuple[str, str]:
    size = cell.contest.size
    if cell.on_curve:
        size += ", for the curve"
    return cell.contest.workload, size


def _contender_label(cell: PlannedCell) -> str:
    """Return the contender's name, with the cell's status if it is already known that it cannot be measured."""
    if cell.gap:
        return f"{cell.contender.name} ({cell.gap.status})"
    return cell.contender.name


def _shrinking_lines(plan: DevicePlan) -> Iterator[str]:
    """Say which cells may get a smaller size, and when."""
    if small_side := max((cell.small_side for cell in plan.cells), default=0):
        yield f"  Sizes of matmul above {small_side} may shrink. If a kernel takes over {TIMES_SLOWER} times as long"
        yield f"  as the fastest fp32 at {small_side}, it is measured at {small_side} and no larger."


def _plan_lines(host: HostRun, device_plan: DevicePlan) -> list[str]:
    """Return what a dry run prints for one device: its cells, how long they take, and how each worker is started."""
    device = device_plan.device
    title = f"{device.id}: {device.hardware}"
    lines = [f"{host.host.label}: {title}" if host.host.label else title]
    if device.problem:
        lines.append(f"  unavailable here: {device.problem}")
    seconds = float(f"{estimate_s(device_plan, device_plan.cells):.2g}")  # to two significant digits
    length = f"{seconds:.0f} s" if seconds < 120 else duration(seconds)
    if device_plan.spec.recipes:
        lines.append(
            f"  {len(device_plan.cells)} cells. {cost_of_plan(device_plan, device_plan.cells)}, once installed"
        )
    else:
        lines.append(f"  {len(device_plan.cells)} cells, in about {length} once installed")
    lines += _cell_lines(device_plan)
    lines += _shrinking_lines(device_plan)
    lines += [f"  {contender.name}: {problem.status}: {problem.reason}" for contender, problem in device_plan.absent]
    for plan in device_plan.to_install:
        assert host.runtime is not None
        runtime = runtime_for(plan.contender, host.runtime)
        lines.append(f"  {plan.contender.name}: {runtime.state(plan)}")
        public_plan = replace(plan, contender=plan.contender.without_secrets())
        lines += [f"    {line}" for line in runtime.describe(public_plan)]
    return lines


def print_plan(session: Session) -> int:
    """Print the plan for every device of every host, without measuring, and return the exit code."""
    for host in session.hosts():
        with host.opened(dry_run=True):
            for device_plan in host.device_plans:
                print_lines(_plan_lines(host, device_plan))
    return 0


def conclude(outcome: SessionOutcome, show: bool = True, verbose: bool = False) -> int:
    """Print the matrix, save it in the run's folder, say what went wrong, and return the exit code."""
    folder = outcome.folder
    code = 1
    run = read_run(folder, warn) if (folder / MANIFEST).exists() else None
    if run and run.cells:
        summary = Summary.of(table_of([run]))
        try:
            if show:
                tell("")
                summary.output(verbose).show()
        except OSError as error:
            warn(f"the matrix could not be printed: {error.strerror}")
        summary.save(folder)
        code = exit_code(run)
        tell("")
        more = f". More: {command('matrix', folder, verbose=True)}" if show and not verbose else ""
        is_kept = not is_in_an_image() or is_on_a_volume(folder)
        tell(f"Saved in {folder}{more}" if is_kept else _NOT_KEPT)
        if code and not outcome.interrupted:
            for line in missing(run)[:_MOST_MISSING_SHOWN]:
                complain(line)
            if not missing(run) and all(cell.status != "ok" for cell in run.cells):
                complain("nothing was measured; the reasons are under the matrix")
    for problem in outcome.problems:
        complain(problem)
    if run and (outcome.interrupted or outcome.problems) and run.manifest.kind == "run":
        tell(f"Not finished. Go on with: {command('run', resume=folder)}")
    if outcome.interrupted:
        return EXIT_INTERRUPTED
    return 1 if outcome.problems else code
