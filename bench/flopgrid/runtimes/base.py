"""The protocol of a runtime: how to install a contender's stack, and how to start a worker in it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from flopgrid.hardware.model import Device
from flopgrid.runtimes.pins import pins_for
from flopgrid.runtimes.stacks import Stack
from flopgrid.spec.model import Contender

Say = Callable[[str], None]


@dataclass(frozen=True)
class Seat:
    """One contender on one device."""

    contender: Contender
    device: Device
    stack: Stack
    threads: int
    tuning: bool = True
    devices: int = 1  # how many like devices it needs to see
    stored_pins: str | None = None  # from the run that is being resumed or reproduced

    @property
    def pins(self) -> str:
        return self.stored_pins or pins_for(self.stack, self.contender.version)


@dataclass(frozen=True)
class Installed:
    location: str  # an interpreter, an image or a folder
    pins: str = ""
    image: str = ""
    image_id: str = ""


class Listener(Protocol):
    """Is told, from another thread, what a worker writes."""

    def output(self, data: bytes) -> None: ...

    def log(self, data: bytes) -> None: ...

    def closed(self) -> None: ...


class Channel(Protocol):
    def send(self, data: bytes) -> None: ...

    def close(self) -> None:
        """End the worker, and return once it is gone. May be called twice."""


class Runtime(ABC):
    name: str
    inherits = True  # whether a worker gets this process's environment

    def __init__(self, say: Say) -> None:
        self.say = say

    def adapt(self, device: Device) -> Device:
        """The device as workers will find it, with a `problem` if this runtime cannot reach it."""
        return device

    def is_gone(self) -> bool:
        """Whether the way to the machine is lost, so that no worker can be blamed for its silence."""
        return False

    @abstractmethod
    def install(self, seat: Seat) -> Installed:
        """Build or install what is missing, or raise UnavailableError."""

    @abstractmethod
    def start(self, seat: Seat, installed: Installed, listener: Listener) -> Channel: ...

    @abstractmethod
    def describe(self, seat: Seat) -> list[str]:
        """What `install` and `start` would do, without doing it."""
