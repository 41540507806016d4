"""Defines `Result`, which every analysis works on, and the objects that results share. `table.py` makes them.

There is a result for each cell, the stored outcome of one contender (a framework with its settings) for one case. There
is also one for each step, which is a program (a list of products with counts) in one precision. In a race, cells are
timed in turns, so that they share the machine's noise. A round is one turn for each, and a pass repeats the rounds.
"""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType

import msgspec

from flopgrid.analysis.step_total import StepTotal, times_of_step
from flopgrid.devices import limits
from flopgrid.devices.catalogue import catalogue
from flopgrid.devices.kind import NATIVE, Peak, Traits
from flopgrid.model.messages import POWER_CAP
from flopgrid.model.outcomes import Status
from flopgrid.stats import crowding, verdict
from flopgrid.stats.verdict import Interval, Times
from flopgrid.store.read import Run
from flopgrid.store.records import Cell, Environment, unpack_rounds
from flopgrid.workloads.case import Case
from flopgrid.workloads.operation import Operation, OperationKind, Unit
from flopgrid.workloads.programs.program import Part, Program, Step
from flopgrid.workloads.workload import Workload

WHOLE_STEP = "whole step"  # The size of a sum of products, in a CSV. People read it as PRODUCTS_ONLY.
PRODUCTS_ONLY = "products only"
_OVERHEAD_SHARE = 0.25  # A call is mostly a test of overhead if an empty call takes this share of its time.
_IMPORTED_DRIFT = 0.1  # assumed, as for an accelerator: a log does not say what it ran on
_NO_OPERATION = Operation()


@dataclass(slots=True, eq=False)
class Machine:
    """Describes one device under one name. It is a column of the matrix."""

    name: str
    device: str  # like cuda:1
    hardware: str
    platform: str
    traits: Traits | None  # None for imported logs
    count: int = 1  # of such devices on its host
    price: float | None = None  # of that host for an hour, as its latest run with a --price had it
    measured_gbps: float | None = None  # its best memory bandwidth, among the results that are shown

    @property
    def short_name(self) -> str:
        """Return a name for narrow places. Two machines may have the same one."""
        if self.platform:
            return self.platform
        if datasheet := catalogue().find(self.hardware):
            return datasheet.short_name
        return re.sub(r"^(Intel|AMD|NVIDIA) | @ [\d.]+ ?GHz| \([^)]*\)(?=, )", "", self.hardware)

    @property
    def is_cpu(self) -> bool:
        return self.traits is not None and self.traits.is_cpu

    @property
    def drift(self) -> float:
        """Return the share by which its speed may change between two measurements that were not interleaved."""
        return self.traits.drift if self.traits else _IMPORTED_DRIFT


@dataclass(slots=True, eq=False)
class Source:
    """Describes one contender on one machine in one run. Many results share it."""

    contender: str  # like "torch", or "torch 1t" if the run had fewer threads than the machine
    framework: str
    machine: Machine
    run: Run
    environment: Environment
    host: str
    clock_ghz: float | None  # the machine's, in that run
    _peaks: dict[str, Peak | None] = field(default_factory=dict)

    @property
    def margin(self) -> float:
        return self.run.manifest.spec.margin

    @property
    def roof_gbps(self) -> float | None:
        """Return the machine's memory bandwidth: the measured one, or else the one that is known of the device."""
        return self.machine.measured_gbps or limits.bandwidth_gbs(self.environment.device)

    def peak(self, precision: str) -> Peak | None:
        if precision not in self._peaks:
            device = self.environment.device
            threads = self.environment.threads
            is_known = device.cpu is not None  # not for a log, or if the environment's line was lost
            self._peaks[precision] = limits.peak(device, precision, threads, self.clock_ghz) if is_known else None
        return self._peaks[precision]


@dataclass(slots=True, eq=False)
class Work:
    """Describes a case or a step. There is one object for each, so results with the same `work` did the same thing."""

    workload: str
    workload_rules: Workload  # the definition of the workload of that name
    precision: str
    size: str
    unit: Unit
    title: str
    operation: Operation = _NO_OPERATION  # a step has none
    rules: OperationKind | None = None  # the definition of its kind of operation

    @classmethod
    def of(cls, case: Case) -> Work:
        operation = case.operation
        rules = operation.rules
        return cls(
            case.workload, case.workload_rules, operation.precision, case.size, rules.unit, case.title, operation, rules
        )

    @property
    def is_headline(self) -> bool:
        """Say whether it is of the workload that makes the main table, which is the plain product."""
        return self.workload_rules.headline

    @property
    def shown_size(self) -> str:
        return PRODUCTS_ONLY if self.size == WHOLE_STEP else self.size

    @property
    def spreads(self) -> bool:
        """Say whether this kind of operation can be spread over several devices."""
        return self.rules is not None and self.rules.spreads

    @property
    def has_flops(self) -> bool:
        return self.unit == "GFLOP/s"


