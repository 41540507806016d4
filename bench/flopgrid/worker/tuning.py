"""Picks the fastest way to make one call. Every framework goes through the same search, and none changes precision."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter

from flopgrid.model.messages import Prepare, Tuning, kernel_of
from flopgrid.model.outcomes import NoSpeedError, RestartError, one_line

from .backends import says_out_of_memory
from .timing import SLOW_CALL_S, Loop

# A duel is pairs of samples, back to back so that both share their noise. It ends when the challenger is this many
# pairs ahead or behind.
AHEAD, BEHIND, MOST_PAIRS = 4, 2, 12
# The challenger's time over the holder's: to take one pair, to take the duel, and to take it on too few pairs.
PAIR, DUEL, HASTY = 0.97, 0.95, 0.85
ROUT = 3  # noise does not make one slow call this many times longer than another
SHORT_CALL_S, LONG_FIRST_CALL_S = 1e-3, 2
TINY_CALL_S = 1e-4  # a trick's own line of Python shows in a call this short, so there the plain call starts as holder
_CALLS_TO_TRY = 3
_OVERHEAD_SLACK = 2  # a real call has more to do around its arithmetic than an empty one, and both are noisy

Maker = Callable[[], Loop]
Announce = Callable[[str], None]  # tells the host which variant's first calls are being made; "" when they are over


@dataclass(frozen=True)
class Seen:
    """A variant's best call, the last time that it was tried."""

    work: float
    call_s: float

    def scaled_s(self, work: float) -> float:
        """A call with that much work, if all of this one was arithmetic."""
        return self.call_s * work / self.work

    def least_s(self, work: float, empty_call_s: float) -> float:
        """The same, if as much as may be was the cost of the call itself, which does not grow."""
        overhead_s = min(self.call_s, _OVERHEAD_SLACK * empty_call_s)
        return overhead_s + (self.call_s - overhead_s) * work / self.work


class Tuner:
    """Remembers how each variant did, so that one whose arithmetic was slow on small operands is never tried on large
    ones. One whose call is costly gets another chance."""

    def __init__(self, on_host: bool = True, announce: Announce = lambda name: None) -> None:
        self._on_host = on_host
        self._announce = announce
        self._seen: dict[tuple[str, str], Seen] = {}  # by family and variant
        self._first_calls: dict[Prepare, dict[str, float]] = {}  # a case that is built again finds its code compiled

    def search(
        self,
        family: str,
        work: float,
        makers: dict[str, Maker],
        order: Prepare,
        empty_call_s: Callable[[str], float | None] = lambda name: None,
    ) -> Search:
        """`empty_call_s` gives what a variant's call costs with next to nothing to compute."""
        first_calls = self._first_calls.setdefault(
            replace(order, favourite="", variant="", slot=0, seed=0, allowance_s=0, pilot=False, avoid=()), {}
        )
        makers = {name: maker for name, maker in makers.items() if kernel_of(name) not in order.avoid}
        if not makers:
            raise NoSpeedError("failed", "every way of making this call has crashed")
        if order.variant in makers:
            makers = {order.variant: makers[order.variant]}
        search = Search(makers, first_calls, self._announce, self._on_host)
        seen = {name: self._seen[family, name] for name in makers if (family, name) in self._seen}
        scaled = {name: its.scaled_s(work) for name, its in seen.items()}
        if order.favourite in scaled:  # there may be time for one variant only
            scaled[order.favourite] *= HASTY
        hopeless_s = max(ROUT * min(scaled.values(), default=0), SLOW_CALL_S / 5)
        deadline = perf_counter() + order.allowance_s

        def is_worth_trying(name: str) -> bool:
            """A rival must be affordable, and not have lost badly before."""
            best_s = min(loop.call_s for loop in search.loops.values())
            affordable_s = (deadline - perf_counter()) / _CALLS_TO_TRY
            if name not in seen or best_s >= affordable_s:
                return best_s < affordable_s
            most_s = min(hopeless_s, affordable_s)
            return scaled[name] < most_s or seen[name].least_s(work, empty_call_s(name) or 0) < most_s

        for name in sorted(makers, key=lambda name: (scaled.get(name, math.inf), name != order.favourite)):
            if not search.loops or is_worth_trying(name):
                deadline += search.admit(name)
        search.choose(deadline, order.favourite)
        self._seen.update({(family, name): Seen(work, min(times)) for name, times in search.samples.items()})
        return search


