"""Stands for one contender's worker on the host: installs it, starts it, sends it requests, and replaces it when lost.

A contender is a framework with its settings, and its worker is the process that runs it on one device. The worker is
installed from a stack of packages, whose exact versions are its pins. What it reports at start-up is saved in the run
as an `Environment`. connection.py carries the messages.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import count

import msgspec
from packaging.specifiers import SpecifierSet

from flopgrid import paths
from flopgrid.devices.catalogue import catalogue
from flopgrid.errors import FlopgridError, UnavailableError
from flopgrid.files import digest
from flopgrid.measure import rotation
from flopgrid.measure.connection import Connection, LostError
from flopgrid.measure.yardstick import YARDSTICK
from flopgrid.model.messages import Prepare, Prepared, Reply, Request, Started
from flopgrid.model.outcomes import MissingError, NoSpeedError
from flopgrid.redaction import Redactor
from flopgrid.runtimes import environment
from flopgrid.runtimes.base import Installed, Runtime, WorkerPlan
from flopgrid.store.records import Environment
from flopgrid.store.write import RunWriter
from flopgrid.workloads.case import Case

START_S = 300  # The time allowed for a start. Importing a framework from a cold network disk can take minutes.
_NAME_IN_LOG = 40  # The most characters of a contender's name that go into the name of its log.


class HostLostError(FlopgridError):
    """The engine or the connection to it went away. No cell is to blame, so none is recorded."""


@cache
def _worker_source_hash() -> str:
    return digest(*paths.worker_source().values())


def pins_name(plan: WorkerPlan) -> str:
    """Return the path of a worker's pins file within the run's folder."""
    contender = plan.contender
    if plan.has_pins_of_its_own:
        return f"pins/{plan.stack.name}-for-{digest(contender.name)}.txt"
    packages_hash = digest(*contender.packages) if contender.packages else ""
    parts = [plan.stack.name, contender.version, packages_hash]
    return f"pins/{'-'.join(filter(None, parts))}.txt"


class Client:
    """Controls the worker of one contender on one device. A request starts a new process if none is running."""

    def __init__(self, plan: WorkerPlan, runtime: Runtime, writer: RunWriter, stopped: Callable[[], bool]) -> None:
        self.plan = plan
        self.name = plan.contender.name
        self.runtime = runtime
        self.spec = writer.manifest.spec
        self.copies_of_b = rotation.copies_of_b(plan.device, self.spec)
        self.step_kinds = {
            program.workload: " ".join(sorted({part.operation.kind for part in program.parts}))
            for program in self.spec.programs
            if program.totalled
        }
        self.recipes = self.spec.recipes
        self.exports: Mapping[str, str] = {}  # ONNX exports, by recipe id. Only an inference engine is given any.
        self._redacted = Redactor(os.environ, hidden=self.spec.hidden_values)
        self.writer = writer
        self.stopped = stopped
        self.installed: Installed | None = None
        self.environment: Environment | None = None
        self.absent: NoSpeedError | None = None  # Why it cannot run at all.
        self.connection: Connection | None = None
        self.generation = 0  # How many of its processes have ended.
        self._slots = count(1)  # Slot 0 is for pilots, the small calls that predict a large one's time.
        self._greeted = False  # Whether the current process has reported that it started.
        # Why an alternative call failed, by its precision and variant. Those are not tried again.
        self.crashed: dict[tuple[str, str], str] = {}
        name = re.sub(r"[^A-Za-z0-9]+", "-", f"{self.name[:_NAME_IN_LOG]}-{plan.device.id}").strip("-")
        self.log = f"logs/{name}-{digest(self.name, str(id(runtime)))[:4]}.log"

    def install(self) -> None:
        """Install the worker and save its pins. If that fails, `absent` says why."""
        try:
            self.installed = self.runtime.install(self.plan)
        except UnavailableError as error:
            self._blame_the_host_first()
            self.absent = MissingError(self._redacted(str(error)))
            if error.output:
                self.writer.add_file(self.log, self._redacted(error.output))
            return
        if self.installed.pins:
            self.writer.add_file(pins_name(self.plan), self.installed.pins)

    def _blame_the_host_first(self) -> None:
        """Raise if the run was stopped or the container engine is gone, since a failure is then not the worker's."""
        if self.stopped():
            raise KeyboardInterrupt
        if self.runtime.is_gone():
            raise HostLostError("the connection to the container engine was lost")

    def launch(self) -> None:
        """Start the worker without waiting for it, so that several can import their frameworks at once."""
        if self.connection or self.absent or not self.installed or self.stopped():
            return
        plan = self.plan
        try:
            self.connection = Connection(
                partial(self.runtime.start, plan, self.installed), self.writer.folder / self.log, self._redacted
            )
        except UnavailableError as error:
            self._blame_the_host_first()
            self.absent = MissingError(self._redacted(str(error)))
            return
        self._greeted = False
        self.connection.send(plan.start)

    def ready(self) -> Connection:
        """Return the connection to the worker, which is started if need be. One that cannot start is not retried."""
        self.launch()
        if self.stopped():
            raise KeyboardInterrupt
        if self.connection and not self._greeted:
            try:
                self._record(self.connection.receive(Started, START_S))
                self._greeted = True
            except NoSpeedError as problem:
                lost = isinstance(problem, LostError)
                problem = self._ended(problem)
                self.absent = self._not_started(problem, lost)
        if self.absent or not self.connection:
            raise self.absent or MissingError("it was not installed")
        return self.connection

    def _not_started(self, problem: NoSpeedError, lost: bool) -> NoSpeedError:
        """Return the problem of a worker that could not start, with the way to repair it if one is known."""
        reason = f"at start-up, {problem.reason}" if lost else problem.reason
        if problem.cause in ("crash", "import") and self.installed and self.installed.repair:
            reason += f". {self.installed.repair}"
        return NoSpeedError("failed" if lost else problem.status, reason)

    def _ended(self, problem: NoSpeedError) -> NoSpeedError:
        """Close the process. Return the problem, with the library's own words if it crashed."""
        connection = self.connection
        self.close()
        self._blame_the_host_first()
        if connection and problem.cause == "crash" and (words := connection.crash_reason()):
            return NoSpeedError(problem.status, f"{problem.reason}, after saying: {words}", problem.cause)
        return problem

    def _record(self, started: Started) -> None:
        """Save the environment that a new process reports. Raise MissingError if its version or device is wrong."""
        assert self.installed is not None
        plan = self.plan
        inherits = self.runtime.inherits
        framework = started.framework
        wanted = plan.contender.version
        if wanted and not SpecifierSet(f"=={wanted}").contains(framework.version, prereleases=True):
            raise MissingError(f"this Python has version {framework.version}. RUNTIME=venv installs {wanted}")
        if problem := plan.kind.mismatch(catalogue(), plan.device, framework.device_name):
            raise MissingError(problem)
        without_id = Environment(
            "",
            plan.device,
            self.runtime.name,
            self.writer.manifest.spec_hash,
            stack=plan.stack.name if self.installed.pins else "",
            pins=pins_name(plan) if self.installed.pins else "",
            image=self.installed.image,
            image_id=self.installed.image_id,
            base_image=self.installed.base_image,
            base_id=self.installed.base_id,
            base_digest=self.installed.base_digest,
            code=_worker_source_hash(),
            system=started.system,
            python=started.python,
            version=framework.version,
            library="" if plan.contender.function else framework.library,
            function=plan.contender.function or "",
            source_hash=started.source_hash,
            device_name=framework.device_name,
            packages=started.packages,
            threads=started.threads,
            cpus=started.cpus,
            clock_ghz=started.clock_ghz,
            mode=plan.contender.mode,
            tuning=self.spec.tuning,
            frozen=started.frozen,
            variables=environment.variables(replace(plan, contender=plan.contender.without_secrets()), not inherits),
            inherited=environment.kept() if inherits else {},
            cleared=environment.withheld(plan) if inherits else [],
        )
        self.environment = msgspec.structs.replace(without_id, id=digest(msgspec.json.encode(without_id)))
        self.writer.add_environment(self.environment)

    def ask(self, request: Request[Reply]) -> Reply:
        """Send a request and return the worker's reply, or raise NoSpeedError."""
        connection = self.ready()
        try:
            return connection.ask(request, self.spec.timeout)
        except NoSpeedError as problem:
            # After an error a device's context may be spoilt, and memory may stay taken: the next cell starts afresh.
            if isinstance(problem, LostError) or problem.status in ("failed", "out_of_memory"):
                raise self._ended(problem) from None
            raise

    def new_slot(self) -> int:
        """Return an unused number under which the worker can hold one call's operands."""
        return next(self._slots)

    def prepare_request(self, case: Case, variant: str = "", slot: int = 0, pilot: bool = False) -> Prepare:
        """Return the request that has the worker build one call of this case."""
        return Prepare(
            **vars(case.operation),
            module=case.operation.module,
            seed=self.spec.seed,
            timeout_s=self.spec.timeout,
            variant=variant,
            slot=slot,
            pilot=pilot,
            copies_of_b=0 if pilot else self.copies_of_b.get(case, 0),
            new_values=self.spec.has_function and not pilot and self.name != YARDSTICK.name,
            step_kinds=self.step_kinds.get(case.workload, ""),
            recipe=self.recipes.get(case.operation.recipe_id, ""),
            export=self.exports.get(case.operation.recipe_id, ""),
        )

    def prepare(self, request: Prepare) -> Prepared:
        """Have the worker build a call. If it needs a new process for that, ask once more."""
        try:
            return self.ask(request)
        except NoSpeedError as problem:
            if problem.cause != "restart":
                raise
        return self.ask(request)

    def has_log(self) -> bool:
        return (self.writer.folder / self.log).exists()

    def close(self) -> None:
        """End the worker's process, if it has one."""
        connection = self.connection
        self.connection = None
        if connection:
            self.generation += 1
            connection.close()
