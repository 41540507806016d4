"""Which stored results still stand, once later runs have measured the same things again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from flopgrid.analysis.results import Result, Source
from flopgrid.spec.contenders import Contender

Build = tuple[Contender | None, tuple[str, str] | None]  # a contender's settings; its version and kernel library


def _build(source: Source, name: str) -> Build:
    """The version is not known of a contender that never started."""
    asked = next((found for found in source.run.manifest.spec.contenders if found.name == name), None)
    settings = replace(asked or Contender(name, source.framework), name="", version=None, threads=None, folder="")
    found = source.environment
    return settings, (found.version + found.source_hash, found.library) if found.version else None


def of_last_builds(results: Sequence[Result]) -> list[Result]:
    """Oldest first. A row is one contender as it last was, so what it did with another version, source or settings is
    left out, whether or not the later run measured the same things."""
    by_age = sorted(results, key=lambda result: result.cell.time)
    last: dict[tuple[object, ...], Build] = {}
    is_last: dict[Source, bool] = {}
    for result in reversed(by_age):
        if (source := result.source) not in is_last:
            settings, version = _build(source, result.cell.contender)
            row = source.machine, source.contender, source.framework
            last_settings, last_version = last.setdefault(row, (settings, version))
            is_last[source] = settings == last_settings and (version == last_version or None in (version, last_version))
            if is_last[source]:
                last[row] = settings, last_version or version
    return [result for result in by_age if is_last[result.source]]


def replaces(new: Result, old: Result) -> bool:
    """A later result does, a failure too. But one that was not tried, not finished or crowded hides no better one."""
    if new.speed:
        return new.usable or not old.usable
    return new.was_tried or not old.was_tried


def subject(result: Result) -> tuple[object, ...]:
    """Equal for two results of the same contender on the same machine, doing the same thing."""
    source, work = result.source, result.work
    return source.machine, source.contender, source.framework, result.program, work.precision if result.step else work


def standing(results: Sequence[Result]) -> list[Result]:
    """Each subject once, in the order given."""
    kept: dict[tuple[object, ...], Result] = {}
    for result in of_last_builds(results):
        old = kept.setdefault(key := subject(result), result)
        if old is not result and replaces(result, old):
            kept[key] = result
    stands = set(kept.values())
    return [result for result in results if result in stands]
