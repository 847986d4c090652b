"""Time at each level from Python function to kernel, as a tree for each run."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.drilldown import call_graph, joins, trace_tree, trees
from rankscope._analysis.drilldown.trees import Tree
from rankscope._analysis.intervals import cover
from rankscope._analysis.tables.frames import (
    TEXT,
    even_sample,
    frame,
    map_ranks,
    once_per_store,
    or_null,
    ranks_in_depth,
    ranks_with,
)
from rankscope._analysis.trace.operators import view
from rankscope._analysis.trace.places import Place
from rankscope._base.engine import Engine
from rankscope._base.wording import spans
from rankscope._pipeline.store.reader import Rank, Run, Store
from rankscope._pipeline.store.schema import NONE, Array

_OF_NSYS = ("host_us", "device_us", "os_us")
_HOST = ("host_us", "host_self_us", "backward_host_us", "max_host_us")
_DEVICE = ("device_us", "device_self_us", "backward_device_us")
_JOINED = ("cprofile_us", *(f"nsys_{name}" for name in _OF_NSYS))
SCHEMA = {
    **dict.fromkeys(("run", "profiler"), TEXT),
    "node": "int64",
    "parent": "Int64",
    "depth": "int64",
    **dict.fromkeys(("level", "name"), TEXT),
    **dict.fromkeys(("calls", *_HOST[:2], *_DEVICE[:2], "os_us"), "float64"),
    **dict.fromkeys((_HOST[2], _DEVICE[2], _HOST[3]), "float64"),
    "max_rank": "Int64",
    **dict.fromkeys(_JOINED, "float64"),
    "ranks": TEXT,
    "steps": "Int64",
    "cut": "bool",
}

MOST_PATHS, LEAST_PATHS, MOST_PATHS_IN_ALL = 4000, 200, 12_000


@dataclass(frozen=True)
class _Job:
    rank: Rank
    is_python: bool
    steps: int
    """Of cProfile. A trace has `starts_ns` and `ends_ns`."""
    starts_ns: Array
    ends_ns: Array


@dataclass(frozen=True)
class _Measured:
    """Of one rank, or the mean of some. Costs are for one step, or in all if `steps` is 0."""

    tree: Tree
    ranks: list[int]
    steps: int
    is_cut: bool
    inclusive_us: dict[Place, float]


@once_per_store
def drilldown(store: Store, engine: Engine) -> pd.DataFrame:
    jobs = {run.number: _jobs(run) for run in store.runs}
    most = MOST_PATHS_IN_ALL // max(1, sum(map(bool, jobs.values())))
    pieces = {}
    for group in alike(store):
        found = [
            (run, measured)
            for run in group
            if jobs[run.number]
            and (measured := _mean(map_ranks(store, engine, _of_rank, jobs[run.number])))
        ]
        for run, measured in found:
            tree = measured.tree.assign(**_joined(run, measured, found))
            tree = trees.pruned(tree, int(np.clip(most, LEAST_PATHS, MOST_PATHS)))
            pieces[run.number] = _rows(run, measured, tree)
    return frame(SCHEMA, (pieces[number] for number in sorted(pieces)))


def alike(store: Store) -> list[list[Run]]:
    """The runs of each configuration and size, the completed ones first."""
    groups = defaultdict(list)
    for run in store.runs:
        info = run.info
        groups[(info.config, info.ranks, info.nodes) if info.campaign else info.config].append(run)
    return [sorted(runs, key=lambda run: run.info.state != "completed") for runs in groups.values()]


def _jobs(run: Run) -> list[_Job]:
    is_python = run.info.profiler == "cprofile"
    ranks = even_sample(ranks_with(run, "has_hotspots")) if is_python else ranks_in_depth(run)
    if not ranks:
        return []
    marks, timings = run.table("steps"), run.table("timings")
    profiled = timings["rank"][timings["phase"] == "profiled"]
    return [
        _Job(
            rank,
            is_python,
            int((profiled == rank.number).sum()),
            *(marks[edge][marks["rank"] == rank.number] for edge in ("start_ns", "end_ns")),
        )
        for rank in ranks
    ]


def _of_rank(job: _Job) -> _Measured | None:
    inclusive_us: dict[Place, float] = {}
    if job.is_python:
        if (profile := job.rank.hotspots()) is None:
            return None
        tree, steps, is_cut = call_graph.tree_of(profile), job.steps, False
        costs = zip(
            call_graph.places(profile.functions), profile.functions["inclusive_cost"], strict=True
        )
        inclusive_us = {place: 1e6 * s / max(steps, 1) for place, s in costs if place}
    else:
        with job.rank.events() as events:
            seen = view(events, frames=True)
        is_cut = seen.until_ns is not None
        whole = job.ends_ns <= (seen.until_ns or 0) if is_cut else job.ends_ns >= job.starts_ns
        steps = int(whole.sum())
        within = cover(job.starts_ns[whole], job.ends_ns[whole])
        tree = trace_tree.tree_of(seen, within if steps else None)
    tree[["calls", *trees.COSTS]] /= max(steps, 1)
    return _Measured(tree, [job.rank.number], steps, is_cut, inclusive_us)


def _mean(results: list[_Measured | None]) -> _Measured | None:
    """A rank without steps cannot be averaged with those that have some."""
    found = [result for result in results if result]
    found = [result for result in found if result.steps] or found
    tree = trees.mean({one.ranks[0]: one.tree for one in found}) if found else None
    if tree is None or not len(tree):
        return None
    inclusive_us: dict[Place, float] = defaultdict(float)
    for one in found:
        for place, time_us in one.inclusive_us.items():
            inclusive_us[place] += time_us / len(found)
    ranks, steps = [one.ranks[0] for one in found], min(one.steps for one in found)
    return _Measured(tree, ranks, steps, any(one.is_cut for one in found), inclusive_us)


def _joined(run: Run, own: _Measured, found: list[tuple[Run, _Measured]]) -> dict[str, Any]:
    """Only steps can be compared: whole traces cover different stretches."""
    others = {
        other.info.profiler: measured
        for other, measured in reversed(found)
        if own.steps and measured.steps and other.info.profiler != run.info.profiler
    }
    columns: dict[str, Any] = dict.fromkeys(_JOINED, np.nan)
    if python := own if run.info.profiler == "cprofile" else others.get("cprofile"):
        columns["cprofile_us"] = joins.python_times(own.tree, python.inclusive_us)
    if "nsys" in others and run.info.profiler != "cprofile":
        rows, theirs = joins.same_paths(own.tree, others["nsys"].tree), _nulled(others["nsys"].tree)
        for name in _OF_NSYS:
            columns[f"nsys_{name}"] = np.where(rows == NONE, np.nan, theirs[name].to_numpy()[rows])
    return columns


def _nulled(tree: Tree) -> Tree:
    """What a profile did not record is not zero."""
    unseen = [name for name in ("os_us", "backward_host_us") if not tree[name].any()]
    unseen += [] if tree["device_us"].any() else _DEVICE
    unseen += [] if tree["backward_device_us"].any() else ["backward_device_us"]
    unseen += [] if tree["host_us"].any() else _HOST
    return tree.assign(**dict.fromkeys(unseen, np.nan))


def _rows(run: Run, measured: _Measured, tree: Tree) -> pd.DataFrame:
    spread = len(measured.ranks) > 1 and tree["max_host_us"] > 0
    return _nulled(tree).assign(
        run=run.info.name,
        profiler=run.info.profiler,
        node=tree.index,
        parent=or_null(tree["parent"].to_numpy()),
        calls=tree["calls"].where(tree["calls"] > 0),
        max_host_us=tree["max_host_us"].where(np.broadcast_to(spread, len(tree))),
        max_rank=tree["max_rank"].where(np.broadcast_to(spread, len(tree))),
        ranks=",".join(spans(measured.ranks)),
        steps=measured.steps or None,
        cut=measured.is_cut,
    )
