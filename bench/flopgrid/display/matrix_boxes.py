"""Turns entries of the matrix into the boxes of a sheet, and keeps the legend that those boxes share.

An entry is one contender's result for one piece of work, and a sheet is a table for people to read. A box has a figure,
marks such as `*`, and a second line. One with no figure cites a numbered reason under the sheet.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

from flopgrid.analysis.advice.expected import Expectation
from flopgrid.analysis.compare import Comparison
from flopgrid.analysis.matrix import Entry
from flopgrid.analysis.results import Result, cell_results
from flopgrid.display.metrics import BEST, SPEED, Metric, Reading
from flopgrid.display.sheet import Box
from flopgrid.display.wording.diagnostics import hidden_fault
from flopgrid.display.wording.words import ShownUnit, duration, listed, span, times, unit_for
from flopgrid.frameworks import is_engine
from flopgrid.grouping import grouped
from flopgrid.inputs.values import shape_text
from flopgrid.model.outcomes import FAULTS
from flopgrid.model.precisions import PRECISIONS, Float32Mode

# In order of importance: a box shows only its first two.
_MARKS = {
    "@": "measured at this smaller size",
    "?": "peak estimated from a nominal clock or share",
    "r": "from rated power, not a measurement",
    "f": "the framework's own call, not the function",
    "!": "crowded: other work took its cores",
    "p": "provisional: its rounds were not finished",
    "*": "proven fastest",
    "t": "tuned: the fastest of several calls",
    "~": "emulated",
    "^": "bound by the cost of a call",
}
_MOST_MARKS = 2
_BASIS_MARKS = {"": "", "estimate": "?", "rated power": "r"}
_MOST_REASONS = 40
# The range of values that the heat map's colours cover, in natural logarithms. It has an upper limit since one very
# slow kernel must not make the rest look alike.
_LEAST_HEAT_SPAN = 1
_MOST_HEAT_SPAN = 4


def _marks_that_apply(applies: dict[str, bool]) -> str:
    return "".join(mark for mark in applies if applies[mark])


def doubt_marks(result: Result) -> str:
    """Return the marks that say why a result may not compare fairly with others."""
    return _marks_that_apply({"!": result.crowded, "p": result.unfinished, "t": result.record.tuned})


def smaller_size(entry: Entry) -> str:
    """Return the mark of an entry that was measured at another size than its title's, like `@256`."""
    work = entry.result.work
    is_as_titled = work.operation.m == entry.matrix_size or entry.item == work.size
    return "" if is_as_titled else f"@{shape_text(work.operation.m, work.operation.n, work.operation.k)}"


class Boxes:
    """Collects the marks and reasons that one sheet's boxes use. Its notes cover only the boxes made so far."""

    def __init__(self) -> None:
        self._marks: set[str] = set()
        self._reasons: dict[str, int] = {}

    def heading(self, name: str) -> str:
        """Return the heading of a precision's column."""
        return name

    def marked(self, marks: str) -> str:
        """Return the most important of these marks, and remember them for the legend."""
        shown = "".join([mark for mark in _MARKS if mark in marks][:_MOST_MARKS]) if marks else ""
        self._marks.update(shown)
        return shown

    def cite(self, reason: str) -> str:
        """Return the reference to a reason under the sheet, such as "[2]". A new reason gets the next number."""
        number = self._reasons.setdefault(reason, len(self._reasons) + 1)
        return f"[{number}]"

    def notes(self) -> list[str]:
        legend = "   ".join(f"{mark} {meaning}" for mark, meaning in _MARKS.items() if mark in self._marks)
        return [legend] if legend else []

    def reasons(self) -> list[str]:
        lines = [f"[{number}] {reason}" for reason, number in self._reasons.items()]
        if len(lines) > _MOST_REASONS:
            lines[_MOST_REASONS:] = [f"`flopgrid cells` has the other {len(lines) - _MOST_REASONS} reasons"]
        return lines


class EntryBoxes(Boxes, ABC):
    """Makes the box of each entry in one sheet. An entry of None is a place in the sheet that has no result."""

    @abstractmethod
    def box(self, entry: Entry | None) -> Box: ...


