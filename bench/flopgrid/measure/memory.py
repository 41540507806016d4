"""Predicts the memory that cells will take, before any is allocated. All amounts are in bytes.

A cell is one contender with one case to measure. The plan asks here whether a cell fits at all, and how many can take
turns together. Memory is held if a cell keeps it for its whole race, and passing if a call needs it only as it runs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from flopgrid.devices.device import Device
from flopgrid.devices.kinds import kind_of
from flopgrid.frameworks import frameworks
from flopgrid.measure import rotation
from flopgrid.runtimes.base import WorkerPlan
from flopgrid.spec.contenders import Contender
from flopgrid.spec.keys import Spec
from flopgrid.workloads.case import Case
from flopgrid.workloads.operation import GB, Operation

USABLE = 0.9  # The share of a memory that a plan may fill.
_FLOAT32_BYTES = 4
_ENGINES_COPIES_OF_A_MODEL = 1.5
CONTEXT = 0.6 * GB  # What each process takes of an accelerator's memory.


class HeldMemory(Protocol):
    """Is what this file needs to know of a planned cell."""

    @property
    def contender(self) -> Contender: ...
    @property
    def case(self) -> Case: ...
    @property
    def alternatives(self) -> bool: ...


def _idle(workers: list[WorkerPlan]) -> float:
    """Return the host's memory that these workers take with nothing to do."""
    return GB * sum(worker.framework.idle_gb for worker in workers)


def _engines_weights(operation: Operation, rotated: float) -> float:
    """Return what an inference engine holds beyond the weights: as it read them in float32, and as it packed them."""
    if operation.recipe_id:
        return _FLOAT32_BYTES * operation.parameters * _ENGINES_COPIES_OF_A_MODEL
    return 2 * (_FLOAT32_BYTES * operation.values_of_b + rotated)


def _too_much(needed: float, usable: float, where: str = "") -> str:
    return f"it would need {needed / GB:,.1f} GB{where}, and {usable / GB:,.1f} GB is usable"


class Memory:
    """Says what fits on one device and its host. Where their memory is unknown, everything is taken to fit."""

    def __init__(self, device: Device, spec: Spec) -> None:
        kind = kind_of(device.kind)
        self.planned_device = device
        self.one_pool = kind.uses_host_memory(device)  # Whether the device's memory is the host's.
        self.is_cpu = kind.traits.is_cpu
        self.copies = 2 * kind.cache_bytes(device)  # A call's operands are copied until they outgrow the cache.
        self.rotated = rotation.extra_bytes(device, spec)
        self.new_values = spec.has_function  # Then a turn holds another pair of operands.
        # The usable bytes of each memory.
        self.host = (USABLE * device.host_memory) or math.inf
        self.device = spec.memory_gb * GB if spec.memory_gb else (USABLE * device.memory) or math.inf

    def holds_workers(self, workers: list[WorkerPlan]) -> bool:
        """Say whether these workers can all be alive, with as much again left to work in."""
        return 2 * _idle(workers) <= (min(self.host, self.device) if self.one_pool else self.host)

    def _held(self, cell: HeldMemory) -> float:
        """Return what a cell holds on each of its devices for its whole race."""
        operation = cell.case.operation
        need = operation.memory
        rotated = self.rotated.get(operation, 0)
        for_alternatives: float = 0
        if cell.alternatives:
            for_alternatives = need.alternatives + (0 if operation.layout else rotated)
        held = need.held + rotated
        if frameworks()[cell.contender.framework].is_engine and not need.unfused:
            held += _engines_weights(operation, rotated)
        return (held + for_alternatives) / self._devices(operation)

    def _unfused(self, cell: HeldMemory) -> float:
        """Return what attention takes beyond a fused kernel's needs. A user's own function is taken to be fused."""
        operation = cell.case.operation
        contender = cell.contender
        need = operation.memory
        fuses = frameworks()[contender.framework].fuses_attention
        if contender.function or not need.unfused:
            return 0
        if fuses is None:
            return need.unfused
        return 0 if fuses(operation, self.planned_device) else need.unfused + need.fallback

    def _passing(self, cell: HeldMemory) -> float:
        """Return what a cell takes on each of its devices only while its call runs."""
        operation = cell.case.operation
        need = operation.memory
        new_operands = need.held if self.new_values else 0
        return (need.passing + self._unfused(cell) + new_operands) / self._devices(operation)

    def _need(self, cells: Sequence[HeldMemory], alive: int) -> float:
        """Return what the cells need of the device. On an accelerator each worker keeps what a call took in passing."""
        passing = max(map(self._passing, cells))
        keepers = 1 if self.is_cpu else max(1, min(alive, len(cells)))
        return sum(map(self._held, cells)) + passing * keepers

    def _devices(self, operation: Operation) -> int:
        return 1 if self.is_cpu else operation.devices

    def kept(self, cells: Sequence[HeldMemory]) -> float:
        """Return what one worker keeps of the device's memory after these cells.

        An accelerator's frameworks keep what they have allocated, and TensorFlow and JAX cannot give it back.
        """
        return 0 if self.is_cpu else self._need(cells, 1) + self.copies * (len(cells) - 1) + CONTEXT

    def at_once(self, cells: Sequence[HeldMemory], alive: list[WorkerPlan]) -> int:
        """Return how many workers can make operands and check results at the same time."""
        most_on_host = max(cell.case.operation.memory.host for cell in cells)
        if self.one_pool:
            # Only a whole model takes long enough to build for that to be worth the memory.
            has_model = any(cell.case.operation.recipe_id for cell in cells)
            spare = self.device - self.of_device(cells, alive)
            per_worker = most_on_host + max(map(self._passing, cells))
            return int(max(1, min(len(alive), 1 + spare / per_worker))) if has_model else 1
        return int(max(1, min(len(alive), (self.host - _idle(alive)) / most_on_host)))

    @staticmethod
    def _of_host(cells: Sequence[HeldMemory], alive: list[WorkerPlan]) -> float:
        return max(cell.case.operation.memory.host for cell in cells) + _idle(alive)

    def of_device(self, cells: Sequence[HeldMemory], alive: list[WorkerPlan]) -> float:
        """Return the bytes of the device's memory that these cells take together, with the workers that are `alive`."""
        on_device = self._need(cells, len(alive)) + self.copies * (len(cells) - 1)
        if not self.is_cpu:
            on_device += CONTEXT * len(alive)
        if self.one_pool:
            on_device += self._of_host(cells, alive)
        return on_device

    def shortfall(self, cells: Sequence[HeldMemory], alive: list[WorkerPlan]) -> str:
        """Return why these cells do not fit together beside the workers that are `alive`, or "" if they do."""
        on_device = self.of_device(cells, alive)
        on_host = self._of_host(cells, alive)
        if on_device > self.device:
            return _too_much(on_device, self.device)
        if on_host > self.host:
            return _too_much(on_host, self.host, " of the host's memory")
        return ""
