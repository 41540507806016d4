"""Writes the sentences that say what is amiss with a run or a machine, and why a figure is what it is.

A diagnostic comes from `analysis/diagnostics.py`. It has a topic, and the results of one machine that it is about. A
contender is a framework with its settings, and a cell is its outcome for one case.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from flopgrid.analysis.diagnostics import Diagnostic, FarSlower, Topic, changing_variables
from flopgrid.analysis.findings import WIDER, support
from flopgrid.analysis.matrix import Entry
from flopgrid.analysis.results import CellResult, Machine, Result
from flopgrid.analysis.siblings import SlowSibling, card_name
from flopgrid.display.wording.words import figure, listed, times
from flopgrid.model.messages import POWER_CAP
from flopgrid.model.precisions import BASELINE

_ONLY_LARGE = "so only large differences count"
_WORTH_ANOTHER_PRECISION = 2  # times as fast


def _name(result: Result) -> str:
    name = f"{result.source.contender} {result.work.precision}"
    return name if result.work.is_headline else f"{name} {result.work.workload}"


def _name_and_size(result: CellResult) -> str:
    """Return a result's name, with its size if it is one product of many, for what holds only of that product."""
    return f"{_name(result)} at {result.work.size}" if result.part else _name(result)


def _names(diagnostic: Diagnostic) -> str:
    return listed(map(_name, diagnostic.results), 4)


def _precisions(diagnostic: Diagnostic) -> str:
    return listed((result.work.precision for result in diagnostic.results), 9, "or")


def _noun(machine: Machine) -> str:
    return machine.traits.noun if machine.traits else "machine"


def _most(diagnostic: Diagnostic, reading: Callable[[CellResult], float | None]) -> float:
    """Return the largest magnitude of a reading among the diagnostic's results."""
    return max(abs(reading(result) or 0) for result in diagnostic.results)


def _each(diagnostic: Diagnostic, texts: Callable[[CellResult], Iterable[str]]) -> str:
    """List the distinct texts that the diagnostic's results give."""
    return listed(text for result in diagnostic.results for text in texts(result))


def _cards(diagnostic: Diagnostic) -> str:
    return (
        f"{listed(diagnostic.cards, 8)} of {diagnostic.machine.name}" if diagnostic.cards else diagnostic.machine.name
    )


def _slowest_clock(diagnostic: Diagnostic) -> str:
    clocks = [clock for result in diagnostic.results if (clock := result.cell.details.sm_mhz)]
    return f", down to {min(clocks):.0f} MHz" if clocks else ""


def _quota(diagnostic: Diagnostic) -> str:
    cpu = diagnostic.results[0].source.environment.device.cpu
    assert cpu is not None
    return f"A quota limits this run to {cpu.quota:g} of {cpu.cores} cores. Lift it to measure the whole CPU."


def _dropped(diagnostic: Diagnostic) -> str:
    call, why = next(iter(diagnostic.results[0].cell.dropped.items()))
    return f"{_name_and_size(diagnostic.results[0])} has an alternative that did not work, `{call}`: {why.rstrip('.')}."


def _inherited(diagnostic: Diagnostic) -> str:
    contenders = listed((result.source.contender for result in diagnostic.results), 4)
    return f"Set in the shell, and able to change the speed of {contenders}: {_each(diagnostic, changing_variables)}."


def _crowded(diagnostic: Diagnostic) -> str:
    cores = _most(diagnostic, lambda result: result.cell.other_cores)
    return (
        f"Something else used up to {cores:.1f} cores during {_names(diagnostic)}. Those speeds read low. Repeat on an "
        "idle machine."
    )


def _throttled(diagnostic: Diagnostic) -> str:
    causes = _each(diagnostic, lambda result: (cause for cause in result.cell.details.throttled if cause != POWER_CAP))
    clock = _slowest_clock(diagnostic)
    return f"{_cards(diagnostic)} was throttled ({causes}){clock}. Check its cooling and power supply."


def _capped(diagnostic: Diagnostic) -> str:
    verb = "are" if len(diagnostic.cards) > 1 else "is"
    cap = diagnostic.results[0].source.environment.device.cap
    return f"{_cards(diagnostic)} {verb} {cap}, which lowers sustained speeds. Only the machine's owner can raise it."


