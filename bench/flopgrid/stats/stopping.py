"""Who takes the next round. A rule is a pure function of the times so far."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Protocol, TypeVar

from flopgrid.stats import verdict
from flopgrid.stats.verdict import MIN_PAIRS, Times

FEWEST_ROUNDS = 3  # for a median that one burst cannot move
_FEWEST_OF_TIMEOUT = 1 / 4  # a runner whose first rounds would take more than this of the timeout stops sooner
_OVERRUN, _OVERRUN_OF_BUDGET = 2, 1 / 20  # of the allowance, or of the whole budget: worth it to get a first verdict
_FAR_APART = 4  # a pair that differs this many times needs no paired rounds
_DEAR = 4  # a runner is dear if its turns take this many times the others'
_SHORTEST_SPAN_S = 0.5  # less shows nothing of the machine's moods, nor of its other users
# Of the span: when a ladder's sizes that have not lost clearly must leave too, and those with few rounds.
_CHOOSING, _CHOOSING_AT_MOST = 1 / 3, 1 / 2


@dataclass(frozen=True)
class Place:
    """How a runner stands to the others in its race."""

    contest: Hashable = None  # equal for rivals
    ladder: Hashable = None  # equal for sizes of which only the fastest is shown; None if it is shown in any case
    work: float = 1  # of one call, to set those sizes side by side
    framework: str = ""
    precision: str = ""


class Standing(Protocol):
    @property
    def place(self) -> Place: ...

    @property
    def counted(self) -> Times:
        """Seconds for one call, in each round so far."""

    @property
    def crowded(self) -> bool: ...

    @property
    def turns_s(self) -> float:
        """What its turns have taken in all."""


S = TypeVar("S", bound=Standing)


class StoppingRule(Protocol):
    def staying(self, racing: Sequence[S], elapsed_s: float) -> list[S]:
        """Asked after every round, with those that took it. Whoever leaves does not come back."""


@dataclass(frozen=True)
class FixedRounds:
    rounds: int

    def staying(self, racing: Sequence[S], elapsed_s: float) -> list[S]:
        return [runner for runner in racing if len(runner.counted) < self.rounds]


def _grouped(racing: Iterable[S], key: Callable[[Place], Hashable]) -> list[list[S]]:
    groups: dict[Hashable, list[S]] = defaultdict(list)
    for runner in racing:
        groups[key(runner.place)].append(runner)
    return list(groups.values())


def _speed(runner: Standing) -> float:
    return runner.place.work / statistics.median(verdict.known(runner.counted))


def is_proven_behind(runner: Standing, leader: Standing) -> bool:
    return verdict.paired(leader.counted, runner.counted).high * runner.place.work < leader.place.work


@dataclass(frozen=True)
class UntilClear:
    """Everyone races for the span, for the sake of the figures. After it only undecided pairs go on, together, until
    they are decided or the allowance is spent."""

    margin: float
    most_rounds: int
    span_s: float
    allowance_s: float  # this race's share of the budget: the span, or more
    budget_s: float
    timeout_s: float
    fills_span: bool = False  # else it ends once every figure is within the margin
    insists: bool = False  # on a verdict even for a pair that is known to be close
    yardstick: Standing | None = None  # if given, a figure is precise only once its ratio to this one's is

    def staying(self, racing: Sequence[S], elapsed_s: float) -> list[S]:
        rounds = len(racing[0].counted)
        if rounds >= self.most_rounds:
            return []
        if rounds < FEWEST_ROUNDS:
            most_s = _FEWEST_OF_TIMEOUT * self.timeout_s * rounds / (rounds + 1)
            return [runner for runner in racing if runner.turns_s < most_s]
        outranked = self._outranked(racing, rounds, elapsed_s)
        pairs = self._undecided(racing, outranked)
        if elapsed_s >= self.allowance_s:
            in_overrun = elapsed_s < max(_OVERRUN * self.allowance_s, _OVERRUN_OF_BUDGET * self.budget_s)
            pairs, for_figures = pairs if in_overrun and rounds < MIN_PAIRS else [], []
        elif not (for_figures := self._for_figures([r for r in racing if r not in outranked], elapsed_s)):
            within_reach = min(self.most_rounds, math.ceil(rounds * self.allowance_s / elapsed_s))  # at this pace
            pairs = [(a, b) for a, b in pairs if self._is_worth_pursuing(a, b, within_reach)]
        wanted = {*for_figures, *(runner for pair in pairs for runner in pair)}
        return [runner for runner in racing if runner in wanted]

    def _outranked(self, racing: Sequence[S], rounds: int, elapsed_s: float) -> set[S]:
        """The sizes that have their point on the curve, and will not be the matrix's entry."""
        if rounds < MIN_PAIRS and elapsed_s < _CHOOSING_AT_MOST * self.span_s:
            return set()
        found: set[S] = set()
        for sizes in _grouped((r for r in racing if r.place.ladder is not None), lambda place: place.ladder):
            leader, *others = sorted(sizes, key=_speed, reverse=True)
            out_of_time = elapsed_s >= _CHOOSING * self.span_s
            found.update(runner for runner in others if out_of_time or is_proven_behind(runner, leader))
        return found

    def _undecided(self, racing: Sequence[S], outranked: set[S]) -> list[tuple[S, S]]:
        """Between frameworks only their best sizes need a verdict. Between two builds of one, every size does."""
        pairs = []
        for rivals in _grouped(racing, lambda place: place.contest):
            for a, b in combinations(rivals, 2):
                matters = a.place.framework == b.place.framework or not outranked & {a, b}
                if matters and not self._is_decided(a, b):
                    pairs.append((a, b))
        return pairs

    def _is_decided(self, a: Standing, b: Standing) -> bool:
        found = verdict.paired(a.counted, b.counted)
        if not found.rounds:  # an interval from so few is too wide for a gate
            return found.verdict(self.margin) != "unclear" and max(found.value, 1 / found.value) > _FAR_APART
        return found.verdict(self.margin) != "unclear"

    def _for_figures(self, racing: list[S], elapsed_s: float) -> list[S]:
        if elapsed_s >= self.span_s:
            return []
        all_turns_s = sum(runner.turns_s for runner in racing)

        def is_dear(runner: Standing) -> bool:
            others_s = (all_turns_s - runner.turns_s) / max(1, len(racing) - 1)
            share_s = self.span_s * min(1 / 2, _DEAR / len(racing))
            return len(racing) > 1 and runner.turns_s > max(_DEAR * others_s, share_s)

        cheap = [runner for runner in racing if not is_dear(runner)]
        is_done = not self.fills_span and elapsed_s >= _SHORTEST_SPAN_S and all(map(self._is_precise, cheap))
        return [] if is_done else cheap

    def _is_precise(self, runner: Standing) -> bool:
        times = verdict.known(runner.counted)
        _, low, high = verdict.median_interval(times)
        if self.yardstick:
            ratio = verdict.paired(runner.counted, self.yardstick.counted)
            if ratio.high / ratio.low > 1 + 4 * self.margin:
                return False
        return len(times) >= MIN_PAIRS and not runner.crowded and high / low <= 1 + 2 * self.margin

    def _is_worth_pursuing(self, a: Standing, b: Standing, within_reach: int) -> bool:
        found = verdict.paired(a.counted, b.counted)
        if self.insists or not found.rounds:
            return True
        is_close = found.verdict(2 * self.margin) == "tie" or found.high / found.low <= 1 + self.margin
        return not is_close and verdict.can_clear(a.counted, b.counted, self.margin, within_reach)
