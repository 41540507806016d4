"""Turns results into rows of named columns, for CSV, JSON and pandas. The names are part of flopgrid's interface.

`CELL_COLUMNS` are the columns of cells, each of which is one contender's outcome for one case. `matrix_export` gives
those of entries, which are the boxes of the matrix.
"""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, TypeVar

import msgspec

from flopgrid.analysis.findings import gains
from flopgrid.analysis.matrix import Entry
from flopgrid.analysis.results import CellResult, Result
from flopgrid.display import escape
from flopgrid.display.metrics import Reading
from flopgrid.display.wording.diagnostics import hidden_fault
from flopgrid.workloads.operation import Operation

if TYPE_CHECKING:
    import pandas as pd
    from _typeshed import DataclassInstance

Item = TypeVar("Item")
Record = TypeVar("Record", bound="DataclassInstance")
Value = str | float | int | bool | None


@dataclass(frozen=True)
class Export:
    """A table for programs to read, with its values unrounded."""

    columns: list[str]
    rows: list[list[Value]]  # None is a number that is missing

    @classmethod
    def of(cls, items: Sequence[Item], columns: Mapping[str, Callable[[Item], Value]]) -> Export:
        """Make a row of each item. `columns` has each column's name, and the function that reads it from an item."""
        readers = list(columns.values())
        return cls(list(columns), [[read(item) for read in readers] for item in items])

    @classmethod
    def of_records(cls, kind: type[Record], records: Sequence[Record]) -> Export:
        """Make a row of each record, with a column for each field of the dataclass `kind`."""
        return cls.of(records, {field.name: attrgetter(field.name) for field in fields(kind)})

    def csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(self.columns)
        for row in self.rows:
            writer.writerow([escape.spreadsheet(value) if isinstance(value, str) else value for value in row])
        return text.getvalue()

    def json(self) -> str:
        """Return a JSON array with one object to a line.

        A missing number is null, and no number loses a digit, since an error may be 1e-16.
        """
        lines = (msgspec.json.encode(dict(zip(self.columns, row, strict=True))).decode() for row in self.rows)
        return "[\n" + ",\n".join(lines) + "\n]\n"

    def frame(self) -> pd.DataFrame:
        import pandas as pd  # half a second, which only the Python interface and the charts need spend

        rows = [[math.nan if value is None else value for value in row] for row in self.rows]
        return pd.DataFrame(rows, columns=self.columns)


def _from(owner: str, names: str) -> dict[str, Callable[[object], Value]]:
    """Return a column for each of the space-separated `names`, which reads the attribute of that name.

    `owner` is the dotted path from a row's item to the object that has them, or "" for the item itself.
    """
    return {name: attrgetter(f"{owner}.{name}".lstrip(".")) for name in names.split()}


def attention_columns(operation_of: Callable[[Item], Operation]) -> dict[str, Callable[[Item], Value]]:
    """Return the columns that describe attention. They are empty for any other operation."""

    def read(name: str, row: Item) -> Value:
        operation = operation_of(row)
        return getattr(operation, name) if operation.query_heads else None

    names = "query_heads", "key_heads", "value_width", "causal", "window", "backward"
    return {name: partial(read, name) for name in names}


def _function(result: Result) -> str:
    """Return the user's function that the figure is of, or "" if it is of a framework's own call."""
    return "" if result.is_borrowed else result.source.environment.function


