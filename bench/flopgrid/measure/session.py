"""Takes a whole run, on one host or on several in parallel, into one folder.

The command line and the Python functions start here: a `Session` gives each host to host.py. The functions at the end
say afterwards whether the run gave all that was asked for.

A contender is a framework with its settings, or a user's own function. A cell is one contender's outcome for one case
on one device, and a gap is a cell with no speed. Pins are the exact versions of the packages that were installed.
"""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from flopgrid import invocation, paths
from flopgrid.errors import FlopgridError, Say, UsageError
from flopgrid.grouping import grouped
from flopgrid.inputs.textfile import read_text
from flopgrid.measure.host import HostRun
from flopgrid.measure.peak import PeakRun
from flopgrid.measure.progress import Progress
from flopgrid.measure.reproduction import Reproduction
from flopgrid.model.outcomes import FAULTS, STATUSES_BY_WEIGHT
from flopgrid.model.precisions import PRECISIONS
from flopgrid.spec.contenders import has_changed
from flopgrid.spec.keys import Spec
from flopgrid.spec.names import DEVICE, FRAMEWORK
from flopgrid.store.read import Run, read_run
from flopgrid.store.records import FORMAT, Cell, Manifest
from flopgrid.store.write import RunWriter, new_manifest, refuse_existing
from flopgrid.workloads.workload import workloads

# A line of a pins file is a comment, or `package==version` with an optional marker, or empty.
_PIN = re.compile(r"(#.*|\w[\w.-]*==[\w.+!]+( ;[\w\s'.*()<>=!~-]+)?)?")
_WAIT_FOR_STOP_S = 3  # How long each host's thread is waited for, once it has been told to stop.


@dataclass
class SessionOutcome:
    """Says where a run was saved, and whether it reached its end."""

    folder: Path
    interrupted: bool = False
    problems: list[FlopgridError] = field(default_factory=list)  # One for each host that did not finish.


def _problem_of(host: HostRun, error: Exception) -> FlopgridError:
    """Return the error with the host's name in front."""
    name = host.host.label or "this machine"
    if isinstance(error, FlopgridError):
        return FlopgridError(f"{name}: {error.message}", next_command=error.next_command)
    return FlopgridError(f"{name}: {type(error).__name__}: {error}")


def stored_pins(folder: Path) -> dict[str, str]:
    """Return the text of each pins file of a run, by its path within the run's folder."""
    pins = {f"pins/{path.name}": read_text(path) for path in folder.glob("pins/*.txt")}
    for name, text in pins.items():
        if not all(map(_PIN.fullmatch, text.splitlines())):  # an option or an address would install anything
            raise UsageError(f"{folder / name} holds more than `package==version` lines. Restore it, or delete it")
    return pins


def _require_known(spec: Spec, folder: Path) -> None:
    """Raise UsageError if the spec names something that only a later release has.

    Such a run can be read in part, but not carried on.
    """
    precisions = [*spec.precisions, *(name for program in spec.programs for name in program.precisions)]
    workload_names = [*spec.workloads, *(program.workload for program in spec.programs)]
    framework_names = [contender.framework for contender in spec.contenders]
    unknown = [
        *(name for name in precisions if name not in PRECISIONS),
        *(name for name in workload_names if name not in workloads()),
        *(name for name in spec.devices if name.partition(":")[0] not in DEVICE.choices),
        *(name for name in framework_names if name not in FRAMEWORK.choices),
    ]
    if unknown:
        raise UsageError(f"{folder} asks for {unknown[0]!r}, which this flopgrid does not know. Upgrade flopgrid")


def reproduction_of(folder: Path, accepts_nearest: bool, say: Say) -> Reproduction:
    """Read the run in this folder, and return what is needed to measure it again with the same software."""
    run = read_run(folder, say)
    if run.manifest.kind == "import":
        raise UsageError(f"{folder} holds imported logs, which flopgrid did not measure and cannot repeat")
    _require_known(run.manifest.spec, folder)
    return Reproduction(run, stored_pins(folder), accepts_nearest, say)


def _stored_files(spec: Spec) -> Iterator[str]:
    """Yield a line for each set of source files that the run stores, since whoever shares the run shares them."""
    with_files = [contender for contender in spec.contenders if contender.function and contender.file_names]
    for files, contenders in grouped(with_files, lambda contender: tuple(contender.file_names)).items():
        names = [contender.name for contender in contenders]
        yield f"Stored in the run, for {', '.join(names)}: {', '.join(files)}"


