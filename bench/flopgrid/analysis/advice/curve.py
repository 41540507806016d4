"""The time of one product on an accelerator, from its peak, its bandwidth and seven fitted figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from flopgrid.model.precisions import NUMBERS, PRECISIONS
from flopgrid.workloads.operation import Operation

FITTED = Path(__file__).with_name("fitted.json")
LARGE_SIDE = 1024  # products with N and K from here on are predicted better, and have a range of their own
_TILE = 32  # a matrix unit works on whole tiles
_CACHE_BYTES = 1e8  # about what the largest L2 caches hold
_USUAL_BALANCE = 600  # operations for each value that memory can deliver, on an H100 in bf16


Array = Any  # NumPy's, with a figure for each product


def _sides(operation: Operation) -> tuple[float, float, float, int]:
    """M, N, K and the batch. Attention stands as a product with the same result and as many operations."""
    if not operation.query_heads:
        return operation.m, operation.n, operation.k, operation.batch
    rows, width = operation.batch * operation.query_heads * operation.m, operation.value_width
    return rows, width, operation.flops / (2 * rows * width), 1


class Products:
    """Of one precision, as arrays: a list may have thousands, for each of a hundred devices."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        import numpy as np  # a tenth of a second, which the matrix of a CPU need not spend

        self.operations = operations
        self.precision = PRECISIONS[operations[0].precision]
        figures = np.array([(*_sides(x), x.flops, x.bytes) for x in operations], float)
        self.batch, self.flops, self.bytes = figures.T[3:]
        self.is_large = figures[:, 1:3].min(axis=1) >= LARGE_SIDE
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

    @classmethod
    def of(cls, products: Products, flops_per_s: float, bytes_per_s: float, sustained: bool = False) -> Load:
        """A product that is `sustained` runs no faster than the largest do, which last long enough to heat a card."""
        memory_s = products.bytes / bytes_per_s
        outgrown = 1 if sustained else products.bytes / (products.bytes + _CACHE_BYTES)
        balance = flops_per_s * NUMBERS[products.precision.input].size / bytes_per_s / _USUAL_BALANCE
        least_s = memory_s.clip(min=products.flops / flops_per_s)
        return cls(products.tiled_flops / flops_per_s, memory_s, products.tiled_outputs, outgrown * balance, least_s)


@dataclass(frozen=True)
class Curve:
    launch_s: float
    peak_share: float
    bandwidth_share: float
    filling_outputs: float  # with this few, half of the device is idle
    filling_power: float
    spill_cost: float
    overlap: float  # at 1 arithmetic and memory take turns; the higher, the better one hides the other

    def arithmetic_s(self, load: Load) -> Array:
        idle = (self.filling_outputs / load.outputs) ** self.filling_power
        return load.arithmetic_s / self.peak_share * (1 + idle + self.spill_cost * load.spill)

    def memory_s(self, load: Load) -> Array:
        return load.memory_s / self.bandwidth_share

    def seconds(self, load: Load) -> Array:
        both = self.arithmetic_s(load) ** self.overlap + self.memory_s(load) ** self.overlap
        return self.launch_s + both ** (1 / self.overlap)


@dataclass(frozen=True)
class Fitted:
    source: str  # of the real times
    precision: str  # that they were in
    general: Curve
    cards: dict[str, Curve]
    # Real time over predicted, on cards that were left out of the fit: the ends of the range.
    large_range: tuple[float, float]
    small_range: tuple[float, float]

    def range_of(self, products: Products) -> tuple[Array, Array]:
        low, high = (products.is_large.choose(ends) for ends in zip(self.small_range, self.large_range, strict=True))
        return low, high


@cache
def fitted() -> Fitted:
    return msgspec.json.decode(FITTED.read_bytes(), type=Fitted)
