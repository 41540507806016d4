"""Takes one device through its plan. For each group of cells: prepare, take rounds, check, save."""

from __future__ import annotations

import contextlib
import random
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest

from flopgrid.measure import awake, cells, side_by_side, yardstick
from flopgrid.measure.cells import Location
from flopgrid.measure.client import Client
from flopgrid.measure.duration import fewest_rounds, fewest_rounds_s, span_s
from flopgrid.measure.groups import YARDSTICK_CELL, Group, Key, PlannedCell, split
from flopgrid.measure.interleave import take_rounds
from flopgrid.measure.measurement import Measurement
from flopgrid.measure.neighbours import Neighbours
from flopgrid.measure.plan import DevicePlan
from flopgrid.measure.progress import Progress
from flopgrid.model.outcomes import NoSpeedError
from flopgrid.stats.stopping import UntilClear, is_promising, narrow_losers
from flopgrid.stats.verdict import known
from flopgrid.store.records import Cell, Clock, Race, RaceEntry
from flopgrid.store.write import RunWriter

# Rounds are checked and saved as they go: soon at first, and then ever more seldom, since that takes time.
_FIRST_SAVE_S, _LONGEST_UNSAVED_S = 5.0, 120.0
_ROUNDS_OVER_CHECKS = 5  # rounds are saved only once they have taken this many times as long as their first checks
_MOST_PROCESSES = 3  # for one cell. Where one process in six is unlucky, three in a row are one in two hundred
_HEAT_S = 3.0  # a card that was idle takes about this long to warm up


@dataclass
class _RaceSoFar:
    group: Group
    measurements: list[Measurement] = field(default_factory=list)
    order: list[list[int]] = field(default_factory=list)  # for each round, the indices of those that took it
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    checking_s: float = 0  # that the first results took

    @property
    def clock(self) -> Clock:
        """One kind for all."""
        return "device" if all(its.prepared.has_events for its in self.measurements if its.prepared) else "host"


def _batches(plains: list[Measurement], at_once: int) -> Iterator[list[Measurement]]:
    """No two of a batch have the same worker."""
    for row in zip_longest(*split(plains, lambda its: its.client)):
        batch = list(filter(None, row))
        yield from (batch[start : start + at_once] for start in range(0, len(batch), at_once))


def _for_each(measurements: Iterable[Measurement], do: Callable[[Measurement], object], at_once: int) -> None:
    """Work that times nothing, by that many workers side by side."""

    def in_order(own: list[Measurement]) -> None:
        for measurement in own:
            do(measurement)

    jobs = [partial(in_order, own) for own in split(measurements, lambda its: its.client)]
    for start in range(0, len(jobs), at_once):
        side_by_side.run(jobs[start : start + at_once])


