"""Sheets as fixed-width text. One that is too wide is split by columns, so that nothing is ever cut off."""

from __future__ import annotations

import os
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from typing import TextIO

from rich.cells import cell_len

from flopgrid.display import escape
from flopgrid.display.sheet import Box, Sheet

_STYLES = {"winner": "1;32", "gap": "2", "fault": "1;31", "title": "1", "under": "2"}
_GAP = "  "
_HEADER_WIDTH = 18
_UNBROKEN = "\0"  # stands for a space while lines are broken


def wrap(text: str, width: int = 80, indent: str = "", hang: str = "") -> list[str]:
    """Paths, flags and lines of code stay whole."""
    parts = (f"`{part.replace(' ', _UNBROKEN)}`" if is_code else part for part, is_code in escape.code_spans(text))
    lines = textwrap.wrap(
        "".join(parts),
        width,
        initial_indent=indent,
        subsequent_indent=indent + hang,
        break_on_hyphens=False,
        break_long_words=False,
    )
    return [line.replace(_UNBROKEN, " ") for line in lines]


class Terminal:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        columns = os.environ.get("COLUMNS", "")
        self.width = max(40, shutil.get_terminal_size().columns if stream.isatty() or columns.isdigit() else 80)

    def _styled(self, text: str, tone: str) -> str:
        return f"\x1b[{_STYLES[tone]}m{text}\x1b[0m" if self.colour and tone and text.strip() else text

    def paragraphs(self, texts: Iterable[str], bullet: str = "", tone: str = "") -> None:
        for text in texts:
            for line in wrap(bullet + escape.terminal(text), min(self.width, 100), hang=" " * len(bullet)):
                print(self._styled(line, tone), file=self.stream)

    def blank(self) -> None:
        print(file=self.stream)

    def _splits(self, widths: list[int], keys: int) -> Iterator[list[int]]:
        taken: list[int] = []
        for index in range(keys, len(widths)):
            if taken and sum(widths[i] + len(_GAP) for i in (*range(keys), *taken, index)) - len(_GAP) > self.width:
                yield [*range(keys), *taken]
                taken = []
            taken.append(index)
        yield [*range(keys), *taken]

    def sheet(self, sheet: Sheet) -> None:
        self.paragraphs([sheet.title], tone="title")
        rows = [[Box(escape.terminal(b.text), escape.terminal(b.under), b.tone) for b in row] for row in sheet.rows]
        header = [textwrap.wrap(escape.terminal(name), _HEADER_WIDTH, break_on_hyphens=False) for name in sheet.header]
        widths = [
            max(map(cell_len, ["", *lines, *(row[i].text for row in rows), *(row[i].under for row in rows)]))
            for i, lines in enumerate(header)
        ]

        def line(shown: list[tuple[int, str, str]]) -> None:
            """Each is a column's number, its text and its tone."""
            parts = []
            for i, text, tone in shown:
                pad, styled = " " * (widths[i] - cell_len(text)), self._styled(text, tone)
                parts.append(styled + pad if i < sheet.keys or i in sheet.left else pad + styled)
            if any(text for _, text, _ in shown):
                print(_GAP.join(parts).rstrip(), file=self.stream)

        for columns in self._splits(widths, sheet.keys):
            self.blank()
            for up in range(max((len(header[i]) for i in columns), default=0), 0, -1):
                line([(i, header[i][-up] if up <= len(header[i]) else "", "title") for i in columns])
            for row in rows:
                line([(i, row[i].text, row[i].tone) for i in columns])
                line([(i, row[i].under, "under") for i in columns])
        self.paragraphs([*sheet.notes, *self._packed(sheet.reasons)])

    def _packed(self, texts: list[str]) -> list[str]:
        """Short ones share a line."""
        lines: list[str] = []
        for text in texts:
            if lines and len(joined := f"{lines[-1]}   {text}") <= min(self.width, 100):
                lines[-1] = joined
            else:
                lines.append(text)
        return lines

    def document(self, sheets: Iterable[Sheet], *lists: Iterable[str]) -> None:
        for index, sheet in enumerate(sheets):
            if index:
                self.blank()
            self.sheet(sheet)
        for texts in filter(None, map(list, lists)):
            self.blank()
            self.paragraphs(texts, bullet="- ")
