"""A model's step, measured with default settings, beside the profiler's time for the same products in the real one."""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import psutil

import flopgrid
from flopgrid.workloads.programs.models.tracing import interpreter
from selfcheck.common import HERE, Row

MODEL, TRIALS = "HuggingFaceTB/SmolLM2-135M-Instruct", 3


def _profiled(task: str, length: int) -> dict[str, float]:
    command = [interpreter(print), HERE / "real_model.py", MODEL, task, str(length)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return {what: float(figure.split()[0]) for what, _, figure in (line.partition(": ") for line in lines)}


def _measured_s(task: str, length: int, role: str) -> float:
    keys = {"framework": "torch", "precision": "fp32", "model": MODEL, "workload": f"model-{task}", "sequence": length}
    with tempfile.TemporaryDirectory() as folder:
        cells = flopgrid.load(flopgrid.run(runtime="venv", out=folder, quiet=True, **keys))
    return float((cells["median_s"] * cells["count"])[cells["role"] == role].sum())


def _beside_the_profiler(length: int, role: str, what: str) -> Iterator[Row]:
    """Each trial is set against the mean of the profiles before and after it."""
    for task in ("prefill", "decode"):
        profiles, ratios = [_profiled(task, length)], []
        for _ in range(TRIALS):
            seconds = _measured_s(task, length, role)
            profiles.append(_profiled(task, length))
            ratios.append(seconds / statistics.fmean(profile[what] for profile in profiles[-2:]))
        share = statistics.median(profile[what] / profile["step"] for profile in profiles)
        yield (
            f"SmolLM2-135M's {task} at {length:,} tokens, in fp32 with torch: its {what} over the profiler's",
            "0.8 to 1.2",
            f"{', '.join(f'{ratio:.2f}' for ratio in ratios)}. That is {share:.0%} of the real step",
            all(0.8 <= ratio <= 1.2 for ratio in ratios),
        )


def model() -> Iterator[Row]:
    return _beside_the_profiler(512, "weights", "weight products")


def attention() -> Iterator[Row]:
    return _beside_the_profiler(2048, "attention", "attention")


def long() -> Iterator[Row]:
    """The memory of flopgrid and its worker together, read twenty times a second."""
    words = (
        "run --workload attention --sequence 32768 --framework torch --precision fp32 --runtime venv --yardstick off"
    )
    with tempfile.TemporaryDirectory() as folder:
        run, most = psutil.Popen([sys.executable, "-m", "flopgrid", *words.split(), "--out", folder], stdout=2), 0
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                most = max(most, sum(it.memory_info().rss for it in (run, *run.children(recursive=True))))
            time.sleep(0.05)
        verified = (flopgrid.load(folder)["status"] == "ok").sum()
    measured = f"{verified} of 4 cases verified, in {most / 1e9:.2f} GB"
    yield "The attention workload at 32,768 tokens, with torch", "within 2 GB", measured, verified == 4 and most <= 2e9
