"""Picks the fastest way to make one call. Every framework goes through the same search, and none changes precision."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from time import perf_counter

from .outcomes import NoSpeedError, RestartError
from .timing import SLOW_CALL_S, Loop

# A later variant must win by this much, so that noise does not make two like workers choose differently.
SWITCH = 0.95
ROUNDS = 5

Maker = Callable[[], Loop]


class Tuner:
    """Remembers how each variant did, so that one that was slow on small operands is never tried on large ones."""

    def __init__(self) -> None:
        self._rates: dict[tuple[str, str], float] = {}  # seconds per unit of work

    def search(self, family: str, work: float, makers: dict[str, Maker], allowance_s: float) -> Search:
        known = {name: self._rates[family, name] * work for name in makers if (family, name) in self._rates}
        order = sorted(makers, key=lambda name: known.get(name, float("inf"))) if known else list(makers)
        search = Search(makers)
        deadline = perf_counter() + allowance_s
        for name in order:
            best = min((loop.call_s for loop in search.loops.values()), default=None)
            # The first to work is always tried. A rival must be affordable, and not have lost badly before.
            if best is None or (
                perf_counter() + 3 * known.get(name, best) < deadline
                and (name not in known or known[name] < max(2 * min(known.values()), SLOW_CALL_S / 5))
            ):
                search.admit(name)
        search.race(deadline)
        self._rates.update({(family, name): seconds / work for name, seconds in search.seconds.items()})
        return search


class Search:
    def __init__(self, makers: dict[str, Maker]) -> None:
        self.makers = makers
        self.loops: dict[str, Loop] = {}
        self.seconds: dict[str, float] = {}
        self.errors: dict[str, Exception] = {}

    def admit(self, name: str) -> None:
        try:
            loop = self.makers[name]()
            if loop.first_call_s < 2:  # beyond that a call is too dear to repeat, or it compiled and warm-up will tell
                loop.sample()
            self.loops[name] = loop
        except RestartError:
            raise
        except Exception as error:  # a variant that a framework refuses leaves the others in the race
            self.errors[name] = error

    def race(self, deadline: float) -> None:
        samples = {name: [loop.call_s] for name, loop in self.loops.items()}
        for _ in range(ROUNDS):
            best = min((min(seen) for seen in samples.values()), default=0)
            close = [name for name, seen in samples.items() if min(seen) < 1.6 * best or min(seen) < 1e-3]
            if len(close) < 2 or (best > 1e-3 and perf_counter() + best * len(close) > deadline):
                break
            for name in close:
                samples[name].append(self.loops[name].sample())
        self.seconds = {name: statistics.median_low(seen[1:] or seen) for name, seen in samples.items()}

    def winner(self, prove: Callable[[Loop], object]) -> tuple[str, Loop]:
        """The fastest variant. If it fails its proof, so does the cell: a slower one is never put in its place."""
        if not self.loops:
            errors = [self.errors[name] for name in self.makers if name in self.errors]
            raise next((error for error in errors if not isinstance(error, NoSpeedError)), errors[0])
        ranked = [name for name in self.makers if name in self.loops]
        best = ranked[0]
        for name in ranked[1:]:
            if self.seconds[name] < SWITCH * self.seconds[best]:
                best = name
        loop = self.loops[best]
        self.loops.clear()
        prove(loop)
        return best, loop
