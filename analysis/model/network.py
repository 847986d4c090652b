"""What a run shows of its network: rates by size of message, fitted links, and pairs of nodes."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.core.link_fit import fit_link
from rankscope._analysis.model.collectives import bus_factor
from rankscope._analysis.model.counters import captured
from rankscope._analysis.model.derived import per_run
from rankscope._analysis.model.run import Run
from rankscope._pipeline.store.schema import HOROVOD_GROUP, NCCL_TESTS, Sweep


@per_run()
def by_size(run: Run) -> list[pd.DataFrame]:
    """Group the collectives by operation and size: those of the trace, and then of a benchmark."""
    traced = run.collectives.between_ranks
    return [*([_traced(traced)] if len(traced) else []), *_probed(run)]


@per_run()
def link_fits(run: Run) -> list[dict[str, Any]]:
    """Fit a latency and a bandwidth for each process group and operation, and for the probe."""
    return [*_of_trace(run), *map(_of_probe, _probed(run))]


@per_run(captured)
def node_rates(run: Run) -> pd.DataFrame:
    """Return the `gb_s` that the probe measured from each `sender` node to its `receiver`."""
    sends = pd.DataFrame(
        [
            (run.hosts.get(sender), run.hosts.get(rank), size, time_ns)
            for rank, context in captured(run).contexts.items()
            for sender, size, time_ns in context.link_probe.received
            if time_ns > 0
        ],
        columns=["sender", "receiver", "bytes", "time_ns"],
    )
    # A node's ranks send at once.
    pairs = sends.groupby(["sender", "receiver"], as_index=False).agg(
        {"bytes": "sum", "time_ns": "max"}
    )
    return pairs.assign(gb_s=pairs["bytes"] / pairs["time_ns"])


def share_of_link(run: Run, rows: pd.DataFrame, column: str = "busbw_gb_s") -> "pd.Series[float]":
    """Divide rates by that of the site's link, which only traffic between nodes uses."""
    between = (rows["nodes"].astype("Int64") > 1).fillna(False)
    return (rows[column] / (run.info.link_gb_s or np.nan)).where(between)


def _traced(table: pd.DataFrame) -> pd.DataFrame:
    """Average the collectives of each kind and size, the costliest first."""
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
    if run.info.profiler == NCCL_TESTS:
        yield from (_of_sweep(NCCL_TESTS, sweep) for sweep in run.info.sweeps)
    elif run.ranks and run.info.ranks and (probe := run.ranks[0].context.link_probe.all_reduce):
        sizes, times_us = [size for size, _ in probe], [max(ns, 1) / 1000 for _, ns in probe]
        sweep = Sweep("all_reduce", run.info.ranks, run.nodes or 0, "", sizes, times_us)
        yield _of_sweep("probe", sweep)


def _of_sweep(source: str, sweep: Sweep) -> pd.DataFrame:
    table = pd.DataFrame(
        {"source": source, "op": sweep.op, "calls": None, "wait_us": None}
        | {"group_size": sweep.ranks, "nodes": sweep.nodes or None}
        | {"bytes": sweep.sizes, "transfer_us": sweep.times_us}
    )
    factor = bus_factor(np.array([sweep.op]), np.array([sweep.ranks]))
    return table.assign(busbw_gb_s=table["bytes"] * factor[0] / table["transfer_us"] / 1000)


def _with_link_bytes(table: pd.DataFrame) -> pd.DataFrame:
    known = table[(table["bytes"].fillna(0) > 0) & (table["group_size"].fillna(0) > 1)]
    factor = bus_factor(known["op"].to_numpy(), known["group_size"].to_numpy(float))
    known = known.assign(link_bytes=known["bytes"].to_numpy(float) * factor)
    return known[known["link_bytes"].notna() & (known["transfer_us"] > 0)]


def _of_probe(table: pd.DataFrame) -> dict[str, Any]:
    sizes = _with_link_bytes(table)
    return _fitted(sizes, sizes.assign(messages=1)) | {
        "source": table["source"].iloc[0],
        "group": None,
        "complete": True,
    }


def _of_trace(run: Run) -> Iterator[dict[str, Any]]:
    if not len(run.collectives.columns["op"]):
        return
    calls = run.collectives.calls.drop_duplicates("collective").set_index("collective")
    table = _with_link_bytes(run.collectives.table.join(calls[["rank", "start_ns", "end_ns"]]))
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
    """Time together the collectives that are under way together, since they share the link."""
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
