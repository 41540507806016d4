"""Finds what a reader should know before trusting or acting on a matrix.

Each rule looks at one machine's entries, which are the boxes of the matrix. The diagnostics have no English: `display/`
words them.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from flopgrid.analysis.compare import Comparison, compare
from flopgrid.analysis.findings import WIDER, gains, support
from flopgrid.analysis.matrix import Contest, Entry
from flopgrid.analysis.results import CellResult, Machine, Result, cell_results
from flopgrid.analysis.siblings import card_name
from flopgrid.devices.kind import NATIVE
from flopgrid.grouping import grouped
from flopgrid.model.messages import POWER_CAP
from flopgrid.model.outcomes import FAULTS
from flopgrid.model.precisions import PRECISIONS, Float32Mode
from flopgrid.stats.verdict import known

_FAR_SLOWER = 4  # times the leader's time: more than any two sound kernels differ by
_IDLE_SHARE = 0.6  # A call leaves cores idle if it keeps less than this share of them busy,
_LONG_CALL_S = 2e-3  # and lasts longer than this.
_DRIFT = 0.10  # between the first third of a cell's rounds and the last
_SWING = 1.3  # between the slow rounds of an unsteady machine and its fast ones
_ROUNDS_FOR_SWING = 20  # It takes this many rounds in all to tell a swing,
_ROUNDS_OF_A_CELL = 3  # and a cell counts only if it has this many.
_MOST_EXPLAINED = 12  # machines. What changes a decision is said of every one


class Topic(Enum):
    """Names what a diagnostic is about. The topics are in order of importance."""

    # These change what to do next.
    FAULT = auto()
    CROWDED = auto()
    UNFINISHED = auto()
    THROTTLED = auto()
    CAPPED = auto()
    QUOTA = auto()
    DEVICE_WARNING = auto()
    UNSTEADY = auto()
    INHERITED = auto()
    CLEARED = auto()
    # These explain a figure.
    SLOWER_THAN_WIDER = auto()
    IN_PASSES = auto()  # the hardware builds this precision from several products in a narrower one
    EMULATED = auto()
    UNUSED_INSTRUCTIONS = auto()
    TUNED = auto()
    DROPPED_CALL = auto()
    DEFAULT_ACCURACY = auto()
    OVERHEAD = auto()
    IDLE_CORES = auto()
    CUT_SHORT = auto()
    DRIFT = auto()
    POWER_LIMIT = auto()
    ALONE = auto()
    ALTERNATED = auto()
    LIBRARY_PATH = auto()

    @property
    def is_pressing(self) -> bool:
        """Say whether it changes what to do next, and does not merely explain a figure."""
        return self.value <= Topic.CLEARED.value


@dataclass(frozen=True)
class Diagnostic:
    """Says that a topic applies to some results of one machine."""

    topic: Topic
    results: Sequence[CellResult]  # that it is about, all of one machine
    amount: float = 0  # a ratio, where the results do not hold it
    cards: Sequence[str] = ()  # which of several like cards

    @property
    def machine(self) -> Machine:
        return self.results[0].source.machine


@dataclass(frozen=True)
class FarSlower:
    """Describes an entry that is many times slower than the fastest contender at the same work."""

    entry: Entry
    contest: Contest
    factor: float
    gain: Comparison | None  # over its own fp32


class _ContenderInPrecision(NamedTuple):
    machine: Machine
    contender: str
    precision: str


def _is_as_shipped(result: Result) -> bool:
    """Say whether its precision leaves it to the framework's default how float32 is multiplied."""
    return PRECISIONS[result.work.precision].float32_mode is Float32Mode.AS_SHIPPED


def _round_differently(a: Result, b: Result) -> bool:
    """Say whether the two frameworks' defaults multiplied float32 with different accuracy."""
    return bool(_is_as_shipped(a) and a.cell and b.cell and a.cell.accuracy != b.cell.accuracy)


