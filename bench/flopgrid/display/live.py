"""Shows the progress of a run while it measures.

A terminal or a notebook gets a live line for each host. Any output gets a plain line for each finished group of cells.
A cell is one contender's outcome for one case, and a group is the cells that take turns on a device.
"""

from __future__ import annotations

import contextlib
import importlib
import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from flopgrid.devices.kinds import kind_of
from flopgrid.display import escape
from flopgrid.display.wording.words import with_unit
from flopgrid.measure.progress import Progress
from flopgrid.model.outcomes import FAULTS
from flopgrid.store.records import Cell

_BAR_WIDTH = 20


def _speed(cell: Cell) -> str:
    operation = cell.case.operation
    return with_unit(operation.rules.speed(operation, cell.interval[0]), operation.rules.unit)


class Screen:
    """A terminal, or a log. It is redrawn only when something happens: a timer would take the measurement's CPU."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.live = Live(console=console, auto_refresh=False, transient=True) if sys.stderr.isatty() else None
        self.lines: dict[str, str] = {}  # what each host is doing
        self.lock = threading.Lock()
        self.start = time.monotonic()

    def print(self, text: str) -> None:
        """Print a line that stays."""
        with self.lock, contextlib.suppress(OSError):  # a closed terminal must not end the run
            self.console.print(escape.terminal(text), soft_wrap=True)

    def show(self, host: str, text: str) -> None:
        """Replace the host's live line."""
        with self.lock, contextlib.suppress(OSError):
            self.lines[host] = escape.terminal(text)
            self.redraw("\n".join(self.lines.values()))

    def redraw(self, text: str) -> None:
        if self.live:
            self.live.update(Text(text, no_wrap=True, overflow="ellipsis"), refresh=True)

    def opened(self) -> AbstractContextManager[object]:
        """Return the context within which live lines are shown."""
        return self.live or contextlib.nullcontext()


class NotebookScreen(Screen):
    """A notebook's cell. Its live lines are one output that is replaced, at most once in a second."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        display = importlib.import_module("IPython.display").display
        self.output = display({"text/plain": ""}, raw=True, display_id=True)
        self.redrawn = -math.inf

    def print(self, text: str) -> None:
        print(escape.terminal(text), flush=True)

    def redraw(self, text: str) -> None:
        if time.monotonic() - self.redrawn >= 1:
            self.redrawn = time.monotonic()
            self.output.update({"text/plain": text}, raw=True)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.output.update({"text/plain": ""}, raw=True)


class LiveProgress(Progress):
    """Counts one host's finished cells, and reports them on a screen that all hosts share."""

    def __init__(self, screen: Screen, host: str = "") -> None:
        self.screen = screen
        self.host = host
        self.prefix = f"{host}: " if host else ""
        self.done = 0
        self.total = 0

    def for_host(self, label: str) -> Progress:
        return LiveProgress(self.screen, label)

    def say(self, text: str) -> None:
        self.screen.print(self.prefix + text)

    def expect(self, cells: int) -> None:
        self.total += cells

    def now(self, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self.screen.start), 60)
        filled = _BAR_WIDTH * self.done // max(1, self.total)
        bar = f"[{'#' * filled:<{_BAR_WIDTH}}] {self.done}/{self.total} " if self.total else ""
        self.screen.show(self.host, f"{self.prefix}{bar}{minutes}:{seconds:02} {text}")

    def finished(self, cells: list[Cell]) -> None:
        """Print a group's speeds and faults. The last group's speeds are left to the matrix, which follows."""
        self.done += len(cells)
        measured = [cell for cell in cells if cell.status == "ok"]
        case = cells[0].case
        if measured and self.done < self.total:
            device = "" if kind_of(cells[0].device).traits.is_cpu else f"{cells[0].device} "
            speeds = "  ".join(f"{cell.contender} {_speed(cell)}" for cell in measured)
            is_one_case = all(cell.case == case for cell in cells)
            what = f"{case.title:<10}  {speeds}" if is_one_case else f"{case.workload} is done"
            self.say(f"[{self.done:>3}/{self.total}] {device}{what}")
        for cell in cells:
            if cell.status in FAULTS:
                self.say(f"{cell.contender} {cell.case.title}: {cell.status}: {cell.reason}")


@contextlib.contextmanager
def live_progress() -> Iterator[Progress]:
    """Show progress on standard error, or in the notebook, for as long as the block lasts."""
    console = Console(stderr=True, highlight=False, markup=False, emoji=False)
    screen = NotebookScreen(console) if console.is_jupyter else Screen(console)
    with screen.opened():
        yield LiveProgress(screen)
