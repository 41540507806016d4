"""Turns stored runs into a table of results. Every other analysis starts from here.

A cell is the stored outcome of one contender (a framework with its settings) for one case on one device. Each cell
becomes a result. So does each step, which is the sum of a program's products in one precision.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import msgspec
from msgspec.structs import replace

from flopgrid.analysis import siblings
from flopgrid.analysis.latest import standing
from flopgrid.analysis.results import CellResult, Machine, Result, Source, Work, cell_results
from flopgrid.analysis.steps import Programs, RunPrograms
from flopgrid.devices.device import Device
from flopgrid.devices.kinds import kind_of
from flopgrid.store.read import Run
from flopgrid.store.records import IMPORTED, Cell, Environment
from flopgrid.workloads.case import Case

_NOWHERE = Environment("", Device(""))  # stands in where a run has no record of a cell's environment


# These two keys are made for every cell. A Struct is as quick to make as a plain tuple, which a NamedTuple is not.
class _SourceKey(msgspec.Struct, frozen=True, gc=False):
    """Is equal for the cells of one run that share a `Source`."""

    contender: str
    environment: str
    device: str
    hardware: str
    platform: str
    host: str


class _ScalingSeries(msgspec.Struct, frozen=True, gc=False):
    """Is equal for results of the same product that is spread over different numbers of devices."""

    machine: Machine
    contender: str
    workload: str
    precision: str
    m: int
    n: int
    k: int


@dataclass
class Table:
    """Holds some runs and all of their results."""

    runs: list[Run]
    results: list[Result]  # one for each cell and run, and for each step and run

    @property
    def cells(self) -> list[CellResult]:
        """Return the results that are not sums of products. One result stands for all like cards of a host."""
        return cell_results(self.results)

    @property
    def every_cell(self) -> list[CellResult]:
        """Return the same as `cells`, but with a result for each card."""
        return [card for result in self.cells for card in result.cards or [result]]

    @cached_property
    def standing(self) -> list[Result]:
        """Return the results that later runs have not put out of date."""
        return standing(self.results)

    def only(self, test: Callable[[Result], bool]) -> Table:
        return Table(self.runs, list(filter(test, self.results)))


def _contender(cell: Cell, run: Run, environment: Environment) -> str:
    """Return the contender's name, with its number of threads where that is not the expected one."""
    spec = run.manifest.spec
    cpu = environment.device.cpu
    words = [cell.contender]
    if spec.threads and cpu and min(spec.threads, len(cpu.cpus)) != cpu.threads:
        words.append(f"{min(spec.threads, len(cpu.cpus))}t")
    asked = next((contender.threads for contender in spec.contenders if contender.name == cell.contender), None)
    if asked and 0 < environment.threads < asked:
        words.append(f"(ran on {environment.threads})")
    return " ".join(words)


def _shared_columns(run: Run) -> set[tuple[str, str]]:
    """Return each host and hardware of which the run has several cards. Those share a column of the matrix."""
    cards = {(cell.host, cell.hardware, cell.device) for cell in run.cells}
    card_counts = Counter((host, hardware) for host, hardware, _ in cards)
    return {column for column, count in card_counts.items() if count > 1}


def _machine_name(cell: Cell, device: Device, is_shared: bool) -> str:
    """Return the name of the cell's machine. Cells with the same name count as one machine's, in any run."""
    name = cell.hardware
    cpu = device.cpu
    if ":" in cell.device and not is_shared:
        name += f" ({cell.device})"
    if cpu and cpu.quota and cpu.quota < cpu.cores and cpu.quota != cpu.threads and cell.hardware == cpu.title:
        name += f", quota {cpu.quota:g}"
    return f"{cell.platform}: {name}" if cell.platform and cell.platform != cell.hardware else name


def _note_hosts(cells: list[CellResult]) -> None:
    """Give each machine its latest price, and the number of devices that its host had then."""
    for result in sorted(cells, key=lambda result: (result.cell.price is not None, result.cell.time)):
        machine = result.source.machine
        machine.price = result.cell.price
        machine.count = result.source.environment.device.count
    for result in cells:
        machine = result.source.machine
        machine.count = max(machine.count, result.work.operation.devices)