def _leaves_cores_idle(result: CellResult) -> bool:
    cell = result.cell
    is_one_product = result.work.has_flops and not (result.work.spreads or result.is_whole_model)
    if not result.source.machine.is_cpu or cell.busy_cores is None or cell.computed or not is_one_product:
        return False  # each of those has its own explanation
    return cell.busy_cores < _IDLE_SHARE * result.source.environment.threads and cell.interval[0] > _LONG_CALL_S


def _has_quota(result: CellResult) -> bool:
    cpu = result.source.environment.device.cpu
    return bool(result.source.machine.is_cpu and cpu and cpu.quota and cpu.quota < cpu.cores)


def changing_variables(result: CellResult) -> list[str]:
    """Return the names of the variables that its worker inherited, and that its framework or its device obeys."""
    environment = result.source.environment
    is_obeyed = {
        "OPENBLAS_": "openblas" in environment.library.lower(),
        "HSA_": not result.source.machine.is_cpu,
        "LD_PRELOAD": True,
    }
    prefixes = tuple(prefix for prefix, applies in is_obeyed.items() if applies)
    return [name for name in environment.inherited if name.startswith(prefixes)]


# A topic applies to a result if its rule gives a true value. These rules look at every result with a speed.
_OF_THE_MEASURED: dict[Topic, Callable[[CellResult], object]] = {
    Topic.CROWDED: lambda result: result.crowded,
    Topic.UNFINISHED: lambda result: result.unfinished,
    Topic.QUOTA: _has_quota,
    Topic.DEVICE_WARNING: lambda result: result.source.environment.device.warnings,
    Topic.CLEARED: lambda result: result.source.environment.cleared,
    Topic.DROPPED_CALL: lambda result: result.cell.dropped,
    Topic.ALONE: lambda result: result.cell.schedule == "alone",
    Topic.ALTERNATED: lambda result: result.cell.schedule == "passes",
    Topic.INHERITED: changing_variables,
    Topic.LIBRARY_PATH: lambda result: "LD_LIBRARY_PATH" in result.source.environment.inherited,
}
# These look only at results that are neither crowded nor unfinished.
_OF_THE_USABLE: dict[Topic, Callable[[CellResult], object]] = {
    Topic.IN_PASSES: lambda result: support(result).arithmetic == "emulated" and support(result).note,
    Topic.EMULATED: lambda result: support(result).arithmetic == "emulated" and not support(result).note,
    Topic.UNUSED_INSTRUCTIONS: lambda result: result.cell.computed and support(result) == NATIVE,
    Topic.TUNED: lambda result: result.cell.tuned,
    Topic.DEFAULT_ACCURACY: lambda result: _is_as_shipped(result) and result.cell.accuracy,
    Topic.OVERHEAD: lambda result: result.is_overhead,
    Topic.IDLE_CORES: _leaves_cores_idle,
    Topic.CUT_SHORT: lambda result: result.cell.details.cut_short,
    Topic.DRIFT: lambda result: abs(result.cell.drift or 0) > _DRIFT,
    Topic.POWER_LIMIT: lambda result: result.at_its_power_limit,
}


def _swing(results: list[CellResult]) -> float:
    """Return the time of slow rounds over that of fast ones, with a tenth of them left out at each end.

    One cell has too few rounds to tell, so all are pooled, each as a share of its own cell's median.
    """
    shares = []
    for rounds in (known(result.times) for result in results):
        if len(rounds) >= _ROUNDS_OF_A_CELL:
            median_s = statistics.median(rounds)
            shares += [seconds / median_s for seconds in rounds]
    if len(shares) < _ROUNDS_FOR_SWING:
        return 1
    deciles = statistics.quantiles(shares, n=10)
    return deciles[-1] / deciles[0]


