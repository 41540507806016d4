"""Defines a runtime: a way to install a contender's stack, and to start a worker in it.

A contender is a framework, with its settings, that is to be measured. Its stack is the set of packages that put the
framework on one kind of device, and pins are their exact versions. A worker is the process that runs the contender. A
run picks its runtime in `choose.py`, and calls `install` before it starts a contender's workers.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

from flopgrid.devices.device import Device
from flopgrid.devices.kind import DeviceKind
from flopgrid.devices.kinds import kind_of
from flopgrid.errors import Say
from flopgrid.frameworks import frameworks
from flopgrid.frameworks.framework import Framework, Stack
from flopgrid.model.messages import Start
from flopgrid.packages.pins import are_resolved, pins_for
from flopgrid.runtimes.interpreter import Interpreter
from flopgrid.spec.contenders import Contender


@dataclass(frozen=True)
class WorkerPlan:
    """Says how one contender is to run on one device."""

    contender: Contender
    device: Device
    stack: Stack
    threads: int
    pinned: bool = False  # whether it is held to its threads, and as many cores. Otherwise the framework picks its own
    devices: int = 1  # how many like devices it needs to see
    stored_pins: str | None = None  # from the run that is being resumed or reproduced
    has_pins_of_its_own: bool = False  # whether `stored_pins` were resolved for this contender, and stored in its name
    base_image: str = ""  # in place of the usual one, for a reproduction

    @property
    def kind(self) -> DeviceKind:
        return kind_of(self.device.kind)

    @property
    def framework(self) -> Framework:
        return frameworks()[self.contender.framework]

    @property
    def start(self) -> Start:
        """Return the first message that the worker is sent."""
        device = self.device
        traits = self.kind.traits
        return Start(
            backend=self.stack.backend or self.contender.framework,
            device=device.kind,
            on_cpu=traits.is_cpu,
            cache_bytes=self.kind.cache_bytes(device),
            threads=self.threads,
            mode=self.contender.mode,
            pinned=self.pinned,
            capability=device.capability,
            generation=device.generation,
            uuid=device.uuid,
            devices=self.devices,
            function=self.contender.function or "",
            function_kind=self.contender.kind,
            sources=self.contender.sources,
            data=self.contender.data,
        )

    @property
    def stack_title(self) -> str:
        title = f"{self.stack.name} at {self.contender.version}" if self.contender.version else self.stack.name
        return f"{title} with {', '.join(self.contender.packages)}" if self.contender.packages else title

    def state(self, ready: bool, verb: str) -> str:
        """Return a line that says that the stack is ready, or that the first run will `verb` (build or install) it."""
        to_do = f"the first run will {verb} it (up to {self.stack.disk_gb:g} GB)"
        return f"{self.stack_title}: {'ready' if ready else to_do}"

    @property
    def has_pins(self) -> bool:
        """Say whether `pins` can be had without asking the package index."""
        return bool(self.stored_pins) or are_resolved(self.stack, self.contender.version, self.contender.packages)

    @property
    def pins(self) -> str:
        return self.stored_pins or pins_for(self.stack, self.contender.version, self.contender.packages)


@dataclass(frozen=True)
class Installed:
    """Says what a runtime installed for a plan, and where it is."""

    location: str  # an interpreter, an image or a folder
    pins: str = ""
    image: str = ""
    image_id: str = ""
    repair: str = ""  # what to tell the user if no worker starts from it
    base_image: str = ""  # This field and the next two are as in the stored `Environment`.
    base_id: str = ""
    base_digest: str = ""


@dataclass(frozen=True)
class Origin:
    """Says where a stored run's worker ran, so that it can be reproduced. What the run does not record is empty."""

    python: str  # like "3.11"
    pins: str
    packages: dict[str, str]
    base_id: str = ""
    base_digest: str = ""
    base_tag: str = ""


class Listener(Protocol):
    """Receives, on another thread, a worker's standard output, its standard error (`log`), and its output's end."""

    def output(self, data: bytes) -> None: ...

    def log(self, data: bytes) -> None: ...

    def closed(self) -> None: ...


class Channel(Protocol):
    """Sends bytes to a running worker, and ends it."""

    def send(self, data: bytes) -> None: ...

    def close(self) -> None:
        """End the worker, and return once it is gone. It is safe to call this twice."""


def pinned_stack(contender: Contender, device: Device) -> Stack:
    """Return the stack whose pins run on the device, or raise UnavailableError.

    A contender that brings its own image does not use the pins, so their limits do not apply to it.
    """
    framework = frameworks()[contender.framework]
    return framework.choose_unpinned(device) if contender.image else framework.choose(device)


class Runtime(ABC):
    """Decides where workers run, and how their packages get there."""

    name: str
    inherits = True  # whether a worker gets this process's environment
    local = True  # whether it runs on this machine
    stand_in: Runtime | None = None  # in a dry run with no engine, what a real run would use
    how_to_make_room = ""  # what to tell the user when its disk is too full

    def __init__(self, say: Say) -> None:
        self.say = say

    @property
    def title(self) -> str:
        return self.name

    def adapt(self, device: Device) -> Device:
        """Return the device as workers will find it, with a `problem` if this runtime cannot reach it."""
        return device

    def stack_for(self, contender: Contender, device: Device) -> Stack:
        """Return the stack that the contender runs with, or raise UnavailableError."""
        return pinned_stack(contender, device)

    def fixed_python(self, contender: Contender) -> Interpreter | None:
        """Return the Python that the contender runs in, if this runtime takes it as it is and installs nothing."""
        return None

    def like(self, plan: WorkerPlan, origin: Origin) -> tuple[WorkerPlan, str]:
        """Return the plan, changed to match a stored run's origin as far as can be done, and a version of Python.

        The version is the origin's if the worker will have the same, and "" otherwise. The plan has `stored_pins` only
        if those are sure to give the very same packages.
        """
        return plan, ""

    def must_download(self, plan: WorkerPlan) -> bool:
        """Say whether `install` would fetch the plan's stack."""
        return False

    def free_disk(self) -> int | None:
        """Return the bytes that are free where stacks are installed, if that can be known."""
        return None

    def disk_needed_gb(self, stacks_gb: list[float]) -> float:
        """Return the disk that it takes to install stacks of these sizes, one after another."""
        return sum(stacks_gb)

    def is_gone(self) -> bool:
        """Say whether the way to the machine is lost, so that no worker can be blamed for its silence."""
        return False

    @abstractmethod
    def install(self, plan: WorkerPlan) -> Installed:
        """Build or install what is missing, or raise UnavailableError."""

    @abstractmethod
    def start(self, plan: WorkerPlan, installed: Installed, listener: Listener) -> Channel:
        """Start a worker in what `install` returned. All that it writes goes to the listener."""

    @abstractmethod
    def state(self, plan: WorkerPlan) -> str:
        """Return a line that says whether the plan is ready to run, and if not what it takes."""

    @abstractmethod
    def describe(self, plan: WorkerPlan) -> list[str]:
        """Return lines that show what `install` and `start` would do, without doing it."""
