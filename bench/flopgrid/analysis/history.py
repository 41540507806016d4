"""Each cell over time on one machine, and the runs in which it really changed."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass

from flopgrid.analysis.compare import Comparison, compare, is_lost
from flopgrid.analysis.pairs import Change, changes_between
from flopgrid.analysis.results import Result
from flopgrid.analysis.table import Table

_VERSION = re.compile(r"==\S+")
CHANGES = ("faster", "slower", "lost", "back")


@dataclass(frozen=True)
class Point:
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
    contender: str  # without its version, if that is all that differs from run to run
    points: list[Point]  # oldest first

    @property
    def latest(self) -> Result:
        return self.points[-1].result

    @property
    def is_entry(self) -> bool:
        """Whether a matrix has shown it: it is no mere point on a curve, nor one product of a step."""
        is_shown = any(point.result.speed and point.result.cell.stage != "curve" for point in self.points)
        return is_shown and not self.latest.is_product_of_step


@dataclass(frozen=True)
class Judge:
    margin: float | None = None
    drift: float | None = None

    def _against(self, earlier: Result, result: Result) -> Point:
        found = compare(earlier, result, self.margin, self.drift)
        return Point(result, earlier, found, found.verdict)

    def points(self, results: list[Result]) -> list[Point]:
        """Each is set against the last usable one, and against the first since the last change, which shows a creep."""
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
            point = next((found for found in tried if found.changed), tried[0] if tried else Point(result))
            points.append(Point(result, gap, verdict="back") if gap and not point.changed else point)
            gap = None
            if result.usable:
                level = [result] if point.changed else [*level, result]
        return points


def series_of(table: Table, judge: Judge) -> list[Series]:
    """Of all that was measured in two runs or more."""
    alike: dict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in sorted(table.results, key=lambda result: result.source.run.manifest.created):
        source = result.source
        if source.machine.traits and not result.unfinished:
            alike[
                source.machine, source.host, source.framework, _VERSION.sub("", source.contender), result.work
            ].append(result)
    found = []
    for group in alike.values():
        raced_its_versions = len({result.source.run for result in group}) < len(group)
        by_name: dict[str, list[Result]] = defaultdict(list)
        for result in group:
            name = result.source.contender
            by_name[name if raced_its_versions else _VERSION.sub("", name)].append(result)
        found += [Series(name, judge.points(own)) for name, own in by_name.items() if len(own) > 1]
    return [series for series in found if len(series.points) > 1]
