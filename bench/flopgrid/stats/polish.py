"""Figures from shared rounds: each time is taken as its runner's own, times the machine's mood in that round."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from flopgrid.stats.verdict import Times

_SWEEPS = 6


def figures(table: Sequence[Times]) -> list[float]:
    """Each runner's seconds for one call in the race's median round, by Tukey's median polish of the logarithms.

    So a runner that left early is not marked by the mood of its own few rounds.
    """
    rows = [{index: math.log(time) for index, time in enumerate(times) if time is not None} for times in table]
    own = [statistics.median(row.values()) for row in rows]
    for _ in range(_SWEEPS):
        excesses: dict[int, list[float]] = defaultdict(list)
        for row, level in zip(rows, own, strict=True):
            for index, value in row.items():
                excesses[index].append(value - level)
        moods = {index: statistics.median(found) for index, found in excesses.items()}
        usual = statistics.median(moods.values()) if moods else 0
        own = [statistics.median(value - moods[index] for index, value in row.items()) + usual for row in rows]
    return [math.exp(level) for level in own]
