"""Works out how well the matrices of several runs of one spec agree. An entry is one box of a matrix."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, permutations
from pathlib import Path
from typing import Any

from flopgrid.analysis.compare import compare
from flopgrid.analysis.findings import gains
from flopgrid.analysis.matrix import Entry, matrix
from flopgrid.analysis.results import Result
from flopgrid.analysis.table import table_of
from flopgrid.store.read import read_runs

Name = tuple[str, str, str]  # a workload, a precision and a contender


@dataclass(frozen=True)
class Spread:
    """Holds the median and the 95th percentile of the differences between any two runs, larger over smaller."""

    typical: float
    one_in_20: float

    @classmethod
    def of(cls, figures: Mapping[Any, list[float]]) -> Spread:
        differences = [max(pair) / min(pair) - 1 for by_run in figures.values() for pair in combinations(by_run, 2)]
        return cls(statistics.median(differences), statistics.quantiles(differences, n=20, method="inclusive")[-1])

    def __str__(self) -> str:
        return f"{self.typical:.1%} and {self.one_in_20:.1%}"


def _name(result: Result) -> Name:
    return result.work.workload, result.work.precision, result.source.contender


class Agreement:
    """Collects each entry's figures from several runs, and the verdicts that any of them proved.

    A gain is an entry's speed over its own in fp32. The yardstick is a fixed product that a run times beside its own
    work.
    """

    def __init__(self, folders: list[Path]) -> None:
        self.speeds: dict[Name, list[float]] = defaultdict(list)
        self.gains: dict[Name, list[float]] = defaultdict(list)
        self.over_yardstick: dict[Name, list[float]] = defaultdict(list)
        self.work: dict[Name, set[tuple[str, str]]] = defaultdict(set)  # each size and call that it had
        self.yardsticks_s: list[float] = []  # each run's
        self.beats: set[tuple[Name, Name]] = set()  # proven in any run, between rivals or against its own fp32
        for folder in folders:
            self._add([entry for entry in matrix(table_of(read_runs([folder], print))) if entry.speed])

    def _add(self, entries: list[Entry]) -> None:
        """Add the entries of one run."""
        for entry in entries:
            self.speeds[_name(entry.result)].append(entry.speed)
            self.work[_name(entry.result)].add((entry.result.work.size, entry.result.cell.call))
        with_yardstick = {
            _name(entry.result): (entry.speed, mark.median_s)
            for entry in entries
            if (mark := entry.result.cell.yardstick)
        }
        self.yardsticks_s.append(statistics.median(mark for _, mark in with_yardstick.values()))
        for name, (speed, mark) in with_yardstick.items():
            self.over_yardstick[name].append(speed * mark)
        for entry, gain in gains(entries).items():
            self.gains[_name(entry.result)].append(gain.ratio.value)
            if gain.verdict in ("faster", "slower"):
                pair = _name(entry.result), _name(gain.a)
                self.beats.add(pair if gain.verdict == "faster" else pair[::-1])
        for a, b in permutations(entries, 2):
            if a.contest_key == b.contest_key and a.speed > b.speed and compare(b.result, a.result).verdict == "faster":
                self.beats.add((_name(a.result), _name(b.result)))

    @property
    def reversals(self) -> int:
        """Return the number of pairs of which each was proven the faster in some run."""
        return sum((b, a) in self.beats for a, b in self.beats) // 2
