"""What flopgrid must know about a kind of device. No method has a default: each file in kinds/ answers them all.

A worker is the process that runs one framework on a device. A stack is the pinned packages that put a framework on a
kind of device. A cell is one contender's measurement of one operation. Contenders take turns at it, and in a round each
has one turn.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from flopgrid.devices.device import Device
from flopgrid.devices.system import System
from flopgrid.model.precisions import Precision

if TYPE_CHECKING:  # reading it takes libraries that `make` does not have yet when it looks for the device
    from flopgrid.devices.catalogue import Catalogue


@dataclass(frozen=True)
class Traits:
    """The facts that hold for every device of a kind."""

    name: str
    aliases: tuple[str, ...]
    noun: str  # in a sentence: "this GPU"
    platform: str  # in a sentence: "runs only on CUDA"
    rank: int  # its place in lists
    is_cpu: bool  # whether it is the cores that the worker itself runs on
    drift: float  # how far apart two measurements of one thing may be when they did not take turns
    samples: int  # the timings in one turn. More of them outlast the bursts of a neighbour
    fewest_rounds: int  # the rounds that a cell gets, whatever the budget
    small_side: int  # the side of the product that a kernel gets if it is far too slow for the usual one
    least_gflops: float  # the speed of the slowest kernel known on such a device
    tile: int  # its kernels' blocks divide this, so the `peak` workload tries only multiples of it
    compute_bound_intensity: float  # operations per byte from which no such device is held back by its memory
    slurm_resource: str  # what a job must ask for with --gres
    usual_in_clusters: bool  # whether `submit --device all` installs its stacks, not knowing what the nodes have
    apptainer_flags: tuple[str, ...] | None  # None if Apptainer cannot reach it
    docker_flags: str  # the flags that hand it to a container, for users who start flopgrid's image with `docker run`
    survey: str  # shell lines that print what `detect` reads, for a remote machine; see runtimes/survey.sh
    links_span_machines: bool = False  # Its own links join the devices of many hosts, with no network between.


@dataclass(frozen=True)
class Support:
    """How a device computes a precision.

    It is `unknown` where the device may or may not have the instructions, or where a library may not use them.
    """

    arithmetic: Literal["native", "emulated", "unknown", "absent"]
    note: str = ""  # why it is absent, or how it is emulated


NATIVE = Support("native")
EMULATED = Support("emulated")
UNKNOWN = Support("unknown")


@dataclass(frozen=True)
class Peak:
    """A device's theoretical speed in one precision, and where that figure comes from."""

    gflops: float
    basis: Literal["published", "measured clock", "estimate"]


@dataclass(frozen=True)
class Requirements:
    """What a stack needs of a device. Each kind reads the fields that apply to it."""

    driver: int = 0  # the oldest major version of the driver
    capability: tuple[float, float] = (0, 99)  # the oldest and the newest compute capability
    generations: tuple[str, ...] = ()  # the generations that it runs on; () for all


@dataclass(frozen=True)
class Engine:
    """The facts about a container engine, Docker or Podman, that decide how it hands out a device."""

    podman: bool = False
    local: bool = True
    runtimes: tuple[str, ...] = ()
    version: tuple[int, ...] = ()  # its major and minor numbers


@dataclass(frozen=True)
class Access:
    """What a container needs in order to reach a device."""

    privileged: bool = False  # root, every device and the host's network. Otherwise nobody, with none of them
    gpus: tuple[str, ...] = ()
    cdi_devices: tuple[str, ...] = ()  # by their names in the Container Device Interface
    devices: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    security: tuple[str, ...] = ()
    shared_memory: str = ""
    variables: dict[str, str] = field(default_factory=dict)


class DeviceKind(ABC):
    """One kind of device: how to detect it, what it can compute and how fast, and how to hand it to a worker."""

    traits: Traits

    @abstractmethod
    def detect(self, system: System, remote: bool) -> list[Device]:
        """Return every device of this kind, or else one that has only a `problem`.

        It loads no framework and uses no network.
        """

    @abstractmethod
    def facts(self, device: Device) -> list[str]:
        """Return what `flopgrid doctor` says of the device, besides its name and memory."""

    @abstractmethod
    def uses_host_memory(self, device: Device) -> bool:
        """Say whether the device's memory and the host's are one pool."""

    @abstractmethod
    def cache_bytes(self, device: Device) -> int:
        """Return the size of the device's cache, or 0 if operands need not rotate to stay out of it.

        Operands rotate through twice this much memory, unless the framework knows the real size.
        """

    @abstractmethod
    def can_be_shared(self, device: Device) -> bool:
        """Say whether several workers can have the device open at once."""

    @abstractmethod
    def support(self, device: Device, arithmetic: str) -> Support:
        """Return how the device computes a `Precision.arithmetic`. One that the kind does not know is never native."""

    @abstractmethod
    def side(self, catalogue: Catalogue, device: Device) -> int:
        """Return the usual side of a square product: the smallest power of two at which one fills the device."""

    @abstractmethod
    def peak(
        self, catalogue: Catalogue, device: Device, precision: Precision, threads: int, clock_ghz: float | None
    ) -> Peak | None:
        """Return the dense peak of the unit that does the work, or None rather than a guess.

        For a precision that is emulated, that is the peak of the wider unit.
        """

    @abstractmethod
    def ceiling(self, catalogue: Catalogue, device: Device, precision: Precision, threads: int) -> float | None:
        """Return GFLOP/s that the device cannot reach at any clock. A figure above that is a fault in the timing."""

    @abstractmethod
    def mismatch(self, catalogue: Catalogue, device: Device, seen: str) -> str:
        """Return why a worker whose framework calls its device `seen` cannot be on this one, or "" if it may be."""

    @abstractmethod
    def choose(self, device: Device, framework: str, stacks: Sequence[Requirements]) -> int:
        """Return the index of the first of a framework's stacks that runs on the device, or raise UnavailableError."""

    @abstractmethod
    def variables(self, device: Device, count: int, container: bool) -> dict[str, str]:
        """Return the environment variables that show a worker `count` such devices, beginning with this one."""

    @abstractmethod
    def access(self, device: Device, count: int, engine: Engine) -> Access:
        """Return what a container needs in order to reach `count` such devices, beginning with this one."""

    @abstractmethod
    def engine_problem(self, system: System, engine: Engine) -> str:
        """Return why this engine cannot hand out such a device, with the fix, or "" if it can."""
