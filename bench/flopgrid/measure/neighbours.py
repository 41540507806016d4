"""How many cores something else kept busy during each turn."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from flopgrid.model.messages import Timed, Usage
from flopgrid.store.records import Environment

SPELL_S = 0.25  # the kernel counts busy time in hundredths of a second, so short turns are judged together


@dataclass
class TakenTurn:
    timed: Timed
    other_cores: float | None = None  # in its spell. None until that is long enough, or if it cannot be told


def other_cores(spell: list[Usage], environment: Environment) -> float | None:
    """Of the cores that the worker needed. It may have been allowed more."""
    seconds = sum(usage.wall_s for usage in spell)
    if seconds < SPELL_S or any(usage.others_s is None for usage in spell):
        return None
    spare = max(0, len(environment.cpus) - environment.threads)
    return round(max(0.0, sum(usage.others_s or 0 for usage in spell) / seconds - spare), 2)


class Neighbours:
    """Is shown all the turns of one race, in their order."""

    def __init__(self) -> None:
        self._spells: dict[tuple[int, ...], list[TakenTurn]] = defaultdict(list)  # the open one, by CPUs and threads
        self._last: dict[tuple[int, ...], float] = {}

    def note(self, turn: TakenTurn, environment: Environment) -> None:
        key = environment.threads, *environment.cpus
        spell = self._spells[key]
        spell.append(turn)
        turn.other_cores = self._last.get(key)  # which stands if the race ends before this spell does
        if sum(taken.timed.usage.wall_s for taken in spell) >= SPELL_S:
            cores = other_cores([taken.timed.usage for taken in spell], environment)
            for taken in self._spells.pop(key):
                taken.other_cores = cores
            self._last[key] = cores or 0
