"""Compares two results, from the best evidence that they share.

This is the one comparison behind the matrix's stars, the gains, the gate, history and cost. In a race, contenders take
turns: a round is one turn each, and a pass is a repeat of the rounds. The yardstick is a reference product that CPU
runs time too, to tell a change of the machine from a change of the software. A step is a sum of products. Throughout, a
ratio is b's speed over a's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from flopgrid.analysis.results import Result
from flopgrid.model.outcomes import FAULTS
from flopgrid.stats import passes, verdict
from flopgrid.stats.stopping import WORTH_CHANGING
from flopgrid.stats.verdict import Speedup
from flopgrid.store.records import Cell

# Allowed between two runs that are compared through the yardstick: a busy neighbour does not slow every kernel alike.
_YARDSTICK_DRIFT = 0.05
# The share of a large change in the machine by which a kernel may miss it. One that is emulated or bound by the cost
# of a call hardly uses the multipliers, and may feel none of it.
_MAY_MISS = 1 / 4
_UNLIKE_MAY_MISS = 1
# Allowed between two contenders that alternated passes on an accelerator. Their intervals hold what it really drifted.
_PASSES_DRIFT = 0.01


class Doubt(Enum):
    """Names a reason why no difference between two results proves anything."""

    UNFINISHED = auto()
    TUNED = auto()  # one is the fastest of several calls, and the other has no such figure to set beside it
    CACHE = auto()  # only one kept its weights in a CPU's cache
    NEW_VALUES = auto()  # only one was timed call by call, on new values
    CROWDED = auto()
    ONE_PROCESS = auto()  # on a CPU, each is from a single process, which may have been lucky or unlucky


@dataclass(frozen=True, slots=True)
class Comparison:
    """Says how result b stands against result a."""

    a: Result
    b: Result
    ratio: Speedup  # b's speed over a's
    margin: float
    doubt: Doubt | None
    machine_speedup: float | None  # the yardstick's, between two runs. `ratio` leaves it out

    @property
    def verdict(self) -> str:
        """Return whether b is faster or slower than a, or a tie, or unclear."""
        return "unclear" if self.doubt else self.ratio.verdict(self.margin)

    @property
    def raw_speedup(self) -> float:
        """Return b's speed over a's from their figures, with no allowance for a change in the machine."""
        assert self.a.speed and self.b.speed
        return self.b.speed / self.a.speed * _combined(self.a, self.b, _tuned_against_fastest).value

    @property
    def method(self) -> str:
        """Return what the ratio rests on. For a step, that is what its least well measured product rests on."""
        pairs = _pairs(self.a, self.b)
        if self.machine_speedup:
            return "the yardstick"
        if self.ratio.rounds:
            return "paired rounds"
        if all(_raced(ours, theirs) for ours, theirs, _ in pairs):
            return "few rounds, drift allowed"
        if all(_took_own_passes(ours) and _took_own_passes(theirs) for ours, theirs, _ in pairs):
            return "alternate passes, drift allowed"
        return "no shared turns, drift allowed"


def compare(a: Result, b: Result, margin: float | None = None, drift: float | None = None) -> Comparison:
    """Compare two results that both have a speed.

    Results that took turns are paired by pass, or by round on a card. The same work in two runs is compared through the
    yardstick, if both had it. Any others must be further apart than the machine may have drifted.
    """
    assert a.speed and a.median_s and b.speed and b.median_s
    machine_speedup = _machine_speedup(a, b)

    def of_product(ours: Result, theirs: Result) -> Speedup:
        timed = _through_yardstick(ours, theirs, drift) if machine_speedup else _as_measured(ours, theirs, drift)
        if ours.record.tuned == theirs.record.tuned:
            return timed
        factor = _tuned_against_fastest(ours, theirs)
        return Speedup(timed.value * factor.value, timed.low * factor.low, timed.high * factor.high, timed.rounds)

    ratio = of_product(a, b) if _share_passes(a, b) else _combined(a, b, of_product)
    if a.work is not b.work:  # then a call's time is not the whole of it
        ratio = ratio.times(b.speed * b.median_s / (a.speed * a.median_s))
    margin = b.source.margin if margin is None else margin
    return Comparison(a, b, ratio, margin, _doubt(a, b), machine_speedup)


def is_lost(a: Result, b: Result) -> bool:
    """Say whether b lacks a speed that a has, and that b should have too. A step is never lost: its products are."""
    if not a.speed or b.speed or b.step or (b.status == "too_slow" and not b.was_tried):
        return False
    return b.status in (*FAULTS, "too_slow") or a.source.framework == b.source.framework


def _pairs(a: Result, b: Result) -> list[tuple[Result, Result, int]]:
    """Return what to set side by side, each as a's result, b's result and how often it counts.

    For the same step, those are its products. Anything else is one pair, the two results as they are.
    """
    if b.step and a.work is b.work:
        return [(a.products[part.operation], b.products[part.operation], part.count) for part in b.step.parts]
    return [(a, b, 1)]


def _like_cells(a: Result, b: Result) -> list[tuple[Cell, Cell]]:
    """Return a's and b's cells for each product that they both did. There are none unless they did the same work."""
    if a.work is not b.work:
        return []
    return [(ours.cell, theirs.cell) for ours, theirs, _ in _pairs(a, b) if ours.cell and theirs.cell]


def _combined(a: Result, b: Result, of_product: Callable[[Result, Result], Speedup]) -> Speedup:
    """Return the speedup of the whole, from the speedup that `of_product` gives for each pair of products."""
    parts = []
    for ours, theirs, count in _pairs(a, b):
        median, low, high = theirs.record.interval
        parts.append((of_product(ours, theirs), (count * median, count * low, count * high)))
    return verdict.combined(parts) if len(parts) > 1 else parts[0][0]


def _raced(a: Result, b: Result) -> bool:
    """Say whether the two took turns in one race. A copy of a run has the same races, but no cell raced itself."""
    is_itself = a.work is b.work and a.source.contender == b.source.contender
    return bool(a.record.race) and a.record.race == b.record.race and not is_itself


def _took_own_passes(result: Result) -> bool:
    """Say whether it alternated whole passes with its rivals, since only one worker could live at a time."""
    return result.cell is not None and result.cell.schedule == "passes"


def _share_passes(a: Result, b: Result) -> bool:
    return _raced(a, b) and passes.can_be_paired(a.record.passes, b.record.passes)


def _drift(a: Result, b: Result) -> float:
    """Return the share by which the machine may have changed between the two measurements."""
    machine = a.source.machine
    is_one_card = a.source.run is b.source.run and machine is b.source.machine and not machine.is_cpu
    if is_one_card and a.record.is_repeated and b.record.is_repeated:
        return _PASSES_DRIFT
    return max(machine.drift, b.source.machine.drift)


def _as_measured(a: Result, b: Result, drift: float | None) -> Speedup:
    """Return a's time over b's, from paired passes or rounds where they have them, and else with drift allowed."""
    drift = _drift(a, b) if drift is None else drift
    of_figures = a.record.interval[0] / b.record.interval[0]  # Every ratio is to agree with the figures.
    a_passes = a.record.passes
    b_passes = b.record.passes
    if _raced(a, b) and (by_pass := passes.paired(a_passes, b_passes, b.record.scatter)):
        return replace(by_pass.around(of_figures), rounds=len(verdict.ratios(a.times, b.times)))
    if a.record.is_repeated and b.record.is_repeated:
        return passes.unpaired(a_passes, b_passes, drift).around(of_figures)
    is_one_pass = not a.record.is_repeated and not b.record.is_repeated
    if not (is_one_pass and _raced(a, b) and any(a.times) and any(b.times)):
        return verdict.unpaired(a.record.interval, b.record.interval, drift)
    by_round = verdict.paired(a.times, b.times, drift)
    return by_round if a.record.is_plain_median else by_round.around(of_figures)


def _machine_speedup(a: Result, b: Result) -> float | None:
    """Return the yardstick's speed in b's run over that in a's.

    Return None unless they are the same work in two runs that had the same yardstick.
    """
    if a.source.run is b.source.run or a.work is not b.work:
        return None
    ratios = []
    for ours, theirs in _like_cells(a, b):
        old = ours.yardstick
        new = theirs.yardstick
        if not old or not new or old.id != new.id:
            return None
        ratios.append(old.median_s / new.median_s)
    return float(math.prod(ratios) ** (1 / len(ratios)))


def _through_yardstick(a: Result, b: Result, drift: float | None) -> Speedup:
    """Return a's time over b's, where each time is taken as a multiple of its own run's yardstick."""
    assert a.cell and b.cell
    old = a.cell.yardstick
    new = b.cell.yardstick
    drift = _YARDSTICK_DRIFT if drift is None else drift
    assert old and new and a.median_s and b.median_s
    before = a.median_s / old.median_s
    after = b.median_s / new.median_s
    # The two runs' errors are independent, so they add in quadrature.
    down = math.hypot(math.log(before / old.low), math.log(new.high / after))
    up = math.hypot(math.log(old.high / before), math.log(after / new.low))
    value = before / after
    machine_speedup = old.median_s / new.median_s
    is_unlike_yardstick = a.record.arithmetic == "emulated" or a.is_overhead or b.is_overhead
    may_miss = _UNLIKE_MAY_MISS if is_unlike_yardstick else _MAY_MISS
    allowed = [1 + drift, 1 / (1 + drift), machine_speedup**-_MAY_MISS, machine_speedup**may_miss]
    return Speedup(value, value / math.exp(down) * min(allowed), value * math.exp(up) * max(allowed))


