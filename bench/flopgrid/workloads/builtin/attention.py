"""Declares the attention workload, and what attention costs.

Attention is softmax(q·kᵀ/√width)·v for every head, with or without its gradients.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from flopgrid.devices.device import Device
from flopgrid.errors import UsageError
from flopgrid.frameworks.framework import Framework
from flopgrid.inputs.values import checked_shape
from flopgrid.model.precisions import NUMBERS, PRECISIONS
from flopgrid.workloads.operation import MemoryNeed, Operation, OperationKind
from flopgrid.workloads.workload import Settings, Target, Workload

_WITH_BACKWARD = 3.5  # times the forward's two products: five more, one of which makes the scores again
_VERIFIER_BYTES = 300e6  # for the blocks of scores that the check makes, in all its threads
_SERVED_AT_ONCE = 32  # the usual batch of decoding on an accelerator
_FLOAT32_BYTES = 4


def attention(batch: int, heads: tuple[int, int], lengths: tuple[int, int], widths: tuple[int, int]) -> Operation:
    """Return an attention with no mask.

    `heads` and `lengths` are those of the queries and the keys. `widths` are those of the keys and the values.
    """
    sides = Operation(AttentionKind.name, m=lengths[0], n=lengths[1], k=widths[0], batch=batch)
    return replace(sides, query_heads=heads[0], key_heads=heads[1], value_width=widths[1])


def masked(operation: Operation, causal: bool, window: int = 0) -> Operation:
    """Return the attention under this mask, in its simplest form, so that equal work is an equal operation."""
    if window:  # keys before the first query's window are never read
        operation = replace(operation, n=min(operation.n, operation.m + window - 1))
    return replace(operation, causal=causal and operation.m > 1, window=window if window < operation.n else 0)


def _scores(operation: Operation) -> float:
    """Return how many scores one head computes.

    It is the area that the mask leaves, so a causal square has exactly half.
    """
    m, n = operation.m, operation.n
    window = operation.window or operation.n
    if not (operation.causal or operation.window):
        return m * n

    def to_one_side(queries: int) -> float:
        """Return the area that the first `queries` rows of a square have on one side of its diagonal."""
        return queries**2 / 2 if queries <= window else window * (queries - window / 2)

    return to_one_side(n) - to_one_side(n - m) + (0 if operation.causal else to_one_side(m))


class AttentionKind(OperationKind):
    """Holds the rules of attention with M queries and N keys, each K wide."""

    name = "attention"
    module = "attention"
    unit = "GFLOP/s"
    shares_rounds = True

    def flops(self, operation: Operation) -> float:
        forward = 2.0 * operation.batch * operation.query_heads * _scores(operation)
        return forward * (operation.k + operation.value_width) * (_WITH_BACKWARD if operation.backward else 1)

    def bytes(self, operation: Operation) -> float:
        return operation.values * NUMBERS[PRECISIONS[operation.precision].input].size

    def memory(self, operation: Operation) -> MemoryNeed:
        wide_size = max(_FLOAT32_BYTES, NUMBERS[PRECISIONS[operation.precision].input].size)
        wide_bytes = operation.values * wide_size  # of the operands and results, in float32 or wider
        square = operation.m * operation.n  # the number of scores in one head
        needs_a_mask = operation.window or (operation.causal and operation.m < operation.n)
        mask = square if needs_a_mask else 0
        held = self.bytes(operation)
        # With no fused kernel, a framework has several such squares for each head at once.
        squares = operation.batch * operation.query_heads * (5 if operation.backward else 3) + operation.query_heads
        # torch's fallback widens the keys and values, repeats them for every query head, and scales the keys.
        repeated = operation.batch * operation.query_heads * operation.n * (2 * operation.k + operation.value_width)
        return MemoryNeed(
            held=held + mask,
            passing=2 * wide_bytes + mask * wide_size,
            host=2 * wide_bytes + _VERIFIER_BYTES,
            alternatives=2 * held,
            unfused=squares * square * wide_size,
            fallback=repeated * wide_size * (2 if operation.backward else 1),
        )

    def size(self, operation: Operation) -> str:
        heads = dict.fromkeys((operation.query_heads, operation.key_heads))
        words = [f"{operation.m}x{operation.n}x{operation.k} heads {'/'.join(map(str, heads))}"]
        if operation.value_width != operation.k:
            words.append(f"values {operation.value_width}")
        if operation.batch > 1:
            words.append(f"batch {operation.batch}")
        if operation.causal:
            words.append("causal")
        if operation.window:
            words.append(f"window {operation.window}")
        if operation.backward:
            words.append("+backward")
        return " ".join(words)

    def require_sound(self, operation: Operation) -> None:
        for length, width in zip((operation.m, operation.n), (operation.k, operation.value_width), strict=True):
            checked_shape(length, 1, width, operation.batch * operation.query_heads)
        if not 1 <= operation.key_heads <= operation.query_heads or operation.query_heads % operation.key_heads:
            raise UsageError(f"{operation.query_heads} query heads cannot share {operation.key_heads} key heads evenly")
        if (operation.causal or operation.window) and operation.m > operation.n:
            raise UsageError("under a mask the queries are the last of the keys' tokens, so M must be at most N")

    def why_not(self, operation: Operation, device: Device, framework: Framework) -> str:
        instead = PRECISIONS[operation.precision].attention
        return instead and f"{operation.precision} is for weights, and a model's attention stays in {instead}"

    def smaller(self, operation: Operation) -> Operation | None:
        def shorter(length: int) -> int:
            """Cut a length of 128 or more to a third. Done to both lengths, that leaves a ninth of the scores."""
            return length // 3 if length >= 128 else length

        n = shorter(operation.n)
        m = min(shorter(operation.m), max(n, operation.m - operation.n))
        likeness = replace(operation, m=m, n=n, batch=(operation.batch + 1) // 2)
        return None if likeness == operation else masked(likeness, operation.causal, operation.window)


def _usual(settings: Settings, target: Target) -> Iterator[Operation]:
    """Yield the attention of a decoder's prefill, of an encoder, of decoding, and of training.

    An accelerator has the heads of Llama 3 8B.
    """
    heads, key_heads, width = (8, 2, 64) if target.is_cpu else (32, 8, 128)
    batch = settings.batch or 1
    length = settings.sequence or (target.side if target.is_cpu else target.side // 2)
    unmasked = attention(batch, (heads, key_heads), (length, length), (width, width))
    unmasked.rules.require_sound(unmasked)
    yield masked(unmasked, causal=True)
    yield replace(unmasked, query_heads=heads // 2, key_heads=heads // 2)
    yield replace(unmasked, m=1, batch=settings.batch or (1 if target.is_cpu else _SERVED_AT_ONCE))
    yield replace(masked(unmasked, causal=True), backward=True)


KINDS = (AttentionKind(),)
WORKLOADS = (Workload("attention", _usual, aliases=("sdpa",), rank=2),)
