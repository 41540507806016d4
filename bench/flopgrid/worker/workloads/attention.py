"""Builds the job that times attention: its operands, what they must give in float64, and the backend's call.

There are M queries and N keys, each K wide. The operands are q, k and v. With gradients (`backward`) there is also g,
the result's gradient, and a call gives the result and the gradients of q, k and v. Several query heads may share one
key head.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from flopgrid.model.messages import CheckResult, Facts, Prepare
from flopgrid.model.outcomes import WrongResultError
from flopgrid.model.precisions import NUMBERS, PRECISIONS, Float32Mode

from .. import operands
from ..attention_probes import PROBES
from ..backends.base import Attention, Backend, Kernel
from ..code import joined
from ..fresh import FreshCalls
from ..kept_result_check import KeptResultCheck
from ..operands import Array, Operand
from ..parallel import for_each, runs
from ..placed import copies, shared
from ..product_reference import ROW_SLACK
from ..timing import Loop, outputs, read_back
from . import own_function
from .base import Job, chosen, declining

TAKES_FUNCTIONS = True
_RESULTS = "result", "gradient of q", "gradient of k", "gradient of v"
_RESULT, _GRADIENT_OF_Q, _GRADIENT_OF_K, _GRADIENT_OF_V = range(len(_RESULTS))
_ROWS = 256  # About this many rows are checked in all.
_FEWEST_ROWS = 4  # A head that is checked has at least this many of them.
_BLOCK = 1 << 20  # This many scores are in memory at a time.
_MOST_SCORES = 1 << 25  # At most this many are computed to check the keys' gradients, unless one key head has more.
_EXPONENTIAL = 512  # A fast exponential may err by this many units of roundoff.


class Rows(NamedTuple):
    """These are the sampled rows of one head in one of a call's results."""

    which: int  # This is the result's place in `_RESULTS`.
    where: tuple[int, int, Array]  # It indexes that result, by the sequence, the head and the rows.
    expected: Array
    typical_sizes: Array  # A row's entries are about this large unless its sums cancel.


def _top_score(request: Prepare) -> float:
    """Return the score with which one key matters about as much as all the other, random ones."""
    return 1 + math.log(request.n) / 2


def allowance(name: str, request: Prepare) -> float:
    """Return the relative error that attention may have in the precision of this name.

    Each product errs as its tolerance says, and independently. An error in a score is a relative one in its weight, and
    grows with the score.
    """
    precision = PRECISIONS[name]
    errors = [max(2, _top_score(request)) * precision.tolerance(request.k), precision.tolerance(request.n)]
    if request.backward:
        errors += [precision.tolerance(request.value_width), precision.tolerance(request.m * request.query_heads)]
    return math.hypot(*errors, _EXPONENTIAL * 2.0 ** -NUMBERS[precision.accumulate].bits)


def draw(request: Prepare) -> list[Array]:
    """Draw q, k, v and, with gradients, the result's gradient. Each is batch × heads × length × width."""
    dtype = PRECISIONS[request.precision].input
    shapes = [
        (request.batch, request.query_heads, request.m, request.k),
        (request.batch, request.key_heads, request.n, request.k),
        (request.batch, request.key_heads, request.n, request.value_width),
    ]
    if request.backward:
        shapes.append((request.batch, request.query_heads, request.m, request.value_width))
    return [operands.generate(shape, dtype, request.seed, stream) for stream, shape in enumerate(shapes)]


def _sampled(count: int, most: int, random: np.random.Generator) -> Array:
    """Return up to `most` random indices below `count`, and the first and the last too, in order."""
    return np.unique([0, count - 1, *random.choice(count, min(count, most), replace=False)])


