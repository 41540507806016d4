"""AMD GPUs as a kind of device. devices/kind.py says what each method must answer.

They are detected from the topology that the amdgpu driver publishes in /sys.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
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
from flopgrid.model.precisions import Precision

if TYPE_CHECKING:
    from flopgrid.devices.catalogue import Catalogue

_ALWAYS_NATIVE = ("fp64", "fp32", "default", "bf16", "fp16", "int8")
# These are how the names of the generations that have fp8, and mxfp8 and mxfp4, begin.
_WITH_FP8 = ("gfx95", "gfx12")  # The MI300's 8-bit format is another one.
_WITH_MX = "gfx95"


def _gfx(version: int) -> str:
    """Return the generation's name for the driver's number: 90402 is gfx942, and 90010 is gfx90a."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"


def _watts(system: System, pattern: str) -> float:
    """Return the power in the first matching file that holds a number, or 0 if there is none."""
    microwatts = [text for text in map(system.read, system.glob(pattern)) if text.isdigit()]
    return int(microwatts[0]) / 1e6 if microwatts else 0


def _properties(system: System, node: Path) -> dict[str, str]:
    """Return the `name value` lines of a node of the driver's topology."""
    properties = {}
    for line in system.read(node / "properties").splitlines():
        name, _, value = line.partition(" ")
        properties[name] = value
    return properties


def _cards(system: System) -> list[Device]:
    """Return a device for each GPU in the driver's topology, in the order of their nodes."""
    cards: list[Device] = []
    for node in sorted(system.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*"), key=lambda path: int(path.name)):
        properties = _properties(system, node)
        version = int(properties.get("gfx_target_version") or 0)
        if not version:  # It is a CPU's node.
            continue
        generation = _gfx(version)
        folder = f"sys/class/drm/renderD{properties.get('drm_render_minor')}/device"
        name = system.read(f"{folder}/product_name") or f"AMD {generation} {int(properties.get('device_id', 0)):#x}"
        total_bytes = int(system.read(f"{folder}/mem_info_vram_total") or 0)
        used_bytes = int(system.read(f"{folder}/mem_info_vram_used") or 0)
        card = Device(
            "rocm",
            name,
            index=len(cards),
            memory=total_bytes - used_bytes,
            generation=generation,
            power_limit_w=_watts(system, f"{folder}/hwmon/*/power1_cap"),
            default_power_limit_w=_watts(system, f"{folder}/hwmon/*/power1_cap_default"),
        )
        cards.append(card)
    return cards


def _detect(system: System) -> list[Device]:
    """Return the cards, each with its peers of the same name, or one device that says why there are none."""
    cards = _cards(system)
    if not cards or not system.path("dev/kfd").exists():
        problem = (
            "no AMD GPU with the amdgpu driver (/dev/kfd) was found here. Install the driver, or use HOSTS=ssh://..."
        )
        return [Device("rocm", problem=problem)]
    # The `render` group has no fixed id, and no name inside an image. A copy of /dev/kfd holds the id as text.
    group_id = str(system.path("dev/kfd").stat().st_gid) if system.live else system.read("dev/kfd") or "0"
    devices = []
    for card in cards:
        others = [other for other in cards if other.name == card.name and other != card]
        peers = tuple(str(peer.index) for peer in (card, *others))
        devices.append(replace(card, count=len(peers), peers=peers, groups=(group_id,)))
    return devices


class RocmKind(DeviceKind):
    """AMD's GPUs, whose limits come from the catalogue's published figures."""

    traits = Traits(
        name="rocm",
        aliases=("amd",),
        noun="GPU",
        platform="ROCm",
        rank=3,
        is_cpu=False,
        drift=0.1,  # assumed: a card is not shared with neighbours
        samples=1,
        fewest_rounds=12,
        small_side=2048,
        least_gflops=100,  # a T4 has 250 in fp64
        tile=256,
        compute_bound_intensity=1500,
        slurm_resource="gpu",
        usual_in_clusters=False,
        apptainer_flags=("--rocm",),
        docker_flags="--device /dev/kfd --device /dev/dri --group-add video --security-opt seccomp=unconfined",
        survey="""
show /sys/class/kfd/kfd/topology/nodes/*/properties
for name in product_name mem_info_vram_total mem_info_vram_used; do show /sys/class/drm/renderD*/device/$name; done
show /sys/class/drm/renderD*/device/hwmon/*/power1_cap /sys/class/drm/renderD*/device/hwmon/*/power1_cap_default
mark /dev/kfd && stat -c %g /dev/kfd 2>/dev/null
""",
    )

    def detect(self, system: System, remote: bool) -> list[Device]:
        return _detect(system)

    def facts(self, device: Device) -> list[str]:
        return [device.generation]

    def uses_host_memory(self, device: Device) -> bool:
        return False

    def cache_bytes(self, device: Device) -> int:
        infinity_cache_mib = 256 if device.generation.startswith(("gfx94", "gfx95")) else 128
        return infinity_cache_mib << 20

    def can_be_shared(self, device: Device) -> bool:
        return True

    def support(self, device: Device, arithmetic: str) -> Support:
        if arithmetic == "tf32":
            return Support("absent", "flopgrid has no TF32 setting for AMD GPUs")
        if arithmetic in ("mxfp8", "mxfp4", "nvfp4"):
            return NATIVE if arithmetic != "nvfp4" and device.generation.startswith(_WITH_MX) else EMULATED
        if arithmetic == "fp8":
            lacking = Support("absent", f"{device.generation or 'this GPU'} has no fp8 in the e4m3fn format")
            return NATIVE if device.generation.startswith(_WITH_FP8) else lacking
        return NATIVE if arithmetic in _ALWAYS_NATIVE else UNKNOWN

    def side(self, catalogue: Catalogue, device: Device) -> int:
        return published.side(catalogue, device)

    def peak(
        self, catalogue: Catalogue, device: Device, precision: Precision, threads: int, clock_ghz: float | None
    ) -> Peak | None:
        return published.peak(catalogue, device, precision.arithmetic)

    def ceiling(self, catalogue: Catalogue, device: Device, precision: Precision, threads: int) -> float | None:
        return published.ceiling(catalogue, device, precision)

    def mismatch(self, catalogue: Catalogue, device: Device, seen: str) -> str:
        return published.mismatch(catalogue, device, seen)

    def choose(self, device: Device, framework: str, stacks: Sequence[Requirements]) -> int:
        return 0

    def variables(self, device: Device, count: int, container: bool) -> dict[str, str]:
        return {"HIP_VISIBLE_DEVICES": ",".join(device.peers[:count])}

    def access(self, device: Device, count: int, engine: Engine) -> Access:
        # The container gets no filter of system calls, as in the CI of torch and of JAX.
        return Access(
            devices=("/dev/kfd", "/dev/dri"), groups=("video", *device.groups), security=("seccomp=unconfined",)
        )

    def engine_problem(self, system: System, engine: Engine) -> str:
        return ""


KIND = RocmKind()
