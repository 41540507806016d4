"""A table as people read it, before it becomes terminal text, Markdown or HTML."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Box:
    text: str = ""
    under: str = ""  # a second, quieter line
    tone: str = ""  # winner, gap or fault
    heat: float | None = None  # from 0 to 1, for a heat map
    tip: str = ""


@dataclass
class Sheet:
    title: str
    header: list[str]
    rows: list[list[Box]]
    keys: int = 1  # this many columns on the left say what a row is, and repeat when the sheet is split
    notes: list[str] = field(default_factory=list)
    left: frozenset[int] = frozenset()  # further columns that hold words, not figures


def plain_sheet(title: str, frame: pd.DataFrame, formats: Mapping[str, Any], keys: int) -> Sheet:
    """The columns that `formats` names, each shown by its function, without those that are empty throughout."""
    texts = {
        name: ["" if value is None or value != value else show(value) for value in frame[name].tolist()]
        for name, show in formats.items()
    }
    keys -= sum(not any(column) for column in list(texts.values())[:keys]) if len(frame) else 0
    texts = {name: column for name, column in texts.items() if any(column) or not len(frame)}
    rows = [list(map(Box, row)) for row in zip(*texts.values(), strict=True)]
    left = frozenset(index for index, name in enumerate(texts) if formats[name] is str)
    return Sheet(title, [name.replace("_", " ") for name in texts], rows, keys, left=left)