CELL_COLUMNS: dict[str, Callable[[CellResult], Value]] = {
    **_from("cell", "contender framework device hardware"),
    **_from("work", "precision workload"),
    **_from("work.operation", "m n k"),
    **_from("cell", "status reason"),
    **_from("", "median_s gflops"),
    **_from("cell", "rel_error"),
    **_from("source.environment", "threads runtime"),
    **_from("", "gflops_low gflops_high gbps"),
    "samples_per_s": lambda result: result.speed if result.work.unit == "samples/s" else None,
    **_from("work.operation", "batch layout depth devices"),
    "label": lambda result: result.part.label if result.part else "",
    "count": lambda result: result.part.count if result.part else 1,
    **_from("work", "size"),
    **_from("", "share_of_peak peak_gflops peak_basis scaling_efficiency intensity bound"),
    **_from("cell", "arithmetic computed types accuracy variant first_call_s compile_s empty_call_s"),
    **_from("cell", "drift busy_cores other_cores watts price schedule clock platform host node"),
    **_from("source.environment", "version library image_id spec_hash"),
    "run": lambda result: result.source.run.manifest.id,
    **_from("cell", "time"),
    "role": lambda result: result.part.role if result.part else "",
    "program": lambda result: result.program.program.name if result.program else "",
    **_from("cell", "stage"),
    **_from("", "crowded"),
    "yardstick_s": lambda result: result.cell.yardstick.median_s if result.cell.yardstick else None,
    "function": _function,
    "source_hash": lambda result: "" if result.is_borrowed else result.source.environment.source_hash,
    **_from("cell", "call best_gflops best_call tuned"),
    "power_limit_w": lambda result: result.source.environment.device.power_limit_w or None,
    "default_power_limit_w": lambda result: result.source.environment.device.default_power_limit_w or None,
    **_from("cell", "new_values"),
    "notes": lambda result: " ".join(result.notes),
    **attention_columns(attrgetter("work.operation")),
    **_from("cell", "kernel"),
}


def matrix_export(entries: list[Entry], metric: str, read: Callable[[Entry], Reading], picked: list[Entry]) -> Export:
    """Return a row for each entry. `read` gives its value in the `metric`, and `picked` are the recommended entries."""
    gain_of = gains(entries)
    columns: dict[str, Callable[[Entry], Value]] = {
        **_from("result.source", "contender framework"),
        **_from("result.source.machine", "device hardware platform"),
        **_from("result.work", "precision workload"),
        **_from("result.work.operation", "m n k"),
        **_from("result.work", "size"),
        **_from("result.record", "status reason"),
        **_from("result", "gflops speed"),
        **_from("result.work", "unit"),
        "winner": lambda entry: entry.winner,
        **_from("result.record", "arithmetic"),
        "computed": lambda entry: entry.result.cell.computed if entry.result.cell else "",
        **_from("result", "bound rel_error share_of_peak peak_basis"),
        **_from("result.source.environment", "threads"),
        "fault": hidden_fault,
        **_from("result", "median_s scaling_efficiency"),
        "metric": lambda entry: metric,
        "value": lambda entry: read(entry).value,
        "basis": lambda entry: read(entry).basis,
        "low_s": lambda entry: entry.result.interval[1] if entry.result.interval else None,
        "high_s": lambda entry: entry.result.interval[2] if entry.result.interval else None,
        "program": lambda entry: entry.result.program.title if entry.result.program else "",
        **_from("result.record", "stage"),
        **_from("result", "crowded"),
        "gain": lambda entry: gain_of[entry].ratio.value if entry in gain_of else None,
        "gain_low": lambda entry: gain_of[entry].ratio.low if entry in gain_of else None,
        "gain_high": lambda entry: gain_of[entry].ratio.high if entry in gain_of else None,
        "gain_verdict": lambda entry: gain_of[entry].verdict if entry in gain_of else "",
        "function": lambda entry: _function(entry.result),
        "call": lambda entry: entry.result.cell.call if entry.result.cell else "",
        **_from("result.record", "best_gflops best_call tuned"),
        "matrix_size": lambda entry: entry.matrix_size or None,
        "cards": lambda entry: len(entry.card_speeds) or 1,
        "slowest_card": lambda entry: min(entry.card_speeds, default=None),
        "fastest_card": lambda entry: max(entry.card_speeds, default=None),
        **_from("result.source.environment", "version"),
        "recommended": lambda entry: entry in picked,
        "notes": lambda entry: " ".join(entry.result.notes),
        "kernel": lambda entry: entry.result.cell.kernel if entry.result.cell else "",
    }
    return Export.of(entries, columns)