class TableMaker:
    """Makes tables that share their `Machine` and `Work` objects, so that their results can be compared."""

    def __init__(self) -> None:
        self._machines: dict[str, Machine] = {}
        self._works: dict[Case, Work] = {}
        self._by_identity: dict[int, Work] = {}  # most equal cases are one object, and a case is slow to hash
        self._runs: list[Run] = []  # keeps those objects alive
        self._programs = Programs()

    def table(self, runs: list[Run]) -> Table:
        self._runs += runs
        cells: list[CellResult] = []
        steps: list[Result] = []
        for run in runs:
            programs = self._programs.of_run(run, self._work)
            run_cells = _with_efficiency(self._cells(run, programs))
            cells += run_cells
            steps += programs.totals(run_cells)
        _note_hosts(cells)
        # A roof is a measurement of memory bandwidth, which bounds the speed of other work.
        roofs = [result for result in cells if result.work.rules and result.work.rules.is_roof]
        for result in standing(roofs):
            if result.speed and result.usable:
                result.source.machine.measured_gbps = max(result.speed, result.source.machine.measured_gbps or 0)
        return Table(runs, [*cells, *steps])

    def _work(self, case: Case) -> Work:
        if case not in self._works:
            self._works[case] = Work.of(case)
        return self._works[case]

    def _source(self, cell: Cell, run: Run, is_shared: bool) -> Source:
        environment = run.environments.get(cell.environment, _NOWHERE)
        name = _machine_name(cell, environment.device, is_shared)
        if name not in self._machines:
            traits = None if cell.device == IMPORTED else kind_of(cell.device).traits
            self._machines[name] = Machine(name, cell.device, cell.hardware, cell.platform, traits)
        contender = _contender(cell, run, environment)
        machine = self._machines[name]
        return Source(contender, cell.framework, machine, run, environment, cell.host, environment.clock_ghz)

    def _cells(self, run: Run, programs: RunPrograms) -> list[CellResult]:
        """Return a result for each cell of the run, with the like cards of a host merged into one."""
        sources: dict[_SourceKey, Source] = {}
        results = []
        shared = _shared_columns(run)
        for cell in run.cells:
            key = _SourceKey(cell.contender, cell.environment, cell.device, cell.hardware, cell.platform, cell.host)
            if (source := sources.get(key)) is None:
                source = sources[key] = self._source(cell, run, (cell.host, cell.hardware) in shared)
            work = self._by_identity.get(id(cell.case))
            if work is None:
                work = self._by_identity[id(cell.case)] = self._work(cell.case)
            assert work.rules is not None
            speed = work.rules.speed(work.operation, cell.interval[0]) if cell.status == "ok" else None
            program, part = programs.places.get(work, (None, None))
            results.append(CellResult(source, work, cell, speed, program, part))
        # Workers measure the clock as they start, side by side: the highest reading is the undisturbed one.
        clocks: dict[Machine, float] = defaultdict(float)
        for source in sources.values():
            clocks[source.machine] = max(clocks[source.machine], source.environment.clock_ghz or 0)
        for source in sources.values():
            source.clock_ghz = clocks[source.machine] or None
        return siblings.merged(results) if shared else results


def _scaling_series(result: Result) -> _ScalingSeries:
    source = result.source
    work = result.work
    operation = work.operation
    return _ScalingSeries(
        source.machine, source.contender, work.workload, work.precision, operation.m, operation.n, operation.k
    )


def _with_efficiency(results: list[CellResult]) -> list[CellResult]:
    """Return one run's results, with a scaling efficiency for work that is spread over devices.

    Such work is set against the same work on one device.
    """
    spread = [result for result in results if result.work.spreads and result.speed and result.work.has_flops]
    speeds_on_one = {_scaling_series(result): result.speed for result in spread if result.work.operation.devices == 1}
    updated = {}
    for result in spread:
        speed_on_one = speeds_on_one.get(_scaling_series(result))
        if result.speed and speed_on_one:
            efficiency = result.speed / (speed_on_one * result.work.operation.devices)
            updated[result] = replace(result, scaling_efficiency=efficiency)
    return [updated.get(result, result) for result in results] if updated else results


def table_of(runs: list[Run]) -> Table:
    return TableMaker().table(runs)
