"""Decides how many copies of the weights, operand B, a product's calls take in turn on a CPU.

A product that is timed by itself finds its weights in the cache. In a real step of a model, the other layers have
pushed them out. That matters for thin products, whose speed is bound by memory, so their calls rotate through copies. A
program is a model's products with their counts, and a step is a program in one precision.
"""

from __future__ import annotations

import math

from flopgrid.devices.device import Device
from flopgrid.devices.kinds import kind_of
from flopgrid.model.messages import MOST_COPIES
from flopgrid.spec.keys import Spec
from flopgrid.workloads.case import Case
from flopgrid.workloads.operation import Operation


def copies_of_b(device: Device, spec: Spec) -> dict[Case, int]:
    """Return the number of copies for each thin product of the spec's steps.

    They total twice the cache, or all that the step reads if that is less. An accelerator gets none from here: its
    worker has a rotation of its own, for every product.
    """
    traits = kind_of(device.kind).traits
    if not traits.is_cpu or device.cpu is None:
        return {}
    copies_by_case: dict[Case, int] = {}
    for program in spec.programs:
        if not program.totalled:
            continue
        for step in map(program.step, program.precisions):
            total_bytes = min(2 * device.cpu.likely_cache_bytes, step.total(Operation.bytes_of_b))
            for part in step.parts:
                operation = part.operation
                is_thin = operation.flops / operation.bytes_of_b() < traits.compute_bound_intensity
                if is_thin:
                    case = Case(program.workload, operation)
                    copies = min(math.ceil(total_bytes / operation.bytes_of_b()), MOST_COPIES)
                    copies_by_case[case] = max(copies, copies_by_case.get(case, 0))
    return copies_by_case


def extra_bytes(device: Device, spec: Spec) -> dict[Operation, float]:
    """Return the bytes that each product's copies beyond the first take. A 4-bit value may be kept in a byte."""
    bytes_by_operation: dict[Operation, float] = {}
    for case, copies in copies_of_b(device, spec).items():
        extra = (copies - 1) * case.operation.bytes_of_b(least_size=1)
        bytes_by_operation[case.operation] = max(extra, bytes_by_operation.get(case.operation, 0))
    return bytes_by_operation
