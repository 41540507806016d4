"""The operations that a network's layers stand for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from flopgrid.workloads.builtin import attention as fused
from flopgrid.workloads.operation import Operation
from flopgrid.workloads.programs.program import Part

Dims = Sequence[int]


def attention(queries: Dims, keys: Dims, values: Dims, causal: bool = False, window: int = 0) -> Part:
    """Each is … × heads × length × width."""
    (*lead, heads, m, width), (key_heads, n, _) = queries, keys[-3:]
    operation = fused.attention(math.prod(lead), (heads, key_heads), (m, n), (width, values[-1]))
    return Part(fused.masked(operation, causal, window), 1, "attention", "attention")


def convolution(positions: int, weight: Dims, groups: int = 1, transposed: bool = False) -> Operation:
    """Its im2col product. `positions` are those of the window, in the whole batch; `weight` is as torch stores it."""
    channels, window = weight[0] // groups, math.prod(weight[1:])
    n, k = (window, channels) if transposed else (channels, window)
    return Operation(m=positions, n=n, k=k, batch=groups, layout="NN")


def evenly_routed(expert: Operation, rows: int, experts: int) -> list[Operation]:
    """One expert's product, batched over those that get any of the rows. Some may get one more than the others."""
    each, fuller = divmod(rows, experts)
    shares = (each + 1, fuller), (each, experts - fuller)
    return [replace(expert, m=m, batch=batch) for m, batch in shares if m and batch]


def gradients(part: Part) -> tuple[Part, Part]:
    """C = A·B costs two more products on the way back: dC·Bᵀ for A, and Aᵀ·dC (or its transpose) for B."""
    forward = part.operation
    m, n, k = forward.m, forward.n, forward.k
    if forward.layout == "NT":
        for_a, for_b = replace(forward, n=k, k=n, layout="NN"), replace(forward, m=n, n=k, k=m, layout="TN")
    else:
        for_a, for_b = replace(forward, n=k, k=n, layout="NT"), replace(forward, m=k, n=n, k=m, layout="TN")
    return (
        replace(part, operation=for_a, label=f"{part.label} dA"),
        replace(part, operation=for_b, label=f"{part.label} dB"),
    )


def trained(part: Part, wanted: Sequence[bool] = (True, True)) -> list[Part]:
    """With the gradients of those operands that are `wanted`."""
    if part.operation.query_heads:
        return [replace(part, operation=replace(part.operation, backward=any(wanted)))]
    return [part, *compress(gradients(part), wanted)]
