"""Who wins where, in a few plain sentences. A winner is named only where the verdict found one."""

from __future__ import annotations

from typing import Any

import pandas as pd

from flopgrid.analysis import steps
from flopgrid.analysis.table import rows_of
from flopgrid.analysis.words import figure, listed, times
from flopgrid.spec.names import BANDWIDTH

MOST_COLUMNS = 6


def _where(entry: Any) -> str:
    if entry.workload == "matmul":
        return f"{entry.precision} {entry.item}".strip()
    if entry.workload in BANDWIDTH:
        return f"{entry.workload} bandwidth"
    return f"{entry.workload} {entry.precision}" + (
        "" if entry.item == steps.TOTAL or entry.kind == "train" else f" {entry.item}"
    )


def _sentences(leaders: pd.DataFrame) -> list[str]:
    found = []
    for name, wins in leaders[leaders["outcome"] == "faster"].groupby("row", sort=False):
        leads = (f"{_where(win)} ({times(win.lead)} {win.rivals})" for win in rows_of(wins))
        found.append(f"{name} is fastest in {listed(leads)}.")
    for outcome, wording in (("tie", "{} tie in {}."), ("unclear", "No clear winner between {} in {}.")):
        level: dict[str, list[str]] = {}
        for entry in rows_of(leaders[leaders["outcome"] == outcome]):
            level.setdefault(listed(sorted([str(entry.row), *str(entry.rivals).split(", ")])), []).append(_where(entry))
        found += [wording.format(names, listed(places)) for names, places in list(level.items())[:6]]
    return found


def _across_devices(best: pd.DataFrame) -> list[str]:
    plain = best[(best["workload"] == "matmul") & (best["status"] == "ok")]
    if plain["column"].nunique() < 2:
        return []
    top = rows_of(plain.nlargest(1, "speed"))[0]
    return [f"The highest speed is {figure(top.speed)} GFLOP/s, by {top.row} in {top.precision} on {top.column}."]


def findings(best: pd.DataFrame) -> list[str]:
    """`best` is a matrix. Of a suite, only the whole step is spoken of."""
    in_step = best["workload"].isin(best.loc[best["item"] == steps.TOTAL, "workload"]) & (best["item"] != steps.TOTAL)
    leaders = best[best["outcome"].notna() & ~in_step]
    found = _across_devices(best)
    several = best.loc[best["status"] == "ok", "column"].nunique() > 1
    for column in list(dict.fromkeys(leaders["column"]))[:MOST_COLUMNS]:
        sentences = _sentences(leaders[leaders["column"] == column])
        found += [f"On {column}: {' '.join(sentences)}"] if several else sentences
    return found
