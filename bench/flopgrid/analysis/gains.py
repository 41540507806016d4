"""What a precision gains over fp32: for each contender, and between the fastest of each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from flopgrid.analysis.matrix import Entry, is_part_of_step, is_step
from flopgrid.analysis.speedup import speedup, word
from flopgrid.analysis.words import listed, span, times
from flopgrid.model.precisions import BASELINE
from flopgrid.stats.verdict import Speedup

WIDER = "fp64"
MOST_SENTENCES = 4


@dataclass(frozen=True)
class Gain:
    entry: Entry
    base: Entry  # in fp32
    ratio: Speedup
    verdict: str

    @classmethod
    def of(cls, entry: Entry, base: Entry) -> Gain:
        ratio = speedup(base.result, entry.result)
        return cls(entry, base, ratio, word(base.result, entry.result, ratio, entry.result.source.margin))

    @property
    def text(self) -> str:
        return f"{times(self.ratio.value)} ({span(self.ratio.low, self.ratio.high)})"


def _work(entry: Entry) -> tuple[object, ...]:
    """Equal for entries that differ only in contender and precision."""
    result = entry.result
    return result.work.workload, result.program, entry.item, result.source.machine


def _is_baseline(entry: Entry) -> bool:
    return entry.result.work.precision == BASELINE


def gains(entries: list[Entry]) -> dict[Entry, Gain]:
    """Each entry over its own contender's fp32."""
    measured = [entry for entry in entries if entry.speed and not is_part_of_step(entry)]
    bases = {(_work(entry), entry.result.source.contender): entry for entry in measured if _is_baseline(entry)}
    found = {}
    for entry in measured:
        if not _is_baseline(entry) and (base := bases.get((_work(entry), entry.result.source.contender))):
            found[entry] = Gain.of(entry, base)
    return found


def is_shown(entry: Entry) -> bool:
    """Whether people see its gain. Programs get every entry's."""
    return entry.result.work.owner.headline or is_step(entry)


def _where(entry: Entry, several_machines: bool) -> str:
    result = entry.result
    what = entry.item if result.work.owner.headline else result.work.workload
    program = f"of {result.program.title}" if result.program and result.program.title else ""
    return " ".join(filter(None, (what, program, f"on {result.source.machine.name}" if several_machines else "")))


def _sentence(fastest: dict[str, Entry], where: str) -> str:
    base = fastest[BASELINE]
    found = [Gain.of(entry, base) for name, entry in fastest.items() if name not in (BASELINE, WIDER)]
    found.sort(key=lambda gain: -gain.ratio.value)
    clauses = []
    if better := [
        f"{gain.entry.result.work.precision} gives {gain.text}" for gain in found if gain.verdict == "faster"
    ]:
        clauses.append(listed(better, 12))
    for verdicts, wording in ((("tie", "slower"), "nothing is gained by"), (("unclear",), "no gain is proven for")):
        if names := [gain.entry.result.work.precision for gain in found if gain.verdict in verdicts]:
            clauses.append(f"{wording} {listed(names, 12, 'or')}")
    return f"Against the fastest {BASELINE}{f' ({where})' if where else ''}, {'; '.join(clauses)}." if clauses else ""


def gain_findings(entries: list[Entry]) -> list[str]:
    """Between the fastest contenders of each precision, since a poor fp32 flatters its own framework's gains."""
    works: dict[tuple[object, ...], dict[str, Entry]] = defaultdict(dict)
    for entry in sorted(filter(is_shown, entries), key=lambda entry: entry.speed):
        if entry.speed:
            works[_work(entry)][entry.result.work.precision] = entry
    several = len({entry.result.source.machine for entry in entries if entry.speed}) > 1
    with_base = [fastest for fastest in reversed(works.values()) if BASELINE in fastest and len(fastest) > 1]
    found = (_sentence(fastest, _where(fastest[BASELINE], several)) for fastest in with_base[:MOST_SENTENCES])
    return list(filter(None, found))


def slower_than_wider(found: dict[Entry, Gain]) -> Iterator[Gain]:
    return (gain for entry, gain in found.items() if entry.result.work.precision == WIDER and gain.verdict == "faster")
