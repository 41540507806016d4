"""Sets siblings against each other: the like cards of one host, and the like nodes of a cluster.

The like cards of a host share one column of the matrix. This file merges their results, and finds the slow siblings.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from flopgrid.analysis.results import CellResult, Machine, Result, Work
from flopgrid.grouping import grouped
from flopgrid.model.outcomes import FAULTS

_SLOW = 0.9  # of the median sibling's speed
_FEWEST_NODES = 3


class _AcrossCards(msgspec.Struct, frozen=True, gc=False):
    """Is equal for results that differ only in their card. It is a Struct for speed, as every cell gets one."""

    host: str
    machine: Machine
    contender: str
    work: Work


class _CardRank(NamedTuple):
    """Ranks a card's result as the one to show for its siblings. The lowest is shown."""

    negated_speed_count: int  # The card that has a speed in the most cells comes first.
    oddness: float  # how far its usual speed is from the median's
    name: str


# A result with no speed is shown only if no card has one, and then a fault comes before any other gap.
_RANK_OF_A_FAULT = _CardRank(1, 0, "")
_RANK_OF_A_GAP = _CardRank(1, 1, "")


def card_name(result: CellResult) -> str:
    device = result.cell.device
    return device if ":" in device else f"{device}:0"


def _shares(alike: Iterable[dict[str, float]], fewest: int) -> dict[str, float]:
    """Return each sibling's usual speed over the median sibling's. Of two siblings, the faster is taken for that.

    `alike` has the siblings' speeds in each cell. A cell with fewer than `fewest` speeds is left out.
    """
    by_sibling: dict[str, list[float]] = defaultdict(list)
    for speeds in alike:
        if len(speeds) >= fewest:
            usual = max(speeds.values()) if len(speeds) == 2 else statistics.median(speeds.values())
            for name, speed in speeds.items():
                by_sibling[name].append(speed / usual)
    return {name: statistics.median(shares) for name, shares in by_sibling.items()}


def _card_shares(alike: Iterable[Iterable[CellResult]]) -> dict[str, float]:
    """Return the shares of cards, from the cells whose time is not mostly the overhead of a call."""
    speeds = []
    for cards in alike:
        speeds.append({card_name(card): card.speed for card in cards if card.speed and not card.is_overhead})
    return _shares(speeds, fewest=2)


def card_shares(results: Iterable[Result]) -> dict[str, float]:
    """Return each card's usual speed over the median card's, from the merged results of one host."""
    return _card_shares(result.cards for result in results)


def _across_cards(result: CellResult) -> _AcrossCards:
    return _AcrossCards(result.cell.host, result.source.machine, result.source.contender, result.work)


def merged(results: list[CellResult]) -> list[CellResult]:
    """Return one run's results, with one result for all the like cards of a host.

    A column's results are one card's, so that its rivals have shared their rounds. Of the cards with the most speeds,
    it is the one that is nearest to the median.
    """
    alike = grouped(results, _across_cards)
    columns = grouped(alike.values(), lambda cards: (cards[0].cell.host, cards[0].source.machine))
    return [result for column in columns.values() for result in _typical(column)]


def _typical(column: list[list[CellResult]]) -> Iterable[CellResult]:
    """Yield the typical card's result for each cell of a column, with every card's result attached."""
    shares = _card_shares(column)
    names = [card_name(card) for cards in column for card in cards if card.speed]
    ranks = {name: _CardRank(-names.count(name), abs(shares.get(name, 0) - 1), name) for name in set(names)}

    def rank(card: CellResult) -> _CardRank:
        if card.speed:
            return ranks[card_name(card)]
        return _RANK_OF_A_FAULT if card.status in FAULTS else _RANK_OF_A_GAP

    for cards in column:
        typical = min(cards, key=rank)
        yield replace(typical, cards=cards) if len(cards) > 1 else typical


@dataclass(frozen=True)
class SlowSibling:
    """Describes a card or a node that is slower than its siblings."""

    name: str  # of a card, or of a node
    share: float  # of the median speed
    count: int  # how many there are
    machine: Machine
    is_card: bool


def slow_cards(results: list[Result]) -> Iterator[SlowSibling]:
    """Yield the cards that are slow beside the like cards of their host."""
    of_several_cards = [result for result in results if result.cards]
    for machine, column in grouped(of_several_cards, lambda result: result.source.machine).items():
        yield from _slow(card_shares(column), machine, is_card=True)


def slow_nodes(results: list[CellResult]) -> Iterator[SlowSibling]:
    """Yield the nodes that are slow across the cells that they share with at least two others of the same hardware."""
    # The speeds are kept by hardware, then by contender and work, and then by node. A later one replaces an earlier.
    speeds: dict[str, dict[tuple[str, Work], dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    machines: dict[str, Machine] = {}
    on_nodes = [result for result in results if result.cell.node or result.cell.host]
    for result in sorted(on_nodes, key=lambda result: result.cell.time):
        if result.speed and not result.is_overhead:
            cell = result.cell
            machines[cell.hardware] = result.source.machine
            speeds[cell.hardware][result.source.contender, result.work][cell.node or cell.host] = result.speed
    for hardware, cells in speeds.items():
        yield from _slow(_shares(cells.values(), _FEWEST_NODES), machines[hardware], is_card=False)


def _slow(shares: dict[str, float], machine: Machine, is_card: bool) -> Iterator[SlowSibling]:
    for name in sorted((name for name in shares if shares[name] < _SLOW), key=shares.__getitem__):
        yield SlowSibling(name, shares[name], len(shares), machine, is_card)
