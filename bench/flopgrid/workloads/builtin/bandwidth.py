"""Declares the workloads of bandwidth: c = a + b in the device's memory, and copies to the device and back."""

from __future__ import annotations

from flopgrid.devices.device import Device
from flopgrid.devices.kinds import kind_of
from flopgrid.frameworks.framework import Framework
from flopgrid.model.precisions import BASELINE
from flopgrid.workloads.operation import MemoryNeed, Operation, OperationKind
from flopgrid.workloads.workload import Workload

_SIDE = 8192  # 8192² float32 are 256 MiB: well past any GPU's cache, and most CPUs'


class Transfer(OperationKind):
    """Holds the rules of the operations that only move M×N arrays of float32."""

    module = "bandwidth"
    unit = "GB/s"
    arrays = 1  # how many arrays one call reads or writes

    def flops(self, operation: Operation) -> float:
        return 0.0

    def bytes(self, operation: Operation) -> float:
        return 4.0 * operation.m * operation.n * self.arrays

    def memory(self, operation: Operation) -> MemoryNeed:
        array = 4.0 * operation.m * operation.n * operation.devices
        # Two operands and a result are held. A second result and a copy for the check pass. The host has an operand
        # and a framework's copy of it.
        return MemoryNeed(held=3 * array, passing=2 * array, host=2 * array)

    def size(self, operation: Operation) -> str:
        return f"{operation.m * operation.n * 4 / 2**20:g} MiB"


class Addition(Transfer):
    """Computes c = a + b, whose speed is the bandwidth of the device's memory."""

    name = "memory"
    arrays = 3
    is_roof = True
    shares_rounds = True


class Copy(Transfer):
    """Copies one array from the host to the device, or back."""

    def __init__(self, name: str) -> None:
        self.name = name

    def why_not(self, operation: Operation, device: Device, framework: Framework) -> str:
        if kind_of(device.kind).traits.is_cpu:
            return "the CPU computes in the host's memory, so there is nothing to copy"
        return ""


def _workload(name: str, kind: str) -> Workload:
    operations = [Operation(kind, m=_SIDE, n=_SIDE)]
    return Workload(name, lambda *_: operations, only_precision=BASELINE, group="bandwidth", sheet="bandwidth", rank=10)


ROOF = _workload("memory", "memory")
KINDS = (Addition(), Copy("to_device"), Copy("from_device"))
WORKLOADS = (ROOF, _workload("to-device", "to_device"), _workload("from-device", "from_device"))
