"""Builds the matrix: for each contender, device and precision, the plain call's speed or why there is none.

An entry is one box of the matrix. A contest is the entries of the contenders (frameworks with their settings) that did
the same work on one machine in one precision. This file picks the entries from a table of results, and judges each
contest. Each device has its own matrix size, and a curve is the same product at other sizes.
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from msgspec.structs import replace

from flopgrid.analysis.compare import Comparison, compare
from flopgrid.analysis.latest import replaces
from flopgrid.analysis.results import CellResult, KnownProgram, Machine, Result, cell_results
from flopgrid.analysis.table import Table
from flopgrid.errors import UsageError
from flopgrid.grouping import grouped
from flopgrid.inputs.values import Shape, shape_text
from flopgrid.inputs.vocabulary import Vocabulary, unique
from flopgrid.model.outcomes import FAULTS, STATUSES_BY_WEIGHT
from flopgrid.spec.names import FRAMEWORK
from flopgrid.stats.stopping import WORTH_CHANGING
from flopgrid.stats.verdict import Speedup, known

MOST_ITEMS = 200  # a list of more shapes is shown by its largest
MATTERS = 1.25  # A choice is said not to matter only if the intervals rule out a gain of this much.
_MOST_SIZES_NAMED = 12  # in the message about a size that no run has


# These keys are made for every cell. A Struct is as quick to make as a plain tuple, which a NamedTuple is not.
class TaskKey(msgspec.Struct, frozen=True, gc=False):
    """Is equal for entries that differ only in machine, contender and precision."""

    workload: str
    program: KnownProgram | None
    item: str


class ContestKey(msgspec.Struct, frozen=True, gc=False):
    """Is equal for the entries that one winner is chosen from."""

    workload: str
    program: KnownProgram | None
    item: str
    machine: Machine
    precision: str


class _Row(msgspec.Struct, frozen=True, gc=False):
    """Is equal for one contender's results that differ only in size."""

    workload: str
    layout: str
    machine: Machine
    precision: str
    contender: str
    framework: str


@dataclass(frozen=True)
class Contest:
    """Holds the entries that did the same work on one machine in one precision, and says how they stand."""

    entries: list[Entry]  # fastest first

    @property
    def leader(self) -> Entry:
        return self.entries[0]

    @property
    def precision(self) -> str:
        return self.leader.result.work.precision

    @cached_property
    def _against_rivals(self) -> list[Comparison]:
        return [compare(rival.result, self.leader.result) for rival in self.entries[1:]]

    @property
    def verdict(self) -> str:
        """Return the fastest's verdict against all others: faster, tie or unclear. It is empty if it is alone."""
        verdicts = {comparison.verdict for comparison in self._against_rivals}
        if verdicts <= {"faster"}:
            return "faster" if verdicts else ""
        return "tie" if verdicts <= {"faster", "tie"} else "unclear"

    @property
    def lead_over_second(self) -> Speedup:
        """Return the fastest's speed over the second's."""
        return self._against_rivals[0].ratio

    @property
    def front_runners(self) -> list[Entry]:
        """Return the entries to choose from, which is the leader alone if it is proven fastest.

        Otherwise they are all entries down to the slowest that is not proven slower, or that is slower by too little to
        be worth changing for.
        """
        unbeaten = [comparison.a.speed or 0 for comparison in self._against_rivals if comparison.verdict != "faster"]
        if not unbeaten:
            return [self.leader]
        slowest = min(self.leader.speed / (1 + WORTH_CHANGING), *unbeaten)
        return [entry for entry in self.entries if entry.speed >= slowest]

    @property
    def is_close(self) -> bool:
        """Say whether the entries to choose from read alike, and none of them can be far from the fastest."""
        ratios = [comparison.ratio for comparison in self._against_rivals[: len(self.front_runners) - 1]]
        reads_alike = all(ratio.value <= 1 + WORTH_CHANGING for ratio in ratios)
        return reads_alike and all(ratio.low >= 1 / MATTERS and ratio.high <= MATTERS for ratio in ratios)


