"""SkyPilot's catalogue of a cloud's machines, as prices for one device and an hour."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from flopgrid.devices import names
from flopgrid.errors import Say
from flopgrid.inputs.tabular import Row, fold, read_table

_REQUIRED = ("AcceleratorName", "AcceleratorCount", "Price")
_COLUMNS = dict.fromkeys((*_REQUIRED, "InstanceType", "Region"), ())
_TPU = re.compile(r"(tpu-(?P<generation>v\w+))-(?P<size>\d+)")
_COUNTS_CORES = ("v2", "v3", "v4", "v5p")  # of which a chip has two


def recognises(text: str) -> bool:
    return all(fold(name) in fold(text[:2000]) for name in _REQUIRED)


def _devices(row: Row) -> tuple[str, float]:
    name, count = row.text("AcceleratorName"), row.number("AcceleratorCount")
    if tpu := _TPU.fullmatch(name):
        return tpu[1], count * int(tpu["size"]) / (2 if tpu["generation"] in _COUNTS_CORES else 1)
    own, machine = names.parsed(name), names.parsed(row.text("InstanceType"))  # Lambda's names have the form
    return f"{name} {machine.form.upper()}" if machine.form and not own.form else name, count


def cheapest(path: Path, say: Say) -> dict[str, tuple[float, str]]:
    """By accelerator: its lowest on-demand price, and where that is."""
    table, passed_over = read_table(path, _REQUIRED, _COLUMNS), Counter[str]()
    found: dict[str, tuple[float, str]] = {}
    unpriced, hostless = set(), set()
    for row in table.rows:
        if not row.text("AcceleratorName"):
            passed_over["with no accelerator"] += 1
            continue
        name, count = _devices(row)
        if not row.text("Price") or row.number("Price") <= 0:
            passed_over["with no on-demand price"] += 1
            unpriced.add(name)
        elif count < 1:
            passed_over["with part of a device"] += 1
        else:
            offer = row.number("Price") / count, " in ".join(filter(None, map(row.text, ("InstanceType", "Region"))))
            found[name] = min(found.get(name, offer), offer)
            hostless |= set() if row.text("InstanceType") else {name}
    notes = ["each accelerator has its lowest on-demand price, for one device", *table.passed_over]
    if passed_over:
        notes.append(f"rows passed over: {', '.join(f'{count:,} {what}' for what, count in passed_over.items())}")
    if lacking := sorted(unpriced - set(found)):
        notes.append(f"at most a spot price, which is not used, for {', '.join(lacking)}")
    if hostless:
        notes.append("a row with no InstanceType leaves out the price of its host")
    say(f"{path}: {'; '.join(notes)}.")
    return found
