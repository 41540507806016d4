"""Measures plain runs, as `make bench` makes them: how long they take, and how well they agree.

They are set beside each other, and beside the loops of `steady_loop.py`. An entry is one box of a run's matrix.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from flopgrid.analysis.results import Result
from flopgrid.analysis.table import table_of
from flopgrid.display.summary import Summary
from flopgrid.model.precisions import PRECISIONS
from flopgrid.store.read import read_runs
from selfcheck.agreement import Agreement, Spread
from selfcheck.common import FRAMEWORKS, HERE, Row, timed_run
from selfcheck.turns import started_worker

RUNS = 5

Speeds = dict[tuple[str, str], list[float]]  # GFLOP/s, run by run, for each contender and precision.


def _interpreter(framework: str) -> str:
    with started_worker(framework) as client:
        assert client.installed
        return client.installed.location


def _loop_gflops(python: str, result: Result) -> float:
    """Time the entry's own call in a new process, which has no variables set."""
    dtype = PRECISIONS[result.work.precision].input
    words = [result.source.framework, "cpu", dtype, str(result.work.operation.m), result.cell.call]
    done = subprocess.run([python, HERE / "steady_loop.py", *words], env={}, check=True, capture_output=True)
    seconds, _ = json.loads(done.stdout.splitlines()[-1])
    return float(result.cell.flops / seconds / 1e9)


def _beside_loops(summaries: list[Summary], figures: Speeds, loops: Speeds) -> Iterator[Row]:
    """Yield the rows that set the runs' speeds (`figures`) and their answers beside the steady loops."""
    by_loops = {name: statistics.fmean(speeds) for name, speeds in loops.items()}
    ratios = {" ".join(name): statistics.fmean(figures[name]) / speed for name, speed in by_loops.items()}
    typical = statistics.median(abs(ratio - 1) for ratio in ratios.values())
    lowest = min(ratios, key=ratios.__getitem__)
    highest = max(ratios, key=ratios.__getitem__)
    yield (
        "Five plain runs: an entry's mean over that of its steady loops",
        "within 10%, and typically 3%",
        f"{len(ratios)} entries, typically {typical:.1%}: from {ratios[lowest]:.2f} ({lowest}) "
        f"to {ratios[highest]:.2f} ({highest})",
        typical <= 0.03 and all(abs(ratio - 1) <= 0.1 for ratio in ratios.values()),
    )
    best = max(speed for (_, precision), speed in by_loops.items() if PRECISIONS[precision].keras_policy)
    picks = [summary.answer.pick for summary in summaries if summary.answer and summary.answer.is_proven]
    shares = [
        [by_loops[entry.result.source.contender, pick.precision] / best for entry in pick.front_runners]
        for pick in picks
    ]
    of_first = min((named[0] for named in shares), default=0)
    of_any = min(map(min, shares), default=0)
    yield (
        "The same runs: their answers, over the best choice by those loops",
        "0.9 or more",
        f"{len(picks)} answers; at worst {of_first:.2f} for the first contender named, and {of_any:.2f} for any",
        len(picks) == RUNS and of_any >= 0.9,
    )


def _beside_each_other(agreement: Agreement) -> Iterator[Row]:
    """Yield the rows that say how well the runs agree among themselves."""
    gains = Spread.of(agreement.gains)
    speeds = Spread.of(agreement.speeds)
    changed = sum(len(work) > 1 or len(agreement.speeds[name]) < RUNS for name, work in agreement.work.items())
    yield (
        "The same runs: entries that change their size or their call",
        "none",
        f"{changed} of {len(agreement.work)}",
        not changed,
    )
    yield (
        "The same runs: a precision over its framework's fp32",
        "differs by at most 3% typically, and 10% one time in 20",
        str(gains),
        gains.typical <= 0.03 and gains.one_in_20 <= 0.1,
    )
    yield (
        "The same runs: an entry's speed",
        "at most 5% and 15%; no verdict is reversed",
        f"{speeds}; {agreement.reversals} of {len(agreement.beats)} verdicts reversed",
        speeds.typical <= 0.05 and speeds.one_in_20 <= 0.15 and not agreement.reversals,
    )
    yardsticks = ", ".join(f"{seconds * 1e3:.1f}" for seconds in agreement.yardsticks_s)
    through = Spread.of(agreement.over_yardstick)
    yield "The same runs: the yardstick's time; a product's speed over its", "", f"{yardsticks} ms; {through}", None


def plain() -> Iterator[Row]:
    """Alternate plain runs with a steady loop of each of their products."""
    pythons = {framework: _interpreter(framework) for framework in FRAMEWORKS}
    figures: Speeds = defaultdict(list)
    loops: Speeds = defaultdict(list)
    summaries = []
    lengths_s = []
    with tempfile.TemporaryDirectory() as out:
        folders = [Path(out, str(number)) for number in range(RUNS)]
        for folder in folders:
            lengths_s.append(timed_run("--out", folder))
            summaries.append(Summary.of(table_of(read_runs([folder], print))))
            print(*summaries[-1].answer_sentences(), file=sys.stderr)
            for entry in (entry for entry in summaries[-1].main if entry.speed):
                name = entry.result.source.contender, entry.result.work.precision
                figures[name].append(entry.speed)
                loops[name].append(_loop_gflops(pythons[entry.result.source.framework], entry.result))
                print(*name, f"{entry.speed:.4g}, in a loop {loops[name][-1]:.4g}", file=sys.stderr)
        quick_s = timed_run("--spec", "quick", "--out", Path(out, "quick"))
        yield from _beside_loops(summaries, figures, loops)
        yield from _beside_each_other(Agreement(folders))
    yield "Two steady loops of one entry differ, typically and one time in 20", "", str(Spread.of(loops)), None
    yield (
        "The longest of those runs; the quick spec",
        "at most 100 s; 35 s",
        f"{max(lengths_s):.0f} s; {quick_s:.0f} s",
        max(lengths_s) <= 100 and quick_s <= 35,
    )
