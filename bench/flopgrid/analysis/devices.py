"""One machine's speed over another's, like for like."""

from __future__ import annotations

from dataclasses import dataclass

from flopgrid.analysis.results import CellResult, Machine


@dataclass(frozen=True)
class MachineRatio:
    result: CellResult
    base: Machine
    ratio: float


def machine_ratios(results: list[CellResult]) -> list[MachineRatio]:
    """Each machine over the first, for every contender and precision, at the largest size that both have."""
    plain = [result for result in results if result.speed and result.work.owner.headline and not result.crowded]
    if not plain:
        return []
    base = plain[0].source.machine
    there = {(r.source.contender, r.work): r.speed for r in plain if r.source.machine is base}
    largest: dict[tuple[object, ...], MachineRatio] = {}
    for result in sorted(plain, key=lambda result: result.flops):
        source, base_speed = result.source, there.get((result.source.contender, result.work))
        if source.machine is not base and base_speed and result.speed:
            key = source.machine, source.contender, result.work.precision
            largest[key] = MachineRatio(result, base, result.speed / base_speed)
    return list(largest.values())
