"""The cost and proxy tables as sheets."""

from __future__ import annotations

import numpy as np
import pandas as pd

from flopgrid.analysis.words import duration, figure, times
from flopgrid.report.sheet import Sheet, plain_sheet


def work_title(first: pd.Series) -> str:
    words = (first["workload"], "(imported)" if first["imported"] else first["precision"], first["case"])
    return " ".join(filter(None, words))


def cost_sheets(table: pd.DataFrame) -> list[Sheet]:
    sheets = []
    for _, rows in table.groupby(["workload", "precision", "case"], sort=False):
        first, money = rows.iloc[0], str(rows["currency"].iloc[0])
        shown = rows.assign(time=rows["seconds"], **{money: rows["cost"]})
        formats = {"platform": str, "contender": str, "time": duration, money: figure}
        ratios = dict.fromkeys(
            ("relative_time", "relative_cost"), lambda ratio: f"{ratio:.3f}×" if 0.01 <= ratio < 10 else times(ratio)
        )
        bases = list(dict.fromkeys(filter(None, rows["baseline"])))
        against = f", against {bases[0] if len(bases) == 1 else 'the same framework on the baseline'}" if bases else ""
        sheets.append(
            plain_sheet(
                f"{work_title(first)}: per {first['unit']}{against}", shown, {**formats, **ratios, "note": str}, 2
            )
        )
    return sheets


def proxy_sheets(checked: pd.DataFrame) -> list[Sheet]:
    sheets = []
    for between, rows in checked.groupby("between", sort=False):
        shares = [f"{a:.0%}, {b:.0%}" for a, b in np.asarray(rows[["a_share", "b_share"]])]
        shown = rows.rename(columns={"held_fixed": "in"}).assign(share_of_matmul=shares)
        formats = {"model": str, "in": str, "a": str, "b": str, "predicted": times, "measured": times, "verdict": str}
        title = f"Matmul as a proxy between {between}: b's speed over a's"
        sheets.append(plain_sheet(title, shown, {**formats, "share_of_matmul": "{}".format}, 4))
    return sheets
