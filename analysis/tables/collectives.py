"""Each collective across its ranks: who came last, the wait, the transfer and its bandwidth."""

from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.tables.arrivals import arrivals
from rankscope._analysis.tables.frames import TEXT, frame, once_per_store, or_null
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Run, Store
from rankscope._pipeline.store.schema import HOROVOD_GROUP, NONE, Array

SCHEMA = {
    "run": TEXT,
    "step": "Int64",
    "group": TEXT,
    "seq": "int64",
    "op": TEXT,
    "bytes": "Int64",
    "group_size": "Int64",
    "last_rank": "Int64",
    "wait_us": "float64",
    "transfer_us": "float64",
    "busbw_gb_s": "float64",
    "lead_us": "float64",
    "ranks_found": "int64",
    "match": TEXT,
    "nodes": "Int64",
}

# Bus bandwidth is bytes / time times a factor, as nccl-tests defines it (doc/PERFORMANCE.md).
_RING_PASSES = {"all_reduce": 2} | dict.fromkeys(
    ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"), 1
)
_FACTOR_ONE = ("broadcast", "reduce")
SMALLEST_PAYLOAD_BYTES = 256


def between_ranks(table: pd.DataFrame) -> pd.DataFrame:
    """Its rows, less the collectives of a group that is known to have one rank."""
    return table[table["group_size"].fillna(2) > 1]


def with_payload(table: pd.DataFrame) -> pd.DataFrame:
    """Its rows, less those known to be so small that they carry a loss or a flag."""
    return table[table["bytes"].fillna(SMALLEST_PAYLOAD_BYTES) >= SMALLEST_PAYLOAD_BYTES]


@once_per_store
def collectives(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(SCHEMA, map(_of_run, store.runs))


def _of_run(run: Run) -> dict[str, Any]:
    table = run.table("collectives")
    calls = arrivals(run).assign(duration_ns=lambda c: c["end_ns"] - c["start_ns"])
    # Without all ranks, the shortest call is the one that holds the least waiting.
    ordered = calls.sort_values(["collective", "early_ns", "duration_ns"])
    is_last = ~ordered["collective"].duplicated()
    last = ordered[is_last].set_index("collective")
    others = ordered[~is_last]
    of_last = last.loc[others["collective"]]
    doubt_ns = np.hypot(others["error_ns"].to_numpy(), of_last["error_ns"].to_numpy())
    doubt_ns[others["clock"].to_numpy() == of_last["clock"].to_numpy()] = 0
    by_others = others.assign(behind=others["early_ns"] > doubt_ns).groupby("collective")
    clear = by_others["behind"].all().reindex(last.index, fill_value=False)

    known, together = last["comparable"], calls.groupby("collective")
    transfer_ns = last["duration_ns"].to_numpy()
    measurable = (
        known.to_numpy() & (table["bytes"] > 0) & (table["group_size"] > 1) & (transfer_ns > 0)
    )
    bandwidth = (
        table["bytes"] * bus_factor(table["op"], table["group_size"]) / transfer_ns.clip(min=1)
    )
    return {
        "run": run.info.name,
        **table,
        **{name: or_null(table[name]) for name in ("step", "bytes", "group_size")},
        "last_rank": last["rank"].astype("Int64").where(clear),
        "wait_us": together["early_ns"].mean().where(known) / 1000,
        "transfer_us": transfer_ns / 1000,
        # Horovod fuses tensors, so one tensor's bytes are not what moved in its time.
        "busbw_gb_s": np.where(measurable & (table["group"] != HOROVOD_GROUP), bandwidth, np.nan),
        "lead_us": by_others["early_ns"].min().reindex(last.index).where(known) / 1000,
        "ranks_found": together.size(),
        "nodes": _nodes(run, calls, table["group_size"]),
    }


def _nodes(run: Run, calls: pd.DataFrame, group_sizes: Array) -> Array:
    """How many a collective spans: those of the job if it has all ranks, or else of its hosts."""
    ranks = run.table("ranks")
    hosts = calls["rank"].map(pd.Series(ranks["host"], ranks["rank"], object))
    together = hosts.groupby(calls["collective"])
    nodes = np.where(together.count() == group_sizes, together.nunique(), NONE)
    if run.info.nodes:
        nodes[(group_sizes == run.info.ranks) | (run.info.nodes == 1)] = run.info.nodes
    return or_null(nodes)


def bus_factor(ops: Array, sizes: Array) -> Array:
    """The share of a collective's bytes that passes each link. NaN for sends."""
    passes = pd.Series(ops, dtype=object).map(_RING_PASSES).to_numpy(float)
    return np.where(np.isin(ops, _FACTOR_ONE), 1.0, passes * (sizes - 1) / sizes.clip(min=1))
