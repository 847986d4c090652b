"""Collectives by operation and size, those of the probe too, against the speed of the link."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.tables.collectives import between_ranks, bus_factor, collectives
from rankscope._analysis.tables.frames import TEXT, frame, once_per_store
from rankscope._analysis.tables.node_links import probes_of_rank
from rankscope._analysis.tables.runs import node_count
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Run, Store

SCHEMA = {
    **dict.fromkeys(("run", "source", "op"), TEXT),
    **dict.fromkeys(("group_size", "nodes", "bytes", "calls"), "Int64"),
    **dict.fromkeys(("wait_us", "transfer_us", "busbw_gb_s", "share_of_link"), "float64"),
}


@once_per_store
def bandwidth(store: Store, engine: Engine) -> pd.DataFrame:
    table = collectives(store, engine)
    by_run = dict(list(between_ranks(table).groupby("run")))
    pieces: list[dict[str, Any]] = []
    for run in store.runs:
        traced = [_traced(by_run[run.info.name])] if run.info.name in by_run else []
        pieces += [
            {"run": run.info.name, **sizes, "share_of_link": share_of_link(run, sizes)}
            for sizes in (*traced, *_probed(run))
        ]
    return frame(SCHEMA, pieces)


def share_of_link(run: Run, rows: pd.DataFrame, column: str = "busbw_gb_s") -> "pd.Series[float]":
    """Only what leaves the node uses the link."""
    between = (rows["nodes"].astype("Int64") > 1).fillna(False)
    return (rows[column] / (run.info.link_gb_s or np.nan)).where(between)


def _traced(table: pd.DataFrame) -> pd.DataFrame:
    """The costliest first."""
    sizes = (
        table.assign(s_per_gb=1 / table["busbw_gb_s"])
        .groupby(["op", "group_size", "nodes", "bytes"], dropna=False, as_index=False)
        .agg(
            calls=("seq", "size"),
            wait_us=("wait_us", "mean"),
            transfer_us=("transfer_us", "mean"),
            s_per_gb=("s_per_gb", "mean"),
        )
    )
    # The rate of the mean time, so that a row's figures agree.
    sizes = sizes.assign(source="trace", busbw_gb_s=1 / sizes["s_per_gb"])
    cost = sizes["calls"] * (sizes["wait_us"].fillna(0) + sizes["transfer_us"])
    return sizes.loc[cost.sort_values(ascending=False, kind="stable").index]


def _probed(run: Run) -> Iterator[pd.DataFrame]:
    ranks = run.ranks()
    if ranks and run.info.ranks and (sweep := probes_of_rank(ranks[0]).link_probe.all_reduce):
        sizes, times_ns = np.array(sweep).T
        factor = bus_factor(np.array(["all_reduce"]), np.array([run.info.ranks]))
        same = {"source": "probe", "op": "all_reduce", "calls": None, "wait_us": None}
        yield pd.DataFrame(
            same
            | {"group_size": run.info.ranks, "nodes": node_count(run), "bytes": sizes}
            | {"transfer_us": times_ns / 1000, "busbw_gb_s": sizes * factor / times_ns.clip(min=1)}
        )
