"""NVIDIA GPUs as a kind of device. devices/kind.py says what each method must answer.

devices/nvidia.py asks the driver what the cards are. A device is what CUDA can open: a whole card, or one MIG slice of
a card that has been partitioned. A stack is the pinned packages that put one framework on such a device.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import replace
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
from flopgrid.devices.nvidia import LISTING, LISTING_NAME, QUERY, Card, devices_of, find_cards
from flopgrid.devices.processor import free_memory
from flopgrid.devices.system import System
from flopgrid.errors import UnavailableError
from flopgrid.model.precisions import PRECISIONS, Precision

if TYPE_CHECKING:
    from flopgrid.devices.catalogue import Catalogue

VENDOR = "0x10de"  # NVIDIA's id on the PCI bus
_DISPLAY_CLASS = "0x03"  # how the PCI class of a display controller begins
# The compute capability that introduced each arithmetic.
_SINCE = {"fp64": 0, "fp32": 0, "default": 0, "fp16": 5.3, "int8": 6.1, "tf32": 8.0, "bf16": 8.0, "fp8": 8.9}
_BLOCK_SCALED = ("mxfp8", "mxfp4", "nvfp4")
_BLACKWELL = 10.0  # its compute capability
_BLACKWELL_DRIVER = 570  # the oldest driver that runs it
_TF32_PASSES = 3  # products in TF32, that together are as accurate as one in fp32
_L2_MIB = {8.0: 40, 8.6: 6, 8.9: 96, 9.0: 60}  # the largest level 2 cache of each compute capability
_JETSONS = (5.3, 6.2, 7.2, 8.7)  # the compute capabilities of those that need NVIDIA's own builds
_TOOLKIT_FILES = ("usr/bin/nvidia-container-runtime-hook", "usr/local/bin/nvidia-container-runtime-hook")
_CDI_FILES = ("etc/cdi/nvidia*", "var/run/cdi/nvidia*")
_NO_TOOLKIT = (
    "the container engine cannot hand out GPUs. Install the NVIDIA container toolkit, run "
    "`sudo nvidia-ctk runtime configure --runtime=docker` and restart Docker; or use RUNTIME=venv"
)
_PODMAN_WITH_CDI = (5, 4)  # An older one passes over a request for a CDI device in silence.
_OLD_PODMAN = "Podman's Docker socket hands out GPUs from version 5.4 on. Upgrade it, or use RUNTIME=venv"
_NO_CDI = (
    "Podman has no CDI description of the GPUs. Install the NVIDIA container toolkit and run "
    "`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`; or use RUNTIME=venv"
)


def _named(word: str, cards: list[Card], devices_by_card: list[list[Device]]) -> Device | None:
    """Return the device that one word of CUDA_VISIBLE_DEVICES stands for, or None if it names none.

    Where the word names a card that is sliced, CUDA opens the first slice.
    """
    for index, (card, devices) in enumerate(zip(cards, devices_by_card, strict=True)):
        if word == str(index) or (word and card.uuid.startswith(word)):
            return devices[0]
        if word.startswith("MIG-"):
            for device in devices:
                if device.uuid.startswith(word):
                    return device
    return None


def _visible(cards: list[Card], devices_by_card: list[list[Device]], setting: str) -> list[Device]:
    """Return the devices that this `setting` of CUDA_VISIBLE_DEVICES leaves. A word that names none ends the list.

    A cluster's scheduler hands out cards with that variable.
    """
    order_is_in_doubt = len({card.name for card in cards}) > 1 and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    kept = []
    for word in map(str.strip, setting.split(",")):
        device = _named(word, cards, devices_by_card)
        if device is None:
            break
        if word.isdigit() and order_is_in_doubt:
            warning = (
                f"CUDA_VISIBLE_DEVICES={word} was taken as nvidia-smi counts: the {device.name}. CUDA itself puts the "
                "fastest card first, so name the card by its UUID if you meant another"
            )
            device = replace(device, warnings=(*device.warnings, warning))
        kept.append(device)
    return kept


def _numbered(devices: list[Device]) -> list[Device]:
    """Return the devices, each with its index and its peers, which are itself and the others of the same hardware.

    A slice is its own only peer, because a process can open only one.
    """
    ids = [device.uuid or str(index) for index, device in enumerate(devices)]
    numbered = []
    for index, device in enumerate(devices):
        others = [
            ids[other_index]
            for other_index, other in enumerate(devices)
            if other_index != index and other.hardware == device.hardware
        ]
        peers = (ids[index],) if device.slice else (ids[index], *others)
        numbered.append(replace(device, index=index, count=len(peers), peers=peers))
    return numbered


def _detect(system: System, visible: str | None) -> list[Device]:
    """Return the usable devices, or one that says why there are none. `visible` is CUDA_VISIBLE_DEVICES, if set."""
    cards = find_cards(system)
    devices_by_card = [devices_of(card, system, free_memory(system)) for card in cards]
    if visible is None:
        usable = [device for devices in devices_by_card for device in devices]
    else:
        usable = _visible(cards, devices_by_card, visible)
    if usable:
        return _numbered(usable)
    if cards:
        problem = f"CUDA_VISIBLE_DEVICES={visible} names no card or slice that `nvidia-smi -L` lists. Correct it"
    elif any(system.read(folder / "class").startswith(_DISPLAY_CLASS) for folder in system.pci(VENDOR)):
        problem = (
            "an NVIDIA card is here, but its driver does not answer. Install driver 525 or newer, reboot, "
            "and check that nvidia-smi works"
        )
    else:
        problem = "no NVIDIA GPU was found here. Run on a machine with one, or reach one with HOSTS=ssh://..."
    return [Device("cuda", problem=problem)]


class CudaKind(DeviceKind):
    """NVIDIA's GPUs, whose compute capability decides what they can compute and which stack runs on them."""

    traits = Traits(
        name="cuda",
        aliases=("gpu", "nvidia"),
        noun="GPU",
        platform="CUDA",
        rank=1,
        is_cpu=False,
        drift=0.1,  # assumed: a card is not shared with neighbours
        samples=1,
        fewest_rounds=12,
        small_side=2048,
        least_gflops=100,  # a T4 has 250 in fp64
        tile=256,
        compute_bound_intensity=1500,
        slurm_resource="gpu",
        usual_in_clusters=True,
        apptainer_flags=("--nv",),
        docker_flags="--gpus all",
        survey=f"""
show_pci {VENDOR}
mark {" ".join(f"/{name}" for name in (*_TOOLKIT_FILES, *_CDI_FILES))}
output nvidia-smi {" ".join(QUERY)}
output {LISTING_NAME} {" ".join(LISTING)}
""",
    )

    def detect(self, system: System, remote: bool) -> list[Device]:
        return _detect(system, None if remote else os.environ.get("CUDA_VISIBLE_DEVICES"))

    def facts(self, device: Device) -> list[str]:
        facts = [f"compute capability {device.capability}", f"driver {device.driver or 'unknown'}"]
        if device.unified_memory:
            facts.append("shares the host's memory")
        if device.exclusive:
            facts.append("serves one process at a time")
        return facts

    def uses_host_memory(self, device: Device) -> bool:
        return device.unified_memory

    def cache_bytes(self, device: Device) -> int:
        unlisted_mib = 6 if 0 < device.capability < 8 else 128
        return _L2_MIB.get(device.capability, unlisted_mib) << 20

    def can_be_shared(self, device: Device) -> bool:
        return not device.exclusive

    def support(self, device: Device, arithmetic: str) -> Support:
        if arithmetic in _BLOCK_SCALED:  # on older cards, a compiler can multiply the scales in first
            return NATIVE if device.capability >= _BLACKWELL else EMULATED
        if arithmetic not in _SINCE:
            return UNKNOWN
        if 0 < device.capability < _SINCE[arithmetic]:
            why = f"{arithmetic} needs compute capability {_SINCE[arithmetic]}, and this card has {device.capability}"
            if arithmetic == "bf16" and device.capability >= _SINCE["fp16"]:
                why += ". Its 16-bit type is fp16"
            return Support("absent", why)
        return NATIVE

    def side(self, catalogue: Catalogue, device: Device) -> int:
        return published.side(catalogue, device)

    def peak(
        self, catalogue: Catalogue, device: Device, precision: Precision, threads: int, clock_ghz: float | None
    ) -> Peak | None:
        return published.peak(catalogue, device, precision.arithmetic)

    def ceiling(self, catalogue: Catalogue, device: Device, precision: Precision, threads: int) -> float | None:
        ceiling = published.ceiling(catalogue, device, precision)
        if ceiling and precision.name == "fp32" and self.support(device, "tf32") == NATIVE:
            # A kernel may reach fp32's accuracy on the matrix units, as torch's attention does.
            tf32_ceiling = published.ceiling(catalogue, device, PRECISIONS["tf32"]) or 0
            return max(ceiling, tf32_ceiling / _TF32_PASSES)
        return ceiling

    def mismatch(self, catalogue: Catalogue, device: Device, seen: str) -> str:
        card, _, profile = seen.partition(" MIG ")
        if profile and profile != device.slice:
            return f"the framework opened the slice {profile}. Name it in CUDA_VISIBLE_DEVICES, as `nvidia-smi -L` does"
        return published.mismatch(catalogue, device, card)

    def choose(self, device: Device, framework: str, stacks: Sequence[Requirements]) -> int:
        if device.capability in _JETSONS or (device.name and device.unified_memory and not device.driver):
            raise UnavailableError(
                f"the {device.name} is a Jetson, which the pinned {framework} builds do not support. Install "
                "NVIDIA's build for your JetPack, and use RUNTIME=current"
            )
        if not device.capability:
            return 0
        for_card = [needs for needs in stacks if needs.capability[0] <= device.capability <= needs.capability[1]]
        if not for_card:
            low = min(needs.capability[0] for needs in stacks)
            high = max(needs.capability[1] for needs in stacks)
            raise UnavailableError(
                f"the {device.name} has compute capability {device.capability}, and the pinned {framework} builds "
                f"cover {low} to {high}. Install a build that has this card yourself, and use RUNTIME=current"
            )
        oldest_for_card = _BLACKWELL_DRIVER if device.capability >= _BLACKWELL else 0
        major = device.driver.partition(".")[0]
        driver = int(major) if major.isdigit() else math.inf  # If it is unknown, the framework will object itself.
        for needs in for_card:
            if driver >= max(needs.driver, oldest_for_card):
                return stacks.index(needs)
        needed = max(min(needs.driver for needs in for_card), oldest_for_card)
        raise UnavailableError(
            f"NVIDIA driver {device.driver} is too old for {framework} on the {device.name}: install {needed} or newer"
        )

    def variables(self, device: Device, count: int, container: bool) -> dict[str, str]:
        if container:  # `access` chooses a container's cards.
            return {}
        return {"CUDA_VISIBLE_DEVICES": ",".join(device.peers[:count])}

    def access(self, device: Device, count: int, engine: Engine) -> Access:
        cards = device.peers[:count] or (str(device.index),)
        if engine.podman:  # A CDI file may name cards by number or by UUID, or on WSL not at all. It always has `all`.
            only_these = {"CUDA_VISIBLE_DEVICES": ",".join(cards)}
            return Access(cdi_devices=("nvidia.com/gpu=all",), security=("label=disable",), variables=only_these)
        return Access(gpus=cards)

    def engine_problem(self, system: System, engine: Engine) -> str:
        if engine.podman and engine.version < _PODMAN_WITH_CDI:
            return _OLD_PODMAN
        files = _CDI_FILES if engine.podman else (*_TOOLKIT_FILES, *_CDI_FILES)
        if any(map(system.glob, files)) or "nvidia" in engine.runtimes:
            return ""
        return _NO_CDI if engine.podman else _NO_TOOLKIT


KIND = CudaKind()
