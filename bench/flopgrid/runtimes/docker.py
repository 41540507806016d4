"""Runs workers in containers, on Docker or Podman, through the Docker SDK.

`images.py` builds the image of each stack, which is the set of packages that put a framework on one kind of device.
`container.py` starts a worker from it.
"""

from __future__ import annotations

import re
import shutil
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import docker

from flopgrid.devices.device import Device
from flopgrid.devices.kind import Engine
from flopgrid.devices.kinds import kind_of
from flopgrid.devices.system import System
from flopgrid.errors import Say, UnavailableError
from flopgrid.packages.failure import require_disk
from flopgrid.runtimes import engine, images
from flopgrid.runtimes.base import Channel, Installed, Listener, Origin, Runtime, WorkerPlan
from flopgrid.runtimes.container import ContainerChannel, settings_for

CONTAINERD_ROOT = "/var/lib/containerd"
_IN_A_VM = "containers measure the engine's Linux VM. RUNTIME=venv measures this system itself"
_USABLE_MEMORY_SHARE = 0.9  # of the engine's machine, which needs some for itself
_WITH_COMPRESSED_LAYERS = 1.5  # containerd also keeps each layer compressed, at about half its size.


class _WorkerImage(NamedTuple):
    """Names the image that a plan's worker starts from."""

    tag: str
    is_stack_built: bool