class MetricBoxes(EntryBoxes):
    """Makes boxes that show each entry's value in one metric, such as its speed."""

    def __init__(self, entries: list[Entry], metric: Metric, read: Callable[[Entry], Reading]) -> None:
        super().__init__()
        self.metric = metric
        self.readings = {entry: read(entry) for entry in entries}
        speeds = [reading.value for reading in self.readings.values()] if "{unit}" in metric.title else []
        self.unit: ShownUnit = unit_for(entries[0].result.work.unit, speeds)
        self.has_cards = False
        logs = [math.log(reading.value) for reading in self.readings.values() if reading.value]
        self.hottest = max(logs, default=0)
        coldest = min(logs, default=0)
        self.span = min(max(self.hottest - coldest, _LEAST_HEAT_SPAN), _MOST_HEAT_SPAN)
        columns = grouped((entry.result for entry in entries if entry.speed), lambda result: result.work.precision)
        self._emulated: set[str] = set()  # the precisions that are emulated throughout
        for precision, results in columns.items():
            if all(result.record.arithmetic == "emulated" for result in results):
                self._emulated.add(precision)
        self._marked_above: set[str] = set()

    def heading(self, name: str) -> str:
        """Return a precision's heading. One that is emulated throughout is marked here, and not in each box."""
        if name not in self._emulated:
            return name
        self._marked_above.add(name)
        return name + self.marked("~")

    def box(self, entry: Entry | None) -> Box:
        if entry is None:
            return Box("not run", tone="gap")
        result = entry.result
        cell = result.cell
        reading = self.readings[entry]
        if not result.speed:
            reason = result.record.reason
            cited = self.cite(f"{reason} (see {cell.log})" if cell and cell.log else reason)
            text = "–" if result.status == "unsupported" else result.status
            return Box(f"{text} {cited}", tone="fault" if result.status in FAULTS else "gap", tip=reason)
        if reading.value is None:
            return Box(f"unknown {self.cite(self.metric.missing)}", tone="gap", tip=self.metric.missing)
        under = self._under(entry)
        tone = "winner" if entry.winner and self.metric is SPEED else ""
        size = smaller_size(entry)
        # The size brings its own "@", so that mark only goes into the legend and takes up one of the box's places.
        size_mark = "@" if size and entry.matrix_size else ""
        marks = self.marked(self._marks_of(entry) + size_mark).replace("@", "")
        if self.metric is SPEED and (speeds := entry.card_speeds):
            under = f"{self.unit.figure(min(speeds))}–{self.unit.figure(max(speeds))} {under}".strip()
            self.has_cards = True
        if fault := hidden_fault(entry):
            under = f"{under} {self.cite(fault)}".strip()
            tone = "fault"
        tip = ", ".join(filter(None, (cell.types, cell.computed, cell.kernel, cell.call))) if cell else ""
        heat = max(0.0, 1 - (self.hottest - math.log(reading.value)) / self.span) if reading.value else 0
        return Box(self.metric.text(reading.value / self.unit.size) + marks + size, under, tone, heat, tip)

    def notes(self) -> list[str]:
        notes = super().notes()
        if self.has_cards:
            notes.append("Each figure is the most typical card's, with the slowest and the fastest under it.")
        return [*notes, *self._kernels(), *self._constants()]

    def _constants(self) -> list[str]:
        """Return a line for the inference engines, whose products are not quite the others' work."""
        with_products = (entry.result for entry in self.readings if entry.speed and not entry.result.is_a_step)
        sources = (result.source for result in with_products if not result.work.operation.query_heads)
        engines = [source.contender for source in sources if is_engine(source.framework)]
        return [f"In {listed(engines)}, B is a constant of the graph, as weights are."] if engines else []

    def _kernels(self) -> list[str]:
        """Return a line that says which attention kernel each contender used, where that is known."""
        cells = cell_results(entry.result for entry in self.readings)
        with_kernel = (result for result in cells if result.cell.kernel)
        clauses = []
        for kernel, results in grouped(with_kernel, lambda result: result.cell.kernel).items():
            clauses.append(f"{listed(result.source.contender for result in results)}: {kernel}")
        return [f"Attention in {'; in '.join(clauses)}"] if clauses else []

    def _marks_of(self, entry: Entry) -> str:
        result = entry.result
        is_emulated = result.record.arithmetic == "emulated" and result.work.precision not in self._marked_above
        is_winner = entry.winner and self.metric is SPEED
        marks = _marks_that_apply({"*": is_winner, "~": is_emulated, "^": result.is_overhead, "f": result.is_borrowed})
        return marks + doubt_marks(result) + _BASIS_MARKS[self.readings[entry].basis]

    def _under(self, entry: Entry) -> str:
        """Return the box's second line, which has whatever matters most for this kind of work."""
        result = entry.result
        work = result.work
        cell = result.cell
        if not cell or result.is_whole_model:
            return duration(result.median_s)
        if work.operation.devices > 1 and result.scaling_efficiency:
            return f"{result.scaling_efficiency:.0%} of ideal"
        if result.epoch_s and self.metric is SPEED:
            return f"epoch {duration(result.epoch_s)}"
        if work.workload_rules.shows_error and self.metric.name != "error":
            return f"error {cell.rel_error:.0e}" if cell.rel_error else "exact"
        words = []
        if self.metric is BEST and cell.best_call:
            words.append(self.cite(f"`{cell.best_call}`"))
        if cell.accuracy and PRECISIONS[work.precision].float32_mode is Float32Mode.AS_SHIPPED:
            words.append(f"as {cell.accuracy}")
        return " ".join(words)


class GainBoxes(EntryBoxes):
    """Makes boxes that show each entry's speed over the same contender's fp32, with the interval under it."""

    def __init__(self, gains: dict[Entry, Comparison]) -> None:
        super().__init__()
        self.gains = gains

    def box(self, entry: Entry | None) -> Box:
        if entry is None:
            return Box()
        gain = self.gains[entry]
        marks = self.marked(doubt_marks(gain.a) + doubt_marks(gain.b))
        return Box(times(gain.ratio.value) + marks, span(gain.ratio.low, gain.ratio.high, "–"), tip=gain.verdict)


class ExpectedBoxes(EntryBoxes):
    """Makes boxes that show each entry's speed as a share of what its device is estimated to reach."""

    def __init__(self, expected: dict[Entry, Expectation]) -> None:
        super().__init__()
        self.expected = expected
        self.unit = unit_for("GFLOP/s", (entry.speed for entry in expected))

    def box(self, entry: Entry | None) -> Box:
        if entry is None:
            return Box()
        expectation = self.expected[entry]
        speed = f"of ≈{self.unit.figure(entry.speed / expectation.share, 2)}"
        return Box(f"{expectation.share:.0%}", speed, "fault" if expectation.is_far_below else "")

    def notes(self) -> list[str]:
        return [f"≈ estimated {self.unit.name} at that shape, as `flopgrid advise` has it"]
