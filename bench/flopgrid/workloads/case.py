"""Defines a case, which is the unit that a run measures. A cell is one contender's outcome for a case."""

from __future__ import annotations

from dataclasses import dataclass

from flopgrid.model.precisions import PRECISIONS
from flopgrid.workloads.builtin.imported import EPOCH, EPOCHS
from flopgrid.workloads.operation import Operation, operation_kinds
from flopgrid.workloads.workload import Workload, workloads


@dataclass(frozen=True)
class Case:
    """Joins one operation (what a timed call computes) to the workload that asks for it."""

    workload: str  # for an imported log, the user's own name
    operation: Operation

    @property
    def workload_rules(self) -> Workload:
        """Return the definition of the workload that `workload` names. All imported logs share one."""
        return EPOCHS if self.operation.kind == EPOCH.kind else workloads()[self.workload]

    @property
    def size(self) -> str:
        return self.workload_rules.size(self.operation)

    @property
    def title(self) -> str:
        short = f"{self.operation.precision} {self.size}"
        return short if self.workload_rules.headline else f"{self.workload} {short}"

    def unknown_name(self) -> str:
        """Name what this release has not heard of in a case that was read from a file, or return "" if all is known."""
        if self.operation.kind not in operation_kinds():
            return f"the operation {self.operation.kind!r}"
        if self.operation.precision not in PRECISIONS:
            return f"the precision {self.operation.precision!r}"
        if self.operation.kind != EPOCH.kind and self.workload not in workloads():
            return f"the workload {self.workload!r}"
        return ""
