"""How much of each run's communication compute hides, and in what buckets gradients travel."""

from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.intervals import cover
from rankscope._analysis.tables.collectives import between_ranks, collectives
from rankscope._analysis.tables.frames import TEXT, frame
from rankscope._analysis.tables.steps import steps
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Run, Store
from rankscope._pipeline.store.schema import HOROVOD_GROUP

SCHEMA = {
    "run": TEXT,
    **dict.fromkeys(("comm_us", "exposed_us", "overlap_share", "buckets_per_step"), "float64"),
    "bytes_per_step": "float64",
    **dict.fromkeys(("smallest_bucket_bytes", "median_bucket_bytes"), "Int64"),
    "largest_bucket_bytes": "Int64",
}

_SMALLEST_BUCKET_BYTES = 1024
"""Smaller reductions carry a loss or a flag."""


def overlap(store: Store, engine: Engine) -> pd.DataFrame:
    parts = dict(list(steps(store, engine).groupby("run")))
    shared = dict(list(collectives(store, engine).groupby("run")))
    rows = (
        _of_run(run, parts[name], shared[name].reset_index(drop=True))
        for run in store.runs
        if (name := run.info.name) in parts and name in shared
    )
    return frame(SCHEMA, filter(None, rows))


def _of_run(run: Run, parts: pd.DataFrame, table: pd.DataFrame) -> dict[str, Any] | None:
    table = between_ranks(table[table["step"].isin(parts["step"])])
    calls = pd.DataFrame(run.table("calls"))
    calls = calls[calls["collective"].isin(table.index) & calls["rank"].isin(parts["rank"])]
    open_ns = sum(
        cover(own["start_ns"].to_numpy(), own["end_ns"].to_numpy()).length
        for _, own in calls.groupby("rank")
    )
    if not open_ns:
        return None
    comm_us = open_ns / 1000 / len(parts)
    exposed_us = min(comm_us, (parts["wait_us"] + parts["transfer_us"]).mean())
    return {
        "run": run.info.name,
        "comm_us": comm_us,
        "exposed_us": exposed_us,
        "overlap_share": 1 - exposed_us / comm_us,
        **_buckets(table, calls, len(parts)),
    }


def _buckets(table: pd.DataFrame, calls: pd.DataFrame, rank_steps: int) -> dict[str, Any]:
    reduces = table["op"].isin(("all_reduce", "reduce_scatter"))
    sizes = table.loc[reduces & (table["bytes"].fillna(0) >= _SMALLEST_BUCKET_BYTES), "bytes"]
    own = calls["collective"].map(sizes).dropna().to_numpy(np.int64)
    # Horovod's calls are single tensors, which it fuses out of sight.
    seen = len(own) and not (table["group"] == HOROVOD_GROUP).any()
    return {
        "bytes_per_step": own.sum() / rank_steps if len(own) else None,
        "buckets_per_step": len(own) / rank_steps if seen else None,
        "smallest_bucket_bytes": own.min() if seen else None,
        "median_bucket_bytes": np.sort(own)[len(own) // 2] if seen else None,
        "largest_bucket_bytes": own.max() if seen else None,
    }
