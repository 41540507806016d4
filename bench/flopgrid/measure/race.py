"""The one loop in which things take turns. A runner may be a worker with a case, or any other timed thing."""

from __future__ import annotations

import random
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from flopgrid.stats.stopping import Place, StoppingRule
from flopgrid.stats.verdict import Times

Order = list[list[int]]  # for each round, the indices of the runners that took it, in the order of their turns


class Runner(ABC):
    def __init__(self, reference: bool = False) -> None:
        self.reference = reference  # it takes every round that is run, gets no verdict, and keeps nobody racing
        self.place = Place()
        self.times: list[float] = []  # seconds for one call, by round
        self.turns_s = 0.0

    @property
    def counted(self) -> Times:
        return self.times

    @property
    def crowded(self) -> bool:
        return False

    @abstractmethod
    def take_turn(self) -> float | None:
        """Seconds for one call, or None if the runner is out of the race."""


R = TypeVar("R", bound=Runner)


def _shuffled(racing: list[R], shuffler: random.Random) -> list[R]:
    """Precisions in a random order, then each one's cases, then each case's rivals: those stay close in time."""
    lots: dict[tuple[Hashable, ...], float] = defaultdict(shuffler.random)

    def lot(runner: Runner) -> tuple[float, float, float]:
        place = runner.place
        return lots[place.precision,], lots[place.precision, place.contest], shuffler.random()

    return sorted(racing, key=lot)


def take_rounds(
    runners: Sequence[R],
    rule: StoppingRule,
    shuffler: random.Random,
    clock: Callable[[], float] = time.perf_counter,
    between: Callable[[Order, list[R]], None] = lambda order, racing: None,
) -> Order:
    """Shuffled rounds, until the rule wants no more of anyone. A runner that drops out leaves the others racing.
    `between` is called between two rounds, with those who will take the next."""
    racing, order, start = list(runners), list[list[int]](), clock()
    indices = {runner: index for index, runner in enumerate(runners)}
    while any(not runner.reference for runner in racing):
        if order:
            between(order, racing)
        racing = [runner for runner in _shuffled(racing, shuffler) if _timed_turn(runner, clock)]
        order.append([indices[runner] for runner in racing])
        contenders = [runner for runner in racing if not runner.reference]
        staying = rule.staying(contenders, clock() - start) if contenders else []
        racing = staying + [runner for runner in racing if runner.reference]
    return order


def _timed_turn(runner: Runner, clock: Callable[[], float]) -> bool:
    start = clock()
    seconds = runner.take_turn()
    if seconds is None:
        return False
    runner.times.append(seconds)
    runner.turns_s += clock() - start
    return True
