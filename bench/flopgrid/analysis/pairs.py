"""Chooses what `flopgrid compare` sets side by side, and finds what of that stops an upgrade.

The pairs are the contenders (frameworks with their settings) of one run, or the same cells in two runs. In each pair a
is the baseline or the earlier result, and b is the one that is judged. The gate is the test that b must pass.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import msgspec

from flopgrid.analysis.compare import Comparison, compare, is_lost
from flopgrid.analysis.latest import of_last_builds, subject
from flopgrid.analysis.results import Machine, Result, Work
from flopgrid.analysis.table import Table, TableMaker
from flopgrid.devices.kinds import kind_of
from flopgrid.errors import UsageError
from flopgrid.grouping import grouped
from flopgrid.inputs.vocabulary import Vocabulary
from flopgrid.model.outcomes import FAULTS
from flopgrid.packages.exact import decides_speed
from flopgrid.store.read import Run
from flopgrid.store.records import Environment

Pair = tuple[Result, Result]
_OF_THE_SETTING_UP = ("runtime", "system", "python", "base image", "image_id", "worker code")


# These two keys are made for every cell. A Struct is as quick to make as a plain tuple, which a NamedTuple is not.
class _WithinRun(msgspec.Struct, frozen=True, gc=False):
    """Is equal for the results of contenders that did the same work on the same device in one run."""

    run: Run
    machine: Machine
    host: str
    work: Work


class _BetweenRuns(msgspec.Struct, frozen=True, gc=False):
    """Is equal for the results of one framework that may be set against each other across two runs."""

    place: Machine | str  # the machine, or only its device, like cuda:1
    work: Work
    framework: str


class _Weight(IntEnum):
    """Orders the changes of an environment. What is likeliest to change a speed comes first."""

    REPLACED_PACKAGE = 0
    OTHER_FACT = 1
    SETTING_UP = 2
    ADDED_OR_REMOVED_PACKAGE = 3
    MINOR_PACKAGE = 4


class Change(NamedTuple):
    """Holds one fact of a contender's environment that differs between two runs. It is "" where a run lacks it."""

    name: str
    was: str
    now: str
    is_a_package: bool = False
    is_minor: bool = False  # a package that does not bear on the speed

    @property
    def weight(self) -> int:
        """Return its place in a list. What is likeliest to change a speed comes first."""
        if not self.is_a_package:
            return _Weight.SETTING_UP if self.name in _OF_THE_SETTING_UP else _Weight.OTHER_FACT
        if self.is_minor:
            return _Weight.MINOR_PACKAGE
        return _Weight.REPLACED_PACKAGE if self.was and self.now else _Weight.ADDED_OR_REMOVED_PACKAGE


def _facts(environment: Environment) -> dict[str, str]:
    facts = {
        "runtime": environment.runtime,
        "system": environment.system,
        "python": environment.python,
        "library": environment.library,
        "function": environment.function,
        "source hash": environment.source_hash,
        "threads": str(environment.threads),
        "mode": environment.mode,
        "base image": environment.base_digest or environment.base_id,
        "image_id": environment.image_id,
        "worker code": environment.code,
        "hardware": environment.device.hardware,
        "driver": environment.device.driver,
    }
    variables = {f"${name}": value for name, value in (environment.inherited | environment.variables).items()}
    return {name: value for name, value in (facts | environment.packages | variables).items() if value}


def changes_between(old: Environment, new: Environment) -> list[Change]:
    """Return what differs between two environments, with the likeliest cause of another speed first."""
    if not old.id or not new.id:  # its line was lost
        return []
    was = _facts(old)
    now = _facts(new)
    packages = {*old.packages, *new.packages}
    keys = [key for key in was | now if was.get(key) != now.get(key)]
    # On a CPU, a framework or a library that only one side has was installed beside the one that ran.
    only_beside = old.packages.keys() ^ new.packages.keys() if kind_of(old.device.kind).traits.is_cpu else set()
    minor = {name for name in packages if name in only_beside or not decides_speed(name)}
    changes = [Change(key, was.get(key, ""), now.get(key, ""), key in packages, key in minor) for key in keys]
    return sorted(changes, key=lambda change: change.weight)


def _within_run(result: Result) -> _WithinRun:
    return _WithinRun(result.source.run, result.source.machine, result.source.host, result.work)


def _pairs_within(table: Table, baseline: str | None) -> list[Pair]:
    """Pair every two contenders that did the same work on the same device, or the baseline with each other one."""
    stored = dict.fromkeys(result.record.contender for result in table.results)
    listed = [contender.name for run in table.runs for contender in run.manifest.spec.contenders]
    names = [name for name in dict.fromkeys([*listed, *stored]) if name in stored]  # lines are stored in any order
    if baseline is not None and baseline not in names:
        baseline = Vocabulary("contender", tuple(names))(baseline)
    pairs: list[Pair] = []
    for group in grouped(table.results, _within_run).values():
        group.sort(key=lambda result: (result.record.contender != baseline, names.index(result.record.contender)))
        pairs += [(a, b) for a, b in combinations(group, 2) if baseline in (None, a.record.contender)]
    return pairs


