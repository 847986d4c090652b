"""How much of each run's communication compute hides, and in what buckets gradients travel."""

from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import Rows
from rankscope._analysis.core.intervals import cover
from rankscope._analysis.model.collectives import REDUCTIONS
from rankscope._analysis.model.layout import layout_of
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.step_parts import step_parts
from rankscope._analysis.tables.definition import run_table
from rankscope._pipeline.store.schema import HOROVOD_GROUP

_BUCKET_SIZES = ("smallest_bucket_bytes", "median_bucket_bytes", "largest_bucket_bytes")
SCHEMA = {
    **dict.fromkeys(("comm_us", "exposed_us", "overlap_share", "buckets_per_step"), "float64"),
    "bytes_per_step": "float64",
    **dict.fromkeys(_BUCKET_SIZES, "Int64"),
}

_SMALLEST_BUCKET_BYTES = 1024
"""Smaller reductions carry a loss or a flag."""


@run_table(SCHEMA, step_parts, layout_of)
def overlap(run: Run) -> Rows:
    parts, table, calls = run.steps.parts, run.collectives.between_ranks, run.collectives.calls
    table = table[table["step"].isin(parts["step"])]
    calls = calls[calls["collective"].isin(table.index) & calls["rank"].isin(parts["rank"])]
    starts, ends = calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy()
    open_ns = sum(
        cover(starts[own], ends[own]).length for own in calls.groupby("rank").indices.values()
    )
    if not open_ns:
        return
    comm_us = open_ns / 1000 / len(parts)
    exposed_us = min(comm_us, (parts["wait_us"] + parts["transfer_us"]).mean())
    yield {
        "comm_us": comm_us,
        "exposed_us": exposed_us,
        "overlap_share": 1 - exposed_us / comm_us,
        **_buckets(run, table),
    }


def _buckets(run: Run, table: pd.DataFrame) -> dict[str, Any]:
    is_large = table["bytes"].fillna(0) >= _SMALLEST_BUCKET_BYTES
    reductions = table[table["op"].isin(REDUCTIONS) & is_large]
    if _lacks_some(run, reductions):
        return {}
    row: dict[str, Any] = {"bytes_per_step": run.collectives.traffic(reductions).bytes}
    # A split model reduces its activations, and a sharded one its gradients, layer by layer.
    others = (group for group in run.layout.groups if group.role not in ("data", "unknown"))
    buckets = reductions.drop([at for group in others for at in group.collectives], errors="ignore")
    # Horovod's calls are single tensors, which it fuses out of sight.
    if len(buckets) and not run.layout.has("shard") and not (table["group"] == HOROVOD_GROUP).any():
        row["buckets_per_step"] = run.collectives.traffic(buckets).calls
        sizes = np.sort(buckets["bytes"].to_numpy(np.int64))
        row |= zip(_BUCKET_SIZES, sizes[[0, len(sizes) // 2, -1]], strict=True)
    return row


def _lacks_some(run: Run, reductions: pd.DataFrame) -> bool:
    """Tell whether ranks lost records and the steps differ, as when no rank kept some."""
    of_all = reductions[reductions["group_size"].fillna(0) == run.size]
    is_thinned = (of_all["ranks_found"] < len(run.traced)).any()
    return bool(is_thinned and of_all.groupby("step")["bytes"].sum().nunique() > 1)
