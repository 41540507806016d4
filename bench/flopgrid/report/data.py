"""Tables for programs and spreadsheets."""

from __future__ import annotations

import msgspec
import pandas as pd

from flopgrid.report import escape


def to_csv(frame: pd.DataFrame) -> str:
    words = [name for name in frame.columns if not pd.api.types.is_numeric_dtype(frame[name])]
    safe = {name: [escape.spreadsheet(v) if isinstance(v, str) else v for v in frame[name].tolist()] for name in words}
    return frame.assign(**safe).to_csv(index=False, lineterminator="\n")


def to_json(frame: pd.DataFrame) -> str:
    """One object to a line. A missing number is null, and none loses a digit: an error may be 1e-16."""
    names = list(frame.columns)
    rows = zip(*(frame[name].tolist() for name in names), strict=True)
    lines = (msgspec.json.encode(dict(zip(names, row, strict=True))).decode() for row in rows)
    return "[\n" + ",\n".join(lines) + "\n]\n"
