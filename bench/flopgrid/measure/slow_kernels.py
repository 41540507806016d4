"""Finds the kernels that are far too slow for their device's matrix, and gives their cells a smaller size.

The matrix is the main table, whose entries are square products of one size. A curve is the same product at several
sizes. The scheduler asks here at the start of each race, when the workers of the cells that will take turns are up.

A kernel is judged by one small call, against the same call in fp32 by the fastest framework of the race. That ratio
does not move with the machine's speed or with the budget, so two runs on one machine measure the same work.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from dataclasses import replace

from flopgrid.measure.client import Client
from flopgrid.measure.groups import PlannedCell
from flopgrid.model.messages import Turn
from flopgrid.model.outcomes import NoSpeedError, TooSlowError
from flopgrid.model.precisions import BASELINE
from flopgrid.workloads.case import Case

# Vector kernels take up to about 9 times as long as fp32. Scalar loops, and fp64 on a card with a token few units for
# it, take 30 times as long or more. This is the geometric middle. On one thread of an AMD Zen 1, NumPy's int8
# comes under it, and so keeps the full size.
TIMES_SLOWER = 16
# The machine's speed may change this many times between two turns. A ratio so near the limit is taken three times.
_MAY_CHANGE = 1.6


def at_side(case: Case, side: int) -> Case:
    """Return the same square product at another size."""
    return replace(case, operation=replace(case.operation, m=side, n=side, k=side))


def _small_case(cell: PlannedCell) -> Case:
    return at_side(cell.case, cell.small_side)


def _in_fp32(small: Case) -> Case:
    return replace(small, operation=replace(small.operation, precision=BASELINE, layout=""))


def _settled_s(client: Client) -> float:
    """Return the seconds for the client's last small call, from a turn like those of a race."""
    return client.ask(Turn(samples=1)).samples[0]


def _own_fp32_s(client: Client, small: Case) -> float:
    """Return the seconds for the framework's own call in fp32, which is never a user's function."""
    try:
        client.prepare(replace(client.prepare_request(_in_fp32(small), pilot=True), as_framework=True))
        return _settled_s(client)
    except NoSpeedError:
        return math.inf


def _back_to_back(client: Client, fastest: Client, small: Case) -> float:
    """Return the time of the client's small call over that of the fastest fp32, from two turns in a row."""
    reference_s = _own_fp32_s(fastest, small)
    client.prepare(client.prepare_request(small, pilot=True))
    return _settled_s(client) / reference_s


class SlowKernels:
    """Remembers what was observed on one device, so that each kernel is judged once."""

    def __init__(self, planned: list[PlannedCell]) -> None:
        self._entries = {(cell.contender.name, _small_case(cell)) for cell in planned if self._is_entry(cell)}
        self._fp32_s: dict[Client, float] = {}
        self._is_slow: dict[tuple[Client, Case], bool] = {}

    @staticmethod
    def _is_entry(cell: PlannedCell) -> bool:
        return bool(cell.small_side and cell.matrix_size)

    def resized(self, cells: list[PlannedCell], clients: Mapping[str, Client]) -> list[PlannedCell]:
        """Return the cells as they are to be measured. `clients` are those of their race, by name."""
        resized = [self._resized(cell, clients) if cell.small_side else cell for cell in cells]
        return [cell for cell in resized if not self._repeats_an_entry(cell, clients[cell.contender.name])]

    def _repeats_an_entry(self, cell: PlannedCell, client: Client) -> bool:
        """Say whether it is the point of a curve at the very size to which its entry has shrunk."""
        return cell.on_curve and cell.key in self._entries and self._is_slow.get((client, cell.case), False)

    def _resized(self, cell: PlannedCell, clients: Mapping[str, Client]) -> PlannedCell:
        """Return the cell as it is, or at its small size, or with a gap if it cannot be measured."""
        client = clients[cell.contender.name]
        small = _small_case(cell)
        if (client, small) not in self._is_slow:
            try:
                self._is_slow[client, small] = self._times_slower(client, small, clients) > TIMES_SLOWER
            except NoSpeedError as problem:
                if problem.cause in ("crash", "timeout"):
                    return replace(cell, gap=problem)
                self._is_slow[client, small] = False  # The cell's own size will give the reason.
        if not self._is_slow[client, small]:
            return cell
        if cell.on_curve:
            reason = f"this kernel is far too slow here for sizes above {cell.small_side}; name the size to measure it"
            return replace(cell, gap=TooSlowError(reason, "budget"))
        return replace(cell, case=small)

    def _times_slower(self, client: Client, small: Case, clients: Mapping[str, Client]) -> float:
        """Return the time of its small call over that of the fastest fp32, only as exactly as the choice needs."""
        for other in clients.values():
            if other not in self._fp32_s:
                self._fp32_s[other] = _own_fp32_s(other, small)
        fastest = min(clients.values(), key=self._fp32_s.__getitem__)
        ratio = client.prepare(client.prepare_request(small, pilot=True)).call_s / self._fp32_s[fastest]
        if ratio < TIMES_SLOWER / _MAY_CHANGE:
            return ratio
        ratio = _settled_s(client) / self._fp32_s[fastest]  # It may only have been slow to wake.
        if not TIMES_SLOWER / _MAY_CHANGE < ratio < TIMES_SLOWER * _MAY_CHANGE:
            return ratio
        return statistics.median([ratio, _back_to_back(client, fastest, small), _back_to_back(client, fastest, small)])