def _cleared(diagnostic: Diagnostic) -> str:
    variables = _each(diagnostic, lambda result: result.source.environment.cleared)
    return f"Cleared for the workers: {variables}. To measure with one, put it in a contender's env."


def _slower_than_wider(diagnostic: Diagnostic) -> str:
    result = diagnostic.results[0]
    return (
        f"{result.source.contender} is faster in {WIDER} than in {BASELINE} at {result.work.size}, by "
        f"{times(diagnostic.amount)}, though {BASELINE} should be about twice as fast: its {BASELINE} kernel is poor "
        "here."
    )


def _tuned(diagnostic: Diagnostic) -> str:
    calls = listed((f"{_name(result)} `{result.cell.call}`" for result in diagnostic.results), 4)
    return f"Figures marked t are of the fastest call that was found, which need not be the plain one: {calls}."


def _default_accuracy(diagnostic: Diagnostic) -> str:
    accuracies = listed(
        f"{result.source.contender} {result.cell.accuracy} ({result.cell.rel_error:.0e})"
        for result in diagnostic.results
    )
    return f"Out of the box, a float32 product had this accuracy: {accuracies}."


def _idle_cores(diagnostic: Diagnostic) -> str:
    busy = _most(diagnostic, lambda result: result.cell.busy_cores)
    threads = diagnostic.results[0].source.environment.threads
    return (
        f"{_names(diagnostic)} kept only {busy:.1f} of {threads} cores busy: the kernel does not spread this work, or "
        "something else held the cores. More threads will not help."
    )


def _drift(diagnostic: Diagnostic) -> str:
    drift = _most(diagnostic, lambda result: result.cell.drift)
    return (
        f"Speed drifted by up to {drift:.0%} during {_names(diagnostic)}: heat, a changing clock or a neighbour. Trust "
        "the verdicts more than the figures, or raise --budget."
    )


_SENTENCES: dict[Topic, Callable[[Diagnostic], str]] = {
    Topic.FAULT: lambda diagnostic: (
        f"{_names(diagnostic)} failed a check or crashed. No figure comes from those cells."
    ),
    Topic.CROWDED: _crowded,
    Topic.UNFINISHED: lambda diagnostic: (
        f"The run stopped before the rounds of {_names(diagnostic)} were over. Finish it with `flopgrid run --resume`."
    ),
    Topic.THROTTLED: _throttled,
    Topic.CAPPED: _capped,
    Topic.QUOTA: _quota,
    Topic.DEVICE_WARNING: lambda diagnostic: (
        f"When the run began, {_each(diagnostic, lambda result: result.source.environment.device.warnings)}."
    ),
    Topic.CLEARED: _cleared,
    Topic.SLOWER_THAN_WIDER: _slower_than_wider,
    Topic.IN_PASSES: lambda diagnostic: (
        f"A {_noun(diagnostic.machine)} has no {_precisions(diagnostic)} arithmetic: that is "
        f"{support(diagnostic.results[0]).note}. Use bf16 for speed."
    ),
    Topic.EMULATED: lambda diagnostic: (
        f"This {_noun(diagnostic.machine)} has no {_precisions(diagnostic)} instructions. Those figures are "
        "conversions around a wider kernel, and say nothing of hardware that has them."
    ),
    Topic.UNUSED_INSTRUCTIONS: lambda diagnostic: (
        f"{_names(diagnostic)} did not use this {_noun(diagnostic.machine)}'s instructions for it: that is "
        f"{diagnostic.results[0].cell.computed}."
    ),
    Topic.TUNED: _tuned,
    Topic.DROPPED_CALL: _dropped,
    Topic.DEFAULT_ACCURACY: _default_accuracy,
    Topic.OVERHEAD: lambda diagnostic: (
        f"{_names(diagnostic)}: much of the time is the cost of a call, not arithmetic. Batch or enlarge the work."
    ),
    Topic.IDLE_CORES: _idle_cores,
    Topic.CUT_SHORT: lambda diagnostic: (
        f"{_name_and_size(diagnostic.results[0])} has only its first rounds: after them, "
        f"{diagnostic.results[0].cell.details.cut_short.rstrip('.')}."
    ),
    Topic.DRIFT: _drift,
    Topic.UNSTEADY: lambda diagnostic: (
        f"This machine is unsteady: slow rounds took {times(diagnostic.amount)} as long as fast ones."
    ),
    Topic.POWER_LIMIT: lambda diagnostic: (
        f"The card ran at its usual power limit during {_names(diagnostic)}{_slowest_clock(diagnostic)}. That is its "
        "sustained speed."
    ),
    Topic.ALONE: lambda diagnostic: (
        f"{_names(diagnostic)} did not fit in memory together and ran one after another, {_ONLY_LARGE}."
    ),
    Topic.ALTERNATED: lambda diagnostic: (
        "Only one worker could live at a time, and contenders alternated whole passes"
        + (f", {_ONLY_LARGE}." if diagnostic.machine.is_cpu else ".")
    ),
    Topic.INHERITED: _inherited,
    Topic.LIBRARY_PATH: lambda _: "The workers inherited LD_LIBRARY_PATH, which can change the libraries they load.",
}