def _of_cards(results: list[CellResult]) -> Iterator[Diagnostic]:
    """Yield the diagnostics about one machine's cards that were throttled or capped."""
    cards: dict[str, list[CellResult]] = defaultdict(list)
    for result in results:
        for card in result.cards or [result]:
            cards[card_name(card) if result.cards else ""].append(card)
    capped: dict[str, dict[str, CellResult]] = defaultdict(dict)
    for name, card_results in sorted(cards.items()):
        if hot := [result for result in card_results if set(result.cell.details.throttled) - {POWER_CAP}]:
            yield Diagnostic(Topic.THROTTLED, hot, cards=[name] if name else ())
        last = max(card_results, key=lambda result: result.cell.time)
        if last.source.environment.device.is_capped:
            capped[last.source.environment.device.cap][name] = last
    for alike in capped.values():
        yield Diagnostic(Topic.CAPPED, list(alike.values()), cards=list(filter(None, alike)))


def _of_machine(machine: Machine, entries: list[Entry], explains: bool) -> Iterator[Diagnostic]:
    """Yield one machine's diagnostics. Unless it `explains`, only the pressing ones are looked for."""
    results = cell_results(entry.result for entry in entries)
    worst_results = cell_results(entry.hidden_fault or entry.result for entry in entries)
    if faults := [result for result in worst_results if result.status in FAULTS]:
        yield Diagnostic(Topic.FAULT, faults)
    measured = [result for result in results if result.speed]
    usable = [result for result in results if result.usable]
    for rules, among in ((_OF_THE_MEASURED, measured), (_OF_THE_USABLE, usable)):
        for topic, applies in rules.items():
            if (explains or topic.is_pressing) and (affected := list(filter(applies, among))):
                yield Diagnostic(topic, affected)
    if (swing := _swing(usable)) > _SWING:
        yield Diagnostic(Topic.UNSTEADY, usable, swing)
    if not machine.is_cpu:
        yield from _of_cards(results)
    elif explains:  # This is no fault of a card, which may have fp64 tensor cores.
        for entry, gain in gains([entry for entry in entries if entry.result.usable]).items():
            if entry.result.work.precision == WIDER and gain.verdict == "faster":
                yield Diagnostic(Topic.SLOWER_THAN_WIDER, cell_results([entry.result]), gain.ratio.value)


def _by_machine(entries: list[Entry]) -> list[tuple[Machine, list[Entry]]]:
    """Return each machine with the entries that flopgrid itself measured on it: no imported logs, and no sums."""
    measured = [entry for entry in entries if entry.result.source.machine.traits and not entry.result.step]
    return list(grouped(measured, lambda entry: entry.result.source.machine).items())


def diagnostics(entries: list[Entry], picked: Machine | None = None) -> list[Diagnostic]:
    """Return the diagnostics in order of importance. Within a topic, that of the `picked` machine comes first."""
    machines = sorted(_by_machine(entries), key=lambda item: item[0] is not picked)
    every: list[Diagnostic] = []
    for index, (machine, machine_entries) in enumerate(machines):
        every += _of_machine(machine, machine_entries, explains=index < _MOST_EXPLAINED)
    return sorted(every, key=lambda diagnostic: diagnostic.topic.value)


def far_slower(entries: list[Entry]) -> list[FarSlower]:
    """Return the worst case of each contender and precision that is far slower than a rival, the worst first."""
    worst: dict[_ContenderInPrecision, FarSlower] = {}
    for machine, machine_entries in _by_machine(entries)[:_MOST_EXPLAINED]:
        over_fp32 = gains([entry for entry in machine_entries if entry.result.usable])
        for contest in filter(None, (entry.leads for entry in machine_entries)):
            leader = contest.leader.result
            for entry in contest.entries[1:]:
                result = entry.result
                factor = contest.leader.speed / entry.speed
                key = _ContenderInPrecision(machine, result.source.contender, result.work.precision)
                is_worst = factor >= (worst[key].factor if key in worst else _FAR_SLOWER)
                if not is_worst:
                    continue
                is_explained = result.is_overhead or _round_differently(result, leader)
                if not is_explained and compare(result, leader).verdict == "faster":
                    worst[key] = FarSlower(entry, contest, factor, over_fp32.get(entry))
    return sorted(worst.values(), key=lambda slower: -slower.factor)
