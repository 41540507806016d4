"""Defines a workload: a name that users type, and the operations (what timed calls compute) that it stands for.

The workloads themselves are declared in `builtin/`. A run's plan asks each for its operations on one device.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from flopgrid.discovery import declared
from flopgrid.grouping import grouped
from flopgrid.inputs.values import Shape
from flopgrid.model.precisions import BASELINE, TRAINED_IN
from flopgrid.workloads.operation import BUILT_IN, Operation
from flopgrid.workloads.programs.program import Program


class Settings(Protocol):
    """Lists the spec keys that shape a workload. An empty one leaves the choice to the workload."""

    @property
    def sizes(self) -> tuple[Shape, ...]: ...
    @property
    def ladder(self) -> tuple[int, ...]: ...
    @property
    def layouts(self) -> tuple[str, ...]: ...
    @property
    def depths(self) -> tuple[int, ...]: ...
    @property
    def device_counts(self) -> tuple[int, ...]: ...
    @property
    def batch(self) -> int | None: ...
    @property
    def sequence(self) -> int | None: ...
    @property
    def lora_rank(self) -> int | None: ...
    @property
    def learning_rate(self) -> float | None: ...


@dataclass(frozen=True)
class Target:
    """Holds as much of a device as decides what to ask of it."""

    is_cpu: bool = True
    count: int = 2  # like devices to spread work over
    native: tuple[str, ...] = ()  # the precisions that it is known to have instructions for
    side: int = 1024  # of a square product that fills the device, which is the size in its matrix of results

    @property
    def trained_in(self) -> tuple[str, ...]:
        """Return the precisions that models usually have on it. A card from before bf16 has fp16 in its place."""
        has_only_fp16 = not self.is_cpu and "fp16" in self.native and "bf16" not in self.native
        return (BASELINE, "fp16") if has_only_fp16 else TRAINED_IN


@dataclass(frozen=True)
class Workload:
    """Says what one workload measures, and how its results are shown.

    Its work comes from one of three fields. `operations` are each measured in each precision. A `program` is a list of
    operations with counts. A `source` means that a file of the user's gives the program.
    """

    name: str
    operations: Callable[[Settings, Target], Iterable[Operation]] | None = None
    program: Callable[[Settings], Program] | None = None
    source: str = ""  # the spec key that names its file
    precisions: Callable[[Target], tuple[str, ...]] = lambda target: target.trained_in  # where the user names none
    only_precision: str = ""  # where precision means nothing to it
    aliases: tuple[str, ...] = ()
    group: str = ""  # a name for it and its likes together
    sheet: str = ""  # the title of a table that it shares with its likes
    # The headline workload makes the main table, at the device's own size unless sizes are named. Other workloads are
    # set against it.
    headline: bool = False
    trains: bool = False  # whether its products include those of gradients
    shows_error: bool = False  # whether its numerical error is shown beside its speed
    size: Callable[[Operation], str] = lambda operation: operation.rules.size(operation)
    rank: int = 50  # its place in lists

    @property
    def selectable(self) -> bool:
        return bool(self.operations or self.program or self.source)


@cache
def workloads() -> dict[str, Workload]:
    """Return every workload that a file of `builtin/` declares, by name and in order of rank."""
    unsorted: list[Workload] = [workload for of_one_file in declared(BUILT_IN, "WORKLOADS") for workload in of_one_file]
    return {workload.name: workload for workload in sorted(unsorted, key=lambda workload: workload.rank)}


def groups() -> dict[str, tuple[str, ...]]:
    """Return the names of the workloads in each group."""
    by_group = grouped(workloads().values(), key=lambda workload: workload.group)
    return {group: tuple(workload.name for workload in members) for group, members in by_group.items() if group}
