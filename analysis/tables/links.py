"""A latency and a bandwidth for each process group and operation, and for the probe."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.link_fit import fit_link
from rankscope._analysis.tables.bandwidth import bandwidth, share_of_link
from rankscope._analysis.tables.collectives import bus_factor, collectives
from rankscope._analysis.tables.frames import TEXT, frame, once_per_store
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Run, Store
from rankscope._pipeline.store.schema import HOROVOD_GROUP

SCHEMA = {
    **dict.fromkeys(("run", "source", "group", "op", "scope"), TEXT),
    **dict.fromkeys(("group_size", "nodes", "smallest_bytes", "largest_bytes"), "Int64"),
    **dict.fromkeys(("latency_us", "bandwidth_gb_s", "share_of_link", "error_share"), "float64"),
    "complete": "boolean",
}


@once_per_store
def links(store: Store, engine: Engine) -> pd.DataFrame:
    traced = dict(list(collectives(store, engine).groupby("run")))
    sizes = bandwidth(store, engine)
    probed = dict(list(sizes[sizes["source"] == "probe"].groupby("run")))
    pieces = []
    for run in store.runs:
        name = run.info.name
        rows = list(_of_trace(run, traced[name])) if name in traced else []
        rows += [_of_probe(probed[name])] if name in probed else []
        if rows:
            fits = pd.DataFrame(rows).astype({"bandwidth_gb_s": float})
            share = share_of_link(run, fits, "bandwidth_gb_s")
            pieces.append(fits.assign(run=name, share_of_link=share))
    return frame(SCHEMA, pieces)


def _with_link_bytes(table: pd.DataFrame) -> pd.DataFrame:
    known = table[(table["bytes"].fillna(0) > 0) & (table["group_size"].fillna(0) > 1)]
    factor = bus_factor(known["op"].to_numpy(), known["group_size"].to_numpy(float))
    known = known.assign(link_bytes=known["bytes"].to_numpy(float) * factor)
    return known[known["link_bytes"].notna() & (known["transfer_us"] > 0)]


def _of_probe(table: pd.DataFrame) -> dict[str, Any]:
    sizes = _with_link_bytes(table)
    return _fitted(sizes, sizes.assign(messages=1)) | {
        "source": "probe",
        "group": None,
        "complete": True,
    }


def _of_trace(run: Run, table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    calls = pd.DataFrame(run.table("calls")).drop_duplicates("collective").set_index("collective")
    table = _with_link_bytes(table.reset_index(drop=True).join(calls))
    for group, of_group in table.groupby("group", sort=False):
        bursts = _bursts(of_group)
        if group == HOROVOD_GROUP:
            bursts["messages"] = 1  # It fuses the tensors that are ready together.
        for op, alone in bursts[bursts["ops"] == 1].groupby("op"):
            rows = of_group[of_group["op"] == op]
            yield _fitted(rows, alone) | {
                "source": "trace",
                "group": group,
                "complete": rows["wait_us"].notna().mean() > 0.5,
            }


def _bursts(table: pd.DataFrame) -> pd.DataFrame:
    """Collectives that are under way together share the link, so they are timed together."""
    length_ns = (table["transfer_us"] * 1000).round().astype(np.int64)
    table = table.assign(start_ns=np.maximum(table["start_ns"], table["end_ns"] - length_ns))
    table = table.sort_values(["rank", "start_ns"])
    reach = table.groupby("rank")["end_ns"].cummax().shift(fill_value=0)
    begins = (table["start_ns"] >= reach) | (table["rank"] != table["rank"].shift())
    bursts = table.groupby(begins.cumsum()).agg(
        op=("op", "first"),
        ops=("op", "nunique"),
        messages=("op", "size"),
        link_bytes=("link_bytes", "sum"),
        start_ns=("start_ns", "min"),
        end_ns=("end_ns", "max"),
        transfer_us=("transfer_us", "first"),
    )
    together_us = (bursts["end_ns"] - bursts["start_ns"]) / 1000
    return bursts.assign(
        transfer_us=bursts["transfer_us"].where(bursts["messages"] == 1, together_us)
    )


def _fitted(rows: pd.DataFrame, samples: pd.DataFrame) -> dict[str, Any]:
    nodes = next(iter(rows["nodes"].dropna()), None)
    columns = (samples[name].to_numpy() for name in ("messages", "link_bytes", "transfer_us"))
    return asdict(fit_link(*columns)) | {
        "op": rows["op"].iloc[0],
        "scope": nodes and ("between nodes" if nodes > 1 else "within a node"),
        "group_size": rows["group_size"].iloc[0],
        "nodes": nodes,
        "smallest_bytes": rows["bytes"].min(),
        "largest_bytes": rows["bytes"].max(),
    }
