"""TPUs as a kind of device. devices/kind.py says what each method must answer.

They are detected on the PCI bus. Nothing here loads libtpu or asks a metadata server.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flopgrid.devices import published
from flopgrid.devices.device import Device
from flopgrid.devices.kind import (
    EMULATED,
    NATIVE,
    UNKNOWN,
    Access,
    DeviceKind,
    Engine,
    Peak,
    Requirements,
    Support,
    Traits,
)
from flopgrid.devices.system import System
from flopgrid.errors import UnavailableError
from flopgrid.model.precisions import Precision

if TYPE_CHECKING:
    from flopgrid.devices.catalogue import Catalogue

VENDOR = "0x1ae0"  # Google's id on the PCI bus, which its network and disk adapters have too


@dataclass(frozen=True)
class Generation:
    """A generation of TPU, with the ids by which the PCI bus shows its chips."""

    name: str
    device: str  # the PCI device id
    subsystem: str = ""  # the PCI subsystem id, where two generations share a device id
    devices_per_chip: int = 1
    memory_gib: int = 0  # per chip


GENERATIONS = (
    Generation("v2", "0x0027", "0x004e", 2, 16),
    Generation("v3", "0x0027", "0x004f", 2, 32),
    Generation("v4", "0x005e", memory_gib=32),
    Generation("v5e", "0x0063", memory_gib=16),
    Generation("v5p", "0x0062", memory_gib=95),
    Generation("v6e", "0x006f", memory_gib=32),
    Generation("7x", "0x0076", devices_per_chip=2, memory_gib=192),
    Generation("8i", "0x0083"),
    Generation("8t", "0x007c"),
)
# These are the generations that have each arithmetic. Only 7x takes fp8 in the e4m3fn format without a cast.
_NATIVE = {"int8": ("v4", "v5e", "v5p", "v6e"), "fp8": ("7x",), "mxfp8": (), "mxfp4": (), "nvfp4": ()}
_UNDOCUMENTED = ("8i", "8t")
_PASSES = {"fp32": 6, "fp16": 6}  # how many bf16 products make one product in these precisions
_ABSENT = {
    "fp64": "a TPU has no fp64 arithmetic",
    "tf32": "TF32 is a mode of NVIDIA's tensor cores, which a TPU lacks",
}
_THIS_PROCESS = "this process"
# Colab, Kaggle and GKE tell libtpu its topology in these variables.
_TOPOLOGY = (
    "TPU_ACCELERATOR_TYPE", "TPU_CHIPS_PER_HOST_BOUNDS", "TPU_HOST_BOUNDS", "TPU_SKIP_MDS_QUERY", "TPU_TOPOLOGY",
    "TPU_WORKER_HOSTNAMES", "TPU_WORKER_ID",
)  # fmt: skip


def _holder(system: System) -> str:
    """Describe the process that has a TPU open, or return "" if none of those that we may inspect has."""
    if not system.live:  # A remote machine has searched its own processes, in the survey.
        match = re.search(r"/proc/(\d+)/", system.read("commands/tpu-holders"))
        if match:
            return f"process {match[1]}"
    for descriptor in system.glob("proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if re.fullmatch(r"/dev/(accel|vfio/)\d+", str(descriptor.readlink())):
                process = descriptor.parents[1]
                if system.live and process.name == str(os.getpid()):
                    return _THIS_PROCESS
                return f"process {process.name} ({system.read(process / 'comm')})"
    return ""


def _chips(system: System) -> list[Generation]:
    """Return the generation of each TPU chip on the PCI bus."""
    chips = []
    for folder in system.pci(VENDOR):
        if not folder.name.endswith(".0"):  # A chip may have several functions, and counts once.
            continue
        for generation in GENERATIONS:
            if system.read(folder / "device") != generation.device:
                continue
            if generation.subsystem in ("", system.read(folder / "subsystem_device")):
                chips.append(generation)
    return chips


def _problem(system: System, chip: Generation) -> str:
    """Return why the machine's TPU cannot be opened, with the fix, or "" if it can."""
    if not system.glob("dev/accel[0-9]*") and not system.glob("dev/vfio/[0-9]*"):
        return (
            f"a TPU {chip.name} is here, but has no /dev/accel* or /dev/vfio/* node. Create the VM with a TPU "
            "runtime version; inside a container, start that with --privileged"
        )
    holder = _holder(system)
    if holder == _THIS_PROCESS:
        return (
            "the TPU is busy: this Python has opened it, and it serves one process at a time. Restart the notebook, "
            "and run flopgrid before any cell that uses the TPU"
        )
    if holder:
        return f"the TPU is busy: {holder} has it open, and it serves one process at a time. End that process"
    return ""


