"""The worker's own process: its cores, its memory and its end. Every call has a fallback off Linux."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from flopgrid.model.messages import Usage

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _libc(name: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):
            getattr(ctypes.CDLL(None), name)(*arguments)


def before_imports() -> None:
    """What must happen before any library sizes its thread pool."""
    faulthandler.enable()
    if sys.platform == "linux":
        _libc("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):  # if memory runs out, this process is the one to kill
            Path("/proc/self/oom_score_adj").write_text("1000")
    wanted = {int(cpu) for cpu in os.environ.get("FLOPGRID_CPUS", "").split()}
    if wanted and hasattr(os, "sched_setaffinity") and wanted <= os.sched_getaffinity(0):
        os.sched_setaffinity(0, wanted)
    if os.environ.get("FLOPGRID_FRAMEWORK") != "numpy":
        _load_numpy_without_a_pool()


def adopt_orphans() -> None:
    """Whatever a child starts, in any group or session, becomes this process's own child once its parent is gone."""
    _libc("prctl", _PR_SET_CHILD_SUBREAPER, 1)


def _children() -> Iterator[int]:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(stat.parent.name)


def kill_children() -> None:
    """And then their children, as those are adopted."""
    with contextlib.suppress(OSError):
        while children := list(_children()):
            for child in children:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _load_numpy_without_a_pool() -> None:
    """Here NumPy only checks results, and its pool would spin on the cores that the framework needs."""
    before = os.environ.get("OPENBLAS_NUM_THREADS")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    importlib.import_module("numpy")
    if before is None:
        del os.environ["OPENBLAS_NUM_THREADS"]
    else:
        os.environ["OPENBLAS_NUM_THREADS"] = before


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _busy_seconds(cpus: list[int]) -> float | None:
    """How long these CPUs have worked for anyone, or been withheld by a hypervisor."""
    try:
        lines = Path("/proc/stat").read_text().splitlines()
    except OSError:
        return None
    names = {f"cpu{cpu}" for cpu in cpus}
    rows = [[int(x) for x in row[1:9]] for row in map(str.split, lines) if row and row[0] in names]
    return sum(sum(row) - row[3] - row[4] for row in rows) / os.sysconf("SC_CLK_TCK") if rows else None


class Meter:
    """Who has used these CPUs since it was made."""

    def __init__(self, cpus: list[int]) -> None:
        self._cpus = cpus
        self._busy_s = _busy_seconds(cpus)
        self._wall_s, self._own_s = time.perf_counter(), time.process_time()

    def read(self) -> Usage:
        wall_s, own_s = time.perf_counter() - self._wall_s, time.process_time() - self._own_s
        busy_s = _busy_seconds(self._cpus)
        if busy_s is None or self._busy_s is None:
            return Usage(wall_s, own_s)
        return Usage(wall_s, own_s, busy_s - self._busy_s - own_s)


def release_memory(thorough: bool) -> None:
    """Hand freed memory back: the host plans the next case on the assumption that it is free."""
    if thorough:
        gc.collect()
    _libc("malloc_trim", 0)
