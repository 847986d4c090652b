"""Memory in use: each rank's peak, the way there, and what was live at it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.tables.frames import TEXT, frame, map_ranks, once_per_store, ranks_in_depth
from rankscope._analysis.trace.allocations import MEMORY_EVENTS, Usage, usages
from rankscope._analysis.trace.nesting import follow
from rankscope._analysis.trace.operators import View, view
from rankscope._analysis.trace.origins import origins, rows_at
from rankscope._analysis.trace.phases import Phase
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Rank, Run, Store
from rankscope._pipeline.store.schema import NONE, Array

_WHOSE = {"run": TEXT, "rank": "int64", "device": "Int64"}
SCHEMA = _WHOSE | {
    **dict.fromkeys(("peak_bytes", "earlier_bytes", "reserved_bytes", "capacity_bytes"), "Int64"),
    **dict.fromkeys(("peak_share", "peak_at_us"), "float64"),
    "step": "Int64",
    "basis": TEXT,
}
TIMELINE_SCHEMA = _WHOSE | {"time_us": "float64", "allocated_bytes": "int64"}
HOLDERS_SCHEMA = _WHOSE | {
    **dict.fromkeys(("origin", "phase", "operator"), TEXT),
    **dict.fromkeys(("blocks", "bytes"), "Int64"),
    "share": "float64",
}

_SLICES = 150


@once_per_store
def memory(store: Store, engine: Engine) -> pd.DataFrame:
    ranks = [(run, rank) for run in store.runs if _has_memory(run) for rank in run.ranks()]
    results = map_ranks(store, engine, _peaks, [rank for _, rank in ranks])
    return frame(
        SCHEMA,
        (
            {"run": run.info.name} | row
            for (run, _), rows in zip(ranks, results, strict=True)
            for row in rows
        ),
    )


def memory_timeline(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(TIMELINE_SCHEMA, (row for rows, _ in _in_depth(store, engine) for row in rows))


def memory_holders(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(HOLDERS_SCHEMA, (row for _, rows in _in_depth(store, engine) for row in rows))


def _has_memory(run: Run) -> bool:
    return any(part.count(MEMORY_EVENTS) for rank in ranks_in_depth(run) for part in rank.infos())


def _whose(rank: Rank, usage: Usage) -> dict[str, Any]:
    return {"rank": rank.number, "device": None if usage.device == NONE else usage.device}


def _since_first_us(found: list[Usage], times_ns: Array) -> Array:
    since: Array = (times_ns - min(usage.events["start_ns"][0] for usage in found)) / 1000
    return since


def _peaks(rank: Rank) -> list[dict[str, Any]]:
    with rank.events() as events:
        found = usages(events)
    parts, rows = rank.infos() if found else [], []
    for usage in found:
        peak, live = usage.events[usage.peak], usage.live_at_peak()
        part, own_ns = parts[peak["window"]], peak["start_ns"] - rank.bases_ns[peak["window"]]
        sizes = (
            d.get("totalGlobalMem") for d in part.header.devices if d.get("id") == usage.device
        )
        capacity = next((size for size in sizes if type(size) is int and 0 < size < 2**62), None)
        is_known = usage.is_total and live is not None
        rows.append(
            _whose(rank, usage)
            | {
                "peak_bytes": usage.peak_bytes,
                "earlier_bytes": _earlier_bytes(usage, live) if is_known else None,
                "reserved_bytes": usage.reserved_bytes,
                "capacity_bytes": capacity,
                "peak_share": usage.peak_bytes / capacity if capacity and usage.is_total else None,
                "peak_at_us": _since_first_us(found, peak["start_ns"]),
                "step": next((s.step for s in part.steps if s.start_ns <= own_ns < s.end_ns), None),
                "basis": "total" if usage.is_total else "window",
            }
        )
    return rows


def _earlier_bytes(usage: Usage, live: Array | None) -> int:
    return max(0, usage.peak_bytes - (0 if live is None else int(live["bytes"].sum())))


@once_per_store
def _in_depth(store: Store, engine: Engine) -> list[tuple[list[Any], list[Any]]]:
    """A sample of the ranks, and those with the highest peak on a device and on the host."""
    peaks, jobs = memory(store, engine), []
    for run in store.runs:
        own = peaks[peaks["run"] == run.info.name].sort_values("peak_bytes", kind="stable")
        if len(own):
            wanted = {rank.number for rank in ranks_in_depth(run)}
            wanted |= set(own.groupby(own["device"].isna())["rank"].last())
            jobs += [(run.info.name, rank) for rank in run.ranks() if rank.number in wanted]
    return map_ranks(store, engine, _of_rank, jobs)


def _of_rank(job: tuple[str, Rank]) -> tuple[list[Any], list[Any]]:
    run, rank = job
    with rank.events() as events:
        found, seen = usages(events), view(events)
    timelines, holders = [], []
    for usage in found:
        whose, rows = {"run": run} | _whose(rank, usage), _extremes(usage)
        times_us = _since_first_us(found, usage.events["start_ns"][rows])
        timelines.append(whose | {"time_us": times_us, "allocated_bytes": usage.level_bytes[rows]})
        holders += [
            dict.fromkeys(HOLDERS_SCHEMA) | whose | row | {"share": row["bytes"] / usage.peak_bytes}
            for row in sorted(_holders(usage, seen), key=lambda row: -row["bytes"])
            if row["bytes"] and usage.peak_bytes
        ]
    return timelines, holders


def _extremes(usage: Usage) -> Array:
    """The highest and lowest point of each slice of time, so that no spike is thinned away."""
    since_ns = usage.events["start_ns"] - usage.events["start_ns"][0]
    slices = pd.Series(usage.level_bytes).groupby(since_ns // (since_ns[-1] // _SLICES + 1))
    ends = [0, usage.peak, len(since_ns) - 1]
    return np.unique(np.concatenate([slices.idxmax(), slices.idxmin(), ends]))


def _holders(usage: Usage, seen: View) -> Iterator[dict[str, Any]]:
    live = usage.live_at_peak()
    if live is None:
        return
    yield {"origin": "earlier", "bytes": _earlier_bytes(usage, live)}
    rows = rows_at(seen, live["thread"], live["start_ns"])
    labels = {phase.value: phase.label for phase in Phase}
    blocks = pd.DataFrame(
        {
            "phase": pd.Series(follow(seen.host["phase"], rows)).map(labels),
            "operator": origins(seen, rows)["operator"],
            "bytes": live["bytes"],
        }
    )
    totals = blocks.groupby(["phase", "operator"], dropna=False)["bytes"].agg(["size", "sum"])
    for phase, operator, count, size in totals.reset_index().itertuples(index=False):
        made = {"origin": "window", "phase": phase, "operator": operator}
        yield made | {"blocks": count, "bytes": size}
