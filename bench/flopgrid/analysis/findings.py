"""Finds what a matrix shows beyond its figures: what a precision gains, which calls are faster, how machines compare.

An entry is one box of the matrix, and a task is the work that entries share across machines, contenders and precisions.
The findings have no English: `display/` words them.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from flopgrid.analysis.compare import Comparison, compare
from flopgrid.analysis.matrix import Contest, Entry, TaskKey
from flopgrid.analysis.results import Machine, Result
from flopgrid.devices import limits
from flopgrid.devices.kind import UNKNOWN, Support
from flopgrid.model.precisions import BASELINE
from flopgrid.stats.stopping import WORTH_CHANGING

WIDER = "fp64"  # the one precision that nobody chooses for speed


class _Row(msgspec.Struct, frozen=True, gc=False):
    """Is equal for entries that differ only in precision. It is a Struct for speed, as every entry gets one."""

    task: TaskKey
    machine: Machine
    contender: str


class _CallKey(NamedTuple):
    """Is equal where one contender has the same faster call at several sizes."""

    machine: Machine
    contender: str
    workload: str
    precision: str
    call: str


class _AcrossMachines(NamedTuple):
    """Is equal for the entries of different machines that are set against each other."""

    contender: str
    precision: str
    item: str


def support(result: Result) -> Support:
    """Return what the hardware has for this precision, whatever the framework makes of it."""
    device = result.source.environment.device
    return limits.support(device, result.work.precision) if device.cpu else UNKNOWN


def _stands_for_its_work(result: Result) -> bool:
    return not result.is_product_of_step and not result.is_models_products


def telling_contests(entries: list[Entry]) -> list[Contest]:
    """Return the contests that findings may rest on.

    A program's step counts, and its single products do not. The sum of a model's products decides nothing.
    """
    return [entry.leads for entry in entries if entry.leads and _stands_for_its_work(entry.result)]


def gains(entries: list[Entry]) -> dict[Entry, Comparison]:
    """Return the comparison of each entry with its own contender's fp32, where there is one."""

    def row(entry: Entry) -> _Row:
        return _Row(entry.task, entry.result.source.machine, entry.result.source.contender)

    measured = [entry for entry in entries if entry.speed and not entry.result.is_product_of_step]
    bases = {row(entry): entry for entry in measured if entry.result.work.precision == BASELINE}
    comparisons = {}
    for entry in measured:
        base = bases.get(row(entry))
        if base is not None and base is not entry:
            comparisons[entry] = compare(base.result, entry.result)
    return comparisons


@dataclass(frozen=True)
class LowerPrecisions:
    """Sets the fastest entry of each lower precision against the fastest fp32 of any contender.

    A contender's own fp32 is not used, since a poor fp32 flatters its framework's gains.
    """

    base: Entry
    gains: dict[Entry, Comparison]  # the largest first

    @property
    def has_several_contenders(self) -> bool:
        contests = filter(None, (leader.leads for leader in (self.base, *self.gains)))
        return len({entry.result.source.contender for contest in contests for entry in contest.entries}) > 1


def lower_precisions(entries: list[Entry], most: int) -> list[LowerPrecisions]:
    """Return what the lower precisions gain for each task and machine, for at most `most` of those."""
    leaders: dict[tuple[TaskKey, Machine], dict[str, Entry]] = defaultdict(dict)
    for contest in telling_contests(entries):
        result = contest.leader.result
        if result.work.precision != WIDER:
            leaders[contest.leader.task, result.source.machine][result.work.precision] = contest.leader
    comparable = [group for group in leaders.values() if BASELINE in group and len(group) > 1]
    findings = []
    for by_precision in comparable[:most]:
        base = by_precision.pop(BASELINE)
        ranked = sorted(by_precision.values(), key=lambda entry: -entry.speed)
        findings.append(LowerPrecisions(base, {entry: compare(base.result, entry.result) for entry in ranked}))
    return findings


@dataclass(frozen=True)
class FasterCall:
    """Says that another call of the entry's framework is `factor` times as fast as the plain one."""

    entry: Entry
    factor: float


def faster_calls(entries: list[Entry]) -> list[FasterCall]:
    """Return each faster call once for a contender and precision, where it gains most. The largest gain is first."""
    calls = []
    for entry in entries:
        best = entry.result.record.best_gflops
        if not best:
            continue
        plain = entry.result.gflops
        if plain and _stands_for_its_work(entry.result) and best / plain >= 1 + WORTH_CHANGING:
            calls.append(FasterCall(entry, best / plain))
    largest: dict[_CallKey, FasterCall] = {}
    for call in sorted(calls, key=lambda call: -call.factor):
        result = call.entry.result
        source = result.source
        key = _CallKey(
            source.machine, source.contender, result.work.workload, result.work.precision, result.record.best_call
        )
        largest.setdefault(key, call)
    return list(largest.values())


def share_of_products(whole: Result, entries: list[Entry]) -> float | None:
    """Return the time of a step's products over that of the whole model, for the same contender and precision."""
    for step in (entry.result for entry in entries if entry.result.step):
        is_alike = step.program is whole.program and step.work.precision == whole.work.precision
        is_own = step.source.machine is whole.source.machine and step.source.contender == whole.source.contender
        if is_alike and is_own and step.median_s and whole.median_s:
            return step.median_s / whole.median_s
    return None


@dataclass(frozen=True)
class MachineRatio:
    """Holds a result's speed over that of the same contender and precision on the `base` machine."""

    result: Result
    base: Machine
    ratio: float


def machine_ratios(entries: list[Entry]) -> list[MachineRatio]:
    """Return each machine's speed over the first's, for every contender and precision.

    The speeds are those at each machine's own matrix size, or at a size that was named.
    """
    plain = [entry for entry in entries if entry.result.work.is_headline and entry.result.usable]
    if not plain:
        return []

    def like(entry: Entry) -> _AcrossMachines:
        return _AcrossMachines(entry.result.source.contender, entry.result.work.precision, entry.item)

    base = plain[0].result.source.machine
    base_speeds = {like(entry): entry.speed for entry in plain if entry.result.source.machine is base}
    others = (entry for entry in plain if entry.result.source.machine is not base and like(entry) in base_speeds)
    return [MachineRatio(entry.result, base, entry.speed / base_speeds[like(entry)]) for entry in others]
