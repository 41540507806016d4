"""Decides what will be measured on one device, from the spec and the device alone. `--dry-run` prints this plan.

The plan lists a cell for each contender (a framework with its settings) and each case (an operation in a workload). A
cell that cannot run has a gap, which says why. Each contender gets a worker process, installed from a stack: the
packages that put its framework on this kind of device. The matrix is the main table, of square products of one size.
The yardstick is a fixed product that is timed beside a CPU's cells, so that two runs can be compared.

A budget changes only the number of rounds. The one thing that is left open is whether a slow kernel gets a smaller
size, which slow_kernels.py observes.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property

from flopgrid.devices import limits
from flopgrid.devices.device import Device
from flopgrid.devices.kind import NATIVE
from flopgrid.devices.kinds import kind_of
from flopgrid.errors import UnavailableError
from flopgrid.frameworks import frameworks, why_no_stack
from flopgrid.frameworks.framework import Framework, Stack
from flopgrid.measure.groups import Group, PlannedCell, make_groups
from flopgrid.measure.memory import Memory
from flopgrid.measure.yardstick import YARDSTICK, has_yardstick
from flopgrid.model.outcomes import MissingError, NoSpeedError, UnsupportedError
from flopgrid.model.precisions import PRECISIONS
from flopgrid.runtimes.base import Runtime, WorkerPlan, pinned_stack
from flopgrid.runtimes.own_python import runtime_for
from flopgrid.spec.cases import PlannedCase, default_contenders, planned_cases
from flopgrid.spec.contenders import Contender
from flopgrid.spec.keys import Spec
from flopgrid.workloads.case import Case
from flopgrid.workloads.operation import Operation
from flopgrid.workloads.workload import Target

# For work on several devices, a CPU's cores are split into this many. That shows that it works, but not how it scales.
_LOGICAL_DEVICES = 2


@dataclass
class DevicePlan:
    """Holds the workers and the cells of one device, and says which cells will take turns together."""

    spec: Spec
    device: Device
    side: int  # The size of the square products in its matrix.
    cases: list[PlannedCase]
    workers: list[WorkerPlan]
    absent: list[tuple[Contender, NoSpeedError]]  # The contenders that cannot run on the device at all, and why.
    yardstick: WorkerPlan | None = None

    @property
    def to_install(self) -> list[WorkerPlan]:
        return [*self.workers, self.yardstick] if self.yardstick else self.workers

    @cached_property
    def memory(self) -> Memory:
        return Memory(self.device, self.spec)

    @cached_property
    def one_worker_at_a_time(self) -> bool:
        """Whether only one worker can live at a time, so that the contenders must run one after another."""
        can_share = kind_of(self.device.kind).can_be_shared(self.device) and self.memory.holds_workers(self.workers)
        return len(self.workers) > 1 and not can_share

    @property
    def takes_passes(self) -> bool:
        """Whether its races are repeated in new processes. On a CPU, each process has a speed of its own."""
        return self.one_worker_at_a_time or kind_of(self.device.kind).traits.is_cpu

    @cached_property
    def cells(self) -> list[PlannedCell]:
        """The plan's cells, one for each contender and case. Those with a `gap` are never tried."""
        cells = []
        for planned in self.cases:
            cells += [self._cell(planned, worker) for worker in self.workers]
            cells += [replace(self._as_asked(planned, contender), gap=problem) for contender, problem in self.absent]
        with_models = {cell.row for cell in cells if cell.is_whole_model and not cell.gap}
        return [_beside_its_model(cell) if cell.row in with_models else cell for cell in cells]

    @cached_property
    def times_a_model(self) -> bool:
        return any(cell.is_whole_model and not cell.gap for cell in self.cells)

    def groups(self, cells: list[PlannedCell]) -> list[Group]:
        """Return the cells that have no gap, sorted into the groups that will take turns together."""
        tried = [cell for cell in cells if not cell.gap]
        return make_groups(tried, self.workers, self.yardstick, self.memory, self.one_worker_at_a_time)

    def takes_every_card(self, cell: PlannedCell) -> bool:
        """Say whether the cell cannot run while the host's other cards are measured."""
        (worker,) = (worker for worker in self.workers if worker.contender.name == cell.contender.name)
        return cell.case.operation.rules.spreads or worker.stack.opens_all_devices

    def _as_asked(self, planned: PlannedCase, contender: Contender) -> PlannedCell:
        """Return the cell as the spec asks for it, before any limit of the device or the framework is applied."""
        return PlannedCell(
            contender,
            case=planned.case,
            contest=planned.case,
            matrix_size=self.side if planned.in_matrix else 0,
            on_curve=planned.on_curve,
            alternatives=self.spec.tuning and not planned.on_curve,
            brief=self.spec.extras and not planned.in_matrix,
        )

    def _emulated_model(self, case: Case) -> NoSpeedError | None:
        """Return the gap of a model's cell in a precision that nobody asked for, and that this CPU only emulates."""
        precision = case.operation.precision
        is_of_a_model = any(program.whole and program.workload == case.workload for program in self.spec.programs)
        if self.spec.precisions or not is_of_a_model or not kind_of(self.device.kind).traits.is_cpu:
            return None
        if limits.support(self.device, precision).arithmetic != "emulated":
            return None
        return UnsupportedError(f"this CPU has no {precision} instructions. --precision {precision} times it anyway")

    def _cell(self, planned: PlannedCase, worker: WorkerPlan) -> PlannedCell:
        """Return the worker's cell for a case, with a gap if it cannot run.

        A cell that is short of memory first gives up its alternative calls.
        """
        cell = self._as_asked(planned, worker.contender)
        operation = planned.case.operation
        if worker.framework.is_engine and planned.case.workload_rules.trains:
            return replace(cell, gap=UnsupportedError("an inference engine does not train"))
        if problem := self._emulated_model(planned.case) or gap(operation, self.device, worker.framework):
            return replace(cell, gap=problem)
        small_side = worker.kind.traits.small_side
        if (planned.in_matrix or planned.on_curve) and operation.m > small_side:
            cell = replace(cell, small_side=small_side)
        alive = [worker] if self.one_worker_at_a_time else self.workers
        if self.memory.shortfall([cell], alive):
            cell = replace(cell, alternatives=False)
            if shortfall := self.memory.shortfall([cell], alive):
                return replace(cell, gap=NoSpeedError("out_of_memory", shortfall))
        return cell