@dataclass(slots=True, eq=False)
class KnownProgram:
    """Stands for a program whose products add up to a step. There is one for each, whatever the runs call it."""

    program: Program
    title: str = ""  # tells it from the others of its workload; "" if there are none


class Result(msgspec.Struct, frozen=True, eq=False, dict=True):
    """Holds one contender's outcome for one piece of work: a single cell, or a step that sums several products.

    `record` has what both have, such as a status and a time. There are four kinds of result:

    - A cell that stands alone, such as a square product. It has no `program`.
    - The cell of one product of a program: `is_product_of_step`.
    - The sum of those products. Only this kind has a `step`, and only this kind is no `CellResult` and has no `cell`.
    - The cell of the user's real model doing that step: `is_whole_model`.
    """

    source: Source
    work: Work
    record: Cell | StepTotal
    speed: float | None  # in the work's unit. Only `ok` has one
    program: KnownProgram | None = None  # that it is a step of, or a product of
    part: Part | None = None  # a product's place in its program, or in a list of shapes
    step: Step | None = None
    products: Mapping[Operation, CellResult] = MappingProxyType({})  # those of the step that are in its run
    scaling_efficiency: float | None = None  # its speed on d devices over d times the speed on one
    cards: Sequence[CellResult] = ()  # where identical cards were measured together, each one's result

    @property
    def cell(self) -> Cell | None:
        """Return the stored cell, or None for a sum of products."""
        return None

    @property
    def status(self) -> Status:
        return self.record.status

    @property
    def is_product_of_step(self) -> bool:
        """Say whether it is one of the products that add up to a step."""
        return self.program is not None and self.step is None and not self.is_whole_model

    @property
    def is_whole_model(self) -> bool:
        """Say whether it is a step of the user's real model, and no sum of products."""
        return bool(self.work.operation.recipe_id)

    @property
    def is_a_step(self) -> bool:
        """Say whether it stands for a program's step: as the whole model, or as the sum of its products."""
        return self.step is not None or self.is_whole_model

    @property
    def is_models_products(self) -> bool:
        """Say whether it is the sum of the products of a user's model, which only bounds that model's speed."""
        return bool(self.step and self.program and self.program.program.model)

    @property
    def tokens(self) -> int:
        """Return how many tokens its step handles, or 0 if it is no step or has no tokens."""
        return self.program.program.tokens if self.program and self.is_a_step else 0

    @property
    def is_borrowed(self) -> bool:
        """Say whether the contender is a user's function, but the framework's own call made this figure.

        That happens within a step. A function that computes only attention, say, borrows the step's products.
        """
        if not self.cell or self.status != "ok":
            return False
        return bool(self.source.environment.function) and not self.cell.is_from_function

    @property
    def notes(self) -> list[str]:
        """Return the notes that were made on reading the file that its work comes from."""
        programs = self.source.run.manifest.spec.programs
        return [note for program in programs if program.workload == self.work.workload for note in program.named_notes]

    @property
    def crowded(self) -> bool:
        """Say whether other work took its cores.

        Work on logical devices is never called crowded. Those start threads beyond any count, so it cannot be told.
        """
        is_crowded = crowding.is_crowded(self.record.other_cores, self.source.environment.threads)
        return is_crowded and self.source.machine.is_cpu and not self.work.spreads

    @property
    def unfinished(self) -> bool:
        return self.record.stage == "partial"

    @property
    def is_from_one_process(self) -> bool:
        """Say whether it ran on a CPU and was not repeated, so that its speed may be only the luck of a process."""
        if self.step:
            return any(product.is_from_one_process for product in self.products.values())
        return self.source.machine.is_cpu and not self.record.is_repeated

    @property
    def usable(self) -> bool:
        """Say whether advice may rest on its speed."""
        return bool(self.speed) and not self.crowded and not self.unfinished

    @property
    def was_tried(self) -> bool:
        """Say whether its status tells of the contender, and not of what the run lacked or left out.

        A cell that is `too_slow` without a timeout was left out, on a prediction.
        """
        return self.status != "unavailable" and (self.status != "too_slow" or self.record.cause == "timeout")

    # Its time

    @property
    def interval(self) -> Interval | None:
        return self.record.interval if self.speed else None

    @property
    def median_s(self) -> float | None:
        return self.record.median_s if self.speed else None

    @cached_property
    def times(self) -> Times:
        """Return the seconds for one call in each round. A step has them only if its products were all in one race."""
        if self.step:
            return times_of_step(self.step, [self.products[part.operation].times for part in self.step.parts])
        assert self.cell is not None
        rounds = unpack_rounds(self.cell.rounds)
        if self.cell.round_calls:  # A cell has those counts only if its figure is a mean.
            return [statistics.fmean(samples) if samples else None for samples in rounds]
        return verdict.round_times(rounds)  # An older cell has medians, for its figure and for each round.

    @property
    def epoch_s(self) -> float | None:
        """Return the seconds that the model's data set would take, if this is a training step."""
        samples = self.cell.details.epoch_samples if self.cell else 0
        return samples / self.speed if samples and self.speed else None

    @property
    def epochs_averaged(self) -> int:
        """Return how many epochs of an imported log its figure is the mean of, or 0 if it is no such log."""
        return self.cell.details.epochs if self.cell else 0

    @property
    def rel_error(self) -> float | None:
        """Return its relative numerical error. A sum of products has no single one."""
        return self.cell.rel_error if self.cell else None

    def share_of(self, part: Part) -> float | None:
        """Return the share of the step's time that this product takes."""
        product = self.products.get(part.operation)
        return part.count * product.median_s / self.median_s if self.median_s and product and product.median_s else None

    # Its speed, beside the hardware's

    def _gflops_in(self, seconds: float | None) -> float | None:
        return self.record.flops / seconds / 1e9 if seconds and self.speed and self.record.flops else None

    @property
    def gflops(self) -> float | None:
        return self._gflops_in(self.record.median_s)

    @property
    def gflops_low(self) -> float | None:
        return self._gflops_in(self.record.high_s)

    @property
    def gflops_high(self) -> float | None:
        return self._gflops_in(self.record.low_s)

    @property
    def gbps(self) -> float | None:
        moved = self.work.operation.bytes
        return moved / self.median_s / 1e9 if self.median_s and moved else None

    @property
    def _peak(self) -> Peak | None:
        """Return the device's peak in this precision, if one is known and applies.

        A card's attention kernel may pass over the multipliers of the precision that was asked for, and use others. It
        could then exceed that precision's peak, so none applies.
        """
        # Only attention has a `kernel`, and `computed` is set only if it did not use the precision's own multipliers.
        uses_other_multipliers = self.cell and self.cell.kernel and self.cell.computed
        if uses_other_multipliers and not self.source.machine.is_cpu:
            has_its_own = limits.support(self.source.environment.device, self.work.precision) == NATIVE
            if has_its_own:
                return None
        return self.source.peak(self.work.precision)

    @property
    def peak_gflops(self) -> float | None:
        peak = self._peak
        devices = 1 if self.source.machine.is_cpu else self.work.operation.devices  # logical CPUs share one
        return peak.gflops * devices if peak else None

    @property
    def peak_basis(self) -> str:
        peak = self._peak
        return peak.basis if peak else ""

    @property
    def share_of_peak(self) -> float | None:
        gflops = self.gflops
        peak = self.peak_gflops
        return gflops / peak if gflops and peak else None

    @property
    def intensity(self) -> float | None:
        """Return the operations for each byte that is moved, or None where that is not known."""
        is_known = self.record.flops and self.work.has_flops and not self.is_a_step
        return self.record.flops / self.work.operation.bytes if is_known else None

    @property
    def bound(self) -> str:
        """Return what limits its speed: overhead, memory or compute. The text is empty if that cannot be told."""
        traits = self.source.machine.traits
        intensity = self.intensity
        if not self.median_s or not traits:
            return ""
        if self.is_overhead:
            return "overhead"
        if self.work.rules and self.work.rules.is_roof:  # It is the test of memory bandwidth itself.
            return "memory"
        if intensity is None:
            return ""
        peak = self._peak
        roof = self.source.roof_gbps
        if peak and roof:
            return "memory" if intensity < peak.gflops / roof else "compute"
        return "compute" if intensity >= traits.compute_bound_intensity else ""

    @property
    def is_overhead(self) -> bool:
        """Say whether so much of its time is the cost of a call that it says little of arithmetic."""
        if not self.cell or not self.median_s:
            return False
        return (self.cell.empty_call_s or 0) >= _OVERHEAD_SHARE * self.median_s


