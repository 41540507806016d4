"""Adds up the stored cells of a step's products, each times its count.

A step is a list of products with counts, in one precision, such as those of a model's decoding. A cell is one
contender's outcome for one product. In a race, contenders take turns: a round is one turn each, and a pass is a repeat
of the rounds.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flopgrid.model.outcomes import FAULTS, Cause, Status
from flopgrid.stats.passes import Scatter, are_enough
from flopgrid.stats.verdict import Interval, Times
from flopgrid.store.records import Cell, Stage
from flopgrid.workloads.operation import Operation
from flopgrid.workloads.programs.program import Part, Step


def times_of_step(step: Step, of_parts: Sequence[Times]) -> list[float | None]:
    """Return the step's seconds in each round or pass, or None for one that any of its parts missed."""
    totals: list[float | None] = []
    for times in zip(*of_parts, strict=False):
        parts_s = [part.count * time for part, time in zip(step.parts, times, strict=True) if time is not None]
        totals.append(sum(parts_s) if len(parts_s) == len(times) else None)
    return totals


@dataclass(slots=True)
class StepTotal:
    """Sums up one contender's cells for one step. It is worked out when a run is read, and is never stored.

    It has only those facts of a `Cell` that mean something for a sum, under the same names. If any product has no time,
    the step has none either, and its status and reason say why.
    """

    contender: str
    time: str  # when the last of its cells ended
    flops: float
    race: str  # "" unless all of its cells took turns in one
    stage: Stage
    tuned: bool  # whether any of its cells is
    is_plain_median: bool  # likewise
    other_cores: float  # the most that something else kept busy during any of its cells
    status: Status = "ok"
    cause: Cause = ""
    reason: str = ""

    median_s: float = 0
    low_s: float = 0
    high_s: float = 0
    untimed_s: float = 0
    passes: list[float | None] = field(default_factory=list)
    scatter: Scatter = field(default_factory=Scatter)
    arithmetic: str = ""  # that of its products in the step's own precision
    best_call: str = ""  # the alternative that saves the step the most time
    best_gflops: float | None = None  # what the step would reach with every product's best call

    @classmethod
    def of(cls, step: Step, cell_of: Mapping[Operation, Cell]) -> StepTotal:
        """Return the total of the step, from the cells that its run has for its products."""
        cells = list(cell_of.values())
        races = {cell.race for cell in cells}
        stages = {cell.stage for cell in cells}
        total = cls(
            contender=cells[0].contender,
            time=max(cell.time for cell in cells),
            flops=step.total(lambda operation: operation.flops),
            race=cells[0].race if len(races) == 1 else "",
            stage="partial" if "partial" in stages else min(stages),
            tuned=any(cell.tuned for cell in cells),
            is_plain_median=any(cell.is_plain_median for cell in cells),
            other_cores=max(cell.other_cores or 0 for cell in cells),
        )
        if any(cell.status != "ok" for cell in cells):
            total._take_worst_gap(cells)
        elif len(cells) < len(step.parts):
            total.status = "unavailable"
            total.reason = f"only {len(cells)} of its {len(step.parts)} products are in the run"
        else:
            total._add_times(step, cell_of)
            total._add_best_calls(step, cell_of)
        return total

    @property
    def interval(self) -> Interval:
        """Return the step's seconds, and the low and high ends of their interval."""
        return self.median_s, self.low_s, self.high_s

    @property
    def is_repeated(self) -> bool:
        """Say whether its time comes from several processes."""
        return are_enough(self.passes)

    def _take_worst_gap(self, cells: list[Cell]) -> None:
        """Take the status and the reason of the first fault, or else of the first cell that has no time."""
        gaps = [cell for cell in cells if cell.status != "ok"]
        gap = next((cell for cell in gaps if cell.status in FAULTS), gaps[0])
        is_of_all = len(cells) > 1 and all(cell.reason == gap.reason for cell in cells)
        self.status = gap.status
        self.cause = gap.cause
        self.reason = gap.reason if is_of_all else f"at {gap.case.size}, {gap.reason}"

    def _add_times(self, step: Step, cell_of: Mapping[Operation, Cell]) -> None:
        self.median_s = step.total(lambda operation: cell_of[operation].interval[0])
        self.low_s = step.total(lambda operation: cell_of[operation].interval[1])
        self.high_s = step.total(lambda operation: cell_of[operation].interval[2])
        self.untimed_s = step.total(lambda operation: cell_of[operation].untimed_s)
        self.passes = times_of_step(step, [cell_of[part.operation].passes for part in step.parts])
        in_its_precision = [cell for operation, cell in cell_of.items() if operation.precision == step.precision]
        self.arithmetic = in_its_precision[0].arithmetic

    def _add_best_calls(self, step: Step, cell_of: Mapping[Operation, Cell]) -> None:
        def saved_s(part: Part) -> float:
            cell = cell_of[part.operation]
            if not cell.best_gflops:
                return 0
            best_s = cell.flops / cell.best_gflops / 1e9
            return part.count * (cell.interval[0] - best_s)

        if all_saved_s := sum(map(saved_s, step.parts)):
            self.best_call = cell_of[max(step.parts, key=saved_s).operation].best_call
            self.best_gflops = self.flops / (self.median_s - all_saved_s) / 1e9
