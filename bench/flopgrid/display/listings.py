"""Lays out the plain lists, which have a row for each cell, product or comparison.

A cell is one contender's outcome for one case. A program is a list of matrix products with their counts, such as those
of a model's step. A comparison gives the speed of a result `b` over that of a result `a`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from textwrap import shorten

from flopgrid.analysis.compare import Comparison
from flopgrid.analysis.products import ListedProduct
from flopgrid.analysis.results import CellResult
from flopgrid.display.export import Value, attention_columns
from flopgrid.display.sheet import Sheet, plain_sheet
from flopgrid.display.wording.words import duration, figure, times, unit_for

_LONGEST_LABEL = 30

PRODUCT_COLUMNS: dict[str, Callable[[ListedProduct], Value]] = {
    "workload": lambda row: row.program.workload,
    "label": lambda row: row.part.label,
    "role": lambda row: row.part.role,
    "m": lambda row: row.part.operation.m,
    "n": lambda row: row.part.operation.n,
    "k": lambda row: row.part.operation.k,
    "batch": lambda row: row.part.operation.batch,
    "count": lambda row: row.part.count,
    "layout": lambda row: row.part.operation.layout,
    "precision": lambda row: row.precision,
    "flops": lambda row: row.part.flops,
    "share": lambda row: row.share,
    **attention_columns(lambda row: row.part.operation),
}

COMPARISON_COLUMNS: dict[str, Callable[[Comparison], Value]] = {
    "a": lambda comparison: comparison.a.record.contender,
    "b": lambda comparison: comparison.b.record.contender,
    "precision": lambda comparison: comparison.b.work.precision,
    "m": lambda comparison: comparison.b.work.operation.m,
    "n": lambda comparison: comparison.b.work.operation.n,
    "k": lambda comparison: comparison.b.work.operation.k,
    "speedup": lambda comparison: comparison.ratio.value,
    "low": lambda comparison: comparison.ratio.low,
    "high": lambda comparison: comparison.ratio.high,
    "verdict": lambda comparison: comparison.verdict,
    "workload": lambda comparison: comparison.b.work.workload,
    "size": lambda comparison: comparison.b.work.size,
    "device": lambda comparison: comparison.b.source.machine.device,
    "hardware": lambda comparison: comparison.b.source.machine.hardware,
    "rounds": lambda comparison: comparison.ratio.rounds,
    "method": lambda comparison: comparison.method,
    "program": lambda comparison: comparison.b.program.title if comparison.b.program else "",
    "raw_speedup": lambda comparison: comparison.raw_speedup,
    "machine_speedup": lambda comparison: comparison.machine_speedup,
    "crowded": lambda comparison: comparison.a.crowded or comparison.b.crowded,
}


def cells_sheet(results: list[CellResult], names_card: bool) -> Sheet:
    """Return the sheet of one workload on one device in one run. `names_card` puts the device's id in the title."""
    reasons = dict.fromkeys(result.cell.reason for result in results if result.cell.reason)
    numbers = {reason: f"[{number}]" for number, reason in enumerate(reasons, 1)}
    work = results[0].work
    source = results[0].source
    card = f" ({results[0].cell.device})" if names_card else ""
    unit = unit_for(work.unit, (result.speed for result in results))
    sheet = plain_sheet(
        f"{work.workload} on {source.machine.name}{card}, run {source.run.manifest.id}",
        results,
        keys={
            "contender": lambda result: result.cell.contender,
            "precision": lambda result: result.work.precision,
            "size": lambda result: result.work.size,
        },
        figures={
            unit.name: lambda result: unit.figure(result.speed),
            "time": lambda result: duration(result.median_s),
            "error": lambda result: "" if result.cell.rel_error is None else f"{result.cell.rel_error:.1e}",
        },
        words={"status": lambda result: f"{result.status} {numbers.get(result.cell.reason, '')}".strip()},
    )
    sheet.reasons = [f"{number} {reason}" for reason, number in numbers.items()]
    return sheet


def products_sheet(rows: list[ListedProduct]) -> Sheet:
    """Return the sheet of one program's products, with each one's share of the operations."""
    program = rows[0].program
    sheet = plain_sheet(
        f"{program.workload}: {program.name}" if program.name else program.workload,
        rows,
        keys={"M×N×K": lambda row: row.part.operation.rules.size(row.part.operation)},
        figures={"count": lambda row: f"{row.part.count:,}", "operations": lambda row: f"{row.share:.1%}"},
        words={
            "precision": lambda row: row.precision,
            "role": lambda row: row.part.role,
            "label": lambda row: shorten(row.part.label, _LONGEST_LABEL, placeholder="..."),
        },
    )
    if program.totalled:
        sheet.notes.append(f"One step has {figure(sum(row.part.flops for row in rows) / 1e9)} GFLOP")
    return sheet


def _verdict(comparison: Comparison) -> str:
    is_crowded = comparison.a.crowded or comparison.b.crowded
    return comparison.verdict + (" (crowded)" if is_crowded else "")


def comparisons_sheet(comparisons: list[Comparison]) -> Sheet:
    """Return the sheet of the comparisons of one workload or program on one device."""
    first = comparisons[0].b
    work = " of ".join(filter(None, (first.work.workload, first.program.title if first.program else "")))
    sheet = plain_sheet(
        f"{work} on {first.source.machine.hardware}: b's speed over a's",
        comparisons,
        keys={
            "case": lambda comparison: f"{comparison.b.work.precision} {comparison.b.work.shown_size}",
            "a": lambda comparison: comparison.a.record.contender,
            "b": lambda comparison: comparison.b.record.contender,
        },
        figures={
            "measured": lambda comparison: times(comparison.raw_speedup) if comparison.machine_speedup else "",
            "speedup": lambda comparison: times(comparison.ratio.value),
            "interval": lambda comparison: f"{comparison.ratio.low:.3g} to {comparison.ratio.high:.3g}",
        },
        words={"verdict": _verdict},
    )
    methods = Counter(comparison.method for comparison in comparisons)
    sheet.notes = [f"{count} from {method}" for method, count in methods.most_common()]
    return sheet
