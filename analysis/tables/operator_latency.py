"""What each operator adds to a step of inference, at each batch size."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.tables.frames import TEXT, frame, map_ranks, ranks_in_depth
from rankscope._analysis.tables.inference import inference
from rankscope._analysis.trace.operators import view
from rankscope._analysis.trace.phases import Phase
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Rank, Store
from rankscope._pipeline.store.schema import NONE, Array

SCHEMA = {
    **dict.fromkeys(("run", "config"), TEXT),
    "batch": "float64",
    "rank": "int64",
    **dict.fromkeys(("op", "measured_on"), TEXT),
    **dict.fromkeys(("calls_per_step", "step_us", "max_step_us", "sample_us", "share"), "float64"),
}


@dataclass(frozen=True)
class _Job:
    rank: Rank
    starts_ns: Array
    ends_ns: Array


def operator_latency(store: Store, engine: Engine) -> pd.DataFrame:
    runs = {run.info.name: run for run in store.runs}
    points, jobs = [], []
    for point in inference(store, engine).to_dict("records"):
        run = runs[point["run"]]
        marks = run.table("steps")
        if rank := next((r for r in ranks_in_depth(run) if r.number in marks["rank"]), None):
            own = marks["rank"] == rank.number
            points.append(point)
            jobs.append(_Job(rank, marks["start_ns"][own], marks["end_ns"][own]))
    return frame(
        SCHEMA,
        (
            found.assign(
                **{name: point[name] for name in ("run", "config", "batch")},
                sample_us=found["step_us"] / point["batch"],
            )
            for point, found in zip(points, map_ranks(store, engine, _of_rank, jobs), strict=True)
        ),
    )


def _of_rank(job: _Job) -> pd.DataFrame:
    with job.rank.events() as events:
        seen = view(events)
    host, on_device = seen.host, len(seen.work) > 0
    if on_device:
        timed = seen.work[seen.work["call"] != NONE]
        rows, issued_ns = timed["outermost"], host["start_ns"][timed["call"]]
    else:
        rows = np.flatnonzero(
            (host["outermost"] == np.arange(len(host))) & (host["phase"] != Phase.INPUT)
        )
        timed, issued_ns = host[rows], host["start_ns"][rows]
    steps = len(job.ends_ns) if seen.until_ns is None else int((job.ends_ns <= seen.until_ns).sum())
    step = np.searchsorted(job.starts_ns, issued_ns, side="right") - 1
    calls = pd.DataFrame(
        {
            # Work that no operator launched, such as a graph's, goes by its own name.
            "op": seen.names[np.where(rows == NONE, timed["name"], host["name"][rows])],
            "call": np.where(rows == NONE, -1 - np.arange(len(rows)), rows),
            "step": step,
            "us": (timed["end_ns"] - timed["start_ns"]) / 1000,
        }
    )[(step >= 0) & (step < steps) & (issued_ns < job.ends_ns[step])]
    by_step = calls.groupby(["op", "step"])["us"].sum().groupby("op")
    table = pd.DataFrame(
        {
            "calls_per_step": calls.groupby("op")["call"].nunique() / steps,
            "step_us": by_step.sum() / steps,
            "max_step_us": by_step.max(),
            "share": by_step.sum() / calls["us"].sum(),
        }
    )
    table = table.sort_values("step_us", ascending=False, kind="stable").reset_index()
    return table.assign(rank=job.rank.number, measured_on="gpu" if on_device else "cpu")
