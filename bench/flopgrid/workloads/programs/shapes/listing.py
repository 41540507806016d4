"""What every reader of shapes fills: the products that it found, and a count of what it passed over."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from flopgrid.errors import UsageError
from flopgrid.inputs.values import MAX_CELLS, checked_shape
from flopgrid.inputs.vocabulary import PRECISION, quoted
from flopgrid.workloads.operation import Operation
from flopgrid.workloads.programs.program import Part, Program, merged

# The libraries' own names, beyond the aliases that anyone may type.
_TYPES = {
    r"(float8|f8|bf8|fe|e)_?(e?4m3|e?5m2)?_?(fn|fnuz)?": "fp8",
    r"signed char|s8": "int8",
    r"xf32": "tf32",
}


def precision_of(name: str) -> str | None:
    """From a type as torch, CUTLASS or ROCm writes it. None if flopgrid has no such precision."""
    plain = re.sub(r"^(torch\.|c10::|at::)|_r$", "", name.strip().lower())
    return next((known for words, known in _TYPES.items() if re.fullmatch(words, plain)), PRECISION.find(plain))


def from_column_major(operation: Operation) -> Operation:
    """A column-major C = A·B is, in the same memory, the row-major Cᵀ = Bᵀ·Aᵀ."""
    return replace(operation, m=operation.n, n=operation.m, layout=operation.layout[::-1])


@dataclass
class Listing:
    path: Path
    counted: bool = False  # whether the file says how often each product runs
    typed: bool = False
    parts: list[Part] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)  # by what they are
    notes: list[str] = field(default_factory=list)

    def add(self, part: Part, type_name: str = "") -> None:
        """Raises UsageError for a shape that is out of range."""
        operation = part.operation
        checked_shape(operation.m, operation.n, operation.k, operation.batch)
        if min(operation.batch, part.count) < 1:
            raise UsageError("batch and count must be 1 or more")
        if not type_name:
            self.parts.append(part)
        elif precision := precision_of(type_name):
            self.typed = True
            self.parts.append(replace(part, operation=replace(operation, precision=precision)))
        else:
            self.passed_over[f"of the type {quoted(type_name)}"] += part.count

    def keep_each_once(self) -> None:
        """For a log that has a line for each kernel that was tried on a product."""
        self.parts = list(dict.fromkeys(self.parts))

    def program(self, workload: str) -> Program:
        skipped = ", ".join(f"{count:,} {what}" for what, count in self.passed_over.items())
        if not self.parts:
            raise UsageError(f"{self.path} has no products that flopgrid can measure{skipped and ', only '}{skipped}")
        parts = merged(self.parts)
        if len(parts) > MAX_CELLS:
            raise UsageError(f"{self.path} has {len(parts):,} shapes, and a run may have {MAX_CELLS:,} cells. Split it")
        notes = [*self.notes, f"Passed over, and in no total: {skipped}."] if skipped else self.notes
        return Program(
            workload, parts, self.path.name, totalled=self.counted, own_precisions=self.typed, notes=tuple(notes)
        )
