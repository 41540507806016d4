"""One device's speed over another's, like for like."""

from __future__ import annotations

import pandas as pd


def device_ratios(table: pd.DataFrame) -> pd.DataFrame:
    """Each device over the first, for every contender and precision, at the largest size that both were measured at."""
    cells = table[(table["status"] == "ok") & (table["workload"] == "matmul")]
    keys = ["row", "precision", "case_id"]
    base = cells[cells["column"] == cells["column"].iloc[0]] if len(cells) else cells
    both = cells.drop(index=base.index).merge(base[[*keys, "speed", "column"]], on=keys, suffixes=("", "_base"))
    largest = both.sort_values("flops", kind="stable").drop_duplicates(["column", "row", "precision"], keep="last")
    return largest.sort_index().assign(ratio=largest["speed"] / largest["speed_base"])
