"""Declares the workloads of matrix products (plain, transposed, batched and chained), and what a product costs.

A layout such as "NT" has a letter for each operand, and T means that it is stored transposed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from flopgrid.devices.device import Device
from flopgrid.errors import UsageError
from flopgrid.frameworks.framework import Framework
from flopgrid.inputs.values import checked_shape, shape_text
from flopgrid.inputs.vocabulary import LAYOUT
from flopgrid.model.checking import check_bytes
from flopgrid.model.precisions import NUMBERS, PRECISIONS, Measured
from flopgrid.workloads.operation import MemoryNeed, Operation, OperationKind
from flopgrid.workloads.workload import Settings, Target, Workload

_FLOAT32_BYTES = 4
_FLOAT64_BYTES = 8
_BLOCKS_BYTES = 32e6  # operands are made and checked a block at a time
_MOST_ALTERNATIVES = 3  # that a backend has to one plain call. Each keeps a result
_BATCH = 64  # of the batched workload, unless the user names one
_BATCHED_SIDES = (64, 256)


class ProductKind(OperationKind):
    """Holds the rules of C = A·B, where A is M×K and B is K×N."""

    name = "product"
    module = "product"
    unit = "GFLOP/s"
    shares_rounds = True

    def copies(self, operation: Operation) -> int:
        """Return how many M×N×K products one call makes."""
        return operation.batch * operation.depth

    def flops(self, operation: Operation) -> float:
        return 2.0 * operation.m * operation.n * operation.k * self.copies(operation)

    def bytes(self, operation: Operation) -> float:
        m, n, k = operation.m, operation.n, operation.k
        precision = PRECISIONS[operation.precision]
        a_bytes = NUMBERS[precision.input].size * m * k
        b_bytes = NUMBERS[precision.second].size * k * n
        c_bytes = NUMBERS[precision.output].size * m * n
        return self.copies(operation) * (a_bytes + b_bytes + c_bytes)

    def memory(self, operation: Operation) -> MemoryNeed:
        m, n, k = operation.m, operation.n, operation.k
        precision = PRECISIONS[operation.precision]
        copies = operation.batch * operation.devices
        inputs = copies * (m + n) * k  # the number of values in the operands
        outputs = copies * m * n  # and in the result
        input_size = NUMBERS[precision.input].size  # the bytes of one value of an operand
        output_size = NUMBERS[precision.output].size  # and of the result
        # Emulation of a narrow type converts whole operands.
        widened = _FLOAT32_BYTES * (inputs + outputs) if input_size < _FLOAT32_BYTES else 0
        held = inputs * input_size + outputs * output_size
        # The alternatives to the plain call share a copy of B in its other layout.
        alternatives = copies * n * k * input_size + _MOST_ALTERNATIVES * outputs * output_size
        # A result is made while the last is kept, and a check makes one more.
        passing = 2 * outputs * output_size + widened
        # The host has the operands, transposed or with their signs turned too, and two results, in float32 or wider.
        host = (2 * inputs + 2 * outputs) * max(_FLOAT32_BYTES, input_size)
        if operation.depth > 1:  # a link's result and input, in float64 with their errors
            host += 6 * _FLOAT64_BYTES * outputs
        if precision.scaling:  # and the values that the scaled operands stand for
            host += _FLOAT32_BYTES * inputs + copies * check_bytes(n, m, k)
        return MemoryNeed(held, passing, host + copies * check_bytes(m, n, k) + _BLOCKS_BYTES, alternatives)

    def size(self, operation: Operation) -> str:
        words = [shape_text(operation.m, operation.n, operation.k)]
        if operation.batch > 1:
            words.append(f"batch {operation.batch}")
        if operation.layout:
            words.append(operation.layout)
        return " ".join(words)

    def why_not(self, operation: Operation, device: Device, framework: Framework) -> str:
        name = operation.precision
        scaling = PRECISIONS[operation.precision].scaling
        if scaling is None or scaling.weights_only:
            return ""
        if operation.k % scaling.block:
            return f"{name} has a scale for every {scaling.block} values, so K must be a multiple of that"
        return f"a chain in {name} would need new scales after every product" if operation.depth > 1 else ""

    def smaller(self, operation: Operation) -> Operation | None:
        def half(side: int) -> int:
            """Halve a side of 128 or more, down to a multiple of 32 for the kernels that need that."""
            return side // 64 * 32 if side >= 128 else side

        m, n, k = half(operation.m), half(operation.n), half(operation.k)
        halved = replace(operation, m=m, n=n, k=k, batch=(operation.batch + 1) // 2, depth=1)
        return None if halved == operation else halved


def _matmul(settings: Settings, target: Target) -> Iterator[Operation]:
    """Yield the sizes that the user names, or else the square that fills the device and those of the ladder."""
    sizes = settings.sizes
    if not sizes:  # Only here may the ladder be read: a setting that no workload reads is refused as a mistake.
        sides = dict.fromkeys((target.side, *settings.ladder))
        sizes = tuple((side, side, side) for side in sides)
    for m, n, k in sizes:
        for layout in settings.layouts or ("",):
            yield Operation(m=m, n=n, k=k, layout=layout)


def _transposed(settings: Settings, target: Target) -> Iterator[Operation]:
    for m, n, k in settings.sizes or [(target.side,) * 3]:
        for layout in settings.layouts or LAYOUT.choices:
            yield Operation(m=m, n=n, k=k, layout=layout)


def _batched(settings: Settings, target: Target) -> Iterator[Operation]:
    batch = settings.batch or _BATCH
    for m, n, k in settings.sizes or [(side, side, side) for side in _BATCHED_SIDES]:
        checked_shape(m, n, k, batch)
        for layout in settings.layouts or ("",):
            yield Operation(m=m, n=n, k=k, batch=batch, layout=layout)


def _chain(settings: Settings, target: Target) -> Iterator[Operation]:
    """Yield chains of each depth, in which each product takes the result of the last as its A."""
    for m, n, k in settings.sizes or [(target.side // 4,) * 3]:
        if n != k:
            raise UsageError(f"a chain multiplies by one square matrix again and again: {m}x{n}x{k} needs N = K")
        if any(layout[0] == "T" for layout in settings.layouts):
            raise UsageError("a chain feeds each result to the next product as it is, so its --layout is NN or NT")
        for depth in settings.depths:
            for layout in settings.layouts or ("",):
                yield Operation(m=m, n=n, k=k, depth=depth, layout=layout)


def _measured(*where: Measured) -> tuple[str, ...]:
    """Return the precisions that are measured by default in any of these places."""
    return tuple(name for name, precision in PRECISIONS.items() if precision.measured in where)


def _matmul_precisions(target: Target) -> tuple[str, ...]:
    """Return the precisions that matmul has on the device if the user names none."""
    native = tuple(name for name in _measured(Measured.WHERE_NATIVE) if name in target.native)
    usual = _measured(Measured.EVERYWHERE) + native
    return usual if target.is_cpu else usual + _measured(Measured.ON_ACCELERATORS)


MATMUL = Workload("matmul", _matmul, precisions=_matmul_precisions, aliases=("gemm",), headline=True, rank=0)
KINDS = (ProductKind(),)
WORKLOADS = (
    MATMUL,
    Workload("transposed", _transposed, rank=1),
    Workload("batched", _batched, rank=1),
    Workload(
        "chain",
        _chain,
        precisions=lambda target: _measured(Measured.EVERYWHERE),
        shows_error=True,
        size=lambda operation: f"{operation.rules.size(operation)} depth {operation.depth}",
        rank=1,
    ),
)