def _tuned_against_fastest(a: Result, b: Result) -> Speedup:
    """Return the factor for b's speed over a's that sets a tuned result against the other's fastest call.

    A tuned figure is the fastest of several calls. The factor is 1 unless exactly one is tuned. Its interval is wide,
    since a faster call is sure to be found only if it gains a tenth.
    """
    if a.record.tuned == b.record.tuned:
        return Speedup(1, 1, 1)
    tuned, plain = (a, b) if a.record.tuned else (b, a)
    plain_s = plain.record.interval[0]
    alternatives_s = list(plain.cell.trials.values()) if plain.cell else []
    gain = plain_s / min([plain_s, *alternatives_s])
    factor = gain if a.record.tuned else gain**-1
    allowed = 1 + WORTH_CHANGING + tuned.record.untimed_s / tuned.record.interval[0]
    return Speedup(factor, factor / allowed, factor * allowed)


def _doubt(a: Result, b: Result) -> Doubt | None:
    """Return the first reason why no difference between the two would prove anything, or None."""
    if a.unfinished or b.unfinished:
        return Doubt.UNFINISHED
    is_like = a.work is b.work and a.source.framework == b.source.framework
    if a.record.tuned != b.record.tuned:
        plain = b if a.record.tuned else a
        if not is_like or plain.record.stage == "curve" or not plain.source.run.manifest.spec.tuning:
            return Doubt.TUNED
    like_cells = _like_cells(a, b)
    if a.source.machine.is_cpu and b.source.machine.is_cpu:
        copies = ((ours.copies_of_b, theirs.copies_of_b) for ours, theirs in like_cells)
        if any(min(pair) == 0 and max(pair) > 1 for pair in copies):
            return Doubt.CACHE
    if any(ours.new_values != theirs.new_values for ours, theirs in like_cells):
        return Doubt.NEW_VALUES
    if a.crowded or b.crowded:
        # Thread pools that lose a core collapse, and no two alike. Single threads that took turns lose equally.
        on_one_thread = a.source.environment.threads == b.source.environment.threads == 1
        if not (is_like and on_one_thread and all(_raced(ours, theirs) for ours, theirs, _ in _pairs(a, b))):
            return Doubt.CROWDED
    if a.is_from_one_process and b.is_from_one_process:
        return Doubt.ONE_PROCESS
    return None