def _has_like_devices(results: list[Result]) -> bool:
    """Say whether two machines have the same device, such as cuda, so that it cannot identify either."""
    machines = {result.source.machine for result in results}
    return len({machine.device for machine in machines}) < len(machines)


def _last_results(table: Table) -> list[Result]:
    """Return each subject's last result, whatever came of it. An older speed must not pass the gate for it."""
    last_by_subject = {subject(result): result for result in of_last_builds(table.results)}
    last = set(last_by_subject.values())
    return [result for result in table.results if result in last]


def _pairs_between(before: list[Result], after: list[Result]) -> list[Pair]:
    """Pair each result with its like in the other run.

    That has the same work and device. It is of the same contender, or else of the only one of its framework
    (torch==2.12.0 then, torch now).
    """
    by_machine = _has_like_devices(before) or _has_like_devices(after)

    def key_of(result: Result) -> _BetweenRuns:
        machine = result.source.machine
        return _BetweenRuns(machine if by_machine else machine.device, result.work, result.source.framework)

    later = grouped(after, key_of)
    pairs: list[Pair] = []
    for key, old in grouped(before, key_of).items():
        new = later.get(key, [])
        pairs += [
            (a, b) for a in old for b in new if a.record.contender == b.record.contender or len(old) == len(new) == 1
        ]
    return pairs


def _without_a_pair(before: Table, after: Table, pairs: list[Pair]) -> tuple[list[Result], list[Result]]:
    """Return the first run's figures that are in no pair: those of contenders that the second has, and the rest."""

    def row(result: Result) -> tuple[str, str]:
        return result.source.machine.device, result.record.contender

    paired = {a for a, _ in pairs}
    known_rows = set(map(row, (*paired, *after.results)))
    alone = [a for a in before.standing if a.speed and not a.step and a.record.stage != "curve" and a not in paired]
    return [a for a in alone if row(a) in known_rows], [a for a in alone if row(a) not in known_rows]


def _apart(before: list[Run], after: list[Run]) -> tuple[list[Run], list[Run]]:
    """Return the two sides with no run in both.

    Where one folder holds the other, the outer one stands for its runs that came later, if it is the second side, or
    earlier, if it is the first.
    """
    old = {run.folder.resolve() for run in before}
    new = {run.folder.resolve() for run in after}
    if old <= new:
        last = max(run.manifest.created for run in before)
        after = [run for run in after if run.folder.resolve() not in old and run.manifest.created >= last]
    elif new < old:
        first = min(run.manifest.created for run in after)
        before = [run for run in before if run.folder.resolve() not in new and run.manifest.created <= first]
    if not before or not after:
        raise UsageError("there is nothing to compare: the second path has no run that is later than the first's")
    return before, after


@dataclass(frozen=True)
class Gate:
    """Lists what stands against b, which may take a given share longer than a."""

    lost: list[Result]  # b's, with no speed
    absent: list[Result]  # a's, of contenders that b lacks altogether
    slower: list[Comparison]
    # Those on which nothing can be judged:
    untried: list[Result]  # a's, which b's contender has no cell for
    unfinished: list[Run]
    broken: list[Result]  # with no speed, through a fault or a lack that no comparison shows
    spoilt: list[Comparison]  # of figures that are crowded, provisional, or not timed alike
    # Those that were soundly measured, but are neither proven to pass nor to fail:
    unproven: list[Comparison]
    judged: int  # how many comparisons there are

    @property
    def has_regressions(self) -> bool:
        return bool(self.lost or self.absent or self.slower)

    @property
    def lacks_figures(self) -> bool:
        return bool(self.untried or self.unfinished or self.broken or self.spoilt)

    def passes(self, needs_proof: bool) -> bool:
        return not (self.has_regressions or self.lacks_figures or (needs_proof and self.unproven))


