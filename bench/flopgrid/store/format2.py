"""Reads runs of format 2, and of format 1 after format1.py. Their files are never rewritten.

Then a run climbed a ladder of sizes, and its matrix showed each contender's best. Unless tuning was off, a product was
timed with the fastest of several calls, and only that call's short name was stored.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Literal, get_args

from flopgrid.model.outcomes import STATUSES_BY_WEIGHT
from flopgrid.spec.keys import Spec
from flopgrid.store.records import Cell, Manifest

OldStage = Literal["scout", "pass"]
_DEFAULT_LADDER = (128, 256, 512, 1024, 2048, 4096, 8192, 16384)
_OLD_STAGES = get_args(OldStage)


def migrated_spec(spec: Spec) -> Spec:
    """The default ladder was climbed only as far as the budget went, and a ladder is now measured whole."""
    return replace(spec, ladder=()) if spec.ladder == _DEFAULT_LADDER else spec


def _merit(cell: Cell) -> tuple[object, ...]:
    """Of a ladder's cells, the matrix showed the highest."""
    if cell.status != "ok":
        return False, -STATUSES_BY_WEIGHT.index(cell.status)
    is_finished, is_whole = cell.stage not in (*_OLD_STAGES, "partial"), cell.stage not in ("scout", "curve")
    return True, is_finished, is_whole, cell.case.operation.flops / cell.interval[0]


def _choose_entries(cells: list[Cell]) -> None:
    """Of one device's ladders. The largest entry gives the matrix its size."""
    ladders: dict[tuple[str, str, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        ladders[cell.contender, cell.case.operation.precision, cell.case.operation.layout].append(cell)
    entries = [max(ladder, key=_merit) for ladder in ladders.values()]
    size = max(cell.case.operation.m for cell in [cell for cell in entries if cell.status == "ok"] or entries)
    for entry, ladder in zip(entries, ladders.values(), strict=True):
        entry.matrix_size = size
        for cell in ladder:
            if cell is not entry:
                cell.stage = "curve"
            elif cell.stage == "curve":
                cell.stage = "final"


def migrate(cells: list[Cell], manifest: Manifest) -> None:
    by_device: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        cell.call = cell.variant
        # Only a product had its layout in that name.
        cell.tuned = manifest.spec.tuning and cell.variant.endswith(("NN", "NT", "TN", "TT"))
        if not manifest.spec.sizes and cell.case.owner.headline:
            by_device[cell.host, cell.device].append(cell)
    for own in by_device.values():
        _choose_entries(own)
    for cell in cells:
        if cell.stage in _OLD_STAGES:
            cell.stage = "partial"
