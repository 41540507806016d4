"""Like cards of one host, and like nodes of a cluster, against each other."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from flopgrid.analysis.results import Machine, Result
from flopgrid.model.outcomes import FAULTS

_SLOW = 0.9  # of the median sibling's speed
_FEWEST_NODES = 3


def card_name(result: Result) -> str:
    device = result.cell.device
    return device if ":" in device else f"{device}:0"


def _shares(alike: Iterable[dict[str, float]], fewest: int) -> dict[str, float]:
    """From the siblings' speeds in each cell: each one's usual speed over the median's. Of two, that is the faster."""
    found: dict[str, list[float]] = defaultdict(list)
    for speeds in alike:
        if len(speeds) >= fewest:
            usual = max(speeds.values()) if len(speeds) == 2 else statistics.median(speeds.values())
            for name, speed in speeds.items():
                found[name].append(speed / usual)
    return {name: statistics.median(shares) for name, shares in found.items()}


def _card_shares(alike: Iterable[Iterable[Result]]) -> dict[str, float]:
    telling = ({card_name(it): it.speed for it in cards if it.speed and not it.is_overhead} for cards in alike)
    return _shares(telling, fewest=2)


def card_shares(results: Iterable[Result]) -> dict[str, float]:
    """`results` are one host's."""
    return _card_shares(result.cards for result in results)


def merged(results: list[Result]) -> list[Result]:
    """One run's results, with one for all the like cards of a host. A column's are one card's, so that its rivals
    have shared their rounds: of the cards with the most speeds, the one that is nearest to the median."""
    alike: dict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in results:
        alike[result.cell.host, result.source.machine, result.source.contender, result.work].append(result)
    columns: dict[tuple[object, ...], list[list[Result]]] = defaultdict(list)
    for key, cards in alike.items():
        columns[key[:2]].append(cards)
    return [result for column in columns.values() for result in _typical(column)]


def _typical(column: list[list[Result]]) -> Iterable[Result]:
    shares, speeds = _card_shares(column), [card_name(card) for cards in column for card in cards if card.speed]
    ranks = {name: (-speeds.count(name), abs(shares.get(name, 0) - 1), name) for name in set(speeds)}
    for cards in column:
        typical = min(cards, key=lambda it: ranks[card_name(it)] if it.speed else (1, it.status not in FAULTS, ""))
        yield replace(typical, cards=cards) if len(cards) > 1 else typical


@dataclass(frozen=True)
class SlowSibling:
    name: str  # of a card, or of a node
    share: float  # of the median speed
    count: int  # how many there are
    machine: Machine
    is_card: bool


def slow_cards(results: list[Result]) -> Iterator[SlowSibling]:
    columns: dict[Machine, list[Result]] = defaultdict(list)
    for result in filter(lambda result: result.cards, results):
        columns[result.source.machine].append(result)
    for machine, own in columns.items():
        yield from _slow(card_shares(own), machine, is_card=True)


def slow_nodes(results: list[Result]) -> Iterator[SlowSibling]:
    """Among at least three machines with the same hardware, those that are slow across the cells that they share."""
    alike: dict[str, dict[object, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    machines: dict[str, Machine] = {}
    for result in sorted((it for it in results if it.cell.node or it.cell.host), key=lambda result: result.cell.time):
        if result.speed and not result.is_overhead:
            cell, machines[result.cell.hardware] = result.cell, result.source.machine
            alike[cell.hardware][result.source.contender, result.work][cell.node or cell.host] = result.speed
    for hardware, cells in alike.items():
        yield from _slow(_shares(cells.values(), _FEWEST_NODES), machines[hardware], is_card=False)


def _slow(shares: dict[str, float], machine: Machine, is_card: bool) -> Iterator[SlowSibling]:
    for name in sorted((name for name in shares if shares[name] < _SLOW), key=shares.__getitem__):
        yield SlowSibling(name, shares[name], len(shares), machine, is_card)
