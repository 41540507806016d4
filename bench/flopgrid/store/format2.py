"""Brings runs of format 2, and of format 1 after format1.py, up to date as they are read. No file is rewritten.

In those formats a run climbed a ladder of sizes, and its matrix (the main table) showed each contender's best. Unless
tuning was off, a product was timed with the fastest of several calls, and only that call's short name was stored.
Secrets were stored too.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple, get_args

from flopgrid.grouping import grouped
from flopgrid.model.outcomes import STATUSES_BY_WEIGHT
from flopgrid.redaction import HIDDEN, looks_secret, redacted
from flopgrid.store.records import Cell, Environment, Manifest

OldStage = Literal["scout", "pass"]
_DEFAULT_LADDER = (128, 256, 512, 1024, 2048, 4096, 8192, 16384)
_OLD_STAGES = get_args(OldStage)
# A tuned call went round its framework's dispatch. This is the most that one has been seen to take, in tf.function.
_DISPATCH_S = 1.5e-3


@cache
def _name(contender: str) -> str:
    """Return a contender's name with any secret hidden. It was made from its variables, whatever they held."""

    def hide_secret(assignment: re.Match[str]) -> str:
        name, value = assignment.groups()
        return f"{name}={HIDDEN}" if looks_secret(name, value) else assignment[0]

    return re.sub(r"(\w+)=(?!=)(\S+)", hide_secret, contender)


def _without_credentials(variables: dict[str, str]) -> dict[str, str]:
    """Return the variables with each value that looks like a secret hidden.

    No more can be hidden: these runs stored every value, and their rows differ by them.
    """
    return {name: HIDDEN if looks_secret(name, value) else value for name, value in variables.items()}


def migrate_manifest(manifest: Manifest) -> None:
    """Hide the manifest's secrets, and drop its ladder if that is the default one, in place.

    The default ladder was climbed only as far as the budget went, and a ladder is now measured whole.
    """
    spec = manifest.spec
    manifest.command = redacted(manifest.command, *(contender.env for contender in spec.contenders))
    contenders = tuple(replace(old, env=_without_credentials(old.env), name=_name(old.name)) for old in spec.contenders)
    manifest.spec = replace(spec, contenders=contenders, ladder=() if spec.ladder == _DEFAULT_LADDER else spec.ladder)


class _Merit(NamedTuple):
    """Ranks the cells of one ladder, by each field in turn. The matrix showed the highest."""

    is_ok: bool
    gap_weight: int = 0  # Among cells with no speed, it is highest for the status that matters most.
    is_finished: bool = False
    is_whole: bool = False  # It is neither a scout nor a point of a curve.
    flops_per_s: float = 0


class _Ladder(NamedTuple):
    """Says what the cells of one ladder have in common. They differ in size."""

    contender: str
    precision: str
    layout: str


def _merit(cell: Cell) -> _Merit:
    if cell.status != "ok":
        return _Merit(is_ok=False, gap_weight=-STATUSES_BY_WEIGHT.index(cell.status))
    return _Merit(
        is_ok=True,
        is_finished=cell.stage not in (*_OLD_STAGES, "partial"),
        is_whole=cell.stage not in ("scout", "curve"),
        flops_per_s=cell.case.operation.flops / cell.interval[0],
    )


def _ladder(cell: Cell) -> _Ladder:
    return _Ladder(cell.contender, cell.case.operation.precision, cell.case.operation.layout)


def _choose_entries(cells: list[Cell]) -> None:
    """Make the best cell of each of one device's ladders an entry of its matrix, and the rest points of a curve.

    The largest entry gives the matrix its size.
    """
    ladders = grouped(cells, _ladder)
    entries = [max(ladder, key=_merit) for ladder in ladders.values()]
    measured = [cell for cell in entries if cell.status == "ok"]
    size = max(cell.case.operation.m for cell in measured or entries)
    for entry, ladder in zip(entries, ladders.values(), strict=True):
        entry.matrix_size = size
        for cell in ladder:
            if cell is not entry:
                cell.stage = "curve"
            elif cell.stage == "curve":
                cell.stage = "final"


def migrate(cells: list[Cell], environments: Iterable[Environment], manifest: Manifest) -> None:
    """Change a run's cells and environments, in place, to what the current format would hold."""
    for environment in environments:
        environment.variables = _without_credentials(environment.variables)
    for cell in cells:
        cell.contender = _name(cell.contender)
        cell.call = cell.variant
        cell.reason = cell.reason and redacted(cell.reason)
        # Only a product had its layout in that name.
        cell.tuned = manifest.spec.tuning and cell.variant.endswith(("NN", "NT", "TN", "TT"))
        cell.untimed_s = _DISPATCH_S if cell.tuned else 0
    if not manifest.spec.sizes:
        on_ladders = [cell for cell in cells if cell.case.workload_rules.headline]
        for of_one_device in grouped(on_ladders, lambda cell: (cell.host, cell.device)).values():
            _choose_entries(of_one_device)
    for cell in cells:
        if cell.stage in _OLD_STAGES:
            cell.stage = "partial"
