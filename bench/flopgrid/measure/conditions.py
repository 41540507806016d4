"""What a race's turns show of the machine: neighbours, drift, idle cores, and a card's clocks."""

from __future__ import annotations

import statistics
from collections.abc import Iterable

from flopgrid.measure import neighbours
from flopgrid.measure.runner import WorkerRunner
from flopgrid.stats.crowding import is_crowded
from flopgrid.store.records import Details

_SPOILT_SCOUT = 2  # a crowded scout this many times slower than the final may have ended its ladder early


def scout_cores(runner: WorkerRunner) -> float | None:
    """How many cores something else kept busy while the runner was tuned."""
    environment = runner.worker.environment
    return neighbours.other_cores([runner.prepared.usage], environment) if runner.prepared and environment else None


def other_cores(runner: WorkerRunner, median_s: float) -> float | None:
    """The same, in the turns that count. For a runner that was mostly crowded, in its crowded turns."""
    threads = runner.worker.plan.threads
    readings = [turn.other_cores for turn, aside in zip(runner.turns, runner.set_aside(), strict=True) if not aside]
    if runner.crowded:
        return _typical(cores for cores in readings if is_crowded(cores, threads))
    if runner.place.ladder and runner.call_s > _SPOILT_SCOUT * median_s and is_crowded(scout_cores(runner), threads):
        return scout_cores(runner)
    return _typical(readings)


def busy_cores(runner: WorkerRunner) -> float:
    turns = [turn.timed.usage for turn in runner.turns]
    return round(sum(turn.own_s for turn in turns) / sum(turn.wall_s for turn in turns), 2)


def drift(times: list[float]) -> float | None:
    """How much longer calls took in the last third of the rounds than in the first."""
    third = len(times) // 3
    if third < 3:
        return None
    return round(statistics.median(times[-third:]) / statistics.median(times[:third]) - 1, 4)


def _typical(readings: Iterable[float | None]) -> float | None:
    known = [reading for reading in readings if reading is not None]
    return statistics.median(known) if known else None


def card_details(runner: WorkerRunner) -> Details:
    states = [turn.timed.card for turn in runner.turns if turn.timed.card]
    return Details(
        sm_mhz=_typical(state.sm_mhz for state in states),
        max_sm_mhz=_typical(state.max_sm_mhz for state in states),
        memory_mhz=_typical(state.memory_mhz for state in states),
        temperature_c=_typical(state.temperature_c for state in states),
        throttled=sorted({reason for state in states for reason in state.throttled}),
    )
