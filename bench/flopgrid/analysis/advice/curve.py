"""The time of one product on an accelerator, from its peak, its bandwidth and a few fitted figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flopgrid.model.precisions import NUMBERS, PRECISIONS, Precision
from flopgrid.workloads.operation import Operation

LARGE_SIDE = 1024  # products with N and K from here on are predicted better, and have a range of their own
ATTENTION, SIXTEEN_BITS = "attention", "16 bits"
_TILE, _ALIGNMENT = 32, 8  # a matrix unit works on whole tiles, and its fast kernels load this many values at once
_CACHE_BYTES = 1e8  # about what the largest L2 caches hold
_USUAL_BALANCE = 600  # operations for each value that memory can deliver, on an H100 in bf16

Array = Any  # NumPy's, with a figure for each product


def kernels_of(precision: Precision) -> str:
    """Precisions whose kernels behave alike have one name."""
    if precision.weights:
        return "4-bit weights"
    return f"{8 * NUMBERS[precision.input].size:g} bits"


def _sides(operation: Operation) -> tuple[float, float, float, int]:
    """M, N, K and the batch. Attention stands as a product with the same result and as many operations."""
    if not operation.query_heads:
        return operation.m, operation.n, operation.k, operation.batch
    rows, width = operation.batch * operation.query_heads * operation.m, operation.value_width
    return rows, width, operation.flops / (2 * rows * width), 1


def _is_odd(x: Operation) -> bool:
    """Whether the rows of an operand or of the result, as they are stored, are not aligned."""
    lengths = x.n, x.m if x.layout.startswith("T") else x.k, x.k if x.layout.endswith("T") else x.n
    return not x.query_heads and min(x.m, x.n) > 1 and any(length % _ALIGNMENT for length in lengths)


class Products:
    """Of one precision and kind, as arrays: a list may have thousands, for each of a hundred devices."""

    def __init__(self, operations: Sequence[Operation], quantised: bool = False) -> None:
        """Where they are `quantised`, an input that is narrower than 16 bits is made from one that is not."""
        import numpy as np  # a tenth of a second, which the matrix of a CPU need not spend

        self.operations = operations
        self.precision = PRECISIONS[operations[0].precision]
        self.is_attention = bool(operations[0].query_heads)
        size = NUMBERS[self.precision.input].size
        figures = np.array([(*_sides(x), x.flops, x.bytes, size <= 2 and _is_odd(x)) for x in operations], float)
        self.batch, self.flops, self.bytes, self.is_odd = figures.T[3:]
        self.is_large = figures[:, 1:3].min(axis=1) >= LARGE_SIDE
        self.quantised_bytes = figures[:, 0] * figures[:, 2] * self.batch * (2 + size) * (quantised and size < 2)
        tile = 1 if self.precision.arithmetic in ("fp32", "fp64") else _TILE
        m, n, k = np.ceil(figures.T[:3] / tile) * tile
        self.tiled_outputs = m * n * self.batch
        self.tiled_flops = 2 * self.tiled_outputs * k


@dataclass(frozen=True)
class Load:
    """What products ask of a device."""

    arithmetic_s: Array  # at the peak, with ragged tiles filled
    memory_s: Array  # at the full bandwidth
    outputs: Array
    spill: Array  # how far its operands outgrow the cache, times how much this device's arithmetic outruns its memory
    least_s: Array  # that the datasheet allows
    quantising_s: Array = 0  # at the full bandwidth

    @classmethod
    def of(cls, products: Products, flops_per_s: float, bytes_per_s: float, sustained: bool = False) -> Load:
        """A product that is `sustained` runs no faster than the largest do, which last long enough to heat a card."""
        memory_s = products.bytes / bytes_per_s
        outgrown = 1 if sustained else products.bytes / (products.bytes + _CACHE_BYTES)
        spill = outgrown * flops_per_s * NUMBERS[products.precision.input].size / bytes_per_s / _USUAL_BALANCE
        least_s, arithmetic_s = memory_s.clip(min=products.flops / flops_per_s), products.tiled_flops / flops_per_s
        return cls(
            arithmetic_s, memory_s, products.tiled_outputs, spill, least_s, products.quantised_bytes / bytes_per_s
        )


@dataclass(frozen=True)
class Curve:
    launch_s: float
    peak_share: float
    bandwidth_share: float
    filling_outputs: float  # with this few, half of the device is idle
    filling_power: float
    spill_cost: float
    overlap: float  # at 1 arithmetic and memory take turns; the higher, the better one hides the other
    quantising_launch_s: float = 0
    quantising_passes: float = 0  # over the input

    def arithmetic_s(self, load: Load) -> Array:
        idle = (self.filling_outputs / load.outputs) ** self.filling_power
        return load.arithmetic_s / self.peak_share * (1 + idle + self.spill_cost * load.spill)

    def memory_s(self, load: Load) -> Array:
        return load.memory_s / self.bandwidth_share

    def seconds(self, load: Load) -> Array:
        both = self.arithmetic_s(load) ** self.overlap + self.memory_s(load) ** self.overlap
        quantising_s = (load.quantising_s > 0) * self.quantising_launch_s + self.quantising_passes * load.quantising_s
        return self.launch_s + both ** (1 / self.overlap) + quantising_s
