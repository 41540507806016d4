"""The host's own processor as a kind of device. devices/kind.py says what each method must answer.

devices/processor.py reads what the processor is. This file says what it can compute, and how fast at most.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from flopgrid.devices import published
from flopgrid.devices.device import Cpu, Device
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
from flopgrid.devices.processor import detect_cpu, free_memory
from flopgrid.devices.system import System
from flopgrid.model.precisions import Precision

if TYPE_CHECKING:
    from flopgrid.devices.catalogue import Catalogue, Core

_ALWAYS_NATIVE = ("fp64", "fp32", "default")
# Any one of these extensions gives a CPU that arithmetic.
_EXTENSIONS = {
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"},
    "fp8": {"amx_fp8"},
    "int8": {"avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm"},
    "mxfp8": set(),
    "mxfp4": set(),
    "nvfp4": set(),
}
# These bound the ceiling, a speed that no CPU reaches.
_TOP_GHZ = 6.5
_WIDEST_CORE = 8192  # operations per cycle: four times what AMX does in int8
_WIDEST_VECTOR_CORE = 1024  # without a matrix unit: twice what four 512-bit pipes would do in int8
_MATRIX_UNITS = ("amx", "sme")
_MOST_TO_A_LANE = 4  # a narrow precision may be widened to whichever unit is fastest, and packed there


def _listed_core(catalogue: Catalogue, cpu: Cpu) -> Core | None:
    """Return the catalogue's entry for the CPU's core. Where it has two kinds, that is the first, the fast one."""
    return catalogue.find_core(cpu.core.partition(" and ")[0], cpu.model)


def _per_cycle(catalogue: Catalogue, cpu: Cpu, arithmetic: str) -> float | None:
    """Return one core's operations per cycle, or None if they are not listed or need an extension that it lacks."""
    core = _listed_core(catalogue, cpu)
    if core is None or (arithmetic in core.needs and core.needs[arithmetic] not in cpu.extensions):
        return None
    return core.per_cycle.get(arithmetic)


class CpuKind(DeviceKind):
    """CPUs, whose peak is a core's operations per cycle, times the clock, times the cores in use."""

    traits = Traits(
        name="cpu",
        aliases=(),
        noun="CPU",
        platform="the CPU",
        rank=0,
        is_cpu=True,
        drift=0.5,  # on a shared VM, repeats of one product have differed by 48%
        samples=3,
        fewest_rounds=2,
        small_side=256,
        least_gflops=0.2,  # NumPy's fp16
        tile=64,
        compute_bound_intensity=100,
        slurm_resource="",
        usual_in_clusters=True,
        apptainer_flags=(),
        docker_flags="",
        survey="""
show /proc/cpuinfo /proc/meminfo /proc/self/status
for name in topology/thread_siblings_list cpufreq/cpuinfo_max_freq cpu_capacity; do
    show /sys/devices/system/cpu/cpu*/$name
done
for name in size shared_cpu_list; do show /sys/devices/system/cpu/cpu*/cache/index[2-9]/$name; done
show /sys/devices/cpu_core/cpus
output uname uname -sm
""",
    )

    def detect(self, system: System, remote: bool) -> list[Device]:
        return [Device("cpu", detect_cpu(system).model, memory=free_memory(system))]

    def facts(self, device: Device) -> list[str]:
        assert device.cpu is not None
        quota = [f"quota {device.cpu.quota:g} CPUs"] if device.cpu.quota else []
        return [*quota, " ".join(device.cpu.extensions) or "vector extensions unknown"]

    def uses_host_memory(self, device: Device) -> bool:
        return True

    def cache_bytes(self, device: Device) -> int:
        return 0

    def can_be_shared(self, device: Device) -> bool:
        return True

    def support(self, device: Device, arithmetic: str) -> Support:
        if arithmetic in _ALWAYS_NATIVE:
            return NATIVE
        if arithmetic == "tf32":
            return Support("absent", "TF32 is a mode of NVIDIA's tensor cores, which a CPU lacks")
        if arithmetic not in _EXTENSIONS or not device.cpu or not device.cpu.extensions:
            return UNKNOWN
        # A library may not use the instructions that a CPU has, so having them does not prove it native.
        return UNKNOWN if _EXTENSIONS[arithmetic] & set(device.cpu.extensions) else EMULATED

    def side(self, catalogue: Catalogue, device: Device) -> int:
        """Return a side that doubles for eight times the cores, because twice the side is eight times the work."""
        cores = device.cpu.threads if device.cpu else 1
        if cores <= 4:
            return 1024
        return 2048 if cores <= 32 else 4096

    def peak(
        self, catalogue: Catalogue, device: Device, precision: Precision, threads: int, clock_ghz: float | None
    ) -> Peak | None:
        cpu = device.cpu
        arithmetic = precision.arithmetic
        assert cpu is not None
        if cpu.slow_cores and (threads or cpu.threads) > cpu.cores - cpu.slow_cores:
            return None  # the catalogue's figure and the clock are those of the fast cores
        emulated = self.support(device, arithmetic) == EMULATED
        if emulated and (arithmetic == "int8" or self.support(device, "bf16") != EMULATED):
            return None  # it could be widened to one of several units, whose limits differ
        per_cycle = _per_cycle(catalogue, cpu, "fp32" if emulated or arithmetic == "default" else arithmetic)
        ghz = clock_ghz or (cpu.mhz or 0) / 1000
        if not per_cycle or not ghz:
            return published.peak(catalogue, device, arithmetic)
        cores = min(threads or cpu.threads, cpu.cores, cpu.quota or cpu.cores)
        return Peak(per_cycle * ghz * cores, "measured clock" if clock_ghz else "estimate")

    def ceiling(self, catalogue: Catalogue, device: Device, precision: Precision, threads: int) -> float | None:
        cpu = device.cpu
        assert cpu is not None
        has_only_vectors = cpu.extensions and not any(name.startswith(_MATRIX_UNITS) for name in cpu.extensions)
        per_cycle: float = _WIDEST_VECTOR_CORE if has_only_vectors else _WIDEST_CORE
        core = _listed_core(catalogue, cpu)
        if core and core.per_cycle:
            per_cycle = core.per_cycle.get(precision.name) or _MOST_TO_A_LANE * max(core.per_cycle.values())
        # Off Linux a library may use cores that it was not given. Hyperthreads add nothing, but a VM may hide them.
        cores = threads if cpu.extensions else len(cpu.cpus)
        return per_cycle * _TOP_GHZ * cores

    def mismatch(self, catalogue: Catalogue, device: Device, seen: str) -> str:
        return ""

    def choose(self, device: Device, framework: str, stacks: Sequence[Requirements]) -> int:
        return 0

    def variables(self, device: Device, count: int, container: bool) -> dict[str, str]:
        # Outside a container, a framework's GPU build would take a card unless the cards are hidden.
        return {} if container else {"CUDA_VISIBLE_DEVICES": ""}

    def access(self, device: Device, count: int, engine: Engine) -> Access:
        return Access()

    def engine_problem(self, system: System, engine: Engine) -> str:
        return ""


KIND = CpuKind()
