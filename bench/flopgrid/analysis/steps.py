"""A suite's products, each times its count, added up to the matmul time of one step."""

from __future__ import annotations

from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd

TOTAL = "whole step"
_BLANK = ("rel_error", "intensity", "gbps", "empty_call_s", "first_call_s", "compile_s", "drift", "watts")


def totals(table: pd.DataFrame) -> pd.DataFrame:
    """One row per step, contender and precision, shaped like a cell. A step with a product missing has no total.

    Two steps of one workload (another batch, another model) are never mixed: the newest run's counts.
    """
    parts = table[np.fromiter((case.parts > 0 for case in table["case"]), bool, len(table))]
    rows = []
    for _, group in parts.groupby(["workload", "column", "row", "precision"], sort=False):
        group = group[group["run_index"] == group["run_index"].iloc[int(np.argmax(group["time"].to_numpy(str)))]]
        gaps = group[group["status"] != "ok"]
        row = (gaps if len(gaps) else group).iloc[0].to_dict()
        case = replace(row["case"], m=0, n=0, k=0, batch=1, layout="", label="", count=1)
        row.update(dict.fromkeys(_BLANK, np.nan), m=0, n=0, k=0, batch=1, layout="", label="", count=1, bound="")
        if len(gaps):
            row["reason"] = f"at {row['size']}, {row['reason']}"
        elif len(group) < case.parts:
            row.update(status="unavailable", reason=f"only {len(group)} of its {case.parts} products are in the run")
            row.update(dict.fromkeys(("median_s", "gflops", "speed", "share_of_peak"), np.nan))
        else:
            sums = {
                name: float((group[name] * group["count"]).sum()) for name in ("median_s", "low_s", "high_s", "flops")
            }
            speed = sums["flops"] / sums["median_s"] / 1e9
            row.update(sums, gflops=speed, speed=speed, share_of_peak=speed / row["peak_gflops"])
            row["cell"] = msgspec.structs.replace(row["cell"], case=case, race="", **sums)
        # A negative id that equal steps share, so that they are compared and unequal ones are not.
        row.update(size=TOTAL, case=case, case_id=-1 - hash(tuple(sorted(group["case_id"]))) % (1 << 60))
        rows.append(row)
    return pd.DataFrame(rows, columns=table.columns) if rows else table.iloc[:0]
