"""Follows one call of one cell from its preparation to its last check, by sending requests to its worker.

A cell is one contender's outcome for one case. Its plain call is the usual way to write the operation, and its
alternatives are other ways. The scheduler has the calls of a race take one timed turn each in every round. A pass is a
series of rounds in one set of worker processes. A round is proven once the same process has passed a later check of its
result. It is crowded if other work took some of the CPU's cores.
"""

from __future__ import annotations

import contextlib
import math
import random
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from flopgrid.devices import limits
from flopgrid.measure import awake_clock, pilot
from flopgrid.measure.client import Client
from flopgrid.measure.groups import YARDSTICK_CELL, PlannedCell
from flopgrid.measure.interleave import Runner
from flopgrid.measure.neighbours import Neighbours, TakenTurn
from flopgrid.model.messages import SAMPLE_S, Finish, Finished, Prepared, Release, Stage, Timed, Turn
from flopgrid.model.outcomes import FAULTS, NoSpeedError, TooSlowError, WrongResultError
from flopgrid.stats import crowding, verdict
from flopgrid.stats.verdict import Times
from flopgrid.store.records import Clock

# One request makes at most this many calls. If they would all fit in the timeout, a worker that is silent has hung.
_CALLS_IN_A_REQUEST = 100


class Measurement(Runner):
    """Holds a plain call, one of its alternatives, or the yardstick, with all the turns that it has taken.

    A failure is kept in `problem`, and is not raised. Apart from `turns_s`, only its own methods change it.
    """

    alternative_to: Measurement | None  # For an alternative, the plain call that it may replace.

    def __init__(self, client: Client, planned: PlannedCell, alternative_to: Measurement | None = None) -> None:
        self.client = client
        self.planned = planned
        self.case = planned.case
        self.variant = planned.variant
        self.alternative_to = alternative_to
        self.reference = planned is YARDSTICK_CELL
        self.brief = planned.brief
        self.contest = planned.contest
        self.precision = planned.case.operation.precision
        self.alternatives: list[Measurement] = []
        self.prepared: Prepared | None = None
        self.finished: Finished | None = None  # The reply to its last check.
        self.problem: NoSpeedError | None = planned.gap
        self.clock: Clock = "host"
        self.preparing_s = 0.0
        self.turns: list[TakenTurn | None] = []  # One for each round of its race, or None where it has no turn.
        self._pass_number = 0
        self._joined_at_round = 0
        self._proven_rounds = 0  # How many rounds came before its last check.
        self._expected_s = 0.0  # The time of one call, as far as that is known.
        self._neighbours = Neighbours()
        self._turn_seeds = random.Random(f"{client.spec.seed} {client.name} {self.case.title} {self.variant}")
        self._slot = client.new_slot()  # The number under which the worker holds its operands.
        self._held_in: int | None = None  # The generation of the client's process that has its operands.
        self._is_checked = True  # Whether that process has checked its first result.

    @property
    def plain_call(self) -> Measurement:
        """The call that it is an alternative to, or itself if it is no alternative."""
        return self.alternative_to or self

    # Preparing

    @contextlib.contextmanager
    def _may_fail(self) -> Iterator[None]:
        """Keep a failure of the enclosed requests as its `problem`, and discard the rounds that are not proven."""
        try:
            yield
        except NoSpeedError as problem:
            timeout_s = self.client.spec.timeout
            timed_out = problem.cause == "timeout" and problem.status == "failed"
            if timed_out and pilot.is_too_slow(self._expected_s, timeout_s, calls=_CALLS_IN_A_REQUEST):
                self.problem = TooSlowError(f"no answer within the timeout of {timeout_s:g} s")
            else:
                self.problem = problem
            self._void_unproven()

    def stage(self) -> None:
        """Have the worker do the CPU's share of `prepare` ahead of it, which several workers can do at once."""
        if not self.problem:
            with self._may_fail():
                request = self.client.prepare_request(self.case, self.variant, self._slot)
                self.client.ask(Stage(vars(request), self.planned.alternatives))

    def _build(self) -> None:
        request = self.client.prepare_request(self.case, self.variant, self._slot)
        prepared = self.client.prepare(replace(request, is_repeat=self.has_figure))
        self._held_in = self.client.generation
        self._expected_s = prepared.call_s
        self._is_checked = prepared.is_checked
        self.prepared = self.prepared or prepared  # Keep the first: a second build finds its code compiled.

    def prepare(self) -> None:
        """Build the call and warm it up. A plain call then knows its alternatives."""
        if self.problem:
            return
        with self._may_fail():
            if self.alternative_to and (reason := self.client.crashed.get((self.precision, self.variant))):
                raise NoSpeedError("failed", reason)
            if not self.prepared:
                self._expected_s = pilot.call_s(self.client, self.case, self.variant)
                pilot.refuse_if_too_slow(self._expected_s, self.client.spec.timeout)
            start = awake_clock.now()
            self._build()
            self.preparing_s = awake_clock.now() - start
        if self.prepared and self.planned.alternatives and not self.alternatives:
            names = self.prepared.facts.alternatives
            self.alternatives = [
                Measurement(self.client, replace(self.planned, variant=name), alternative_to=self) for name in names
            ]

    def check_first_result(self) -> None:
        """Check the first result, if building the call did not.

        An alternative that has failed is noted, so that it is not tried again in this precision.
        """
        if not self._is_checked:
            start = awake_clock.now()
            self.check(keep=True)
            self.preparing_s += awake_clock.now() - start
        if self.alternative_to and self.problem and self.problem.status == "failed":
            self.client.crashed[self.precision, self.variant] = self.problem.reason

    def take_full_turns(self) -> None:
        self.brief = False

    def join(self, pass_number: int, rounds_so_far: int, clock: Clock, neighbours: Neighbours) -> None:
        """Get ready for the next rounds of its race."""
        self.turns += [None] * (rounds_so_far - len(self.turns))
        self._pass_number = pass_number
        self._joined_at_round = rounds_so_far
        self.clock = clock
        self._neighbours = neighbours
        self.turns_s = 0.0

    # Taking turns

    @property
    def is_entry(self) -> bool:
        """Whether it is the plain call of a cell."""
        return not self.alternative_to and not self.reference

    @property
    def can_race(self) -> bool:
        return not (self.problem or (self.alternative_to and self.alternative_to.problem))

    @property
    def _is_held(self) -> bool:
        """Whether the process that has its operands is still the client's current one."""
        return self._held_in == self.client.generation

    def _void_unproven(self) -> None:
        """Discard the rounds since its last check. A check proves only the rounds of the process that made it."""
        self.turns[self._proven_rounds :] = [None] * (len(self.turns) - self._proven_rounds)

    @property
    def _samples_in_a_turn(self) -> int:
        """How many samples one turn takes. Calls that are longer than a sample need fewer to span the same time."""
        most = 1 if self.brief or self.alternative_to else self.client.plan.kind.traits.samples
        return min(most, math.ceil(most * SAMPLE_S / max(SAMPLE_S, self._expected_s)))

    def sample(self) -> TakenTurn | None:
        """Take a turn and return it without recording it. Return None if the measurement has a problem."""
        if not self.can_race:
            return None
        with self._may_fail():
            if not self._is_held:  # Another cell took the process down.
                self._void_unproven()
                self._build()
            start = awake_clock.now()
            timed = self.client.ask(Turn(self._samples_in_a_turn, self._slot, self._turn_seeds.getrandbits(62)))
            if min(timed.samples + timed.events) <= 0:
                raise WrongResultError("a time of zero is far above this hardware's peak, so the timing is at fault")
            self.turns_s += awake_clock.now() - start
            assert self.client.environment is not None
            return self._neighbours.noted(timed, self.client.environment)
        return None

    def take_turn(self) -> bool:
        if turn := self.sample():
            turn.pass_number = self._pass_number
            self.turns.append(turn)
        return turn is not None

    def watch_for_crowding(self) -> None:
        """Take unrecorded turns until it is known whether the recorded ones were crowded.

        Other work shows only over some time, so a few short rounds are not enough to tell.
        """
        while self._can_be_crowded and any(turn and not turn.is_judged for turn in self.turns) and self.sample():
            pass

    # Checking

    def check(self, keep: bool) -> None:
        """Check the last timed result and the speed. Unless told to `keep` them, free the operands."""
        if not self._is_held:
            self._void_unproven()
        elif not self.can_race:
            self._void_unproven()
            self._held_in = None
            with contextlib.suppress(NoSpeedError):
                self.client.ask(Release(self._slot))
        else:
            with self._may_fail():
                finished = self.client.ask(Finish(self._slot, keep))
                if not keep:
                    self._held_in = None
                self._require_possible_speed()
                self.finished = finished
                self._proven_rounds = len(self.turns)

    def _require_possible_speed(self) -> None:
        """Raise WrongResultError if the measured speed is more than the hardware can reach."""
        plan = self.client.plan
        operation = self.case.operation
        times = verdict.known(self.counted)
        ceiling = limits.ceiling(plan.device, operation.precision, plan.threads) if operation.flops else None
        if not times or not ceiling:
            return
        gflops = operation.flops / statistics.median(times) / 1e9
        if gflops > ceiling * operation.devices:
            raise WrongResultError(
                f"{gflops:,.0f} GFLOP/s is far above this hardware's peak, so the timing is at fault"
            )

    # What it has found

    @property
    def taken(self) -> int:
        """How many rounds it has taken since it last joined."""
        return sum(turn is not None for turn in self.turns[self._joined_at_round :])

    @property
    def rounds(self) -> int:
        """How many rounds it has, in all its passes."""
        return sum(turn is not None for turn in self.turns)

    @property
    def pass_s(self) -> float:
        """The seconds that it costs to build the call again and give it one turn."""
        return self.preparing_s + self.turns_s / max(1, self.taken)

    @property
    def work(self) -> float:
        return self.case.operation.work

    def has_figure_in(self, pass_number: int) -> bool:
        return any(turn and turn.pass_number == pass_number for turn in self.turns[: self._proven_rounds])

    @property
    def has_figure(self) -> bool:
        """Whether it has proven rounds that nothing calls into doubt. A later timeout or lack of memory does not."""
        return any(self.turns[: self._proven_rounds]) and not (self.problem and self.problem.status in FAULTS)

    @cached_property
    def _can_be_crowded(self) -> bool:
        """Whether its turns are watched for other work that takes their cores.

        Only a CPU's speed depends on those. Work on logical devices is exempt, since it starts threads beyond any
        count.
        """
        return self.client.plan.kind.traits.is_cpu and not self.case.operation.rules.spreads

    def is_crowded(self, turn: TakenTurn) -> bool:
        return self._can_be_crowded and crowding.is_crowded(turn.other_cores, self.client.plan.threads)

    @property
    def crowded(self) -> bool:
        """Whether too few of its turns were free of other work to give a figure by themselves."""
        turns = list(filter(None, self.turns))
        clean = sum(not self.is_crowded(turn) for turn in turns)
        return not crowding.are_enough(clean, len(turns))

    @property
    def counted_turns(self) -> list[TakenTurn | None]:
        """Its turn in each round, or None. Crowded turns do not count, unless there is little else."""
        if self.crowded:
            return self.turns
        return [turn if turn and not self.is_crowded(turn) else None for turn in self.turns]

    def samples(self, timed: Timed) -> list[float]:
        """Return a turn's samples by the clock that its race uses."""
        return timed.events if self.clock == "device" else timed.samples

    @property
    def counted(self) -> Times:
        """The seconds for one call in each round, or None for a round that does not count."""
        return [statistics.fmean(self.samples(turn.timed)) if turn else None for turn in self.counted_turns]

    @property
    def passes(self) -> Times:
        """Seconds for one call in each pass: the time of its counted samples, over the calls that they made."""
        seconds = [0.0] * (self._pass_number + 1)
        calls = [0] * (self._pass_number + 1)
        for turn in filter(None, self.counted_turns):
            samples = self.samples(turn.timed)
            seconds[turn.pass_number] += turn.timed.calls * sum(samples)
            calls[turn.pass_number] += turn.timed.calls * len(samples)
        return [total_s / count if count else None for total_s, count in zip(seconds, calls, strict=True)]
