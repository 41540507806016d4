"""Writes the lines under a sheet that say which contenders never ran, and which ran on the user's own packages.

A sheet is a table for people to read. A contender is a framework with its settings, and an entry is one box of the
matrix: one contender's result for one piece of work.
"""

from __future__ import annotations

from flopgrid.analysis.matrix import Entry
from flopgrid.display.order import framework_rank
from flopgrid.display.wording.words import listed
from flopgrid.grouping import grouped

_IN_THE_USERS_PYTHON = ("current", "python")  # the names of those runtimes


def _never_ran(entries: list[Entry]) -> bool:
    """Say whether one reason, which has nothing to do with the work, stands for all of a contender's entries."""
    results = [entry.result for entry in entries]
    reasons = {result.record.reason for result in results}
    has_started = any(result.source.environment.version for result in results)
    are_gaps = all(result.status in ("unavailable", "unsupported") for result in results)
    return are_gaps and not has_started and len(reasons) == 1


def without_absent(entries: list[Entry]) -> tuple[list[Entry], list[str]]:
    """Return the entries of the contenders that ran, and a line for each reason that kept others from running.

    If nobody ran, all entries stay: a sheet needs a row.
    """
    by_contender = grouped(entries, lambda entry: entry.result.source.contender)
    absent = {name: group[0].result for name, group in by_contender.items() if _never_ran(group)}
    present = [entry for entry in entries if entry.result.source.contender not in absent]
    if not any(entry.speed for entry in present):
        return entries, []
    lines = []
    for reason, names in grouped(absent, lambda name: absent[name].record.reason).items():
        cell = absent[names[0]].cell
        see_log = f" (see {cell.log})" if cell and cell.log else ""
        lines.append(f"No {listed(names, 12, 'or')}: {reason}{see_log}")
    return present, lines


def own_versions(entries: list[Entry]) -> list[str]:
    """Return a line with the versions that came from the user's own Python, and not from flopgrid's pins."""
    sources = dict.fromkeys(entry.result.source for entry in entries)
    unpinned = [source for source in sources if source.environment.runtime in _IN_THE_USERS_PYTHON]
    unpinned.sort(key=lambda source: framework_rank(source.framework))
    versions = [f"{source.contender} {source.environment.version}" for source in unpinned]
    return [f"Your own versions: {listed(versions, 12)}"] if versions else []