@dataclass
class Pairing:
    """Holds the pairs of results to compare, with the margin and the drift to compare them by."""

    pairs: list[Pair]
    # Between two runs, the first's figures that the second has no cell for; and those whose contender it lacks.
    unpaired: list[Result]
    absent: list[Result]
    runs: list[Run]
    margin: float
    drift: float | None
    between_runs: bool

    @classmethod
    def of(
        cls,
        sides: list[list[Run]],
        baseline: str | None = None,
        margin: float | None = None,
        drift: float | None = None,
    ) -> Pairing:
        """Pair the results of `sides`, which has the runs of one folder or of two.

        Raise UsageError if there is nothing to compare.
        """
        maker = TableMaker()
        unpaired: list[Result] = []
        absent: list[Result] = []
        tables = [maker.table(runs) for runs in (_apart(*sides) if len(sides) > 1 else sides)]
        if len(tables) == 1:
            pairs = _pairs_within(tables[0], baseline)
            why = "no case was measured for two contenders. Race two, or name two runs"
        else:
            pairs = _pairs_between(tables[0].standing, _last_results(tables[1]))
            unpaired, absent = _without_a_pair(tables[0], tables[1], pairs)
            why = "the two runs share no measured case for any framework and device"
        if not any((a.speed and b.speed) or is_lost(a, b) for a, b in pairs):
            raise UsageError(f"there is nothing to compare: {why}")
        margin = tables[-1].results[-1].source.margin if margin is None else margin
        runs = [run for table in tables for run in table.runs]
        return cls(pairs, unpaired, absent, runs, margin, drift, len(tables) > 1)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Return the comparison of each pair that has two speeds.

        Where a whole model is compared, its products are not: they were timed only to explain it.
        """
        measured = [(a, b) for a, b in self.pairs if a.speed and b.speed]
        explained = {(a.source, b.source, b.program) for a, b in measured if b.is_whole_model}
        kept = [(a, b) for a, b in measured if b.is_whole_model or (a.source, b.source, b.program) not in explained]
        return [compare(a, b, self.margin, self.drift) for a, b in kept]

    def changes(self) -> dict[Change, list[str]]:
        """Return what differs between the two runs' environments, and for which contenders."""
        sources = dict.fromkeys(
            (comparison.b.record.contender, comparison.a.source, comparison.b.source) for comparison in self.comparisons
        )
        contenders: dict[Change, list[str]] = defaultdict(list)
        for name, old, new in sources:
            for change in changes_between(old.environment, new.environment):
                contenders[change].append(name)
        return contenders

    def _broken(self) -> list[Result]:
        """Return the cells that give the gate nothing to judge, other than those that b lost.

        Between two runs, a cell that was broken and now has a speed is mended. Within one, it is the baseline's.
        """
        broken = []
        for a, b in self.pairs:
            if b.status in FAULTS and not b.step and not is_lost(a, b):
                broken.append(b)
            if not self.between_runs and not a.step:
                is_lacking = is_lost(b, a) and a.status != "unsupported"
                if a.status in FAULTS or is_lacking:
                    broken.append(a)
            is_absent_twice = a.status == b.status == "unavailable" and not b.step
            if is_absent_twice and b.source.run.manifest.spec.contenders:  # So the user named it.
                broken.append(b)
        return list(dict.fromkeys([*broken, *self._of_idle_functions()]))

    def _of_idle_functions(self) -> list[Result]:
        """Return one gap of each function of the user's that has no figure of its own."""
        judged = [b for _, b in self.pairs] if self.between_runs else [result for pair in self.pairs for result in pair]
        of_functions = [result for result in judged if result.source.environment.function and not result.step]
        with_figures = {result.source for result in of_functions if result.speed and not result.is_borrowed}
        lost = {b.source for a, b in self.pairs if is_lost(a, b)}
        gaps = {result.source: result for result in of_functions if not result.speed}
        return [gap for source, gap in gaps.items() if source not in with_figures | lost]

    def gate(self, limit: float) -> Gate:
        """Return what stands against b, if it may take longer than a by the share `limit`."""
        slower = []
        spoilt = []
        unproven = []
        for comparison in self.comparisons:
            a = comparison.a
            b = comparison.b
            ratio = comparison.ratio
            at_limit = comparison if limit >= self.margin else compare(a, b, limit, self.drift)
            if at_limit.verdict == "slower" and 1 / ratio.value - 1 > limit:
                slower.append(comparison)
            elif comparison.doubt:
                # The default spec's curve is from one pass by design, and has no verdicts.
                if "curve" not in (a.record.stage, b.record.stage):
                    spoilt.append(comparison)
            elif a.crowded or b.crowded or 1 / ratio.low - 1 > limit:
                unproven.append(comparison)
        left_out = [a for a, b in self.pairs if a.speed and b.status == "too_slow" and not b.was_tried]
        return Gate(
            lost=[b for a, b in self.pairs if is_lost(a, b)],
            absent=self.absent,
            slower=slower,
            untried=[*self.unpaired, *(a for a in left_out if a.record.stage != "curve")],
            unfinished=[run for run in self.runs if run.was_cut_short],
            broken=self._broken(),
            spoilt=spoilt,
            unproven=unproven,
            judged=len(self.comparisons),
        )
