"""Follows each cell over the runs of one machine, and finds the runs in which it really changed.

A cell is the outcome of one contender (a framework with its settings) for one case.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import msgspec

from flopgrid.analysis.compare import Comparison, compare, is_lost
from flopgrid.analysis.pairs import Change, changes_between
from flopgrid.analysis.results import Machine, Result, Work
from flopgrid.analysis.table import Table
from flopgrid.grouping import grouped

_VERSION = re.compile(r"==\S+")
CHANGES = ("faster", "slower", "lost", "back")


class _SeriesKey(msgspec.Struct, frozen=True, gc=False):
    """Is equal for the results of one contender at the same work. It is a Struct for speed, as every cell gets one."""

    machine: Machine
    host: str
    framework: str
    contender: str  # without its version
    work: Work


@dataclass(frozen=True)
class Point:
    """Holds one run's result in a series, with its verdict against an earlier one."""

    result: Result
    against: Result | None = None  # the earlier result that it was judged by
    comparison: Comparison | None = None  # with that one, if both have a speed
    verdict: str = ""  # one of CHANGES, tie or unclear

    @property
    def changed(self) -> bool:
        return self.verdict in CHANGES

    @property
    def environment_changes(self) -> list[Change]:
        return changes_between(self.against.source.environment, self.result.source.environment) if self.against else []


@dataclass(frozen=True)
class Series:
    """Holds one contender's results for one piece of work on one machine, run by run."""

    contender: str  # without its version, if that is all that differs from run to run
    points: list[Point]  # oldest first

    @property
    def latest(self) -> Result:
        return self.points[-1].result

    @property
    def is_entry(self) -> bool:
        """Say whether a matrix has shown it: it is no mere point on a curve, nor one product of a step."""
        is_shown = any(point.result.speed and point.result.record.stage != "curve" for point in self.points)
        return is_shown and not self.latest.is_product_of_step


@dataclass(frozen=True)
class Judge:
    """Gives the points of a series their verdicts, with the margin and the drift that `compare` is to allow."""

    margin: float | None = None
    drift: float | None = None

    def _against(self, earlier: Result, result: Result) -> Point:
        comparison = compare(earlier, result, self.margin, self.drift)
        return Point(result, earlier, comparison, comparison.verdict)

    def points(self, results: list[Result]) -> list[Point]:
        """Return the points of these results, which are oldest first.

        Each is set against the last usable result, and against the first since the last change, which shows a creep. A
        result with no speed is a point only if it should have had one.
        """
        points: list[Point] = []
        level: list[Result] = []  # the usable results since the last change
        gap: Result | None = None  # since which there has been no speed
        for result in results:
            if result.status != "ok":
                if level and is_lost(level[-1], result):
                    points.append(Point(result, level[-1], verdict="" if gap else "lost"))
                    gap = result
                continue
            tried = [self._against(earlier, result) for earlier in dict.fromkeys([*level[-1:], *level[:1]])]
            point = next((attempt for attempt in tried if attempt.changed), tried[0] if tried else Point(result))
            points.append(Point(result, gap, verdict="back") if gap and not point.changed else point)
            gap = None
            if result.usable:
                level = [result] if point.changed else [*level, result]
        return points


def _series_key(result: Result) -> _SeriesKey:
    source = result.source
    return _SeriesKey(source.machine, source.host, source.framework, _VERSION.sub("", source.contender), result.work)


def series_of(table: Table, judge: Judge) -> list[Series]:
    """Return a series for everything that was measured in two runs or more."""
    by_age = sorted(table.results, key=lambda result: result.source.run.manifest.created)
    measured = [result for result in by_age if result.source.machine.traits and not result.unfinished]
    every_series = []
    for key, group in grouped(measured, _series_key).items():
        # Versions that met in one run are rivals, and each has its own series.
        raced_its_versions = len({result.source.run for result in group}) < len(group)
        by_name = (
            grouped(group, lambda result: result.source.contender) if raced_its_versions else {key.contender: group}
        )
        for name, results in by_name.items():
            if len(results) > 1:
                every_series.append(Series(name, judge.points(results)))
    return [series for series in every_series if len(series.points) > 1]
