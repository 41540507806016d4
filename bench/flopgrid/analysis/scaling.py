"""Speed over several devices against the ideal line, and over several like nodes against each other."""

from __future__ import annotations

import pandas as pd

SLOW_NODE = 0.9  # of the median node's speed
FEWEST_NODES = 3
_SERIES = ["run_index", "column", "row", "workload", "precision", "m", "n", "k"]


def with_efficiency(table: pd.DataFrame) -> pd.DataFrame:
    """`scaling_efficiency` is the speed on d devices over d times the speed on one, in the same run."""
    spread = table[table["kind"].isin(("data_parallel", "sharded"))]
    alone = (
        spread["speed"]
        .where(spread["devices"] == 1)
        .astype(float)
        .groupby([spread[key] for key in _SERIES])
        .transform("max")
    )
    return table.assign(scaling_efficiency=(spread["speed"] / (alone * spread["devices"])).astype(float))


def slow_nodes(table: pd.DataFrame) -> list[str]:
    """Among at least three machines with the same hardware, those that are slow across the cells that they share."""
    cells = table[(table["status"] == "ok") & (table["bound"] != "overhead") & (table["schedule"] != "imported")]
    cells = cells.assign(machine=cells["node"].where(cells["node"] != "", cells["host"]))
    alike = ["hardware", "row", "case_id"]
    cells = (
        cells[cells["machine"] != ""]
        .sort_values("time", kind="stable")
        .drop_duplicates([*alike, "machine"], keep="last")
    )
    speeds = cells.groupby(alike)["speed"]
    cells = cells.assign(share=cells["speed"] / speeds.transform("median"))[speeds.transform("count") >= FEWEST_NODES]
    shares = cells.groupby(["hardware", "machine"])["share"].median().sort_values()
    peers = cells.groupby("hardware")["machine"].nunique()
    return [
        f"{machine} is slow: {share:.0%} of the median speed of {peers[hardware]} machines with {hardware}. "
        "Check its cooling, clocks and other tenants."
        for (hardware, machine), share in zip(shares.index.tolist(), shares.tolist(), strict=True)
        if share < SLOW_NODE
    ]
