"""Writes the sentences of `flopgrid compare` and `flopgrid history`: what changed, and why a gate fails.

A comparison gives the speed of a result `b` over that of a result `a`. The gate fails a command if b takes more than a
given share longer than a. A contender is a framework with its settings, and a cell is its outcome for one case. The
yardstick is a reference product that CPU runs time too, to tell a change of the machine from one of the software.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from flopgrid.analysis.compare import Comparison, Doubt
from flopgrid.analysis.history import Point, Series
from flopgrid.analysis.pairs import Change, Gate, Pairing
from flopgrid.analysis.results import Machine, Result
from flopgrid.display.wording.words import counted, listed, times
from flopgrid.grouping import grouped
from flopgrid.redaction import HIDDEN
from flopgrid.store.read import Run

_MOST_SENTENCES = 24
_DOUBTS = {
    Doubt.UNFINISHED: "not finished",
    Doubt.TUNED: "tuned",
    Doubt.CACHE: "timed with its weights in the cache",
    Doubt.NEW_VALUES: "timed on new values",
    Doubt.CROWDED: "crowded",
    Doubt.ONE_PROCESS: "timed in only one process, which may be an unlucky one,",
}


def change(difference: Change) -> str:
    return f"{difference.name} was {difference.was or 'none'}, is {difference.now or 'none'}"


def luck(pairing: Pairing) -> list[str]:
    """Return a warning if any verdict is unclear because it rests on one process of each contender."""
    if any(comparison.doubt is Doubt.ONE_PROCESS for comparison in pairing.comparisons):
        return ["On a CPU, one process of each may have been lucky, so such verdicts are unclear. Measure again."]
    return []


def _environment_changes(pairing: Pairing) -> list[str]:
    """Return a line for each change that may matter, the weightiest first. Other packages share the last line."""
    contenders_of = pairing.changes()
    lines = []
    minor = []
    for difference in sorted(contenders_of, key=lambda difference: difference.weight):
        if difference.is_minor:
            minor.append(difference.name)
        else:
            contenders = ", ".join(dict.fromkeys(contenders_of[difference]))
            lines.append(f"{contenders}: {change(difference)}")
    if minor:
        lines.append(f"Other packages differ too: {listed(minor, 12)}.")
    return lines


def differences(pairing: Pairing) -> list[str]:
    """Return what differs between two runs: the machines' own speed, the environments, and how cells were timed.

    The verdicts leave out the machine's own change, which includes a change of its settings.
    """
    if not pairing.between_runs:
        return []
    comparisons = pairing.comparisons
    with_yardstick = (comparison for comparison in comparisons if comparison.machine_speedup)
    machines = []
    for hardware, on_hardware in grouped(
        with_yardstick, lambda comparison: comparison.b.source.machine.hardware
    ).items():
        ratio = statistics.median(comparison.machine_speedup or 1 for comparison in on_hardware)
        by = f"{ratio - 1:.1%} faster" if ratio >= 1 else f"{1 - ratio:.1%} slower"
        machines.append(f"By the yardstick, {hardware} itself was {by} in the second run. The verdicts leave that out.")
    lines = _environment_changes(pairing)
    if any(comparison.a.record.tuned != comparison.b.record.tuned for comparison in comparisons):
        lines.append("One run's cells are tuned, so they are set against the other's fastest calls.")
    if any(comparison.doubt is Doubt.CACHE for comparison in comparisons):
        lines.append("Only one run kept a step's weights out of the CPU's cache, so those verdicts are unclear.")
    if any(comparison.doubt is Doubt.NEW_VALUES for comparison in comparisons):
        lines.append("Only one run timed each call on new values, as beside a function, so those verdicts are unclear.")
    hidden = []
    for comparison in comparisons:
        for result in (comparison.a, comparison.b):
            hidden += [name for name, value in result.source.environment.variables.items() if value == HIDDEN]
    if hidden:
        lines.append(f"Whether {listed(hidden)} changed is not known: such values are not stored.")
    return [*machines, *(lines or ["The two runs' environments are the same."])]


def _by_contender(results: list[Result]) -> dict[str, list[Result]]:
    return grouped(results, lambda result: result.record.contender)


def _regressions(gate: Gate) -> Iterator[str]:
    """Yield a clause for each figure that b lost, each contender that it lacks, and each case where it is too slow."""
    for b in gate.lost:
        yield f"{b.record.contender} is {b.status} at {b.work.title}: {b.record.reason}"
    for name, results in _by_contender(gate.absent).items():
        yield f"{name} is absent from the second run, and had {counted(len(results), 'cell')} in the first"
    for comparison in gate.slower:
        longer = f"{1 / comparison.ratio.value - 1:.1%} longer than {comparison.a.record.contender}"
        yield f"{comparison.b.record.contender} takes {longer} at {comparison.b.work.title}"


def _unproven(comparison: Comparison) -> str:
    """Say why a comparison does not prove that b is fast enough."""
    a = comparison.a.record.contender
    b = comparison.b.record.contender
    if comparison.doubt or comparison.a.crowded or comparison.b.crowded:
        who = f"one run of {a}" if a == b else f"{b} or {a}"
        return f"{who} was {_DOUBTS[comparison.doubt or Doubt.CROWDED]} at {comparison.b.work.title}"
    return f"{b} may take up to {1 / comparison.ratio.low - 1:.1%} longer than {a} at {comparison.b.work.title}"


def _lacks(gate: Gate) -> Iterator[str]:
    """Yield a clause for each thing that leaves the gate with no usable figure to judge."""
    yield from (f"{run.folder} was not finished" for run in gate.unfinished)
    for name, results in _by_contender(gate.untried).items():
        yield f"{name} was not measured again at {listed((a.work.title for a in results), 4)}"
    for result in gate.broken:
        yield f"{result.record.contender} is {result.status} at {result.work.title}: {result.record.reason}"
    yield from map(_unproven, gate.spoilt)


def _advice(gate: Gate) -> str:
    """Say how to get figures that the gate can judge. There is no advice for cells that are only broken."""
    doubts = {comparison.doubt for comparison in gate.spoilt}
    if gate.unfinished:
        return "Finish it with `flopgrid run --resume`."
    if Doubt.CROWDED in doubts:
        return "On a busy machine, only a race with --threads 1 can be judged."
    if Doubt.ONE_PROCESS in doubts:
        return "Allow 3 rounds or more."
    return "" if gate.broken else "Race both in one run, on an idle machine, or raise --budget."


def _outcome(gate: Gate, limit: float, needs_proof: bool) -> str:
    """Return the last line: whether the gate passed, and why."""
    longer = f"{100 * limit:g}% longer"
    if problems := [*_regressions(gate), *_lacks(gate)]:
        more = f", and {len(problems) - 1:,} more above" if len(problems) > 1 else ""
        return f"The gate failed: {problems[0]}{more}."
    if not gate.unproven:
        return f"The gate passed: nothing takes over {longer}, in {counted(gate.judged, 'comparison')}."
    unclear = f"{len(gate.unproven):,} of {counted(gate.judged, 'comparison')}"
    if needs_proof:
        return f"The gate failed: in {unclear}, it is not proven that b takes at most {longer}."
    return f"The gate passed: nothing is proven to take over {longer}, though that is not ruled out in {unclear}."


def gate(judged: Gate, limit: float, needs_proof: bool) -> Iterator[str]:
    """Yield the gate's report.

    `limit` is the share by which b may take longer. With `needs_proof`, a comparison that is unclear fails the gate
    too.
    """
    yield from (f"Regression: {text}." for text in _regressions(judged))
    yield from (f"No usable figure: {text}." for text in _lacks(judged))
    yield from (f"Not proven: {text}." for text in map(_unproven, judged.unproven))
    if (judged.lacks_figures or judged.unproven) and not judged.has_regressions and (advice := _advice(judged)):
        yield advice
    yield _outcome(judged, limit, needs_proof)


def when(run: Run) -> str:
    return run.manifest.created[:16].replace("T", " ")


def _what(point: Point) -> str:
    amount = times(point.comparison.ratio.value) if point.comparison else point.result.status
    return f"{point.result.work.title} ({amount})"


def _changed(contender: str, verdict: str, points: list[Point]) -> str:
    """Say how a contender changed in one run, and what differed in its environment."""
    did = {"lost": "lost", "back": "got back"}.get(verdict, f"became {verdict} in")
    text = f"{when(points[0].result.source.run)}: {contender} {did} {listed(map(_what, points), 4)}."
    changes = [change(difference) for point in points for difference in point.environment_changes]
    text += f" In its environment, {listed(changes, 4)}." if changes else " Its environment was the same."
    comparisons = [point.comparison for point in points if point.comparison]
    ratios = [comparison.machine_speedup for comparison in comparisons if comparison.machine_speedup]
    if ratios:
        text += f" The machine's own change, {times(statistics.median(ratios))}, is left out."
    return text


class _ChangedPoint(NamedTuple):
    contender: str
    point: Point


class _Event(NamedTuple):
    """What the changes that share a sentence have in common."""

    run: Run
    machine: Machine
    contender: str
    verdict: str


def _event_of(changed: _ChangedPoint) -> _Event:
    source = changed.point.result.source
    return _Event(source.run, source.machine, changed.contender, changed.point.verdict)


def history(all_series: list[Series]) -> list[str]:
    """Return sentences on the proven changes in these series of results, the newest first."""
    changes = [
        _ChangedPoint(series.contender, point) for series in all_series for point in series.points if point.changed
    ]
    changes.sort(key=lambda changed: changed.point.result.source.run.manifest.created, reverse=True)
    has_several_machines = len({series.latest.source.machine for series in all_series}) > 1
    sentences = []
    for event, group in grouped(changes, _event_of).items():
        where = f"{event.machine.name}, " if has_several_machines else ""
        sentences.append(where + _changed(event.contender, event.verdict, [changed.point for changed in group]))
    if len(sentences) > _MOST_SENTENCES:
        sentences[_MOST_SENTENCES:] = ["`flopgrid history --format csv` has the earlier changes."]
    return sentences or ["No cell is proven to have changed."]
