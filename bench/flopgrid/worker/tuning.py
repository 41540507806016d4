"""Picks the fastest way to make one call. Every framework goes through the same search, and none changes precision."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from time import perf_counter

from .outcomes import NoSpeedError, RestartError
from .timing import SLOW_CALL_S, Loop

ROUNDS = 7

Maker = Callable[[], Loop]


def _beats(challenger: list[float], holder: list[float]) -> bool:
    """A later variant must win clearly, so that noise does not make two like workers choose differently: by 5%, and
    in every round but one. Where there was time for only a few rounds, by 15%."""
    ratios = sorted(new / old for new, old in zip(challenger, holder))  # noqa: B905
    if len(ratios) < 5:
        return statistics.median(challenger) < 0.85 * statistics.median(holder)
    return statistics.median(ratios) < 0.95 and ratios[-2] < 0.98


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
                compile_s = search.admit(name)
                if name in search.loops and search.loops[name].call_s > 1e-3:  # large enough to be worth compiling for
                    deadline += compile_s
        search.race(deadline)
        self._rates.update({(family, name): seconds / work for name, seconds in search.seconds.items()})
        return search


class Search:
    def __init__(self, makers: dict[str, Maker]) -> None:
        self.makers = makers
        self.loops: dict[str, Loop] = {}
        self.seconds: dict[str, float] = {}
        self.samples: dict[str, list[float]] = {}
        self.errors: dict[str, Exception] = {}
        self.compile_s = 0.0

    def admit(self, name: str) -> float:
        """Make the first calls. Returns the time that went on compiling."""
        try:
            loop = self.makers[name]()
            # A long first call on a CPU is the kernel's own time, and too dear to repeat; elsewhere it is a compiler's.
            if loop.first_call_s < 2 or not name.startswith("eager") or loop.backend.config.device != "cpu":
                loop.sample()
        except RestartError:
            raise
        except Exception as error:  # a variant that a framework refuses leaves the others in the race
            self.errors[name] = error
            return 0
        self.loops[name] = loop
        compile_s = max(0.0, loop.first_call_s - loop.call_s)
        self.compile_s += compile_s
        return compile_s

    def race(self, deadline: float) -> None:
        samples = self.samples = {name: [loop.call_s] for name, loop in self.loops.items()}
        for number in range(ROUNDS):
            best = min((min(seen) for seen in samples.values()), default=0)
            close = [name for name, seen in samples.items() if min(seen) < 1.6 * best or min(seen) < 1e-3]
            if len(close) < 2 or (best > 1e-3 and perf_counter() + best * len(close) > deadline):
                break
            for name in close[:: -1 if number % 2 else 1]:  # or each would always inherit the same one's caches
                samples[name].append(self.loops[name].sample())
        self.seconds = {name: statistics.median_low(seen[1:] or seen) for name, seen in samples.items()}

    def facts(self, winner: str) -> dict[str, object]:
        trials = self.seconds if len(self.seconds) > 1 else {}
        return {"variant": winner, "trials": trials, "compiling_s": self.compile_s}

    def winner(self, prove: Callable[[Loop], object]) -> tuple[str, Loop]:
        """The fastest variant. If it fails its proof, so does the cell: a slower one is never put in its place."""
        if not self.loops:
            errors = [self.errors[name] for name in self.makers if name in self.errors]
            raise next((error for error in errors if not isinstance(error, NoSpeedError)), errors[0])
        ranked = [name for name in self.makers if name in self.loops]
        best = ranked[0]
        for name in ranked[1:]:
            if _beats(self.samples[name], self.samples[best]):
                best = name
        loop = self.loops[best]
        self.loops.clear()
        prove(loop)
        return best, loop
