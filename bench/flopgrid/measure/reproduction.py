"""Gives each worker of a reproduction the software that the stored run had, or refuses before anything is measured.

`flopgrid reproduce` measures a stored run again. That run has an `Environment` for each contender (a framework with its
settings) that started. It names the stack, which is the packages that put the framework on one kind of device, and the
pins, which are their exact versions. With `--nearest`, the nearest that can be had stands in for what cannot.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from flopgrid.devices.kinds import kind_of
from flopgrid.errors import Say, UnavailableError
from flopgrid.frameworks import frameworks
from flopgrid.measure.plan import DevicePlan
from flopgrid.model.outcomes import MissingError
from flopgrid.packages.exact import Versions, exact_pins, nearest_pins, release_of, releases
from flopgrid.runtimes.base import Origin, Runtime, WorkerPlan
from flopgrid.runtimes.interpreter import Interpreter, inspect
from flopgrid.runtimes.own_python import runtime_for
from flopgrid.spec.contenders import Contender
from flopgrid.spec.keys import Spec
from flopgrid.store.read import Run
from flopgrid.store.records import Environment

_ACCEPT = "To measure the nearest that can be had, add --nearest"
_USUAL_BASES = ("debian", "python")  # Base images from these repositories are run without asking.


def _repository(image: str) -> str:
    """Return an image's name without its digest, its tag or Docker Hub's prefixes."""
    name = image.partition("@")[0].removeprefix("docker.io/").removeprefix("library/")
    has_tag = ":" in name.rpartition("/")[2]  # An earlier colon comes before a registry's port.
    return name.rpartition(":")[0] if has_tag else name


class Reproduction:
    """Knows what a stored run ran with, and changes the plans of a new run to match."""

    def __init__(self, run: Run, pins: dict[str, str], accepts_nearest: bool, say: Say) -> None:
        """Index the stored run. `pins` has the text of its pins files, by their paths in its folder."""
        self.run = run
        self.pins = pins
        self.accepts_nearest = accepts_nearest
        self.say = say
        self.keeps_base = True
        # The keys of both are a contender's name and a kind of device.
        self.started: dict[tuple[str, str], Environment] = {}
        self.reasons: dict[tuple[str, str], str] = {}  # Why each that was unavailable was so.
        for cell in run.cells:
            key = cell.contender, cell.device.partition(":")[0]
            environment = run.environments.get(cell.environment)
            if environment and environment.version:
                self.started[key] = environment
            elif cell.status == "unavailable":
                self.reasons[key] = cell.reason

    def code_to_trust(self, with_images: bool) -> list[str]:
        """Return the stored code that would run here: functions, and base images from an unusual source."""
        contenders = self.run.manifest.spec.contenders
        code = [f"the function {contender.function}" for contender in contenders if contender.function]
        stack_bases = (stack.base for framework in frameworks().values() for stack in framework.stacks)
        usual = {*_USUAL_BASES, *map(_repository, (*stack_bases, os.environ.get("FLOPGRID_BASE_IMAGE", "")))}
        environments = self.run.environments.values() if with_images else ()
        for environment in environments:
            if environment.stack and environment.base_digest and _repository(environment.base_digest) not in usual:
                code.append(f"the base image {environment.base_digest}")
        return list(dict.fromkeys(code))

    def knows(self, plan: WorkerPlan) -> bool:
        """Say whether the stored run records what this worker ran with."""
        return (plan.contender.name, plan.device.kind) in self.started

    def leave_the_base(self) -> None:
        """Let the user's own choice of a base image stand in place of the stored one."""
        self.keeps_base = False

    def _versions(self, contender: Contender, environment: Environment) -> Versions:
        """Return the versions that a contender had, with what decides which of its packages matter."""
        operations = [cell.case.operation for cell in self.run.cells if cell.environment == environment.id]
        trains = any(operation.model for operation in operations)
        is_engine = frameworks()[contender.framework].is_engine
        runs_a_model = not is_engine and any(operation.recipe_id for operation in operations)
        on_cpu = kind_of(environment.device.kind).traits.is_cpu
        packages = releases(environment.packages)
        return Versions(release_of(environment.version), packages, contender.packages, on_cpu, trains, runs_a_model)

    def _differences(self, contender: Contender, environment: Environment, python: Interpreter) -> list[str]:
        """Return the ways that matter in which an existing Python differs from the stored environment."""
        installed = releases(python.packages)
        versions = self._versions(contender, environment)
        module = frameworks()[contender.framework].module
        of_framework = {
            name: release for name, release in installed.items() if name == module or name.startswith(f"{module}-c")
        }
        is_same = versions.framework in of_framework.values() or not of_framework
        changed = [] if is_same else [f"{module} {next(iter(of_framework.values()))} in place of {versions.framework}"]
        if not python.has_framework(contender.framework):
            changed = [f"no {module}"]
        relevant = {name: release for name, release in installed.items() if name != "jaxlib" or module == "jax"}
        in_both = {name: release for name, release in relevant.items() if name in versions.packages}
        return list(dict.fromkeys([*changed, *versions.differences(in_both)]))

    def _has_its_python(self, contender: Contender) -> bool:
        """Say whether the Python that the contender names still exists, with the versions that it had."""
        environments = [environment for (name, _), environment in self.started.items() if name == contender.name]
        try:
            python = inspect(contender.python or "")
        except UnavailableError:
            return False
        return not any(self._differences(contender, environment, python) for environment in environments)

    def spec(self) -> Spec:
        """Return the stored spec. A contender whose own Python is gone, or has changed, is installed like any other."""
        contenders = []
        for contender in self.run.manifest.spec.contenders:
            if contender.python and not self._has_its_python(contender):
                self.say(f"{contender.python} is gone or has changed, so {contender.name} gets its stored versions.")
                contender = replace(contender, python=None)
            contenders.append(contender)
        return replace(self.run.manifest.spec, contenders=tuple(contenders))

    def _origin(self, environment: Environment) -> Origin:
        """Return what a runtime needs to rebuild the environment: its Python, its packages and its base image."""
        stored_tag = self.run.manifest.base_image if environment.image else None
        minor = re.match(r"3\.\d+", environment.python)
        origin = Origin(minor[0] if minor else "", self.pins.get(environment.pins, ""), environment.packages)
        if not self.keeps_base:
            return origin
        tag = environment.base_image or stored_tag or ""
        return replace(origin, base_id=environment.base_id, base_digest=environment.base_digest, base_tag=tag)

    def _exactly(self, plan: WorkerPlan, environment: Environment, runtime: Runtime) -> WorkerPlan:
        """Return the plan of a worker that has just what the stored one had, or raise UnavailableError."""
        contender = plan.contender
        versions = self._versions(contender, environment)
        if python := runtime.fixed_python(contender):
            if differences := self._differences(contender, environment, python):
                raise UnavailableError(f"{python.path} has {', '.join(differences)}. Leave out --runtime and --python")
            return plan
        if environment.stack and environment.stack != plan.stack.name:
            raise UnavailableError(f"it ran with {environment.stack}, and this machine needs {plan.stack.name}")
        if not versions.framework:
            raise UnavailableError(f"{environment.version} is no release")
        plan, python_minor = runtime.like(plan, self._origin(environment))
        if contender.image:
            return replace(plan, contender=replace(contender, version=versions.framework))
        if plan.stored_pins:
            return plan
        return replace(plan, stored_pins=exact_pins(plan.stack, versions, python_minor), has_pins_of_its_own=True)

    def _nearest(self, plan: WorkerPlan, environment: Environment, runtime: Runtime) -> WorkerPlan:
        """Return the plan of a worker whose versions are as near to the stored ones as can be had."""
        plan = replace(plan, contender=replace(plan.contender, version=None), stored_pins=None, base_image="")
        if not runtime.fixed_python(plan.contender) and not plan.contender.image:
            with contextlib.suppress(UnavailableError):  # Then today's pins are the nearest.
                pins = nearest_pins(plan.stack, self._versions(plan.contender, environment))
                return replace(plan, stored_pins=pins, has_pins_of_its_own=True)
        return plan

    def _instead(self, plan: WorkerPlan, runtime: Runtime, error: UnavailableError) -> WorkerPlan:
        """Refuse, or return the nearest plan if the user accepts that."""
        environment = self.started[plan.contender.name, plan.device.kind]
        problem = f"{plan.contender.name} cannot be had as it was, at {environment.version}: {error}"
        if not self.accepts_nearest:
            raise UnavailableError(f"{problem}. {_ACCEPT}")
        self.say(f"Warning: {problem}. The nearest is measured.")
        return self._nearest(plan, environment, runtime)

    @staticmethod
    def _unknowns(environment: Environment) -> Iterator[str]:
        """Yield what a reproduction needs and the stored environment does not record."""
        if not environment.packages:
            yield "its packages' versions"
        if not environment.python:
            yield "its Python's version"
        if (environment.image or environment.base_image) and not environment.base_id:
            yield "its base image's digest"

    def _worker(self, plan: WorkerPlan, runtime: Runtime) -> WorkerPlan:
        """Return the worker's plan with its stored software, and tell the user what the run does not record."""
        environment = self.started.get((plan.contender.name, plan.device.kind))
        if environment is None:
            self.say(f"The run does not record what {plan.contender.name} ran with.")
            return plan
        if unknown := ", or ".join(self._unknowns(environment)):
            self.say(f"For {plan.contender.name}, the run does not record {unknown}.")
        try:
            return self._exactly(plan, environment, runtime)
        except UnavailableError as error:
            return self._instead(plan, runtime, error)

    def _yardstick(self, plan: WorkerPlan, runtime: Runtime) -> WorkerPlan:
        """Return the yardstick's plan with the stored run's NumPy, if that can be had. It is never a reason to refuse.

        The yardstick is a fixed product. With the same NumPy, the two runs can be compared through it.
        """
        candidates = [
            environment
            for environment in self.run.environments.values()
            if environment.version and environment.variables.get("FLOPGRID_FRAMEWORK") == plan.contender.framework
        ]
        if not candidates:
            return plan
        # The yardstick has no cells, so an environment that no cell names is preferred.
        named_by_cells = {cell.environment for cell in self.run.cells}
        stored = min(candidates, key=lambda environment: environment.id in named_by_cells)
        try:
            return self._exactly(plan, stored, runtime)
        except UnavailableError:
            return plan

    def adapt(self, device_plan: DevicePlan, runtime: Runtime) -> None:
        """Change the plan's workers to have what the stored ones had. Raises UnavailableError."""
        kind = device_plan.device.kind
        for contender, problem in device_plan.absent:
            is_lacking = (contender.name, kind) in self.started and not device_plan.device.problem
            if is_lacking and not self.accepts_nearest:
                raise UnavailableError(f"{contender.name} ran then, and cannot here: {problem.reason}. {_ACCEPT}")
        workers = []
        for plan in device_plan.workers:
            key = plan.contender.name, kind
            if key in self.reasons and key not in self.started:
                device_plan.absent.append((plan.contender, MissingError("the stored run did not have it either")))
            else:
                workers.append(self._worker(plan, runtime_for(plan.contender, runtime)))
        device_plan.workers = workers
        if device_plan.yardstick:
            device_plan.yardstick = self._yardstick(device_plan.yardstick, runtime)

    def install(self, device_plan: DevicePlan, runtime: Runtime) -> None:
        """Install the workers now, so that none is measured if one cannot be had. Raises UnavailableError."""
        for index, plan in enumerate(device_plan.workers):
            own_runtime = runtime_for(plan.contender, runtime)
            try:
                own_runtime.install(plan)
            except UnavailableError as error:
                if self.knows(plan):
                    device_plan.workers[index] = self._instead(plan, own_runtime, error)