class Scheduler:
    def __init__(
        self,
        plan: DevicePlan,
        location: Location,
        clients: Iterable[Client],
        writer: RunWriter,
        progress: Progress,
        done: Iterable[Cell] = (),
    ) -> None:
        """`clients` are those with work to do, and the yardstick's. `done` is from an interrupted run."""
        self.plan = plan
        self.spec = plan.spec
        self.location = location
        self.clients = {client.name: client for client in clients}
        self.writer = writer
        self.progress = progress
        self.saved: dict[Key, Cell] = {(cell.contender, cell.case): cell for cell in done}
        self._shuffler = random.Random(self.spec.seed)

    def steps(self, to_do: list[PlannedCell], budget_s: float | None = None) -> Iterator[None]:
        """Pauses before and after each group's rounds, so that several cards can take theirs at the same time."""
        groups, left_s = self.plan.groups(to_do), budget_s or self.spec.budget
        races = {group: _RaceSoFar(group) for group in groups}
        for index, group in enumerate(groups):
            race, later = races[group], groups[index + 1 :]
            share_s = max(0.0, left_s) * len(group.cells) / sum(len(its.cells) for its in (group, *later))
            starting_s = self._start_workers(group)
            race.measurements = race.measurements or [
                Measurement(self.clients[cell.contender.name], cell) for cell in self._cells(group)
            ]
            racing = self._prepare(race, [its for its in race.measurements if not its.plain])
            yield
            spent_s = min(sum(measurement.preparing_s for measurement in racing), share_s / 2)
            spent_s += self._race(race, racing, share_s - spent_s)
            left_s -= spent_s + self._confirm_narrow_losses(race, share_s - spent_s, starting_s)
            self._save(race, is_over=group not in later)
            self._judge_training(group, later)
            if group not in later:
                self.progress.finished([self.saved[cell.key] for cell in group.cells])
                del races[group]
            yield

    def _cells(self, group: Group) -> list[PlannedCell]:
        """With the yardstick's, if it could be installed."""
        has_yardstick = group.yardstick and yardstick.YARDSTICK.name in self.clients
        return [*group.cells, YARDSTICK_CELL] if has_yardstick else group.cells

    def _start_workers(self, group: Group) -> float:
        """Side by side. Where only one can live, the others end first. Gives the seconds that it took."""
        start = awake.now()
        needed = [self.clients[name] for name in dict.fromkeys(cell.contender.name for cell in self._cells(group))]
        self._end_workers(
            client
            for client in self.clients.values()
            if group.new_workers
            or (client not in needed and (self.plan.in_passes or client.name == yardstick.YARDSTICK.name))
        )
        self.progress.now("starting workers")
        for client in needed:
            client.launch()
        for client in needed:
            with contextlib.suppress(NoSpeedError):  # its cells will give the reason
                client.ready()
        return awake.now() - start

    @staticmethod
    def _end_workers(clients: Iterable[Client]) -> None:
        for client in clients:
            client.close()

    def _prepare(self, race: _RaceSoFar, plains: list[Measurement]) -> list[Measurement]:
        """Builds and checks every call, and saves the cells that end there. Gives the calls that can take turns."""
        racing, at_once = [], race.group.at_once
        for batch in _batches(plains, at_once):
            self.progress.now(f"preparing {', '.join(plain.client.name for plain in batch)} {batch[0].case.title}")
            if len(batch) > 1:
                _for_each(batch, Measurement.stage, at_once)
            # One at a time: a warm-up times calls, and so does a compiler that picks the fastest of its kernels.
            built = [call for plain in batch for call in self._build(race, plain)]
            start = awake.now()
            _for_each(built, Measurement.check_first_result, at_once)
            race.checking_s += awake.now() - start
            self._keep(
                [
                    cells.gap_cell(self.location, it)
                    for it in batch
                    if it.problem and not (it.has_figure or it.reference)
                ]
            )
            racing += built
        for reference in [its for its in racing if its.reference]:
            if reference.prepared and reference.prepared.call_s > yardstick.LONGEST_CALL_S:
                reference.check(keep=False)
                racing.remove(reference)
        return [its for its in racing if not (its.problem or (its.plain and its.plain.problem))]

    @staticmethod
    def _build(race: _RaceSoFar, plain: Measurement) -> list[Measurement]:
        """A plain call, and then its alternatives."""
        plain.prepare()
        race.measurements += [its for its in plain.alternatives if its not in race.measurements]
        promising = [] if plain.problem else list(filter(is_promising, plain.alternatives))
        for alternative in promising:
            alternative.prepare()
        return [plain, *promising]

    def _race(self, race: _RaceSoFar, racing: list[Measurement], allowance_s: float, repeats: int = 0) -> float:
        """Rounds, and then the checks that prove them. Gives the seconds that the rounds took.

        `repeats` is how many rounds to take where a verdict is being confirmed. With more, the new processes
        would outvote the old."""
        spent_s, spec, release = 0.0, self.spec, partial(Measurement.check, keep=False)
        while entries := [its for its in racing if not its.plain and not its.reference]:
            rule = UntilClear(
                margin=spec.margin,
                most_rounds=spec.rounds,
                span_s=span_s([its.planned for its in entries], race.group.yardstick, spec.budget),
                allowance_s=0 if repeats else allowance_s - spent_s,
                fewest_rounds=repeats or fewest_rounds(self.plan, race.group),
                insists=spec.budget_named,
            )
            spent_s += self._take_rounds(race, racing, rule)
            self.progress.now("checking the results")
            for measurement in racing:
                measurement.watch_for_crowding()
            _for_each(racing, release, race.group.at_once)
            # A crash takes the unchecked rounds of the worker's other cells with it. Those left with none go again.
            again = [its for its in entries if not its.problem and not its.has_figure]
            racing = [
                its for its in racing if not its.problem and (its in again or its.plain in again or its.reference)
            ]
        _for_each(racing, release, race.group.at_once)
        return spent_s

    def _confirm_narrow_losses(self, race: _RaceSoFar, allowance_s: float, starting_s: float) -> float:
        """On a CPU, one process can be several percent slower than its twin for all its life. No number of rounds
        tells that from a slower framework, but another process does. So a contest with a narrow loss takes as many
        rounds again in new ones: no process then has enough of them to decide. Gives the seconds that it took."""
        spent_s = 0.0
        for _ in range(_MOST_PROCESSES - 1):
            if any(its.problem and its.problem.status != "unsupported" for its in race.measurements):
                break  # a hang would be waited for again
            plains = [its for its in race.measurements if its.has_figure and not its.plain]
            entries = [its for its in plains if not its.reference and its.client.plan.kind.traits.is_host]
            losers = list(narrow_losers(entries, self.spec.margin))
            again = [its for its in plains if its.reference or its.contest in {loser.contest for loser in losers}]
            rounds = max((len(known(loser.counted)) for loser in losers), default=0)
            if not losers or spent_s + starting_s + rounds * sum(its.turn_s for its in again) > allowance_s:
                break
            clients = dict.fromkeys(its.client for its in again if not its.reference)
            self._save(race, is_over=False)
            self.progress.say("The lead is narrow: more rounds, in new processes.")
            self._end_workers(clients)
            spent_s += self._start_workers(race.group)
            spent_s += self._race(race, self._prepare(race, again), allowance_s - spent_s, rounds)
        return spent_s

    def _take_rounds(self, race: _RaceSoFar, racing: list[Measurement], rule: UntilClear) -> float:
        neighbours, next_save_s = Neighbours(), max(_FIRST_SAVE_S, _ROUNDS_OVER_CHECKS * race.checking_s)
        indices = {measurement: index for index, measurement in enumerate(race.measurements)}
        for measurement in racing:
            measurement.join(len(race.order), race.clock, neighbours)
        heavy = max(racing, key=lambda measurement: measurement.case.operation.flops)
        if heavy.client.plan.kind.traits.settle_s:
            while heavy.turns_s < min(_HEAT_S, rule.allowance_s / 10) and heavy.sample():
                pass
            heavy.turns_s = 0

        def after_round(took_it: list[Measurement], elapsed_s: float) -> None:
            nonlocal next_save_s
            race.order.append([indices[measurement] for measurement in took_it])
            self.progress.now(f"round {len(race.order)}, of {len(took_it)} calls")
            if elapsed_s >= next_save_s:
                next_save_s = elapsed_s + min(2 * elapsed_s, _LONGEST_UNSAVED_S)
                _for_each(racing, lambda its: its.check(keep=its in took_it), race.group.at_once)
                self._save(race, is_over=False)

        seconds = max(min(rule.span_s, rule.allowance_s), fewest_rounds_s(self.plan, race.group))
        if len(race.group.cells) > 1 and seconds > _FIRST_SAVE_S:
            self.progress.say(f"{len(racing)} calls take turns, for about {seconds:.0f} s.")
        return take_rounds(racing, rule, self._shuffler, after_round)

    def _save(self, race: _RaceSoFar, is_over: bool) -> None:
        entries = [
            RaceEntry(its.client.name, its.case, its.variant, its.reference, list(its.counted) if its.variant else [])
            for its in race.measurements
        ]
        address = self.location.host.address
        record = Race(race.id, self.plan.device.id, race.group.schedule, race.clock, entries, race.order, address)
        if race.order:
            self.writer.add_race(record)
        self._keep(cells.cells_of(self.location, record, race.measurements, is_over))

    def _judge_training(self, group: Group, later: list[Group]) -> None:
        """Of each case that no contender has yet to run."""
        cases = {cell.case for cell in group.cells} - {cell.case for its in later for cell in its.cells}
        of_case = (
            [cell for cell in self.saved.values() if cell.case == case] for case in cases if case.operation.model
        )
        self._keep([cell for own in of_case for cell in cells.judged(own)])

    def _keep(self, made: list[Cell]) -> None:
        """A gap is saved once."""
        new = [cell for cell in made if cell.status == "ok" or not self._is_saved_as(cell)]
        if new:
            self.writer.add_cells(new)
            self.saved.update({(cell.contender, cell.case): cell for cell in new})

    def _is_saved_as(self, cell: Cell) -> bool:
        before = self.saved.get((cell.contender, cell.case))
        return before is not None and before.status == cell.status
