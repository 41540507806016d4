"""Expands a spec into the cases that it asks of one device, and picks the frameworks where the user names none.

A case is an operation (what one timed call computes) within a workload. A contender is a framework with its settings,
and a cell is one contender's outcome for one case. A program is a list of products with counts, such as a model's, and
its step is that list in one precision.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from flopgrid.devices.detect import ALL
from flopgrid.devices.kinds import kind_of
from flopgrid.errors import UsageError
from flopgrid.frameworks import frameworks
from flopgrid.frameworks.framework import Framework
from flopgrid.inputs.values import MAX_CELLS
from flopgrid.model.precisions import TRAINED_IN
from flopgrid.spec.contenders import Contender
from flopgrid.spec.keys import Spec
from flopgrid.workloads.case import Case
from flopgrid.workloads.workload import Target, Workload, workloads

# The usual curve of speed against size has a point at the device's own size divided by each of these.
_USUAL_CURVE_DIVISORS = 8, 4, 2


@dataclass(frozen=True)
class PlannedCase:
    """A case, with the part that it plays in the output."""

    case: Case
    in_matrix: bool = False  # It has the size at which the matrix shows this device.
    on_curve: bool = False  # It is a point on the curve of speed against size, and never an entry of the matrix.


def precisions_of(workload: Workload, spec: Spec, target: Target) -> tuple[str, ...]:
    """Return the precisions to measure a workload in: its only one, else the user's, else its usual ones."""
    if workload.only_precision:
        return (workload.only_precision,)
    return spec.precisions or workload.precisions(target)


def _of_workload(workload: Workload, spec: Spec, target: Target) -> Iterator[PlannedCase]:
    """Yield the cases of a workload that is made of operations. One that is made of a program has none here."""
    if workload.operations is None:
        return
    at_device_size = workload.headline and not spec.sizes
    for operation in workload.operations(spec, target):
        in_matrix = at_device_size and operation.m == target.side
        for precision in precisions_of(workload, spec, target):
            case = Case(workload.name, replace(operation, precision=precision))
            yield PlannedCase(case, in_matrix, on_curve=at_device_size and not in_matrix)
    if at_device_size and spec.extras and target.is_cpu:  # An accelerator gets no curve: its time is rented.
        sides = tuple(target.side // divisor for divisor in _USUAL_CURVE_DIVISORS)
        curve_spec = replace(spec, ladder=sides, precisions=TRAINED_IN, extras=False)
        yield from _of_workload(workload, curve_spec, target)


def _cases(spec: Spec, target: Target) -> Iterator[PlannedCase]:
    for name in spec.workloads:
        yield from _of_workload(workloads()[name], spec, target)
    for program in spec.programs:
        for precision in program.precisions:
            if whole_model := program.whole_in(precision):
                yield PlannedCase(Case(program.workload, whole_model))
        for precision in program.precisions:
            for part in program.step(precision).parts:
                yield PlannedCase(Case(program.workload, part.operation))


def planned_cases(spec: Spec, target: Target) -> list[PlannedCase]:
    """Return the cases that the spec asks of a device, each once."""
    return list(dict.fromkeys(_cases(spec, target)))


def _candidates(spec: Spec, kinds: set[str]) -> list[Framework]:
    """Return the frameworks that a run may get unasked. A model on a CPU goes to those that can run it whole."""
    usual = [framework for framework in frameworks().values() if not framework.is_engine]
    if not spec.recipes or not all(name != ALL and kind_of(name).traits.is_cpu for name in kinds):
        return usual
    has_other_work = any(not workloads()[name].source for name in spec.workloads)
    has_other_work |= any(not program.whole for program in spec.programs)
    only_trains = all(workloads()[program.workload].trains for program in spec.programs)

    def is_of_use(framework: Framework) -> bool:
        if framework.is_engine:  # An inference engine cannot train.
            return not only_trains
        return bool(framework.model_precisions) or has_other_work

    return [framework for framework in frameworks().values() if is_of_use(framework)]


def default_contenders(spec: Spec, kind: str = "") -> tuple[Contender, ...]:
    """Return a contender for each framework that can do any of the work.

    `kind` is the kind of a device that was found, which matters where the spec's device is `all`.
    """
    kinds = {name.partition(":")[0] for name in (*spec.devices, kind)}
    operations = [planned.case.operation for name in spec.workloads for planned in _first_case(name, spec)]
    operations += [program.parts[0].operation for program in spec.programs]
    chosen = []
    kinds_to_run_on = {kind} if kind else kinds - {""}
    for framework in _candidates(spec, kinds_to_run_on):
        # A stack is the set of packages that puts a framework on one kind of device.
        has_stack = any(map(framework.stacks_for, kinds)) or (ALL in kinds and not kind)
        if not (framework.always_listed or has_stack):
            continue
        if any(operation.rules.runs_on(framework) for operation in operations):
            chosen.append(Contender(framework.name, framework.name))
    return tuple(chosen)


def _first_case(workload: str, spec: Spec) -> list[PlannedCase]:
    """Return the workload's first case in a list, which is empty if it has none."""
    return list(islice(_of_workload(workloads()[workload], spec, Target()), 1))


def check_count(spec: Spec) -> None:
    """Raise UsageError if the spec asks for too many cells. It stops making a workload's cases once past the limit."""
    cells_per_case = len(spec.contenders or default_contenders(spec)) * len(spec.devices)
    most_cases = MAX_CELLS // cells_per_case
    count = 0
    for program in spec.programs:
        cases_per_precision = len(program.parts) + (1 if program.whole else 0)
        count += cases_per_precision * len(program.precisions)
    for name in spec.workloads:
        cases = _of_workload(workloads()[name], spec, Target())
        count += sum(1 for _ in islice(cases, most_cases + 1))
    if count > most_cases:
        raise UsageError(
            f"this asks for more than {MAX_CELLS:,} cells, the most for one run. Name fewer frameworks or precisions, "
            "or split it into several"
        )
