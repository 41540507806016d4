"""Checks whether matmul predicts training, for `flopgrid proxy`.

Each speed-up that matmul promises is set beside the one that a model really got. A speed-up is between two choices that
differ on one axis: the contender, the precision or the device.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from flopgrid.analysis.compare import Comparison, Doubt, compare
from flopgrid.analysis.matrix import Entry

HOLDS = 1.25  # the two ratios differ by no more than this factor
MISLEADS = 2.0  # or by at least this one, or point opposite ways
_AXES = ("contenders", "precisions", "devices")


class Choice(NamedTuple):
    """Holds one value for each axis, in the order of `_AXES`."""

    contender: str
    precision: str
    machine: str


class _HeldFixed(NamedTuple):
    """Is equal for choices that differ on one axis alone."""

    other_axes: tuple[str, ...]
    batch: int | None


@dataclass(frozen=True)
class ProxyCheck:
    """Holds one row of `flopgrid proxy`."""

    model: str
    between: str  # the axis
    a: str
    b: str
    predicted: float  # b's speed over a's, in matmul
    measured: float  # and in training
    verdict: str
    a_share: float  # the model's FLOP/s over a's best matmul
    b_share: float
    held_fixed: str

    @property
    def gap(self) -> float:
        return _gap(self.predicted, self.measured)


def _gap(predicted: float, measured: float) -> float:
    return max(predicted / measured, measured / predicted)


def _verdict(predicted: float, measured: float, training: Comparison) -> str:
    """Return how well the predicted ratio matches the measured one: holds, rough, misleads or unclear.

    Of the two training cells' own comparison, only the interval's width and the doubt are used.
    """
    if training.doubt is Doubt.ONE_PROCESS:
        return "unclear"
    noise = training.ratio
    if _gap(predicted, measured) <= HOLDS:
        return "holds"
    if measured * noise.low / noise.value <= predicted <= measured * noise.high / noise.value:
        return "unclear"
    return "misleads" if _gap(predicted, measured) >= MISLEADS or (predicted > 1) != (measured > 1) else "rough"


def _choice(entry: Entry) -> Choice:
    source = entry.result.source
    return Choice(source.contender, entry.result.work.precision, source.machine.name)


def _pairs(trained: dict[Choice, Entry], axis: int) -> Iterator[tuple[Choice, Choice]]:
    """Yield pairs of choices that differ on this axis alone: the first of such a group with each later one."""
    firsts: dict[_HeldFixed, Choice] = {}
    for choice, entry in trained.items():
        batch = None if _AXES[axis] == "devices" else entry.result.work.operation.batch  # each device has its own
        other_axes = (*choice[:axis], *choice[axis + 1 :])
        first = firsts.setdefault(_HeldFixed(other_axes, batch), choice)
        if first != choice:
            yield first, choice


def _checks(
    model: str, trained: dict[Choice, Entry], matmul: dict[Choice, float], has_several_machines: bool
) -> Iterator[ProxyCheck]:
    for axis, between in enumerate(_AXES):
        for a, b in _pairs(trained, axis):
            predicted = matmul[b] / matmul[a]
            measured = trained[b].speed / trained[a].speed
            fixed = [
                name
                for index, name in enumerate(b)
                if index != axis and (has_several_machines or _AXES[index] != "devices")
            ]
            yield ProxyCheck(
                model=model,
                between=between,
                a=a[axis],
                b=b[axis],
                predicted=predicted,
                measured=measured,
                verdict=_verdict(predicted, measured, compare(trained[a].result, trained[b].result)),
                a_share=(trained[a].result.gflops or 0) / matmul[a],
                b_share=(trained[b].result.gflops or 0) / matmul[b],
                held_fixed=", ".join(fixed),
            )


def proxy_check(entries: list[Entry]) -> list[ProxyCheck]:
    """Return the checks of every model that was trained, against the best matmul speed of each choice."""
    matmul: dict[Choice, float] = {}
    for entry in entries:
        if entry.result.usable and entry.result.work.is_headline:
            matmul[_choice(entry)] = max(entry.speed, matmul.get(_choice(entry), 0))
    models: dict[str, dict[Choice, Entry]] = defaultdict(dict)
    for entry in entries:
        if entry.result.usable and entry.result.work.operation.model and _choice(entry) in matmul:
            models[entry.result.work.workload][_choice(entry)] = entry
    has_several_machines = len({entry.result.source.machine for entry in entries}) > 1
    return [
        check for model, trained in models.items() for check in _checks(model, trained, matmul, has_several_machines)
    ]
