"""Lays the matrix out as sheets, which are tables for people to read.

An entry is one box of the matrix: the result of one contender (a framework with its settings) for one piece of work. A
family is the entries that share a sheet. Where a sheet has several machines, they are its columns. On one machine, the
columns are precisions for plain products, and contenders for other work. The steps of a program, such as a model's, are
laid out by `step_sheets.py`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from flopgrid.analysis.advice.expected import Expectation
from flopgrid.analysis.findings import gains
from flopgrid.analysis.matrix import Entry
from flopgrid.analysis.results import PRODUCTS_ONLY, KnownProgram, Machine
from flopgrid.display.absences import own_versions, without_absent
from flopgrid.display.matrix_boxes import EntryBoxes, ExpectedBoxes, GainBoxes, MetricBoxes
from flopgrid.display.metrics import SPEED, Metric, Reading
from flopgrid.display.order import contenders_of, precisions_of
from flopgrid.display.sheet import Box, Sheet
from flopgrid.display.step_sheets import step_sheet
from flopgrid.display.wording.words import figure, listed
from flopgrid.grouping import grouped
from flopgrid.model.precisions import BASELINE

_LONGEST_LABEL = 24
_GAIN = replace(SPEED, name="gain", title=f"speed over the same contender's {BASELINE}, with its interval")
_EXPECTED = replace(SPEED, name="expected", title="speed over what this device should reach")


class _Family(NamedTuple):
    """What the entries of one sheet have in common."""

    name: str  # of their workload, or of the sheet that several workloads share
    program: KnownProgram | None
    is_devices_own_matrix: bool


def _case(entry: Entry) -> str:
    """Return the label that tells an entry's work from the other work in its sheet."""
    result = entry.result
    work = result.work
    if work.workload_rules.sheet:
        return f"{work.workload}, {entry.item}"
    if result.step:
        return PRODUCTS_ONLY
    if entry.item != work.size:
        return entry.item
    label = result.part.label if result.part else ""
    return f"{entry.item} ({label[:_LONGEST_LABEL]})" if label else entry.item


def _shared_size(entries: list[Entry]) -> str:
    """Return the size that all of these plain products share, or "". It then stands once, in their sheet's title."""
    sizes = {str(entry.matrix_size or entry.item) for entry in entries}
    return sizes.pop() if len(sizes) == 1 and entries[0].result.work.is_headline else ""


def _machine_names(entries: list[Entry]) -> dict[Machine, str]:
    """Return each machine's name, with its number of cards where several were measured together."""
    names = {}
    for machine, on_machine in grouped(entries, lambda entry: entry.result.source.machine).items():
        cards = max(len(entry.result.cards) for entry in on_machine)
        names[machine] = f"{machine.name}, {cards} cards" if cards else machine.name
    return names


def _title(entries: list[Entry], metric: Metric, unit: str = "") -> str:
    work = entries[0].result.work
    program = entries[0].result.program
    title = metric.title.format(unit=unit)
    if program and program.title:
        title = f"{work.workload} of {program.title}: {title}"
    elif not work.is_headline:
        title = f"{work.workload_rules.sheet or work.workload}: {title}"
    elif size := _shared_size(entries):
        title += f"{',' if ',' in title else ''} at size {size}"
    machines = list(_machine_names(entries).values())
    return f"{title}, on {machines.pop()}" if len(machines) == 1 else title


def _places(entries: list[Entry]) -> list[dict[str, str]]:
    """Return each entry's label on the four axes of a sheet: case, precision, contender and machine."""
    # Two runs may call one shape by two names: the newest stands for both.
    by_age = sorted(entries, key=lambda entry: entry.result.record.time)
    names = {(entry.result.work.workload, entry.item): _case(entry) for entry in by_age}
    size = _shared_size(entries)
    machines = _machine_names(entries)
    return [
        {
            "case": "" if entry.item == size else names[entry.result.work.workload, entry.item],
            "precision": entry.result.work.precision,
            "contender": entry.result.source.contender,
            "machine": machines[entry.result.source.machine]
            + (f", at size {entry.matrix_size}" if entry.matrix_size and not size else ""),
        }
        for entry in entries
    ]


def _row_labels(labels: tuple[str, ...], above: tuple[str, ...]) -> list[Box]:
    """Return the boxes that name a row. Leading labels that repeat those of the row above are left blank."""
    return [Box("" if labels[:count] == above[:count] else label) for count, label in enumerate(labels, 1)]


