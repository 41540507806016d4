"""Takes one device through its plan: for each pass of each race, it starts workers, prepares, times, checks and saves.

A cell is one contender's outcome for one case, and a gap is a cell with no speed. The cells of a group are measured
together, in a race. A race is made of rounds, in each of which every call takes one timed turn. A pass is a series of
rounds in one set of worker processes.

A cell's figure is that of its plain call, the usual way to write the operation, which is the cell's entry in the race.
Its alternatives are other ways to write it. The yardstick, or reference, is a fixed product that is timed beside them.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from flopgrid.measure import awake_clock, cells, preparing, yardstick
from flopgrid.measure.cells import Location
from flopgrid.measure.client import Client
from flopgrid.measure.groups import YARDSTICK_CELL, Group, Key, PlannedCell
from flopgrid.measure.interleave import take_rounds
from flopgrid.measure.measurement import Measurement
from flopgrid.measure.neighbours import Neighbours
from flopgrid.measure.plan import DevicePlan
from flopgrid.measure.preparing import for_each
from flopgrid.measure.progress import Progress
from flopgrid.measure.race import RunningRace
from flopgrid.measure.slow_kernels import SlowKernels
from flopgrid.model.outcomes import NoSpeedError
from flopgrid.stats.stopping import StoppingRule
from flopgrid.store.records import Cell
from flopgrid.store.write import RunWriter

# Rounds are checked and saved as they go: soon at first, and then ever more seldom, since that takes time.
_FIRST_SAVE_S, _LONGEST_UNSAVED_S = 5.0, 120.0
_ROUNDS_OVER_CHECKS = 5  # Rounds are saved only once they have taken this many times as long as their first checks.
_HEAT_S = 3.0  # A card that was idle takes about this long to warm up.
_LARGEST_HEAT_PART = 10  # Warming up may take one part in this many of the time that a race has left.


class Scheduler:
    """Runs the races of one device within its budget, and saves their cells as they go."""

    def __init__(
        self,
        plan: DevicePlan,
        location: Location,
        clients: Iterable[Client],
        writer: RunWriter,
        progress: Progress,
        done: Iterable[Cell] = (),
    ) -> None:
        """Take the `clients` that have work to do and the yardstick's, and the cells `done` before an interruption."""
        self.plan = plan
        self.spec = plan.spec
        self.location = location
        self.clients = {client.name: client for client in clients}
        self.writer = writer
        self.progress = progress
        self.saved: dict[Key, Cell] = {(cell.contender, cell.case): cell for cell in done}
        self._shuffler = random.Random(self.spec.seed)
        self._slow_kernels = SlowKernels(plan.cells)
        self._unfinished: list[Group] = []

    def steps(self, to_do: list[PlannedCell], budget_s: float | None = None) -> Iterator[None]:
        """Measure the cells. It pauses before and after all rounds, so that several cards can take theirs together."""
        self._unfinished = self.plan.groups(to_do)
        left_s = budget_s or self.spec.budget
        to_retry: list[PlannedCell] = []
        # Groups that cannot be alive together alternate their passes. Any other takes all of its own at once.
        batches = (
            [list(self._unfinished)] if self.plan.one_worker_at_a_time else [[group] for group in self._unfinished]
        )
        for groups in filter(None, batches):
            per_cell_s = max(0.0, left_s) / sum(len(group.cells) for group in self._unfinished)
            races = [RunningRace(self.plan, group, per_cell_s * len(group.cells)) for group in groups]
            yield from self._take_passes(races)
            left_s -= sum(race.spent_s for race in races)
            to_retry += [cell for race in races for cell in self._worth_retrying_alone(race)]
        self.progress.expect(len(to_retry))
        for cell in to_retry:
            alone = Group([replace(cell, alternatives=False)], "alone", new_workers=True)
            self._unfinished.append(alone)
            yield from self._take_passes([RunningRace(self.plan, alone, self.spec.budget / len(to_do))])

    def _worth_retrying_alone(self, race: RunningRace) -> list[PlannedCell]:
        """Return the cells that ran out of memory, and may fit with the device to themselves.

        The plan cannot foresee every allocator: TensorFlow's and JAX's double as they grow, and give nothing back.
        """
        if len(self.plan.cells) == 1 or (race.group.new_workers and len(race.group.cells) == 1):
            return []
        entries = [measurement.planned for measurement in race.measurements if measurement.is_entry]
        return [cell for cell in entries if self.saved[cell.key].status == "out_of_memory"]

    def _take_passes(self, races: list[RunningRace]) -> Iterator[None]:
        """Take one pass of each race in turn, until all are over.

        Every other time the races go in reverse order, so that a drift over the run favours no contender.
        """
        while races:
            for race in races:
                yield from self._take_pass(race)
            races = [race for race in reversed(races) if not race.is_over]
            if races:
                self._end_workers(self.clients.values())

    def _take_pass(self, race: RunningRace) -> Iterator[None]:
        """Take one pass of a race, charge it and save it. It pauses before its rounds and at its end."""
        if race.passes:
            plain_calls = race.in_next_pass()
            race.starting_s = self._start_workers(race.group, [plain.planned for plain in plain_calls])
        else:
            plain_calls = self._begin(race)
        race.spent_s += race.starting_s
        racing = self._prepare(race, plain_calls)
        if not race.passes:
            self._stand_in_for_lost_models(racing)
        yield
        preparing_s = sum(measurement.preparing_s for measurement in racing)
        if not race.passes:
            preparing_s = min(preparing_s, race.allowance_s / 2)  # A slow first build must leave time for rounds.
        race.spent_s += preparing_s
        self._race(race, racing)
        race.passes += 1
        race.is_over = not race.needs_another_pass()
        self._save(race)
        if race.is_over:
            self._finish(race)
        yield

    def _begin(self, race: RunningRace) -> list[Measurement]:
        """Start the race's workers, settle the sizes of its cells, and return their plain calls."""
        planned = list(race.group.cells)
        if race.group.yardstick and yardstick.YARDSTICK.name in self.clients:  # It may have failed to install.
            planned.append(YARDSTICK_CELL)
        race.starting_s = self._start_workers(race.group, planned)
        clients = {cell.contender.name: self.clients[cell.contender.name] for cell in planned}
        self.progress.now("timing small calls")
        resized = self._slow_kernels.resized(planned, clients)
        self.progress.expect(len(resized) - len(planned))
        race.measurements = [Measurement(clients[cell.contender.name], cell) for cell in resized]
        return race.in_next_pass()

    def _stand_in_for_lost_models(self, racing: list[Measurement]) -> None:
        """Give full turns to the products of a model that turns out not to run: they are all that is left to judge."""
        alive = [measurement.planned.key for measurement in racing]
        alive += [key for key, cell in self.saved.items() if cell.status == "ok"]
        with_models = {(name, case.workload) for name, case in alive if case.operation.recipe_id}
        for measurement in racing:
            if measurement.planned.explains and measurement.planned.row not in with_models:
                measurement.take_full_turns()

    def _finish(self, race: RunningRace) -> None:
        self._unfinished.remove(race.group)
        self._judge_training(race.group)
        entries = [measurement for measurement in race.measurements if measurement.is_entry]
        if entries:
            self.progress.finished([self.saved[entry.planned.key] for entry in entries])

    # Workers

    def _start_workers(self, group: Group, planned: list[PlannedCell]) -> float:
        """Start the workers of these cells in parallel, and return the seconds that it took.

        A TPU serves one process at a time, so there the other workers are stopped first.
        """
        start = awake_clock.now()
        needed = [self.clients[name] for name in dict.fromkeys(cell.contender.name for cell in planned)]
        idle = [client for client in self.clients.values() if client not in needed]
        if group.new_workers:
            self._end_workers(self.clients.values())
        elif self.plan.one_worker_at_a_time:
            self._end_workers(idle)
        else:
            self._end_workers(client for client in idle if client.name == yardstick.YARDSTICK.name)
        self.progress.now("starting workers")
        for client in needed:
            client.launch()
        for client in needed:
            with contextlib.suppress(NoSpeedError):  # Its cells will give the reason.
                client.ready()
        return awake_clock.now() - start

    @staticmethod
    def _end_workers(clients: Iterable[Client]) -> None:
        for client in clients:
            client.close()

    # One pass

    def _prepare(self, race: RunningRace, plain_calls: list[Measurement]) -> list[Measurement]:
        """Build and check every call, and save the cells that end there. Return the calls that can take turns."""
        racing = []
        for batch in preparing.batches(plain_calls, race.group.at_once):
            self.progress.now(f"preparing {', '.join(plain.client.name for plain in batch)} {batch[0].case.title}")
            built = preparing.build(batch)
            if not race.passes:
                race.measurements += [alternative for plain in batch for alternative in plain.alternatives]
            start = awake_clock.now()
            for_each(built, Measurement.check_first_result, race.group.at_once)
            race.checking_s += awake_clock.now() - start
            ended = [plain for plain in batch if plain.is_entry and plain.problem and not plain.has_figure]
            self._keep([cells.gap_cell(self.location, plain) for plain in ended])
            racing += built
        references = [measurement for measurement in racing if measurement.reference]
        for reference in references:
            if not race.passes and reference.prepared and reference.prepared.call_s > yardstick.LONGEST_CALL_S:
                reference.check(keep=False)
                racing.remove(reference)
        return [measurement for measurement in racing if measurement.can_race]

    def _race(self, race: RunningRace, racing: list[Measurement]) -> None:
        """Take the rounds of one pass, and then make the checks that prove them."""
        check_and_release = partial(Measurement.check, keep=False)
        while entries := [measurement for measurement in racing if measurement.is_entry]:
            race.spent_s += self._take_rounds(race, racing, race.rule(entries))
            self.progress.now("checking the results")
            for measurement in racing:
                measurement.watch_for_crowding()
            for_each(racing, check_and_release, race.group.at_once)
            # A crash takes the unchecked rounds of the worker's other cells with it. Those left with none go again.
            again = [entry for entry in entries if not entry.problem and not entry.has_figure_in(race.passes)]
            sound = [measurement for measurement in racing if not measurement.problem]
            racing = [measurement for measurement in sound if measurement.plain_call in again or measurement.reference]
        for_each(racing, check_and_release, race.group.at_once)

    def _take_rounds(self, race: RunningRace, racing: list[Measurement], rule: StoppingRule) -> float:
        """Take rounds until the rule ends them, checking and saving now and then. Return the seconds they took."""
        neighbours = Neighbours()
        for measurement in racing:
            measurement.join(race.passes, len(race.order), race.clock, neighbours)
        self._warm_up_a_card(race, racing)
        indices = {measurement: index for index, measurement in enumerate(race.measurements)}
        next_save_s = max(_FIRST_SAVE_S, _ROUNDS_OVER_CHECKS * race.checking_s)

        def after_round(participants: list[Measurement], elapsed_s: float) -> None:
            nonlocal next_save_s
            race.order.append([indices[measurement] for measurement in participants])
            self.progress.now(f"round {len(race.order)}, of {len(participants)} calls")
            if elapsed_s >= next_save_s:
                next_save_s = elapsed_s + min(2 * elapsed_s, _LONGEST_UNSAVED_S)
                for_each(
                    racing, lambda measurement: measurement.check(keep=measurement in participants), race.group.at_once
                )
                self._save(race)

        if not race.order and len(race.group.cells) > 1:
            self.progress.say(f"{len(racing)} calls take turns.")
        return take_rounds(racing, rule, self._shuffler, after_round)

    @staticmethod
    def _warm_up_a_card(race: RunningRace, racing: list[Measurement]) -> None:
        """Bring an accelerator to its working temperature, with unrecorded turns of the race's heaviest call."""
        heaviest = max(racing, key=lambda measurement: measurement.case.operation.flops)
        if heaviest.client.plan.kind.traits.is_cpu:
            return
        heat_s = min(_HEAT_S, (race.allowance_s - race.spent_s) / _LARGEST_HEAT_PART)
        while heaviest.turns_s < heat_s and heaviest.sample():
            pass
        heaviest.turns_s = 0

    # Saving

    def _save(self, race: RunningRace) -> None:
        record = race.record(self.location.host.address)
        if race.order:
            self.writer.add_race(record)
        self._keep(cells.cells_of(self.location, record, race.measurements, race.is_over))

    def _judge_training(self, group: Group) -> None:
        """Judge each of the group's training steps that no contender has yet to run."""
        to_come = {cell.case for later in self._unfinished for cell in later.cells}
        training_cases = {cell.case for cell in group.cells if cell.case.operation.model}
        for case in training_cases - to_come:
            self._keep(cells.judged([cell for cell in self.saved.values() if cell.case == case]))

    def _keep(self, made: list[Cell]) -> None:
        """Save these cells. A gap is saved only once."""
        new = [cell for cell in made if cell.status == "ok" or not self._is_saved_as(cell)]
        if new:
            self.writer.add_cells(new)
            self.saved.update({(cell.contender, cell.case): cell for cell in new})

    def _is_saved_as(self, cell: Cell) -> bool:
        before = self.saved.get((cell.contender, cell.case))
        return before is not None and before.status == cell.status
