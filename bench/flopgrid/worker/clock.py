"""Measures the CPU's real clock, which a virtual machine hides. x86-64 with the System V calling convention only."""

from __future__ import annotations

import ctypes
import mmap
import platform
import sys
from time import perf_counter

_CHAIN = 32
_LATENCY = 3  # cycles for a 64-bit multiplication, on every Intel Core, Xeon and AMD Zen
# Each multiplication needs the one before, so a pass takes exactly _CHAIN × _LATENCY cycles.
_LOOP = (
    b"\x48\x0f\xaf\xc0" * _CHAIN  # imul rax, rax
    + b"\x48\xff\xcf"  # dec rdi
    + b"\x0f\x85"
    + (-(4 * _CHAIN + 9)).to_bytes(4, "little", signed=True)  # jnz to the start
    + b"\xc3"  # ret
)
_PASSES = 20_000  # about 0.6 ms: short enough that some trials are not interrupted


def measure_ghz() -> float | None:
    """The highest clock of one core over a few trials, or None where it cannot be measured."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return None
    try:
        page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    except OSError:  # a hardened system allows no such page
        return None
    page.write(_LOOP)
    loop = ctypes.CFUNCTYPE(None, ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(page)))
    times = []
    for _ in range(60):
        start = perf_counter()
        loop(_PASSES)
        times.append(perf_counter() - start)
    ghz = _PASSES * _CHAIN * _LATENCY / min(times) / 1e9
    return round(ghz, 2) if 0.8 < ghz < 6.5 else None  # outside this, it is an emulator