def _sheet(title: str, entries: list[Entry], boxes: EntryBoxes) -> Sheet:
    """Return a sheet in which one axis goes across, and the others that have labels go down."""
    places = _places(entries)
    axes = {
        "case": list(dict.fromkeys(place["case"] for place in places)),
        "precision": precisions_of(entries),
        "contender": contenders_of(entries),
        "machine": list(dict.fromkeys(place["machine"] for place in places)),
    }
    if len(axes["machine"]) > 1:
        down = ["case", "precision", "contender"]
        across = "machine"
    elif entries[0].result.work.is_headline:
        down = ["case", "contender"]
        across = "precision"
    else:
        down = ["precision", "case"]
        across = "contender"
    down = [axis for axis in down if any(axes[axis])]
    header = list(map(boxes.heading, axes[across])) if across == "precision" else axes[across]

    grid: dict[tuple[str, ...], dict[str, Entry]] = defaultdict(dict)  # by the row's labels, and then the column's
    for entry, place in zip(entries, places, strict=True):
        labels = tuple(place[axis] for axis in down)
        grid[labels][place[across]] = entry
    ranks = [{label: rank for rank, label in enumerate(axes[axis])} for axis in down]

    def row_order(labels: tuple[str, ...]) -> list[int]:
        return [rank[label] for rank, label in zip(ranks, labels, strict=True)]

    rows: list[list[Box]] = []
    above: tuple[str, ...] = ()
    for labels in sorted(grid, key=row_order):
        figures = [boxes.box(grid[labels].get(name)) for name in axes[across]]
        rows.append(_row_labels(labels, above) + figures)
        above = labels

    notes = boxes.notes()
    if any(entry.result.source.machine.is_cpu and entry.result.work.operation.devices > 1 for entry in entries):
        notes.append("The logical devices share one CPU: this shows that the programs work, not how they scale.")
    return Sheet(title, [""] * len(down) + header, rows, len(down), notes, reasons=boxes.reasons())


def expected_sheets(expected: dict[Entry, Expectation]) -> list[Sheet]:
    """Return the sheets that set each speed against what its device should reach."""
    families = grouped(
        expected, lambda entry: _Family(entry.result.work.workload, entry.result.program, bool(entry.matrix_size))
    )
    return [_sheet(_title(family, _EXPECTED), family, ExpectedBoxes(expected)) for family in families.values()]


def _families(entries: list[Entry]) -> list[list[Entry]]:
    """Return the entries of each sheet, in the order of the workloads."""

    def family_of(entry: Entry) -> _Family:
        work = entry.result.work
        return _Family(work.workload_rules.sheet or work.workload, entry.result.program, bool(entry.matrix_size))

    return sorted(grouped(entries, family_of).values(), key=lambda family: family[0].result.work.workload_rules.rank)


def _metric_sheet(family: list[Entry], metric: Metric, read: Callable[[Entry], Reading], verbose: bool) -> Sheet:
    """Return one family's sheet.

    A precision that no contender has here becomes a note, and so does a contender that never ran.
    """
    family, absences = without_absent(family)
    lacking = {}
    for precision, entries in grouped(family, lambda entry: entry.result.work.precision).items():
        if all(entry.result.status == "unsupported" for entry in entries):
            lacking[precision] = entries
    has_steps = any(entry.result.is_a_step for entry in family)
    shown = [entry for entry in family if entry.result.work.precision not in lacking]
    has_a_row = any(entry.result.is_a_step or not has_steps for entry in shown)
    if not has_a_row:
        shown = family
        lacking = {}
    with_boxes = shown if verbose or not has_steps else [entry for entry in shown if entry.result.is_a_step]
    boxes = MetricBoxes(with_boxes, metric, read)
    title = _title(shown, metric, boxes.unit.name)
    sheet = step_sheet(title, shown, boxes, verbose) if has_steps else _sheet(title, shown, boxes)
    reasons = grouped(lacking, lambda name: listed((entry.result.record.reason for entry in lacking[name]), 2))
    sheet.reasons += [f"No {listed(names, 12, 'or')}: {reason}" for reason, names in reasons.items()]
    sheet.reasons += absences
    return sheet


def full_sheets(entries: list[Entry], metric: Metric, read: Callable[[Entry], Reading]) -> list[Sheet]:
    """Return the verbose sheets: each family with its products, and for speed what each precision gains over fp32."""
    sheets = []
    for family in _families(entries):
        sheets.append(_metric_sheet(family, metric, read, verbose=True))
        whole = [entry for entry in family if entry.result.work.is_headline or entry.result.is_a_step]
        if metric is SPEED and (gain_of := gains(whole)):
            sheets.append(_sheet(_title(list(gain_of), _GAIN), list(gain_of), GainBoxes(gain_of)))
    if sheets:
        sheets[-1].reasons += own_versions(entries)
    return sheets


def _bandwidth(entries: Iterable[Entry]) -> str:
    best = {entry.result.work.workload: entry.speed for entry in sorted(entries, key=lambda entry: entry.speed)}
    return f"Best bandwidth: {listed(f'{name} {figure(speed)} GB/s' for name, speed in best.items())}"


def brief_sheets(entries: list[Entry], metric: Metric, read: Callable[[Entry], Reading]) -> list[Sheet]:
    """Return the sheets of the first screen, machine by machine, each in its own unit.

    A step is shown only as its total. Beside other work, memory bandwidth is only a note.
    """
    sheets = []
    for on_machine in grouped(entries, lambda entry: entry.result.source.machine).values():
        work = [entry for entry in on_machine if entry.result.work.unit != "GB/s"]
        sheets += [_metric_sheet(family, metric, read, verbose=False) for family in _families(work or on_machine)]
        copies = [entry for entry in on_machine if entry.speed and entry.result.work.unit == "GB/s"]
        if work and copies and metric is SPEED:
            sheets[-1].reasons.append(_bandwidth(copies))
        sheets[-1].reasons += own_versions(on_machine)
    return sheets
