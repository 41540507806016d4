"""The one place that turns evidence into advice. Each rule looks at the matrix's own entries on one device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from flopgrid.analysis import steps
from flopgrid.analysis.table import rows_of
from flopgrid.analysis.words import figure, listed
from flopgrid.store.records import Cell, Environment

FAR_SLOWER = 4
NOISY_CORES = 0.3
DRIFT = 0.10
MOST_COLUMNS, MOST_PER_RULE = 12, 4

Entries = list[Any]  # rows of the matrix that have a speed


def _names(entries: Entries) -> str:
    return listed((f"{e.row} {e.precision}" + f" {e.workload}" * (e.workload != "matmul") for e in entries), 4)


def _unit(entry: Any) -> str:
    return {"cpu": "CPU", "tpu": "TPU"}.get(entry.env.device.kind, "GPU")


def _crowded(entry: Any) -> bool:
    return bool(entry.device == "cpu" and entry.other_cores > max(NOISY_CORES, 0.05 * entry.threads))


def _far_slower(entries: Entries) -> Iterator[str]:
    races: dict[Any, Entries] = {}
    for entry in entries:
        races.setdefault((entry.workload, entry.item, entry.precision), []).append(entry)
    fp32 = {(e.workload, e.item, e.row): e.speed for e in entries if e.precision == "fp32"}
    found: dict[Any, tuple[float, str]] = {}
    for race in races.values():
        leader = max(race, key=lambda entry: entry.speed)
        for e in race:
            factor = leader.speed / e.speed
            if factor < FAR_SLOWER or e.bound == "overhead" or factor < found.get((e.row, e.precision), (0,))[0]:
                continue
            own = fp32.get((e.workload, e.item, e.row), 0)
            if e.cell.computed and e.framework == "numpy":
                cause = f"it is {e.cell.computed}"
            elif e.arithmetic == "emulated" and not 0 < own < 2 * e.speed:  # unless its fp32 is about as slow
                cause = f"this {_unit(e)} has no {e.precision} instructions, and {e.framework}'s fallback is slow"
            elif _crowded(e):  # a pool that spins while it waits collapses when it loses a core
                continue
            else:
                cause = f"its kernel suits this {'model' if e.kind == 'train' else 'shape'} or hardware badly"
            advice = f"use fp32 ({figure(own / e.speed, 2)}× as fast)" if own > 2 * e.speed else f"use {leader.row}"
            what = f"{e.row} {e.precision}" + f" {e.workload}" * (e.workload != "matmul")
            found[e.row, e.precision] = (
                factor,
                f"{what} is {figure(factor, 2)}× slower than {leader.row} here: {cause}; {advice}.",
            )
    yield from (text for _, text in sorted(found.values(), reverse=True))


def _emulated(entries: Entries) -> Iterator[str]:
    on_tpu = [e for e in entries if e.device == "tpu" and e.cell.computed]
    if on_tpu:
        yield (
            f"A TPU has no {listed(e.precision for e in on_tpu)} arithmetic: that is "
            f"{on_tpu[0].cell.computed}. Use bf16 for speed."
        )
    by_precision: dict[str, set[str]] = {}
    for entry in entries:
        by_precision.setdefault(entry.precision, set()).add(entry.arithmetic)
    if lacking := [name for name, seen in by_precision.items() if seen == {"emulated"} and not on_tpu]:
        yield (
            f"This {_unit(entries[0])} has no {listed(lacking).replace(' and ', ' or ')} "
            "instructions. Those figures are conversions around a "
            "wider kernel, and say nothing of hardware that has them."
        )


def _default_accuracy(entries: Entries) -> Iterator[str]:
    if found := [
        f"{e.row} {e.accuracy} ({e.rel_error:.0e})" for e in entries if e.precision == "default" and e.accuracy
    ]:
        yield f"Out of the box, a float32 product had this accuracy: {listed(found)}."


def _overhead(entries: Entries) -> Iterator[str]:
    if found := [e for e in entries if e.bound == "overhead"]:
        yield (
            f"{_names(found)}: much of the time is the cost of a call, not arithmetic. Use larger or batched products."
        )


def _cores(entries: Entries) -> Iterator[str]:
    on_cpu = [e for e in entries if e.device == "cpu" and e.env.device.cpu]
    cpu = on_cpu[0].env.device.cpu if on_cpu else None
    if cpu and cpu.quota and cpu.quota < cpu.cores:
        yield f"A quota limits this run to {cpu.quota:g} of {cpu.cores} cores. Lift it to measure the whole CPU."
    scalar = {"numpy"}  # its one-core loops have their own explanation
    idle = [
        e
        for e in on_cpu
        if e.busy_cores < 0.6 * e.threads and e.median_s > 2e-3 and e.kind == "product" and not _crowded(e)
        and not (e.framework in scalar and e.cell.computed)
    ]  # fmt: skip
    if idle:
        yield (
            f"{_names(idle)} kept only {max(e.busy_cores for e in idle):.1f} of "
            f"{idle[0].threads} cores busy: the kernel "
            "does not spread this work, or something else held the cores. More threads will not help."
        )


def _noise(entries: Entries) -> Iterator[str]:
    if noisy := [e for e in entries if _crowded(e)]:
        yield (
            f"Something else used up to {max(e.other_cores for e in noisy):.1f} cores during {_names(noisy)}. Speeds "
            "read low, and verdicts say who copes best with that. Repeat on an idle machine."
        )
    if drifting := [e for e in entries if abs(e.drift) > DRIFT]:
        yield (
            f"Speed drifted by up to {max(abs(e.drift) for e in drifting):.0%} during {_names(drifting)}: heat, a "
            "changing clock or a neighbour. Trust the verdicts more than the figures, or raise --budget."
        )


def _throttling(entries: Entries) -> Iterator[str]:
    if found := [e for e in entries if e.cell.details.get("throttled")]:
        reasons = listed(reason for e in found for reason in e.cell.details["throttled"])
        clocks = [e.cell.details["sm_mhz"] for e in found if "sm_mhz" in e.cell.details]
        fix = (
            "That is its sustained speed at this power limit"
            if reasons == "power cap"
            else "Check its cooling and power supply"
        )
        yield (
            "The card was throttled "
            f"({reasons}){f', down to {min(clocks):.0f} MHz,' if clocks else ''} during {_names(found)}. {fix}."
        )
    for warning in dict.fromkeys(warning for e in entries for warning in e.env.device.warnings):
        yield f"When the run began, {warning}."


def _conditions(entries: Entries) -> Iterator[str]:
    cells: list[Cell] = [e.cell for e in entries]
    environments: list[Environment] = [e.env for e in entries]
    if alone := [e for e in entries if e.schedule == "alone"]:
        yield (
            f"{_names(alone)} did not fit in memory together and ran one after another, "
            "so only large differences count."
        )
    if any(cell.schedule == "passes" for cell in cells):
        yield (
            "Only one worker could live at a time, so contenders alternated whole passes, "
            "and only large differences count."
        )
    if inherited := listed(name for found in environments for name in found.inherited):
        yield f"Inherited by the workers, and able to change speeds: {inherited}."
    if cleared := listed(name for found in environments for name in found.cleared):
        yield f"Cleared for the workers: {cleared}. To measure with one, put it in a contender's env."
    if any(e.device == "cpu" and e.devices > 1 for e in entries):
        yield "The logical devices share one CPU: this shows that the programs work, not how they scale."


_RULES: tuple[Callable[[Entries], Iterator[str]], ...] = (
    _far_slower, _emulated, _default_accuracy, _overhead, _cores, _noise, _throttling, _conditions,
)  # fmt: skip


def explain(best: pd.DataFrame) -> list[str]:
    """Advice on a matrix, most important first."""
    measured = best[(best["status"] == "ok") & (best["schedule"] != "imported") & (best["item"] != steps.TOTAL)]
    columns = list(dict.fromkeys(measured["column"]))
    found = []
    for column in columns[:MOST_COLUMNS]:
        entries = rows_of(measured[measured["column"] == column])
        prefix = f"{column}: " if len(columns) > 1 else ""
        found += [prefix + text for rule in _RULES for text in list(rule(entries))[:MOST_PER_RULE]]
    return found
