"""Makes the operands of timed calls: seeded, dense, random, and exactly representable as normal numbers of their type.

They are made as float32 (float64 for fp64), so that every framework's cast is exact and all get the same numbers.
"""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike, NDArray

from flopgrid.model.messages import Prepare
from flopgrid.model.precisions import NUMBERS, PRECISIONS, Scaling

from .parallel import TASK, for_each, runs

Array = NDArray[Any]
# A larger array is made of short runs from random places in a pool of this many values. So whatever is done to each
# value, such as rounding or a cast, is done to the pool, and the array is only a copy.
_POOL = 1 << 16
_RUN = 16  # One run has this many values.
_TILE = 256  # A square of this side is transposed within the cache.
_ROOM_FOR_LIMITS = 16  # An integer array with fewer elements is left random, without its type's limits put in.
_FLOAT32_BITS = NUMBERS["float32"].bits


def round_to(values: Array, dtype: str) -> None:
    """Round in place to the nearest non-zero, normal number of the floating-point `dtype`."""
    number = NUMBERS[dtype]
    if number.bits < _FLOAT32_BITS:
        smallest = max(number.smallest, 2.0**-30)
        np.copysign(np.clip(np.abs(values), smallest, number.largest), values, out=values)
        # Add half of the last bit that stays, and then clear the bits below it.
        dropped = _FLOAT32_BITS - number.bits
        raw = values.view(np.uint32)
        raw += np.uint32(1 << (dropped - 1))
        raw &= np.uint32(0xFFFFFFFF << dropped & 0xFFFFFFFF)


def _drawn(count: int, dtype: str, random: np.random.Generator) -> Array:
    """Draw normally distributed values; or for an integer type, draw evenly from all its values but zero."""
    number = NUMBERS[dtype]
    values: Array
    if number.is_integer:
        values = random.integers(-int(number.largest), int(number.largest) + 1, count, np.int16).astype(np.float32)
        values[values == 0] = -number.largest - 1
        return values
    values = np.empty(count, np.float64 if dtype == "float64" else np.float32)
    random.standard_normal(out=values, dtype=values.dtype)
    values *= max(1.0, 2.5 * number.smallest)  # so that a four-bit type uses all its values
    round_to(values, dtype)
    return values


