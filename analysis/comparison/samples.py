"""One side of a comparison: the time of each thing, step by step."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.tables.collectives import between_ranks, collectives
from rankscope._analysis.tables.frames import (
    has_device_work,
    map_ranks,
    preferring_torch,
    ranks_in_depth,
)
from rankscope._analysis.tables.runs import node_count
from rankscope._analysis.tables.sizes import Size, all_series
from rankscope._analysis.tables.steps import PARTS, launch_times, steps
from rankscope._analysis.trace.nesting import self_times_ns
from rankscope._base.engine import Engine
from rankscope._base.wording import byte_size
from rankscope._pipeline.store.reader import Rank, Run, Store
from rankscope._pipeline.store.schema import DEVICE_WORK, RUNTIME_CALLS, Array, Kind, RunInfo

Key = tuple[str, int | None, int | None]
"""Configuration, ranks and nodes."""


@dataclass(frozen=True)
class Side:
    """The repeats of one configuration at one size."""

    key: Key
    timed: Size | None
    traced: list[Run]

    @property
    def first(self) -> RunInfo:
        return (self.timed.runs if self.timed else self.traced)[0].info


def sides(store: Store, engine: Engine) -> list[Side]:
    timed: dict[Key, Size] = {
        (series.config, size.ranks, size.nodes): size
        for series in all_series(store, engine)
        for size in series.sizes
    }
    with_steps = set(steps(store, engine)["run"])
    traced: dict[Key, list[Run]] = defaultdict(list)
    for run in store.runs:
        if run.info.name in with_steps and run.info.state == "completed":
            traced[run.info.config, run.info.ranks, node_count(run)].append(run)
    return [
        Side(key, timed.get(key), preferring_torch(traced[key]))
        for key in dict.fromkeys([*timed, *traced])
    ]


def per_step(store: Store, engine: Engine, run: Run) -> pd.DataFrame:
    """Microseconds on the mean rank: a row for each step, a column for each scope and name."""
    table = steps(store, engine)
    parts = table[table["run"] == run.info.name].groupby("step")[["step_us", *PARTS]].mean()
    scopes = {
        "step": parts[["step_us"]].set_axis(["profiled step"], axis=1),
        "part": parts[list(PARTS)].rename(columns=lambda name: name.removesuffix("_us")),
        "collective": _collectives(collectives(store, engine), run),
        "kernel": _kernels(store, engine, run),
    }
    return pd.concat(
        {scope: times.reindex(parts.index).fillna(0.0) for scope, times in scopes.items()}, axis=1
    )


def _collectives(table: pd.DataFrame, run: Run) -> pd.DataFrame:
    own = between_ranks(table[table["run"] == run.info.name])
    names = [
        op if pd.isna(size) else f"{op}, {byte_size(size)}"
        for op, size in zip(own["op"], own["bytes"], strict=True)
    ]
    return _by_step_and_name(own.assign(name=names, time_us=own["transfer_us"]))


def _by_step_and_name(times: pd.DataFrame) -> pd.DataFrame:
    return times.pivot_table("time_us", "step", "name", "sum", fill_value=0).astype(float)


def _kernels(store: Store, engine: Engine, run: Run) -> pd.DataFrame:
    marks, on_device = pd.DataFrame(run.table("steps")), has_device_work(run)
    jobs = [
        (rank, own.sort_values("start_ns"), on_device)
        for rank in ranks_in_depth(run)
        if len(own := marks[marks["rank"] == rank.number])
    ]
    if not jobs:
        return pd.DataFrame()
    ranks_in_step = pd.concat([own["step"] for _, own, _ in jobs]).value_counts()
    total = _by_step_and_name(pd.concat(map_ranks(store, engine, _kernels_of_rank, jobs)))
    return total.div(ranks_in_step, axis=0)


def _kernels_of_rank(job: tuple[Rank, pd.DataFrame, bool]) -> pd.DataFrame:
    """A kernel belongs to the step that launched it. Communication is counted by collective."""
    rank, marks, on_device = job
    with rank.events() as events:
        if on_device:
            rows = events.load(set(DEVICE_WORK) - {Kind.COMM_KERNEL}, "name", "correlation")
            time_ns = rows["end_ns"] - rows["start_ns"]
            at_ns = launch_times(rows, events.load(RUNTIME_CALLS, "correlation"))
        else:
            rows = events.load([Kind.OPERATOR], "name", "thread")
            time_ns, at_ns = self_times_ns(rows), rows["start_ns"]
        step, inside = _steps_at(marks, at_ns)
        times = pd.DataFrame({"step": step, "name": rows["name"], "time_us": time_ns / 1000})
        total = times[inside].groupby(["step", "name"], as_index=False).sum()
        return total.assign(name=events.text(total["name"].to_numpy()))


def _steps_at(marks: pd.DataFrame, times_ns: Array) -> tuple[Array, Array]:
    at = np.searchsorted(marks["start_ns"].to_numpy(), times_ns, side="right") - 1
    return marks["step"].to_numpy()[at], (at >= 0) & (times_ns <= marks["end_ns"].to_numpy()[at])