class CellResult(Result, frozen=True, eq=False):
    """Is the result of a single cell, and so has all the facts that a run stores of one."""

    record: Cell

    @property
    def cell(self) -> Cell:
        return self.record

    @property
    def stayed_in_cache(self) -> bool:
        """Say whether a CPU's calls all took one pair of operands, small enough for its cache.

        A cell with `copies_of_b` went through several copies of the weights, just to stay out of it.
        """
        cpu = self.source.environment.device.cpu
        if cpu is None or not self.source.machine.is_cpu or self.cell.copies_of_b or self.is_whole_model:
            return False
        return self.work.operation.bytes < cpu.likely_cache_bytes

    @property
    def at_its_power_limit(self) -> bool:
        """Say whether nothing held a card's clock down but the limit that it came with, as in any heavy work."""
        return self.cell.details.throttled == [POWER_CAP] and not self.source.environment.device.is_capped


def cell_results(results: Iterable[Result]) -> list[CellResult]:
    """Return the results without those that are sums of products."""
    return [result for result in results if isinstance(result, CellResult)]


def notes_of(results: Iterable[Result]) -> list[str]:
    """Return the results' notes, each of them once."""
    one_per_workload = {(result.source.run, result.work.workload): result for result in results}
    return list(dict.fromkeys(note for result in one_per_workload.values() for note in result.notes))
