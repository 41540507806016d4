"""Finds the steps that each run asks for, and makes a result for each from the cells of its products.

A program is a list of products with counts, and a step is that program in one precision. A run stores a cell for each
product and none for the step, so `table.py` has the step's result made here.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from flopgrid.analysis.results import PRODUCTS_ONLY, WHOLE_STEP, CellResult, KnownProgram, Machine, Result, Work
from flopgrid.analysis.step_total import StepTotal
from flopgrid.grouping import grouped
from flopgrid.model.precisions import PRECISIONS
from flopgrid.stats.passes import Scatter
from flopgrid.store.read import Run
from flopgrid.workloads.case import Case
from flopgrid.workloads.operation import Operation
from flopgrid.workloads.programs.program import Part, Program, Step
from flopgrid.workloads.workload import workloads


class _Runner(msgspec.Struct, frozen=True, gc=False):
    """Identifies whose products add up to one step. It is a Struct for speed, as every product gets one."""

    host: str
    machine: Machine
    contender: str


@dataclass
class _PlannedStep:
    """Holds a step that a run's spec asks for, whether or not its products were measured."""

    program: KnownProgram
    step: Step
    work: Work


@dataclass
class RunPrograms:
    """Holds one run's steps, and each product's place in its program."""

    places: dict[Work, tuple[KnownProgram | None, Part | None]] = field(default_factory=dict)
    steps: list[_PlannedStep] = field(default_factory=list)

    def totals(self, cells: list[CellResult]) -> list[Result]:
        """Return a result for each step and contender, from the cells of one run.

        A step is made of one run's cells, so that a later run that was cut short takes nothing from it.
        """
        products: dict[KnownProgram, dict[_Runner, dict[Operation, CellResult]]] = {}
        for cell in cells:
            if cell.program:
                runner = _Runner(cell.source.host, cell.source.machine, cell.source.contender)
                by_runner = products.setdefault(cell.program, {})
                by_runner.setdefault(runner, {})[cell.work.operation] = cell
        results = []
        for planned in self.steps:
            for measured in products.get(planned.program, {}).values():
                operations = [part.operation for part in planned.step.parts if part.operation in measured]
                if any(operation.precision == planned.step.precision for operation in operations):
                    results.append(_result(planned, {operation: measured[operation] for operation in operations}))
        _add_scatter(results)
        return results


def _result(planned: _PlannedStep, products: dict[Operation, CellResult]) -> Result:
    """Return the step's result for the contender that has these products."""
    total = StepTotal.of(planned.step, {operation: result.cell for operation, result in products.items()})
    speed = total.flops / total.median_s / 1e9 if total.median_s else None
    source = next(iter(products.values())).source
    return Result(source, planned.work, total, speed, planned.program, step=planned.step, products=products)


def _add_scatter(steps: list[Result]) -> None:
    """Give each step the scatter of the steps that it raced. A sum of products varies less than any one of them."""
    totals = [step.record for step in steps if isinstance(step.record, StepTotal)]
    repeated = [total for total in totals if total.race and total.is_repeated]
    for rivals in grouped(repeated, lambda total: total.race).values():
        scatter = Scatter.of([total.passes for total in rivals], len({total.contender for total in rivals}))
        for total in rivals:
            total.scatter = scatter


class Programs:
    """Keeps the programs of all runs. Two are the same if they do the same work, whatever their names."""

    def __init__(self) -> None:
        self._known: dict[str, dict[str, KnownProgram]] = {}  # by workload and identity
        self._works: dict[tuple[str, str], Work] = {}

    def of_run(self, run: Run, work_of: Callable[[Case], Work]) -> RunPrograms:
        """Return the run's steps and the places of their products. `work_of` gives a case's one `Work` object."""
        run_programs = RunPrograms()
        for program in filter(_is_understood, run.manifest.spec.programs):
            known = self._register(program) if program.totalled else None
            for step in (program.step(name) for name in program.precisions if name in PRECISIONS):
                for part in step.parts:
                    run_programs.places[work_of(Case(program.workload, part.operation))] = known, part
                if whole := program.whole_in(step.precision):
                    run_programs.places[work_of(Case(program.workload, whole))] = known, None
                if known:
                    run_programs.steps.append(_PlannedStep(known, step, self._work(program.workload, step)))
        return run_programs

    def _register(self, program: Program) -> KnownProgram:
        """Return the program's one object. Where a workload has several programs, give each a title of its own."""
        alike = self._known.setdefault(program.workload, {})
        known = alike.setdefault(program.id, KnownProgram(program))
        if len(alike) > 1:
            names = [other.program.name for other in alike.values()]
            for identity, other in alike.items():
                name = other.program.name
                other.title = name if name and names.count(name) == 1 else f"{name or 'program'} {identity[:6]}"
        return known

    def _work(self, workload: str, step: Step) -> Work:
        title = f"{workload} {step.precision} {PRODUCTS_ONLY}"
        made = Work(workload, workloads()[workload], step.precision, WHOLE_STEP, "GFLOP/s", title)
        return self._works.setdefault((workload, step.id), made)


def _is_understood(program: Program) -> bool:
    """Say whether this release knows every name in the program. If not, the reader skipped its cells and said so."""
    return not any(Case(program.workload, part.operation).unknown_name() for part in program.parts)
