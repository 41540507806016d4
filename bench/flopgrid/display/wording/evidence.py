"""Writes warnings where the figures of one matrix were not all made alike: with other versions, or in separate runs.

Within a run, contenders (frameworks with their settings) take turns, so a change of the machine's speed affects them
alike. Between runs, only the yardstick shows such a change. It is a reference product that CPU runs time too.
"""

from __future__ import annotations

from collections.abc import Iterator

from flopgrid.analysis.compare import compare
from flopgrid.analysis.matrix import Entry
from flopgrid.display.wording.words import listed
from flopgrid.grouping import grouped


def different_versions(entries: list[Entry]) -> Iterator[str]:
    """Yield a sentence for each contender whose version is not the same on every device."""
    sources = dict.fromkeys(entry.result.source for entry in entries if entry.result.source.environment.version)
    for contender, of_contender in grouped(sources, lambda source: source.contender).items():
        by_release = grouped(of_contender, lambda source: source.environment.version.partition("+")[0])
        if len(by_release) > 1:
            clauses = []
            for release, with_release in by_release.items():
                machines = listed((source.machine.short_name for source in with_release), 3)
                clauses.append(f"{release} on {machines}")
            yield f"The versions of {contender} differ: {'; '.join(clauses)}."


def separate_runs(entries: list[Entry]) -> Iterator[str]:
    """Yield a sentence if rivals on one machine took no turns together, with what their verdicts rest on."""
    apart = []
    for leader, *rivals in grouped(entries, lambda entry: entry.contest_key).values():
        others = [rival.result for rival in rivals if rival.result.source.run is not leader.result.source.run]
        apart += [compare(leader.result, other) for other in others]
    if not apart:
        return
    names = listed(result.source.contender for comparison in apart for result in (comparison.a, comparison.b))
    if all(comparison.machine_speedup for comparison in apart):
        yield f"{names} are from separate runs and took no turns together, so their verdicts go through the yardstick."
    else:
        yield f"{names} are from separate runs with no yardstick in common, so their verdicts allow for drift."
