"""Decides which stored results still stand, once later runs have measured the same things again.

A contender is a framework with its settings. Its build is those settings together with the version that ran.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from flopgrid.analysis.results import KnownProgram, Machine, Result, Source, Work
from flopgrid.spec.contenders import Contender


class Build(NamedTuple):
    """Says what exactly ran under a contender's name."""

    settings: Contender
    version: tuple[str, str] | None  # its version and its kernel library; None if it never started


class _Row(NamedTuple):
    """Identifies one contender on one machine, across runs."""

    machine: Machine
    contender: str
    framework: str


class Subject(msgspec.Struct, frozen=True, gc=False):
    """Is equal for two results of the same contender on the same machine, doing the same thing.

    One is made for every cell, so it is a Struct, which is as quick to make as a plain tuple.
    """

    machine: Machine
    contender: str
    framework: str
    program: KnownProgram | None
    work: Work | str  # for a step, only its precision


def _build(source: Source, name: str) -> Build:
    """Return the build of the contender that has this name in the source's run."""
    asked = next((contender for contender in source.run.manifest.spec.contenders if contender.name == name), None)
    settings = replace(asked or Contender(name, source.framework), name="", version=None, threads=None, folder="")
    environment = source.environment
    version = (environment.version + environment.source_hash, environment.library) if environment.version else None
    return Build(settings, version)


def of_last_builds(results: Sequence[Result]) -> list[Result]:
    """Return the results of each contender's last build, oldest first.

    A row of the matrix is one contender as it last was. So what it did with another version, source or settings is left
    out, whether or not the later run measured the same things.
    """
    by_age = sorted(results, key=lambda result: result.record.time)
    last_builds: dict[_Row, Build] = {}
    is_last: dict[Source, bool] = {}
    for result in reversed(by_age):
        source = result.source
        if source in is_last:
            continue
        build = _build(source, result.record.contender)
        row = _Row(source.machine, source.contender, source.framework)
        last = last_builds.setdefault(row, build)
        may_be_same_version = build.version == last.version or None in (build.version, last.version)
        is_last[source] = build.settings == last.settings and may_be_same_version
        if is_last[source]:
            last_builds[row] = Build(build.settings, last.version or build.version)
    return [result for result in by_age if is_last[result.source]]


def replaces(new: Result, old: Result) -> bool:
    """Say whether a later result takes the place of an earlier one.

    It usually does, even if it is a failure. But one that was not tried, not finished or crowded hides no better one.
    """
    if new.speed:
        return new.usable or not old.usable
    return new.was_tried or not old.was_tried


def subject(result: Result) -> Subject:
    source = result.source
    work = result.work.precision if result.step else result.work
    return Subject(source.machine, source.contender, source.framework, result.program, work)


def standing(results: Sequence[Result]) -> list[Result]:
    """Return the one result that stands for each subject, in the order given."""
    kept: dict[Subject, Result] = {}
    for result in of_last_builds(results):
        key = subject(result)
        old = kept.setdefault(key, result)
        if old is not result and replaces(result, old):
            kept[key] = result
    stands = set(kept.values())
    return [result for result in results if result in stands]