def _on(machine: Machine, names_machine: bool) -> str:
    return f"{machine.name}: " if names_machine else ""


def sentence(diagnostic: Diagnostic, names_machine: bool) -> str:
    """Return a diagnostic's sentence. `names_machine` puts the machine's name before one that lacks it."""
    has_its_name = diagnostic.topic in (Topic.THROTTLED, Topic.CAPPED)
    return _on(diagnostic.machine, names_machine and not has_its_name) + _SENTENCES[diagnostic.topic](diagnostic)


def likewise(rest: list[Diagnostic]) -> str:
    """Name the machines whose diagnostics are like the last that was spelt out."""
    return f"The like holds for {listed((diagnostic.machine.name for diagnostic in rest), 8)}."


def far_slower(finding: FarSlower, names_machine: bool) -> str:
    """Say why an entry is far slower than the leader, and what to use instead.

    It advises only what the matrix's own verdicts bear out.
    """
    result = finding.entry.result
    source = result.source
    gain = finding.gain
    fp32_speedup = 1 / gain.ratio.value if gain else 0
    if result.cell and result.cell.computed and source.machine.is_cpu:
        why = f"it is {result.cell.computed}"
    elif result.record.arithmetic == "emulated" and (not gain or fp32_speedup >= _WORTH_ANOTHER_PRECISION):
        lacking = f"this {_noun(source.machine)} has no {result.work.precision} instructions"
        why = f"{lacking}, and {source.environment.function or source.framework}'s fallback is slow"
    else:
        why = f"its kernel suits this {'model' if result.work.operation.model else 'shape'} or hardware badly"
    if gain and gain.verdict == "slower" and fp32_speedup > _WORTH_ANOTHER_PRECISION:
        instead = f"{BASELINE} ({figure(fp32_speedup, 2)}× as fast)"
    else:
        rivals = [entry for entry in finding.contest.front_runners if entry is not finding.entry]
        instead = listed((rival.result.source.contender for rival in rivals), last="or")
    where = f"at {finding.entry.item}" if finding.entry.item == result.work.size else "here"
    slower = f"{figure(finding.factor, 2)}× slower than {finding.contest.leader.result.source.contender} {where}"
    return f"{_on(source.machine, names_machine)}{_name(result)} is {slower}: {why}; use {instead}."


def hidden_fault(entry: Entry) -> str:
    """Describe a fault on another card or at another size, which the entry's figure would hide. Return "" if none."""
    fault = entry.hidden_fault
    if not fault:
        return ""
    where = f"on {card_name(fault)}" if fault in entry.result.cards else f"at {fault.work.size}"
    return f"{fault.status} {where}: {fault.cell.reason}"


def slow_sibling(sibling: SlowSibling) -> str:
    """Say that one card or machine is slower than the others with the same hardware."""
    speed = f"{sibling.share:.0%} of the median speed of"
    if sibling.is_card:
        fix = "Check its cooling, its power limit and who else uses it."
        return f"{sibling.name} of {sibling.machine.name} is slow: {speed} its {sibling.count} cards. {fix}"
    fix = "Check its cooling, clocks and other tenants."
    return f"{sibling.name} is slow: {speed} {sibling.count} machines with {sibling.machine.hardware}. {fix}"


def far_below(machine: Machine, shares: dict[str, float]) -> str:
    """Say that a machine is far slower than its device should be. `shares` are of the expected speed, by precision."""
    each = listed((f"{share:.0%} in {precision}" for precision, share in shares.items()), 4)
    return (
        f"{machine.name} is far below what that device should reach: {each}. Check its power limit, its cooling and "
        "who else uses it, or rent another."
    )
