"""When other work has taken enough of a CPU's cores to spoil a measurement."""

from __future__ import annotations

import math

from flopgrid.stats.verdict import MIN_PAIRS

_CORES, _SHARE = 0.3, 0.05  # more than this many cores, and than this share of the threads
_LEAST_CLEAN = 1 / 4


def is_crowded(other_cores: float | None, threads: int) -> bool:
    return (other_cores or 0) > max(_CORES, _SHARE * threads)


def are_enough(clean: int, rounds: int) -> bool:
    """Whether the clean rounds can stand alone. A few among many crowded ones may just have been misread."""
    return clean >= min(MIN_PAIRS, math.ceil(2 * rounds / 3)) and clean >= _LEAST_CLEAN * rounds