class Search:
    """One variant holds the title until another beats it clearly."""

    def __init__(
        self, makers: dict[str, Maker], first_calls: dict[str, float], announce: Announce, on_host: bool
    ) -> None:
        self.announce = announce
        self.on_host = on_host
        self.makers = makers
        self.first_calls = first_calls
        self.loops: dict[str, Loop] = {}
        self.samples: dict[str, list[float]] = {}
        self.errors: dict[str, Exception] = {}
        self.holder = ""
        self.compile_s = 0.0

    def admit(self, name: str) -> float:
        """Make the first calls. Returns the time that the search is not charged: placing operands, and compiling."""
        start = perf_counter()
        self.announce(name)
        try:
            loop = self.makers[name]()
            made_s = perf_counter() - start
            # A long first call on a CPU is the kernel's own time, and too dear to repeat; elsewhere it is a compiler's.
            if loop.first_call_s < LONG_FIRST_CALL_S or not name.startswith("eager") or not self.on_host:
                loop.fill_batch()
        except RestartError:
            raise
        except Exception as error:  # a variant that a framework refuses leaves the others in the race
            if not self.on_host and not isinstance(error, NoSpeedError) and not says_out_of_memory(error):
                raise  # but it may have spoilt the device's context, so the host carries on in a new process
            self.errors[name] = error
            self.announce("")
            return 0
        self.announce("")
        self.loops[name], self.samples[name] = loop, [loop.call_s]
        setup_s = max(0.0, made_s - loop.call_s * loop.calls_in_one)
        self.compile_s += max(0.0, loop.first_call_s - loop.call_s) if self.on_host else setup_s
        loop.first_call_s = self.first_calls.setdefault(name, loop.first_call_s)
        # On a CPU the budget pays for short compilations, and a short call is not worth many of them.
        return 0 if self.on_host and loop.call_s <= SHORT_CALL_S else setup_s

    def choose(self, deadline: float, favourite: str) -> None:
        if not self.loops:
            return
        tiny = min(loop.call_s for loop in self.loops.values()) < TINY_CALL_S
        working = (name for name in self.makers if name in self.loops)
        self.holder, *challengers = sorted(working, key=lambda name: (name != favourite, tiny and "+" in name))
        for name in sorted(challengers, key=lambda name: self.samples[name][0]):  # time may run out on the last
            if self._beats_holder(name, deadline):
                self.holder = name

    def _sample(self, name: str) -> float:
        self.samples[name].append(self.loops[name].sample())
        return self.samples[name][-1]

    def _beats_holder(self, name: str, deadline: float) -> bool:
        new, old = min(self.samples[name]), min(self.samples[self.holder])
        longer = max(new, old)
        if longer > max(SLOW_CALL_S, ROUT * min(new, old)):
            return new < old
        ratios: list[float] = []
        lead = 0
        while -BEHIND < lead < AHEAD and len(ratios) < MOST_PAIRS:
            if longer > SHORT_CALL_S and perf_counter() + new + old > deadline:
                break
            ratios.append(self._sample(name) / self._sample(self.holder))
            lead += 1 if ratios[-1] < PAIR else -1
        if len(ratios) >= AHEAD:
            return lead > 0 and statistics.median(ratios) < DUEL
        return lead >= 0 and min(self.samples[name]) < HASTY * min(self.samples[self.holder])

    def outcome(self) -> Tuning:
        trials = {name: statistics.median_low(seen[1:] or seen) for name, seen in self.samples.items()}
        dropped = {name: one_line(error) for name, error in self.errors.items()}
        return Tuning(self.holder, trials if len(trials) > 1 else {}, self.compile_s, dropped)

    def winner(self) -> tuple[str, Loop]:
        """The fastest variant. The others are let go: if it fails its proof, none is put in its place."""
        if not self.loops:
            errors = [self.errors[name] for name in self.makers if name in self.errors]
            raise next((error for error in errors if not isinstance(error, NoSpeedError)), errors[0])
        loop = self.loops[self.holder]
        self.loops.clear()
        return self.holder, loop