def _detect(system: System) -> list[Device]:
    """Return a device for each chip, or one that says why there are none."""
    chips = _chips(system)
    if not chips:
        problem = "no TPU is on this machine's PCI bus. Run on a TPU VM, or reach one with HOSTS=ssh://..."
        return [Device("tpu", problem=problem)]
    chip = chips[0]
    problem = _problem(system, chip)
    return [
        Device(
            "tpu",
            f"TPU {chip.name}",
            index,
            memory=(chip.memory_gib << 30) // chip.devices_per_chip,
            count=len(chips) * chip.devices_per_chip,
            problem=problem,
            generation=chip.name,
            chip_share=1 / chip.devices_per_chip,
        )
        for index in range(len(chips))
    ]


class TpuKind(DeviceKind):
    """Google's TPUs, which compute in bf16 and serve one process at a time."""

    traits = Traits(
        name="tpu",
        aliases=(),
        noun="TPU",
        platform="a TPU",
        rank=2,
        is_cpu=False,
        drift=0.1,  # assumed: a chip is not shared with neighbours
        samples=1,
        fewest_rounds=12,
        small_side=2048,
        least_gflops=100,
        tile=256,
        compute_bound_intensity=1500,
        slurm_resource="",
        links_span_machines=True,
        usual_in_clusters=False,
        apptainer_flags=None,
        docker_flags="--privileged --network host --shm-size 16g --ulimit memlock=-1",
        survey=f"""
show_pci {VENDOR}
mark /dev/accel[0-9]* /dev/vfio/[0-9]*
output tpu-holders find /proc/[0-9]*/fd -lname '/dev/accel[0-9]*' -o -lname '/dev/vfio/[0-9]*'
""",
    )

    def detect(self, system: System, remote: bool) -> list[Device]:
        return _detect(system)

    def facts(self, device: Device) -> list[str]:
        return []

    def uses_host_memory(self, device: Device) -> bool:
        return False

    def cache_bytes(self, device: Device) -> int:
        return 0

    def can_be_shared(self, device: Device) -> bool:
        return False

    def support(self, device: Device, arithmetic: str) -> Support:
        if arithmetic in ("bf16", "default"):
            return NATIVE
        if arithmetic in _ABSENT:
            return Support("absent", _ABSENT[arithmetic])
        if arithmetic in _PASSES:
            return Support("emulated", "six bf16 passes")
        if arithmetic not in _NATIVE or device.generation in _UNDOCUMENTED:
            return UNKNOWN
        return NATIVE if device.generation in _NATIVE[arithmetic] else EMULATED

    def side(self, catalogue: Catalogue, device: Device) -> int:
        return published.side(catalogue, device)

    def peak(
        self, catalogue: Catalogue, device: Device, precision: Precision, threads: int, clock_ghz: float | None
    ) -> Peak | None:
        arithmetic = precision.arithmetic
        if arithmetic == "default" or self.support(device, arithmetic).arithmetic == "emulated":
            return published.peak(catalogue, device, "bf16", _PASSES.get(arithmetic, 1))
        return published.peak(catalogue, device, arithmetic)

    def ceiling(self, catalogue: Catalogue, device: Device, precision: Precision, threads: int) -> float | None:
        return published.ceiling(catalogue, device, None)  # the compiler may use any unit

    def mismatch(self, catalogue: Catalogue, device: Device, seen: str) -> str:
        return published.mismatch(catalogue, device, seen)

    def choose(self, device: Device, framework: str, stacks: Sequence[Requirements]) -> int:
        for index, needs in enumerate(stacks):
            if not device.generation or not needs.generations or device.generation in needs.generations:
                return index
        covered = ", ".join(generation for needs in stacks for generation in needs.generations)
        raise UnavailableError(
            f"{framework} runs on TPU {covered}, but not on {device.generation}. Use another framework"
        )

    def variables(self, device: Device, count: int, container: bool) -> dict[str, str]:
        variables = {"ENABLE_RUNTIME_UPTIME_TELEMETRY": "0"}
        if count == 1 and device.count > 1:  # Show the worker only its own chip, as JAX's own tests do.
            variables.update(
                TPU_CHIPS_PER_PROCESS_BOUNDS="1,1,1",
                TPU_PROCESS_BOUNDS="1,1,1",
                TPU_VISIBLE_CHIPS=str(device.index),
                ALLOW_MULTIPLE_LIBTPU_LOAD="true",
            )
        return variables

    def access(self, device: Device, count: int, engine: Engine) -> Access:
        """Ask for a privileged container: libtpu needs the device nodes, and the metadata server for its topology."""
        topology = {name: os.environ[name] for name in _TOPOLOGY if name in os.environ and engine.local}
        return Access(privileged=True, shared_memory="16g", variables=topology)

    def engine_problem(self, system: System, engine: Engine) -> str:
        return ""


KIND = TpuKind()