@dataclass(slots=True, eq=False)
class Entry:
    """Is one box of the matrix."""

    result: Result
    item: str  # what tells it from the other entries of its workload: a size or a layout, or ""
    matrix_size: int = 0  # where it is in its device's own matrix. A slow kernel's result has a smaller size
    hidden: Sequence[CellResult] = ()  # its other sizes: the points of its curve, or the rest of a long list
    leads: Contest | None = None  # the contest in which it is the fastest, if any

    @property
    def speed(self) -> float:
        return self.result.speed or 0.0

    @property
    def card_speeds(self) -> list[float]:
        return [card.speed for card in self.result.cards if card.speed]

    @property
    def winner(self) -> bool:
        return self.leads is not None and self.leads.verdict == "faster"

    @property
    def task(self) -> TaskKey:
        return TaskKey(self.result.work.workload, self.result.program, self.item)

    @property
    def contest_key(self) -> ContestKey:
        result = self.result
        return ContestKey(result.work.workload, result.program, self.item, result.source.machine, result.work.precision)

    @property
    def hidden_fault(self) -> CellResult | None:
        """Return the worst fault on another card or at another size, unless the shown result is a fault itself."""
        if self.result.status in FAULTS:
            return None
        faults = (result for result in (*self.result.cards, *self.hidden) if result.status in FAULTS)
        return min(faults, key=lambda result: STATUSES_BY_WEIGHT.index(result.status), default=None)


def _at_sizes(results: list[CellResult], sizes: Sequence[Shape]) -> list[CellResult]:
    """Return the results that have one of these sizes. Raise UsageError for a size that none has."""

    def shape(result: Result) -> Shape:
        return result.work.operation.m, result.work.operation.n, result.work.operation.k

    stored = dict.fromkeys(map(shape, results))
    for size in sizes:
        if size not in stored:
            of_products = [shape_text(m, n, k) for m, n, k in stored if k]
            have = ", ".join(of_products[:_MOST_SIZES_NAMED]) or "none"
            raise UsageError(f"no run has the size {shape_text(*size)}. The sizes here: {have}")
    return [result for result in results if shape(result) in sizes]


def _judge(entries: list[Entry]) -> None:
    """Group the entries into contests, and give each contest to its fastest entry."""
    measured = [entry for entry in entries if entry.speed]
    for rivals in grouped(measured, lambda entry: entry.contest_key).values():
        contest = Contest(sorted(rivals, key=lambda entry: -entry.speed))
        contest.leader.leads = contest


def _matrix_sizes(cells: list[CellResult]) -> dict[Machine, int]:
    """Return the matrix size that each machine had in its newest run."""
    by_age = sorted((result for result in cells if result.cell.matrix_size), key=lambda result: result.record.time)
    return {result.source.machine: result.cell.matrix_size for result in by_age}


def _matrix_size(result: CellResult, sizes: dict[Machine, int]) -> int:
    """Return the size of the device's matrix if the result belongs in it, or else 0.

    A size that the user named belongs there too, if it is the matrix's size.
    """
    operation = result.work.operation
    size = sizes.get(result.source.machine, 0)
    has_that_size = result.work.is_headline and operation.m == operation.n == operation.k == size
    return size if result.cell.matrix_size or has_that_size else 0


def _row(result: Result) -> _Row:
    source = result.source
    work = result.work
    return _Row(
        work.workload, work.operation.layout, source.machine, work.precision, source.contender, source.framework
    )


