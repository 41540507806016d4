"""CSV files as people save them: any delimiter or letter case, a title above the header, blank rows, local numbers."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from flopgrid.errors import UsageError
from flopgrid.inputs.textfile import read_text
from flopgrid.inputs.vocabulary import quoted

_MISSING = ("", "na", "n/a", "nan", "null", "none", "-", "–", "#n/a")
_GROUPED = r"[1-9][0-9]{{0,2}}(?:{0}[0-9]{{3}})+"
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$|#+$|\d)")  # but not a spreadsheet's #DIV/0! or ####
_SUMMARIES = ("total", "totals", "grandtotal", "sum", "average", "mean")

Records = list[tuple[int, list[str]]]  # each row's line and cells


def fold(name: str) -> str:
    """A header without its case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


@dataclass(frozen=True)
class Row:
    table: Table
    line: int
    cells: dict[str, str]

    def error(self, message: str) -> UsageError:
        return UsageError(f"{self.table.path}, {self.table.unit} {self.line}: {message}")

    def text(self, column: str) -> str:
        value = self.cells.get(column, "")
        return "" if value.lower() in _MISSING else value

    def number(self, column: str, value: str | None = None) -> float:
        """The number in `column`; or in `value`, where the caller has taken a unit off it."""
        value = self.cells.get(column, "") if value is None else value
        try:
            return parse_number(value, self.table.decimal_mark(column))
        except ValueError as error:
            raise self.error(f"{column} is {quoted(self.cells.get(column, ''))}, {error}") from None

    def whole(self, column: str) -> int:
        value = self.text(column)
        if re.fullmatch(_GROUPED.format(","), value) or re.fullmatch(r"[1-9][0-9]{0,2}(\.(?!000$)[0-9]{3})+", value):
            return int(re.sub(r"\D", "", value))  # a count has no fraction, so the mark can only group digits
        if not (found := self.number(column)).is_integer():
            raise self.error(f"{column} is {quoted(value)}, which is not a whole number")
        return int(found)


class Table:
    def __init__(self, path: Path, delimiter: str, unit: str = "line") -> None:
        self.unit = unit  # what its rows are numbered by
        self.path = path
        self.delimiter = delimiter
        self.rows: list[Row] = []
        self.unused: list[str] = []  # the titles of the other columns
        self._marks: dict[str, str | None] = {}

    def decimal_mark(self, column: str) -> str | None:
        """The column's decimal mark, as its unambiguous values show it. None if they do not."""
        if column not in self._marks:
            seen = {_evident_mark(re.sub(r"[^0-9.,]", "", row.cells.get(column, ""))) for row in self.rows} - {None}
            self._marks[column] = seen.pop() if len(seen) == 1 else "." if self.delimiter == "," and not seen else None
        return self._marks[column]


def _evident_mark(digits: str) -> str | None:
    if "." in digits and "," in digits:
        return max(".,", key=digits.rfind)
    for mark, other in (".,", ",."):
        if digits.count(mark) > 1:
            return other
        if mark in digits and not re.fullmatch(_GROUPED.format(re.escape(mark)), digits):
            return mark
    return None


def parse_number(text: str, column_mark: str | None) -> float:
    """Raises ValueError, whose message continues "<column> is <value>, "."""
    plain = re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", text.strip().lstrip("'").replace("−", "-"))
    digits = re.sub(r"[^0-9.,]", "", re.split("[eE]", plain)[0])
    mark = _evident_mark(digits) or column_mark
    if mark is None and re.search("[.,]", digits):
        raise ValueError("which could have a decimal mark or a thousands mark. Add a fourth decimal, or drop the mark")
    mark = mark or "."
    group = "," if mark == "." else "."
    whole = rf"(?:{_GROUPED.format(re.escape(group))}|[0-9]*)"
    if re.search("[0-9]", digits) and re.fullmatch(rf"[-+]?{whole}({re.escape(mark)}[0-9]*)?([eE][-+]?[0-9]+)?", plain):
        found = float(plain.replace(group, "").replace(mark, "."))
        if math.isfinite(found):
            return found
    raise ValueError("which is not a number")


def _records(text: str, delimiter: str) -> Iterable[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for record in reader:
        cells = [cell.replace("\xa0", " ").strip(" \t\u200b\ufeff") for cell in record]
        if any(cells):
            yield reader.line_num, cells


def read_table(path: Path, required: tuple[str, ...], columns: Mapping[str, tuple[str, ...]], label: str = "") -> Table:
    """The rows under the first line that names every required column.

    `columns` has each wanted column's other spellings. The rest of the file's columns are left out. The `label`
    column holds free names, which may look like the start of a comment or a footer.
    """
    text = read_text(path)
    known = {fold(word): name for name, others in columns.items() for word in (name, *others)}
    try:
        for delimiter in ",;\t|":
            records = iter(_records(text, delimiter))
            for _, cells in records:
                header = [known.get(fold(cell)) or known.get(fold(re.sub(r"\(.*\)", "", cell))) for cell in cells]
                if set(required) <= set(header):
                    body = _body([(line, row) for line, row in records if row != cells], header, required, label)
                    return _fill(Table(path, delimiter), header, cells, body)
    except csv.Error as error:
        raise UsageError(f"{path} is not a CSV file: {error}") from None
    first = quoted(text.strip().partition("\n")[0]) if text.strip() else "empty"
    raise UsageError(f"{path} has no header row with {', '.join(required)}. Its first line is {first}")


def _body(records: Records, header: list[str | None], required: tuple[str, ...], label: str) -> Records:
    """Without comments and footers."""

    def figures(cells: list[str]) -> list[int] | None:
        """The required ones, if the row starts with a label and has them all."""
        found = [cell for name, cell in zip(header, cells, strict=False) if name in required and cell.isdecimal()]
        first = next(name for name, cell in zip_longest(header, cells) if cell)
        return list(map(int, found)) if first == label and len(found) == len(required) else None

    def is_footer(cells: list[str], above: Records) -> bool:
        if fold(next(filter(None, cells))) not in _SUMMARIES:
            return False
        own, others = figures(cells), [found for _, row in above if (found := figures(row))]
        if own is None or not others:
            return own is None
        sums = [sum(column) for column in zip(*others, strict=True)]
        return own == sums or all(abs(a - b / len(others)) <= 1 / 2 for a, b in zip(own, sums, strict=True))

    def is_comment(cells: list[str]) -> bool:
        return bool(_COMMENT.match(cells[0])) and (cells[0].startswith("# ") or figures(cells) is None)

    body = [(line, cells) for line, cells in records if not is_comment(cells)]
    while body and is_footer(body[-1][1], body[:-1]):
        body.pop()
    return body


def _fill(table: Table, header: list[str | None], titles: list[str], body: Records) -> Table:
    table.unused = [title for name, title in zip(header, titles, strict=True) if title and not name]
    for name in filter(None, header):
        if header.count(name) > 1:
            raise UsageError(f"{table.path} has two columns for {name}. Keep one")
    for line, cells in body:
        row = Row(table, line, {name: cell for name, cell in zip(header, cells, strict=False) if name})
        if any(cells[len(header) :]):
            raise row.error("it has more values than the header has names. Is a decimal comma outside quotes?")
        table.rows.append(row)
    if not table.rows:
        raise UsageError(f"{table.path} has a header but no rows")
    return table
