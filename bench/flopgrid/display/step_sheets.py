"""Lays out one program of the matrix as a sheet.

A program is a list of matrix products with their counts, such as those of a model's training, and a step is a program
in one precision. For each precision the sheet has a row for the whole model if that was run, one for the sum of its
products, and optionally one for each product, by its share of the time. Each column is one contender (a framework with
its settings) on one machine.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from flopgrid.analysis.matrix import Entry
from flopgrid.analysis.results import PRODUCTS_ONLY, Result
from flopgrid.display.matrix_boxes import MetricBoxes
from flopgrid.display.order import contenders_of, precisions_of
from flopgrid.display.sheet import Box, Sheet
from flopgrid.display.wording.words import counted, duration, figure
from flopgrid.grouping import grouped
from flopgrid.workloads.builtin.whole_model import WHOLE_MODEL
from flopgrid.workloads.programs.program import Part, Step

MOST_PRODUCTS = 40
_LONGEST_LABEL = 20


class Column(NamedTuple):
    machine: str
    contender: str


def _column(entry: Entry) -> Column:
    return Column(entry.result.source.machine.name, entry.result.source.contender)


def _columns(entries: list[Entry]) -> list[Column]:
    """Return the columns that have an entry, machine by machine, with the contenders in their usual order."""
    present = set(map(_column, entries))
    machines = dict.fromkeys(_column(entry).machine for entry in entries)
    possible = (Column(machine, contender) for machine in machines for contender in contenders_of(entries))
    return [column for column in possible if column in present]


def _step_of(steps: list[Result]) -> Step:
    """Return the step that these results share, as the newest of them has it."""
    step = max(steps, key=lambda result: result.record.time).step
    assert step is not None
    return step


def _by_share(steps: list[Result]) -> list[tuple[Part, float]]:
    """Return each product with its share of the step's time, as a mean over contenders, the largest first.

    Where no step has a time, the share is that of the operations.
    """
    step = _step_of(steps)
    with_shares = []
    flops = sum(part.flops for part in step.parts)
    for part in step.parts:
        shares = [share for result in steps if (share := result.share_of(part)) is not None]
        with_shares.append((part, statistics.fmean(shares) if shares else part.flops / flops))
    return sorted(with_shares, key=lambda item: -item[1])


def _product_box(part: Part, size: str, precision: str) -> Box:
    label = part.label if len(part.label) <= _LONGEST_LABEL else part.label[: _LONGEST_LABEL - 3] + "..."
    words = [f"{part.count}×", label]
    if part.operation.precision != precision:
        words.append(f"in {part.operation.precision}")
    return Box(size, " ".join(filter(None, words)), tip=part.label)


def _per_token(steps: list[Result]) -> Iterator[str]:
    """Yield a line for each machine, with the time that each contender's products take for one token."""
    tokens = _step_of(steps).tokens
    measured = [step for step in steps if step.median_s and tokens]
    machines = grouped(measured, lambda step: step.source.machine)
    for machine, on_machine in machines.items():
        where = f" on {machine.name}" if len(machines) > 1 else ""
        durations = ", ".join(
            f"{step.source.contender} {duration((step.median_s or 0) / tokens)}" for step in on_machine
        )
        work = f"{tokens:,} per step, {figure(on_machine[0].record.flops / 1e9)} GFLOP"
        yield f"Matmul time per token in {on_machine[0].work.precision}{where} ({work}): {durations}"


def _shared_steps(steps: list[Result]) -> list[str]:
    """Return a line for each function that makes only a part of its step's calls."""
    lines = []
    for step in steps:
        for kind in {product.work.operation.kind for product in step.products.values() if product.is_borrowed}:
            lines.append(f"In the step of {step.source.contender}, each {kind} is {step.source.framework}'s own call.")
    return list(dict.fromkeys(lines))


def _differences(models: list[Result]) -> list[str]:
    """Return a line for each precision, with how far each whole model's result was from the reference."""
    lines = []
    measured = (model for model in models if model.speed)
    for precision, results in grouped(measured, lambda model: model.work.precision).items():
        errors = []
        for result in results:
            error = f"{result.rel_error:.0e}" if result.rel_error else "0"
            errors.append(f"{result.source.contender} {error}")
        lines.append(f"{precision} differs from torch's fp32 by: {', '.join(dict.fromkeys(errors))}")
    return lines


def step_sheet(title: str, entries: list[Entry], boxes: MetricBoxes, with_products: bool) -> Sheet:
    """Return the sheet of one program. `entries` are its whole models, its steps and its products."""
    columns = _columns(entries)
    products = {(entry.result.work.operation, _column(entry)): entry for entry in entries if not entry.result.step}
    totals = [entry for entry in entries if entry.result.step]
    models = [entry for entry in entries if entry.result.is_whole_model]
    rows = []
    notes = []
    for precision in precisions_of([*models, *totals]):
        total_in = {_column(entry): entry for entry in totals if entry.result.work.precision == precision}
        model_in = {_column(entry): entry for entry in models if entry.result.work.precision == precision}
        steps = [entry.result for entry in total_in.values()]
        if model_in:
            figures = [boxes.box(model_in.get(column)) for column in columns]
            rows.append([Box(precision), Box(WHOLE_MODEL), Box(), *figures])
        heading = Box("" if model_in else precision)
        figures = [boxes.box(total_in.get(column)) for column in columns]
        rows.append([heading, Box(PRODUCTS_ONLY), Box(), *figures])
        if not (with_products and steps):
            continue
        parts = _by_share(steps)
        for part, share in parts[:MOST_PRODUCTS]:
            product_box = _product_box(part, part.operation.rules.size(part.operation), precision)
            share_box = Box(f"{share:.0%}" if any(step.interval for step in steps) else "")
            figures = [boxes.box(products.get((part.operation, column))) for column in columns]
            rows.append([Box(), product_box, share_box, *figures])
        if left_out := parts[MOST_PRODUCTS:]:
            notes.append(f"`--format csv` has the {counted(len(left_out), 'smaller product')} in {precision}")
        notes += _per_token(steps)
    notes += _shared_steps([entry.result for entry in totals])
    notes += _differences([entry.result for entry in models])
    known = entries[0].result.program
    if known and known.program.model:
        rests_on_products = with_products or not any(entry.speed for entry in models)
        notes.append(known.program.model.description if rests_on_products else known.program.model.sizes)
    has_several_machines = len({column.machine for column in columns}) > 1
    names = [f"{contender} on {machine}" if has_several_machines else contender for machine, contender in columns]
    header = ["", "", "share of time" if with_products else "", *names]
    return Sheet(title, header, rows, keys=3, notes=[*boxes.notes(), *notes], reasons=boxes.reasons())