def _entries(cells: list[CellResult], sizes: dict[Machine, int]) -> list[Entry]:
    """Return the entries of each device's own matrix, with their curves behind them, and then the other cases."""
    in_matrix: dict[_Row, Entry] = {}
    named = []
    curves = defaultdict(list)
    for result in cells:
        if result.record.stage == "curve":
            curves[_row(result), result.source.run].append(result)
        elif size := _matrix_size(result, sizes):
            other = in_matrix.setdefault(_row(result), Entry(result, result.work.operation.layout, size))
            if other.result is not result:  # a slow kernel's size, or the matrix's, has changed
                old, new = sorted((other.result, result), key=lambda result: result.record.time)
                other.result = new if replaces(new, old) else old
        else:
            named.append(result)
    if curves:
        for row, entry in in_matrix.items():
            entry.hidden = curves[row, entry.result.source.run]
    if not in_matrix and not named:  # The run was stopped when only points of its curves had been saved.
        return _case_by_case(cells)
    rows = dict.fromkeys(map(_row, cells))
    return [*(in_matrix[row] for row in rows if row in in_matrix), *_case_by_case(named)]


def _case_by_case(cells: list[CellResult]) -> list[Entry]:
    """Return an entry for each result. A very long list of shapes gets one for each row, that of its largest."""
    cases = Counter(work.workload for work in {result.work for result in cells})
    entries = []
    long_lists = defaultdict(list)
    for result in cells:
        if result.program or cases[result.work.workload] <= MOST_ITEMS:
            entries.append(Entry(result, result.work.size))
        else:
            long_lists[_row(result)].append(result)
    for results in long_lists.values():
        largest = max(results, key=lambda result: (bool(result.speed), result.work.operation.work))
        entries.append(Entry(largest, f"largest {largest.work.operation.layout}".strip(), hidden=results))
    return entries


def _average_epochs(entries: list[Entry]) -> None:
    """Make each imported log's figure its mean epoch, since every epoch is paid for.

    The first epoch is slower than the rest, so the mean is of the epochs that all logs of the workload have.
    """
    imported = [entry for entry in entries if entry.result.cell and entry.result.cell.schedule == "imported"]
    logs = {entry: known(entry.result.times) for entry in imported}
    for entry, epochs in logs.items():
        cell = entry.result.cell
        rules = entry.result.work.rules
        if epochs and cell and rules:
            count = min(len(times) for other, times in logs.items() if times and other.task == entry.task)
            mean = statistics.fmean(epochs[:count])
            low, high = (end * mean / cell.interval[0] for end in cell.interval[1:])
            cell = replace(cell, median_s=mean, low_s=low, high_s=high, details=replace(cell.details, epochs=count))
            entry.result = replace(entry.result, record=cell, speed=rules.speed(entry.result.work.operation, mean))


def selected(table: Table, frameworks: Sequence[str], precisions: Sequence[str]) -> Table:
    """Return a table of the standing results of these frameworks or contenders, in these precisions.

    An empty list means all. A step that is kept brings its products along, whatever their precisions.
    """
    sources = dict.fromkeys(result.source for result in table.standing)
    stored_names = unique(name for source in sources for name in (source.framework, source.contender))
    vocabulary = Vocabulary(
        "framework", stored_names, {word: name for word, name in FRAMEWORK.aliases.items() if name in stored_names}
    )
    names = set(map(vocabulary, frameworks)) or set(stored_names)
    kept = [result for result in table.standing if {result.source.framework, result.source.contender} & names]
    if precisions:
        kept = [result for result in kept if result.work.precision in precisions and not result.is_product_of_step]
        products = dict.fromkeys(product for result in kept for product in result.products.values())
        kept = [*products, *kept]
    if not kept:
        have = ", ".join(unique(result.work.precision for result in table.standing))
        raise UsageError(f"no run has those frameworks in {', '.join(precisions)}. The precisions here: {have}")
    return Table(table.runs, kept)


def matrix(table: Table, sizes: Sequence[Shape] = ()) -> list[Entry]:
    """Return the judged entries: each device's own matrix, and then all else case by case.

    With `sizes`, there is instead an entry for every cell that has one of those sizes.
    """
    cells = cell_results(table.standing)
    if sizes:
        entries = [Entry(result, result.work.size) for result in _at_sizes(cells, sizes)]
    else:
        steps = (Entry(result, result.work.size) for result in table.standing if result.step)
        entries = [*_entries(cells, _matrix_sizes(table.cells)), *steps]
    _average_epochs(entries)
    _judge(entries)
    return entries