class Session:
    """Carries out one run: a new one, the rest of an interrupted one, or the reproduction of a stored one."""

    def __init__(self, manifest: Manifest, progress: Progress, pins: dict[str, str] | None = None) -> None:
        self.manifest = manifest
        self.progress = progress
        self.pins = pins or {}
        self.earlier: list[Cell] | None = None  # The cells saved so far, if the run is being resumed.
        self.reproduction: Reproduction | None = None
        for note in (*manifest.spec.descriptions, *manifest.spec.notes):
            progress.say(note)
        for line in _stored_files(manifest.spec):
            progress.say(line)

    @classmethod
    def resuming(cls, folder: Path, progress: Progress) -> Session:
        """Return a session that finishes the interrupted run in this folder."""
        run = read_run(folder, progress.say)
        if run.manifest.kind != "run":
            raise UsageError(
                f"{folder} was made by `flopgrid {run.manifest.kind}`, which cannot be resumed. Run that again"
            )
        if run.manifest.format < FORMAT:
            raise UsageError(
                f"{folder} was begun by flopgrid {run.manifest.flopgrid}, which chose its sizes and calls in another "
                f"way. It opens as it is. To measure it again: {invocation.command('reproduce', folder)}"
            )
        _require_known(run.manifest.spec, folder)
        changed = [contender.function for contender in run.manifest.spec.contenders if has_changed(contender)]
        for function in dict.fromkeys(changed):
            progress.say(
                f"Warning: the files of {function} have changed since this run began, and it goes on with the stored "
                "ones. To race them as they are now, start a new run."
            )
        run.manifest.spec = run.manifest.spec.with_secrets()
        session = cls(run.manifest, progress, stored_pins(folder))
        session.earlier = run.cells
        return session

    @classmethod
    def reproducing(cls, reproduction: Reproduction, command: str, progress: Progress) -> Session:
        """Return a session that measures a stored run again, as a new run.

        It is always on this machine: a run's folder may come from anyone, and does not get to choose whom to connect
        to.
        """
        old = reproduction.run.manifest
        settings = []
        for contender in old.spec.contenders:
            settings += [f"{contender.name}: {name}={value}" for name, value in contender.env.items()]
        for contender in old.spec.contenders:
            brought = {"image": contender.image, "python": contender.python, "its own code,": contender.function}
            settings += [f"{contender.name}: {label} {value}" for label, value in brought.items() if value]
        for line in settings:
            progress.say(f"From the stored spec, {line}")
        devices = tuple(dict.fromkeys(name for host in old.hosts for name in host.devices or old.spec.devices))
        spec = replace(reproduction.spec().with_secrets(), devices=devices)
        session = cls(new_manifest(command, spec, old.kind), progress, reproduction.pins)
        session.reproduction = reproduction
        return session

    def hosts(self) -> list[HostRun]:
        """Return each host's share of the run, not yet begun."""
        host_run_class = PeakRun if self.manifest.kind == "peak" else HostRun
        return [
            host_run_class(
                host,
                self.manifest,
                self.progress.for_host(host.label if host.url else ""),
                self.pins,
                self.earlier or [],
                self.reproduction,
            )
            for host in self.manifest.hosts
        ]

    def _writer(self, folder: Path) -> RunWriter:
        if self.earlier is None:
            return RunWriter.create(folder, self.manifest)
        return RunWriter.reopen(folder, self.manifest)

    def run(self, out: Path | None) -> SessionOutcome:
        """Measure on every host, and save into `out` or the usual folder. Ctrl-C is reported in the outcome."""
        outcome = SessionOutcome(out or paths.RUNS / self.manifest.id)
        if self.earlier is None:
            refuse_existing(outcome.folder)
        hosts = [host for host in self.hosts() if not (host.host.url and host.is_settled(outcome.folder))]
        try:
            if len(hosts) == 1 and not hosts[0].host.url:
                with hosts[0].opened():  # This comes first, so that a run that is refused leaves no folder.
                    hosts[0].measure(self._writer(outcome.folder))
            else:
                self._side_by_side(hosts, self._writer(outcome.folder), outcome)
        except KeyboardInterrupt:
            outcome.interrupted = True
        return outcome

    @staticmethod
    def _side_by_side(hosts: list[HostRun], writer: RunWriter, outcome: SessionOutcome) -> None:
        """Run each host in a thread of its own, and add those that fail to the outcome's problems."""

        def work(host: HostRun, finished: threading.Event) -> None:
            try:
                with contextlib.suppress(KeyboardInterrupt), host.opened():
                    host.measure(writer)
            except Exception as error:  # Whatever it is, the other hosts go on.
                outcome.problems.append(_problem_of(host, error))
                host.progress.now("stopped")
            finally:
                finished.set()

        events = [threading.Event() for _ in hosts]
        for host, finished in zip(hosts, events, strict=True):
            threading.Thread(target=work, args=(host, finished), daemon=True).start()
        try:
            for finished in events:
                finished.wait()
        finally:
            for host in hosts:
                host.stop.set()
                host.close()
            for finished in events:
                finished.wait(_WAIT_FOR_STOP_S)


def missing(run: Run) -> list[str]:
    """Return why each device, framework or function that the user named gave no figure."""
    devices_measured = {(cell.host, cell.device) for cell in run.cells if cell.status == "ok"}
    reasons = []
    for cell in run.cells:
        device_gave_nothing = (cell.host, cell.device) not in devices_measured
        environment = run.environments.get(cell.environment)
        device_problem = "" if environment is None else environment.device.problem
        if cell.status == "unavailable" and (device_gave_nothing or run.manifest.spec.contenders):
            who = cell.device if device_problem else f"{cell.contender} on {cell.device}"
            reasons.append(f"{who}: {cell.reason}")
        elif device_gave_nothing and device_problem:
            reasons.append(f"{cell.device}: {device_problem}")
    return list(dict.fromkeys([*reasons, *_idle_functions(run)]))


def _idle_functions(run: Run) -> Iterator[str]:
    """Yield why each function of the user's has no figure, unless a faulty or unavailable cell says so already."""
    for contender in run.manifest.spec.contenders:
        cells = [cell for cell in run.cells if cell.contender == contender.name]
        gaps = [cell for cell in cells if cell.status != "ok"]
        has_figure = any(cell.status == "ok" and cell.is_from_function for cell in cells)
        is_told = any(cell.status in (*FAULTS, "unavailable") for cell in gaps)
        if contender.function and gaps and not has_figure and not is_told:
            weightiest = min(gaps, key=lambda cell: STATUSES_BY_WEIGHT.index(cell.status))
            yield f"{contender.name} has no figure: {weightiest.reason}"


def exit_code(run: Run) -> int:
    """Return 0 if something was measured, nothing is faulty, and all that the user named was there. Otherwise 1."""
    statuses = {cell.status for cell in run.cells}
    if "ok" not in statuses or statuses & set(FAULTS) or missing(run):
        return 1
    return 0