def _beside_its_model(cell: PlannedCell) -> PlannedCell:
    """Return the cell as it is measured when its contender also times the whole model.

    The model's products then only explain its time, so they get few turns and no alternatives.
    """
    return cell if cell.is_whole_model else replace(cell, explains=True, brief=True, alternatives=False)


def gap(operation: Operation, device: Device, framework: Framework) -> NoSpeedError | None:
    """Return what rules a cell out before any worker is asked, or None if nothing does."""
    if reason := operation.rules.why_not(operation, device, framework):
        return UnsupportedError(reason)
    if operation.devices > device.count and not kind_of(device.kind).traits.is_cpu:
        return MissingError(f"it needs {operation.devices} like devices, and this host has {device.count}")
    support = limits.support(device, operation.precision)
    return UnsupportedError(support.note) if support.arithmetic == "absent" else None


def _stack(contender: Contender, device: Device, runtime: Runtime | None) -> Stack:
    if runtime is None:
        return pinned_stack(contender, device)
    return runtime_for(contender, runtime).stack_for(contender, device)


def _worker(contender: Contender, spec: Spec, device: Device, stack: Stack, devices: int) -> WorkerPlan:
    """Plan one contender's worker, with its number of threads.

    A framework picks its own threads, as it will for the user. It is held to a number only if one was asked for, or
    under a CPU quota, which thread pools do not see.
    """
    assert device.cpu is not None
    cpu = device.cpu
    threads_asked = contender.threads or spec.threads
    threads = min(threads_asked or cpu.threads, len(cpu.cpus))
    pinned = bool(threads_asked or (cpu.quota and cpu.quota < len(cpu.cpus)))
    return WorkerPlan(contender, device, stack, threads, pinned, devices)


def plan_device(
    spec: Spec, device: Device, runtime: Runtime | None = None, rehearsal: bool = False, leads: bool = True
) -> DevicePlan:
    """Plan the device's cells and workers. With no `runtime`, the workers have the pinned stacks.

    In a `rehearsal` a device that is missing gets its workers all the same. Work that is spread over like cards
    belongs to the one that `leads`.
    """
    is_cpu = kind_of(device.kind).traits.is_cpu
    side = limits.side(device)
    native = tuple(name for name in PRECISIONS if limits.support(device, name) == NATIVE)
    cases = planned_cases(spec, Target(is_cpu, _LOGICAL_DEVICES if is_cpu else device.count, native, side))
    cases = [planned for planned in cases if leads or not planned.case.operation.rules.spreads]
    devices_needed = max((planned.case.operation.devices for planned in cases), default=1)
    devices_used = devices_needed if is_cpu else min(devices_needed, device.count)
    plan = DevicePlan(spec, device, side, cases, workers=[], absent=[])
    for contender in spec.contenders or default_contenders(spec, device.kind):
        if reason := why_no_stack(contender.framework, device.kind):
            plan.absent.append((contender, UnsupportedError(reason)))
        elif device.problem and not rehearsal:
            plan.absent.append((contender, MissingError(device.problem)))
        else:
            try:
                stack = _stack(contender, device, runtime)
            except UnavailableError as error:
                plan.absent.append((contender, MissingError(str(error))))
                continue
            if stack.opens_all_devices and device.index:
                reason = f"{frameworks()[contender.framework].title} opens every chip, and computes on the first"
                plan.absent.append((contender, UnsupportedError(reason)))
            else:
                plan.workers.append(_worker(contender, spec, device, stack, devices_used))
    if is_cpu and spec.yardstick and plan.workers and any(has_yardstick(planned.case.operation) for planned in cases):
        with contextlib.suppress(UnavailableError):
            stack = _stack(YARDSTICK, device, runtime)
            threads = max(worker.threads for worker in plan.workers)
            plan.yardstick = WorkerPlan(YARDSTICK, device, stack, threads, pinned=True)
    return plan


def plan_devices(
    spec: Spec, devices: list[Device], runtime: Runtime | None, rehearsal: bool = False
) -> list[DevicePlan]:
    """Plan each device of a host. Cards of one kind are measured at the same time, so they share its memory."""
    plans = []
    for index, device in enumerate(devices):
        sharers = sum(other.kind == device.kind and not other.problem for other in devices) or 1
        leads = all(other.hardware != device.hardware for other in devices[:index])
        with_its_share = replace(device, host_memory=device.host_memory // sharers)
        plans.append(plan_device(spec, with_its_share, runtime, rehearsal, leads))
    return plans