class _KeyHead:
    """This computes, in float64, the expected rows of one key head and of the query heads that share it.

    `number` counts the key heads through all the sequences of the batch.
    """

    def __init__(self, request: Prepare, arrays: list[Array], number: int) -> None:
        self.shape = Attention.of(request)
        group = self.shape.group
        sequence, head = divmod(number, request.key_heads)
        self.index = sequence, head
        self.heads = [(sequence, head * group + offset) for offset in range(group)]
        self.k = arrays[1][self.index].astype(np.float64)
        self.v = arrays[2][self.index].astype(np.float64)
        # These two hold all heads. Without gradients there is no g, and `self.g` is not read.
        self.q = arrays[0]
        self.g = arrays[-1]
        self.spread = math.sqrt(
            request.value_width / request.k
        )  # A gradient of q or k is this many times as large as v's.
        self.random = np.random.default_rng([request.seed, 5, number])

    def _weights(self, q: Array, rows: Array) -> Array:
        """Return the softmax weights of the queries `q`, whose numbers are `rows`, up to the last key that any sees."""
        lowest, highest = self.shape.diagonals
        seen = np.arange(min(len(self.k), rows[-1] + highest + 1))
        scores = (q * self.shape.scale) @ self.k[: len(seen)].T
        scores[(seen < (rows + lowest)[:, None]) | (seen > (rows + highest)[:, None])] = -np.inf
        scores -= scores.max(1, keepdims=True)
        weights: Array = np.exp(scores, out=scores)
        weights /= weights.sum(1, keepdims=True)
        return weights

    def of_queries(self, count: int) -> list[Rows]:
        """Return about `count` rows of each query head's result and, with gradients, of its gradient of q."""
        sampled: list[Rows] = []
        rows_in_a_block = max(_FEWEST_ROWS, _BLOCK // len(self.k))
        for head in self.heads:
            rows = _sampled(self.shape.m, min(count, rows_in_a_block), self.random)
            weights = self._weights(self.q[head][rows].astype(np.float64), rows)
            k = self.k[: weights.shape[1]]
            v = self.v[: weights.shape[1]]
            sizes = np.linalg.norm(weights, axis=1)
            result = weights @ v
            sampled.append(Rows(_RESULT, (*head, rows), result, sizes))
            if self.shape.backward:
                g = self.g[head][rows].astype(np.float64)
                score_gradient = weights * (g @ v.T - (g * result).sum(1, keepdims=True)) * self.shape.scale
                sampled.append(Rows(_GRADIENT_OF_Q, (*head, rows), score_gradient @ k, sizes * self.spread))
        return sampled

    def of_keys(self) -> list[Rows]:
        """Return sampled rows of the gradients of k and v.

        A key's gradients have a term from every query, so this goes through all of them, a block at a time.
        """
        keys = _sampled(len(self.k), _ROWS // 8, self.random)
        k_gradient = np.zeros_like(self.k[keys])
        v_gradient = np.zeros_like(self.v[keys])
        squares = np.zeros(len(keys))
        for head in self.heads:
            for block in runs(self.shape.m, max(1, _BLOCK // len(self.k))):
                q = self.q[head][block].astype(np.float64)
                g = self.g[head][block].astype(np.float64)
                weights = self._weights(q, np.arange(self.shape.m)[block])
                result = weights @ self.v[: weights.shape[1]]
                seen = keys < weights.shape[1]
                weights = weights[:, keys[seen]]
                score_gradient = weights * (g @ self.v[keys[seen]].T - (g * result).sum(1, keepdims=True))
                k_gradient[seen] += score_gradient.T @ q * self.shape.scale
                v_gradient[seen] += weights.T @ g
                squares[seen] += np.square(weights).sum(0)
        where = (*self.index, keys)
        sizes = np.sqrt(squares)
        return [
            Rows(_GRADIENT_OF_K, where, k_gradient, sizes * self.spread),
            Rows(_GRADIENT_OF_V, where, v_gradient, sizes),
        ]


class AttentionReference:
    """A reference holds sampled rows of every result, in float64, and none of the operands."""

    def __init__(self, request: Prepare, arrays: list[Array]) -> None:
        self.request = request
        self.shapes = [(*arrays[0].shape[:-1], request.value_width)]  # There is one for each result.
        if request.backward:
            self.shapes += [array.shape for array in arrays[:3]]
        random = np.random.default_rng([request.seed, 6])
        group = request.query_heads // request.key_heads
        sampled_heads = _sampled(request.batch * request.key_heads, max(1, _ROWS // group), random)
        key_heads = random.permutation(sampled_heads).tolist()
        with_key_gradients = []
        if request.backward:
            scores_of_a_key_head = group * request.m * request.n
            with_key_gradients = key_heads[: max(1, _MOST_SCORES // scores_of_a_key_head)]
        rows_of_a_head = max(_FEWEST_ROWS, _ROWS // (group * len(key_heads)))
        self.rows: list[Rows] = []

        def add(number: int) -> None:
            head = _KeyHead(request, arrays, number)
            self.rows.extend(head.of_queries(rows_of_a_head))
            if number in with_key_gradients:
                self.rows.extend(head.of_keys())

        for_each(add, key_heads)

    def _errors(self, which: int, values: Array) -> Array:
        """Return the error of each sampled row of one result, relative to the row's size.

        Where a row's sums cancel, their errors do not, so then the error is relative to a typical size.
        """
        if values.shape != self.shapes[which]:
            raise WrongResultError(f"the {_RESULTS[which]} has shape {values.shape}, not {self.shapes[which]}")
        if not all(np.isfinite(sequence).all() for sequence in values):
            raise WrongResultError(f"the {_RESULTS[which]} contains NaN or infinity")
        number = NUMBERS[PRECISIONS[self.request.precision].output]
        errors = []
        for rows in self.rows:
            if rows.which != which:
                continue
            least_size = np.maximum(rows.typical_sizes, number.smallest)
            size = np.maximum(np.sqrt(np.square(rows.expected).mean(1)), least_size)
            relative_differences = (values[rows.where] - rows.expected) / size[:, None]
            errors.append(np.sqrt(np.square(relative_differences).mean(1)))
        return np.concatenate(errors)

    def check_values(self, results: Sequence[Array]) -> CheckResult:
        """Check a call's results and return the largest of their errors, or raise WrongResultError."""
        name = self.request.precision
        worst = 0.0
        allowed = allowance(name, self.request)
        for which, values in enumerate(results):
            errors = self._errors(which, values)
            error = math.sqrt(np.square(errors).mean())
            worst = max(worst, error)
            if not (error <= allowed and errors.max() <= ROW_SLACK * allowed):
                raise WrongResultError(
                    f"the {name} attention failed its check: the {_RESULTS[which]} has a relative error of "
                    f"{error:.1e}, and {errors.max():.1e} in one row. This precision allows {allowed:.1e}"
                )
        if PRECISIONS[name].float32_mode is Float32Mode.STRICT:
            return CheckResult(worst)
        for accuracy in ("fp32", "tf32"):
            if worst <= allowance(accuracy, self.request):
                return CheckResult(worst, accuracy)
        return CheckResult(worst, "bf16")


class PlacedAttention:
    """This holds attention's operands on the device, and checks results. All calls of the same work share it."""

    def __init__(self, backend: Backend, request: Prepare) -> None:
        start = perf_counter()
        arrays = draw(request)
        self.backend = backend
        self.request = request
        self.dtype = PRECISIONS[request.precision].input
        self.fingerprint = operands.fingerprint(*(Operand.of(array[0, 0, :_ROWS], self.dtype) for array in arrays))
        total_bytes = sum(array.size for array in arrays) * NUMBERS[self.dtype].size
        query_copies, key_copies = copies(backend, request, total_bytes)
        counts = query_copies, key_copies, key_copies, query_copies  # These are for q, k, v and g.
        placed = []
        for values, count in zip(map(self._turned, arrays), counts):  # noqa: B905
            placed.append([backend.place(values, self.dtype) for _ in range(count)])
        self.copies: list[tuple[Any, ...]] = []  # Each is the arguments of one call.
        for index in range(key_copies):
            self.copies.append(tuple(tensors[index % len(tensors)] for tensors in placed))
        self.arguments = self.copies[0]
        self.in_turn = cycle(self.copies)
        self.setup_s = perf_counter() - start

    def _turned(self, array: Array) -> Array:
        """Swap the heads and the length, if the backend's call wants that order. A second swap undoes it."""
        return np.ascontiguousarray(array.swapaxes(1, 2)) if self.backend.length_before_heads else array

    def given(self) -> list[Array]:
        """Return the operands' values as the backend was given them. They are drawn again, not kept."""
        return list(map(self._turned, draw(self.request)))

    @cached_property
    def reference(self) -> AttentionReference:
        return AttentionReference(self.request, draw(self.request))

    def check_values(self, results: Sequence[Array]) -> CheckResult:
        """Check results that were fetched to the host, with their axes in the backend's order."""
        return self.reference.check_values([self._turned(values) if values.ndim == 4 else values for values in results])

    def probe(self, call: Kernel) -> None:
        """Check the call on operands that expose one wrong key, which random ones hide."""
        shape = Attention.of(self.request)
        for make in PROBES:
            probe = make(shape, self.request.seed)
            given = probe.operands()[: len(shape.names)]
            placed = (self.backend.place(np.array(self._turned(array), order="C"), self.dtype) for array in given)
            result = call(*placed)
            self.backend.wait(result)
            del given
            probe.check([self._turned(self.backend.fetch(output)) for output in outputs(result)])

    def run_check(self, result: Any) -> CheckResult:
        """Check a result that is still on the device: its type, its device and then its values."""
        for output in outputs(result):
            read_back(self.backend, output, self.dtype)
        return self.check_values(list(map(self.backend.fetch, outputs(result))))


def _calls(backend: Backend, shape: Attention, is_own: bool) -> dict[str, tuple[str, Kernel]]:
    """Return the line of code and the kernel of each way to make the call, by name. The first is the plain call."""
    if is_own:
        return {"function": own_function.attention(backend, shape)}
    calls = backend.in_mode(backend.attention(shape))
    switch = backend.switch(shape.precision)
    return {name: (joined(switch, code.line), backend.attention_function(shape, code)) for name, code in calls.items()}


def prepare(backend: Backend, request: Prepare) -> Job:
    """Build and warm up the attention call that the request asks for."""
    shape = Attention.of(request)
    is_own = own_function.stands_in(backend, request)
    calls = _calls(backend, shape, is_own)
    name = chosen(request, list(calls))
    line, call = calls.pop(name)
    backend.set_precision(shape.precision)
    placed = PlacedAttention(backend, request) if is_own else shared(PlacedAttention, backend, request)
    with declining(backend, request):
        if is_own:
            loop = own_function.loop(backend, call, placed.copies)
        else:
            loop = Loop(backend, call, placed.copies, in_turn=placed.in_turn)
        loop.warm_up(compiled=not name.startswith("eager"))
    fresh = FreshCalls(loop, request, partial(PlacedAttention, backend), is_own) if request.new_values else None

    def check() -> CheckResult:
        return fresh.check_result if fresh else placed.run_check(loop.result)

    def first_check() -> CheckResult:
        if fresh:
            fresh.sample(request.seed)
        check_result = check()
        placed.probe(loop.call)
        if KeptResultCheck.is_needed(loop):
            # The last result is linear in the last operand, so it must follow that one.
            last = Operand.of(placed.given()[-1], placed.dtype)
            KeptResultCheck(backend, loop, shape.precision, last, request.seed, position=len(shape.names) - 1).run()
        return check_result

    alternatives = {} if request.variant else {other: other_line for other, (other_line, _) in calls.items()}
    fingerprint = "" if fresh else placed.fingerprint
    facts = Facts(name, line, alternatives, placed.setup_s, fingerprint, new_values=bool(fresh))
    if not is_own:
        kernel = backend.attention_kernel(shape, name, placed.arguments)
        emulation = backend.attention_emulation(shape, kernel)
        facts = replace(facts, kernel=kernel, emulation=emulation, types=backend.held_types(shape.precision))
    is_compiled = not name.startswith(("eager", "function"))
    return Job(loop, check, facts, is_compiled, first_check=None if request.pilot else first_check, fresh=fresh)