class DockerRuntime(Runtime):
    """Builds an image for each stack, and starts each worker in a container of its own."""

    name = "docker"
    inherits = False
    how_to_make_room = "remove stale images with `flopgrid prune`"

    def __init__(self, say: Say, client: docker.DockerClient | None, base: str | None, system: System) -> None:
        """Make the runtime. Without a client, as in a dry run, it can only describe what it would do."""
        super().__init__(say)
        self._client = client
        self.base = base
        self.system = system

    @cached_property
    def client(self) -> docker.DockerClient:
        """Return the engine's client. The first use also removes what killed runs left on the engine."""
        assert self._client is not None
        engine.sweep(self._client)
        return self._client

    @cached_property
    def info(self) -> dict[str, Any]:
        return dict(self._client.info()) if self._client else {}

    @cached_property
    def engine(self) -> Engine:
        podman = self._client is not None and engine.is_podman(self._client)
        version = tuple(map(int, re.findall(r"\d+", self.info.get("ServerVersion", ""))[:2]))
        return Engine(podman, self.local, tuple(self.info.get("Runtimes") or ()), version)

    @property
    def title(self) -> str:
        return f"{self.name}, on {'Podman' if self.engine.podman else 'Docker'} {self.info.get('ServerVersion', '')}"

    def adapt(self, device: Device) -> Device:
        if not self.info or device.problem:
            return device
        kind = kind_of(device.kind)
        if problem := kind.engine_problem(self.system, self.engine):
            return replace(device, problem=problem)
        # On macOS and Windows the engine is in a VM, with fewer cores and less memory than the machine.
        cpu_count = self.info["NCPU"]
        memory = int(_USABLE_MEMORY_SHARE * self.info["MemTotal"])
        device = replace(device, host_memory=min(device.host_memory or memory, memory))
        if cpu := device.cpu:
            if cpu_count < len(cpu.cpus):
                cpu = replace(cpu, cpus=tuple(range(cpu_count)), cores=min(cpu_count, cpu.cores), slow_cores=None)
            linux_platform = "linux-" + cpu.platform.partition("-")[2]
            if linux_platform != cpu.platform and kind.traits.is_cpu:
                device = replace(device, warnings=(*device.warnings, _IN_A_VM))
            device = replace(device, cpu=replace(cpu, platform=linux_platform))
        return replace(device, memory=device.host_memory) if kind.uses_host_memory(device) else device

    def is_gone(self) -> bool:
        try:
            return not self.client.ping()
        except engine.ENGINE_ERRORS:
            return True

    @property
    def uses_containerd(self) -> bool:
        """Say whether the engine keeps its images in containerd's store, as a new one does from Docker 29 on."""
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

    def free_at(self, folder: str) -> int | None:
        """Return the free bytes at a folder of the engine's machine, or None if that cannot be seen from here."""
        try:
            return shutil.disk_usage(folder).free
        except OSError:  # it is inside a VM
            return None

    def free_disk(self) -> int | None:
        folders = [self.info.get("DockerRootDir") or "", CONTAINERD_ROOT if self.uses_containerd else ""]
        free = [self.free_at(folder) for folder in folders if folder.startswith("/")]
        return min((free_bytes for free_bytes in free if free_bytes is not None), default=None)

    def disk_needed_gb(self, stacks_gb: list[float]) -> float:
        """Return the disk that it takes to build stacks of these sizes, one after another.

        The largest counts twice, because the install stage and the image both hold a stack until its build ends.
        """
        return (sum(stacks_gb) + max(stacks_gb)) * (_WITH_COMPRESSED_LAYERS if self.uses_containerd else 1)

    def _base(self, plan: WorkerPlan) -> str:
        """Return the name of the image that the plan's own images are built on."""
        return plan.base_image or plan.contender.image or images.base_image(plan.stack, self.base)

    def _can_fetch(self, image: str) -> bool:
        """Say whether the engine has the image, after pulling it if need be."""
        try:
            return bool(image and images.Builder(self.client, self.say).fetch(image))
        except UnavailableError:
            return False

    def like(self, plan: WorkerPlan, origin: Origin) -> tuple[WorkerPlan, str]:
        """Return the plan on the nearest base image to the origin's, and the origin's Python if it will have that.

        The same base has the same Python, so the same pins give the same packages on it. Failing that, it takes an
        image with the same tag, and then the official image of the same Python.
        """
        builder = images.Builder(self.client, self.say)
        is_here = origin.base_id and builder.image_id(origin.base_id)
        if is_here or self._can_fetch(origin.base_digest):
            base = origin.base_digest if origin.base_digest and builder.image_id(origin.base_digest) else origin.base_id
            return replace(plan, base_image=base, stored_pins=origin.pins or None), origin.python
        if origin.base_id:
            self.say(
                f"The base image that {plan.contender.name} had, {origin.base_tag}, can no longer be had as it was."
            )
        if plan.contender.image:
            return plan, ""
        if origin.base_tag and builder.image_id(origin.base_tag):
            return replace(plan, base_image=origin.base_tag), ""
        with_that_python = f"python:{origin.python}-slim"
        if origin.python and not (self.base or plan.stack.base) and self._can_fetch(with_that_python):
            return replace(plan, base_image=with_that_python), origin.python
        return plan, ""

    def must_download(self, plan: WorkerPlan) -> bool:
        return not plan.contender.image and not self._worker_image(plan).is_stack_built

    def install(self, plan: WorkerPlan) -> Installed:
        def check_disk() -> None:
            needed_gb = self.disk_needed_gb([plan.stack.disk_gb])
            require_disk(plan.stack, self.free_disk(), needed_gb, self.how_to_make_room)

        base = self._base(plan)
        try:
            builder = images.Builder(self.client, self.say)
            if plan.contender.image:
                pins = ""
                tag = builder.worker(images.OWN, builder.fetch(base))
            else:
                pins = plan.pins
                stack_tag = builder.stack(plan.stack, pins, base, check_disk)
                tag = builder.worker(plan.stack.name, stack_tag)
            image_id = builder.fetch(tag)
            base_id = builder.fetch(base)
            base_digest = builder.digest_of(base)
        except engine.ENGINE_ERRORS as error:
            raise UnavailableError(f"the container engine failed while building {plan.stack.name}: {error}") from error
        return Installed(image_id, pins, tag, image_id, base_image=base, base_id=base_id, base_digest=base_digest)

    def start(self, plan: WorkerPlan, installed: Installed, listener: Listener) -> Channel:
        try:
            return ContainerChannel(self.client, installed.location, settings_for(plan, self.engine), listener)
        except UnavailableError as error:
            fix = plan.kind.engine_problem(self.system, self.engine)
            raise UnavailableError(fix or str(error)) from error

    def _worker_image(self, plan: WorkerPlan) -> _WorkerImage:
        """Return the tag of the worker's image, and whether its stack is built.

        A tag is made from the base's id and the pins. Until both are known, it has HASH in their place.
        """
        users_image = plan.contender.image
        name = images.OWN if users_image else plan.stack.name
        builder = images.Builder(self._client, self.say) if self._client else None
        base_id = builder and builder.image_id(self._base(plan))
        if not builder or not base_id or not plan.has_pins:
            return _WorkerImage(f"flopgrid/{name}:HASH", is_stack_built=False)
        parent = base_id if users_image else images.stack_tag(plan.stack, plan.pins, base_id)
        return _WorkerImage(images.worker_tag(name, parent), is_stack_built=builder.image_id(parent) is not None)

    def state(self, plan: WorkerPlan) -> str:
        if plan.contender.image:
            return f"your image {plan.contender.image}"
        if self.stand_in:
            return f"here in a {self.stand_in.name}, {self.stand_in.state(plan)}"
        return plan.state(self._worker_image(plan).is_stack_built, "build")

    def describe(self, plan: WorkerPlan) -> list[str]:
        tag = self._worker_image(plan).tag
        source = (
            plan.contender.image
            or f"docker/{plan.stack.device}.Dockerfile on {images.base_image(plan.stack, self.base)}"
        )
        return [f"image {tag}, from {source}", settings_for(plan, self.engine).command_line(tag)]
