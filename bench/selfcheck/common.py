"""What the parts share."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
FRAMEWORKS = ("torch", "tf", "jax", "numpy")

Row = tuple[str, str, str, "bool | None"]  # what, target, measured, met


def timed_run(*words: str | Path) -> float:
    """The seconds that `flopgrid run` takes, from the command line."""
    start, command = time.monotonic(), [sys.executable, "-m", "flopgrid", "run", "--runtime", "venv"]
    subprocess.run([*command, *words], check=True, capture_output=True)
    return time.monotonic() - start


def errors(ratios: list[float]) -> tuple[float, str]:
    off = [abs(ratio - 1) for ratio in ratios]
    return statistics.median(off), f"median error {statistics.median(off):.1%}, worst {max(off):.1%}"
