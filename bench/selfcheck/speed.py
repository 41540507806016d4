"""The harness beside other ways of timing the same product."""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from flopgrid.errors import UnavailableError
from flopgrid.runtimes import engine
from flopgrid.workloads.case import Case
from selfcheck import rivals
from selfcheck.common import FRAMEWORKS, HERE, Row, errors, timed_run
from selfcheck.turns import ProgramRunner, product, program, started_worker, take_turns, tuned

LIMIT_SIZES = 1024, 2048
PAIRS, ROUNDS = 4, 60  # fresh pairs of processes, because two processes differ slightly for their whole lives


def square(size: int) -> Case:
    return product(size, size, size)


def others() -> Iterator[Row]:
    ours, theirs = [], []
    for _ in range(3):
        theirs.append(rivals.pyperf_pair())
        with tempfile.TemporaryDirectory() as folder:
            twins = "".join(f'[[contender]]\nname = "{name}"\nframework = "numpy"\n' for name in "ab")
            Path(folder, "spec.toml").write_text(f'precisions = ["fp32"]\nsizes = [1024]\n{twins}')
            ours.append(timed_run("--spec", Path(folder, "spec.toml"), "--out", Path(folder, "run")))
    ratios, winners, seconds = zip(*theirs, strict=True)
    yield (
        "pyperf against itself (NumPy), 3 trials",
        "",
        f"{sum(winners)} false winners; {errors(list(ratios))[1]}",
        None,
    )
    with started_worker("torch") as torch:
        assert torch.installed
        ratios = [rivals.torch_pair(torch.installed.location) for _ in range(6)]
    yield "torch.utils.benchmark against itself, 6 trials", "", f"gives no verdict; {errors(ratios)[1]}", None
    share = max(ours) / statistics.median(seconds)
    measured = f"at worst {max(ours):.1f} s against {statistics.median(seconds):.1f} s: {share:.2f}"
    yield "Time to a verdict for one pair, start-up included (NumPy)", "at most 0.2 of pyperf's", measured, share <= 0.2


def _listed(ratios: dict[str, list[float]]) -> tuple[list[float], str]:
    medians = {name: statistics.median(found) for name, found in ratios.items()}
    return list(medians.values()), ", ".join(f"{name} {median:.3f}" for name, median in medians.items())


def overhead() -> Iterator[Row]:
    over_bare: dict[int, dict[str, list[float]]] = {size: {name: [] for name in FRAMEWORKS} for size in (1024, 64)}
    for name in FRAMEWORKS * PAIRS:
        with started_worker(name) as worker, program(worker.installed.location, HERE / "bare_loop.py", name) as bare:
            for size, ratios in over_bare.items():
                bare(str(size))
                ours, theirs = take_turns([*tuned(square(size), worker), ProgramRunner(bare, str(size))], ROUNDS)
                ratios[name] += [b / a for a, b in zip(ours, theirs, strict=True)]
    for size, least in ((1024, 0.98), (64, 0.95)):
        medians, text = _listed(over_bare[size])
        yield f"Speed over a bare timing loop's at {size}³", f"{least} or more", text, min(medians) >= least


def limit() -> Iterator[Row]:
    cells = [(name, size) for size in LIMIT_SIZES for name in FRAMEWORKS]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
        subprocess.run(["cc", *flags, HERE / "fma.c", "-o", f"{folder}/fma"], check=True)
        fma = ProgramRunner(stack.enter_context(program(f"{folder}/fma")))
        workers = {name: stack.enter_context(started_worker(name)) for name in FRAMEWORKS}
        runners = [runner for name, size in cells for runner in tuned(square(size), workers[name])]
        *ours, limits = take_turns([*runners, fma], PAIRS * ROUNDS)
    shares: dict[int, dict[str, list[float]]] = {size: {} for size in LIMIT_SIZES}
    for (name, size), times in zip(cells, ours, strict=True):
        shares[size][name] = [(size / 1024) ** 3 * b / a for a, b in zip(times, limits, strict=True)]
    found = {size: _listed(own) for size, own in shares.items()}
    gflops = square(1024).operation.flops / statistics.median(limits) / 1e9
    text = f"Of {gflops:.0f} GFLOP/s. " + ". ".join(f"At {size}³: {said}" for size, (_, said) in found.items())
    best = max(max(medians) for medians, _ in found.values())
    yield "The best fp32 cell over the CPU's FMA limit, in turns", "0.88 or more", text, best >= 0.88


def containers() -> Iterator[Row]:
    what, target = "Container over venv, same pins", "0.98 to 1.02"
    try:
        engine.connect()
    except UnavailableError as error:
        yield what, target, f"not measured: {error}", False
        return
    ratios: dict[str, list[float]] = {name: [] for name in FRAMEWORKS}
    for name in FRAMEWORKS * PAIRS:
        with started_worker(name) as venv, started_worker(name, "docker") as docker:
            times = take_turns(tuned(square(1024), venv, docker), ROUNDS)
            ratios[name] += [a / b for a, b in zip(*times, strict=True)]
    medians, text = _listed(ratios)
    yield what, target, text, all(0.98 <= median <= 1.02 for median in medians)