def _gathered(pool: Array, starts: Array, shape: tuple[int, ...]) -> Array:
    """Return an array of this shape, made of the pool's runs that begin at `starts`. A run may wrap around."""
    windows = np.ascontiguousarray(sliding_window_view(np.concatenate([pool, pool[: _RUN - 1]]), _RUN))
    values = np.empty((starts.size, _RUN), pool.dtype)
    window_bytes = windows.view(np.uint8)
    value_bytes = values.view(np.uint8)

    def copy_runs(task: slice) -> None:
        window_bytes.take(starts[task], axis=0, out=value_bytes[task], mode="wrap")

    for_each(copy_runs, runs(starts.size, TASK // _RUN))
    return values.reshape(-1)[: math.prod(shape)].reshape(shape)


@dataclass(frozen=True)
class OperandPattern:
    """A pattern describes an array's values in little memory. The array can be made from it in any type."""

    pool: Array
    shape: tuple[int, ...]
    starts: Array | None = None  # The array's runs begin at these places. With None, the array is the pool itself.

    def made(self, dtype: DTypeLike) -> Array:
        pool = self.pool.astype(dtype)
        return pool.reshape(self.shape) if self.starts is None else _gathered(pool, self.starts, self.shape)


def pattern_of(shape: tuple[int, ...], dtype: str, seed: int, stream: int) -> OperandPattern:
    """Draw the pattern of one array. `stream` tells apart the arrays that share a seed."""
    count = math.prod(shape)
    number = NUMBERS[dtype]
    random = np.random.default_rng([seed, stream, 0])
    pool = _drawn(min(count, _POOL), dtype, random)
    if number.is_integer and count >= _ROOM_FOR_LIMITS:
        # Kernels that saturate go wrong only on pairs of the type's limits.
        pool[:2] = number.largest
        pool[-2:] = -number.largest - 1
    starts = random.integers(_POOL, size=math.ceil(count / _RUN), dtype=np.uint16) if count > _POOL else None
    return OperandPattern(pool, shape, starts)


def generate(shape: tuple[int, ...], dtype: str, seed: int, stream: int) -> Array:
    """Return a random array whose values `dtype` holds exactly, as float32 or, for fp64, as float64."""
    pattern = pattern_of(shape, dtype, seed, stream)
    return pattern.made(pattern.pool.dtype)


def widened(values: Array) -> Array:
    """Return a copy of the values as float32."""
    narrow = values.reshape(-1)
    wide = np.empty(values.size, np.float32)
    for_each(lambda task: np.copyto(wide[task], narrow[task], "unsafe"), runs(narrow.size, TASK))
    return wide.reshape(values.shape)


def _transposed(values: Array) -> Array:
    """Return a contiguous copy with the last two axes swapped."""
    *lead, rows, columns = values.shape
    turned = np.empty((*lead, columns, rows), values.dtype)

    def fill(band: slice) -> None:
        for tile in runs(rows, _TILE):
            turned[..., band, tile] = values[..., tile, band].copy().swapaxes(-1, -2)

    for_each(fill, runs(columns, _TILE))
    return turned


@dataclass(frozen=True)
class Operand:
    """An operand is one input of a call on the host: its pattern, its type and any scales.

    Its values are made only when they are asked for.
    """

    recipe: OperandPattern
    dtype: str
    scales: Array | None = None  # They are shaped like the values, but with one for each block along K.
    block: int = 0  # This many values share a scale.
    k_axis: int = -1
    is_transposed: bool = False  # If so, the values are the transpose of the array that the pattern makes.

    @classmethod
    def of(cls, values: Array, dtype: str) -> Operand:
        return cls(OperandPattern(values.reshape(-1), values.shape), dtype)

    def as_type(self, dtype: DTypeLike) -> Array:
        """Return the values in this NumPy type. Those that `values` has cached are reused if they have it."""
        if "values" in vars(self) and self.values.dtype == dtype:
            return self.values
        values = self.recipe.made(dtype)
        return _transposed(values) if self.is_transposed else values

    @cached_property
    def values(self) -> Array:
        return self.as_type(self.recipe.pool.dtype)

    def scaled_values(self) -> Array:
        """Return the numbers that the operand stands for: its values times their scales, which is exact."""
        if self.scales is None:
            return self.values
        without_padding = tuple(map(slice, self.values.shape))  # The last block may be short.
        scaled = np.repeat(self.scales, self.block, self.k_axis)[without_padding]
        scaled *= self.values
        return scaled

    def transposed(self) -> Operand:
        scales = None if self.scales is None else _transposed(self.scales)
        k_axis = -1 if self.k_axis == -2 else -2
        return replace(self, scales=scales, k_axis=k_axis, is_transposed=not self.is_transposed)

    def negated(self) -> Operand:
        """Return the operand with every sign turned. An integer type's lowest value becomes its highest."""
        pool = np.minimum(-self.recipe.pool, NUMBERS[self.dtype].largest)
        return replace(self, recipe=replace(self.recipe, pool=pool))

    def redrawn(self, seed: int) -> Operand:
        return replace(self, recipe=pattern_of(self.recipe.shape, self.dtype, seed, 0))


def _with_scales(operand: Operand, k_axis: int, scaling: Scaling, seed: int, stream: int) -> Operand:
    """Return the operand with a random scale for each block along K.

    Neighbouring scales always differ, by a factor of about two. So no scale can be ignored, or taken for the next one;
    and no block is so small beside the others that a fault in it would hide in their rounding.
    """
    # Only an 8-bit scale with a significand can have one here: its product with a value must be exact in bfloat16.
    has_significand = NUMBERS[scaling.type].size == 1 and NUMBERS[scaling.type].bits > 1
    levels = np.array((0.625, 1.125, 2.25) if has_significand else (0.5, 1, 2), np.float32)
    shape = list(operand.recipe.shape)
    shape[k_axis] = math.ceil(shape[k_axis] / scaling.block)
    steps = np.random.default_rng([seed, stream, 1 << 40]).integers(1, len(levels), shape)
    scales = levels[steps.cumsum(k_axis) % len(levels)]
    return Operand(operand.recipe, operand.dtype, scales, scaling.block, k_axis)


def of_product(request: Prepare) -> tuple[Operand, Operand]:
    """Return a product's operands: A, which is M×K, and B, which is K×N."""
    precision = PRECISIONS[request.precision]
    lead = (request.batch,) if request.batch > 1 else ()
    a = Operand(pattern_of((*lead, request.m, request.k), precision.input, request.seed, 0), precision.input)
    b = Operand(pattern_of((*lead, request.k, request.n), precision.second, request.seed, 1), precision.second)
    if precision.scaling:
        b = _with_scales(b, -2, precision.scaling, request.seed, 1)
        if not precision.scaling.weights_only:
            a = _with_scales(a, -1, precision.scaling, request.seed, 0)
    return a, b


def fingerprint(*pair: Operand) -> str:
    """Return a checksum of the operands, by which the record shows that every contender had the same ones."""
    checksum = 0
    for operand in pair:
        for array in (operand.recipe.pool, operand.recipe.starts):
            if array is not None:
                checksum = zlib.crc32(array.tobytes(), checksum)
    return f"{checksum:08x}"
