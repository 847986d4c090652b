"""Time at each level from Python function to kernel, as a tree for each run."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows, or_null
from rankscope._analysis.core.groups import grouped
from rankscope._analysis.core.intervals import cover
from rankscope._analysis.kernels.drilldown import call_graph, joins, trace_tree, trees
from rankscope._analysis.kernels.drilldown.trees import Tree
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import campaign_table
from rankscope._analysis.trace.places import Place
from rankscope._base.wording import spans
from rankscope._pipeline.store.schema import NONE

_OF_NSYS = ("host_us", "device_us", "os_us")
_HOST = ("host_us", "host_self_us", "backward_host_us", "max_host_us")
_DEVICE = ("device_us", "device_self_us", "backward_device_us")
_JOINED = ("cprofile_us", *(f"nsys_{name}" for name in _OF_NSYS))
SCHEMA = {
    "profiler": TEXT,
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
class _Measured:
    """The costs of one rank, or the mean of some: for one step, or in all if `steps` is 0."""

    tree: Tree
    ranks: list[int]
    steps: int
    is_cut: bool
    inclusive_us: dict[Place, float]


def _profiled_steps(run: Run, rank: Rank) -> int | None:
    """Count the steps that a rank's Python profile covers, unless it has a trace instead."""
    timings = run.steps.timings
    profiled = (timings["rank"] == rank.number) & (timings["phase"] == "profiled")
    return int(profiled.sum()) if run.traits.samples_python else None


@scan(
    lambda run: run.sample_of(run.with_hotspots) if run.traits.samples_python else run.sample,
    given=_profiled_steps,
)
def _of_rank(trace: RankTrace, steps: int | None) -> _Measured | None:
    inclusive_us: dict[Place, float] = {}
    if steps is not None:
        if (profile := trace.events.hotspots()) is None:
            return None
        tree, is_cut = call_graph.tree_of(profile), False
        places = call_graph.places(profile.functions)
        costs = zip(places, profile.functions["inclusive_cost"], strict=True)
        inclusive_us = {place: 1e6 * s / max(steps, 1) for place, s in costs if place}
    else:
        starts_ns, ends_ns = trace.rank.marks["start_ns"], trace.rank.marks["end_ns"]
        whole = (starts_ns <= ends_ns) & (ends_ns <= trace.tree.limit_ns)
        steps, is_cut = int(whole.sum()), trace.tree.until_ns is not None
        within = cover(starts_ns[whole], ends_ns[whole])
        tree = trace_tree.tree_of(trace.tree, within if steps else None)
    tree[["calls", *trees.COSTS]] /= max(steps, 1)
    return _Measured(tree, [trace.rank.number], steps, is_cut, inclusive_us)


@per_run(_of_rank)
def _mean(run: Run) -> _Measured | None:
    """Average the ranks. One without steps cannot be averaged with those that have some."""
    found = [result for result in _of_rank(run).values() if result]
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


@campaign_table(SCHEMA, _mean)
def drilldown(campaign: Campaign) -> Rows:
    measured = {run: own for run in campaign.runs if (own := _mean(run))}
    most = int(np.clip(MOST_PATHS_IN_ALL // max(1, len(measured)), LEAST_PATHS, MOST_PATHS))
    group_of = {run: group for group in alike(campaign) for run in group}
    for run, own in measured.items():
        others = [(other, measured[other]) for other in group_of[run] if other in measured]
        yield _rows(run, own, trees.pruned(own.tree.assign(**_joined(run, own, others)), most))


def alike(campaign: Campaign) -> list[list[Run]]:
    """Group the runs by configuration and size, the completed ones first."""

    def key(run: Run) -> object:
        info = run.info
        return (info.config, info.ranks, info.nodes) if info.campaign else info.config

    groups = grouped(campaign.runs, key).values()
    return [sorted(runs, key=lambda run: run.info.state != "completed") for runs in groups]


def _joined(run: Run, own: _Measured, found: list[tuple[Run, _Measured]]) -> dict[str, Any]:
    """Add the times of other profilers. Only steps can be compared, not whole traces."""
    others = {
        other.info.profiler: measured
        for other, measured in reversed(found)
        if own.steps and measured.steps and other.info.profiler != run.info.profiler
    }
    columns: dict[str, Any] = {}
    if python := own if run.info.profiler == "cprofile" else others.get("cprofile"):
        columns["cprofile_us"] = joins.python_times(own.tree, python.inclusive_us)
    if "nsys" in others and run.info.profiler != "cprofile":
        rows, theirs = joins.same_paths(own.tree, others["nsys"].tree), _nulled(others["nsys"].tree)
        for name in _OF_NSYS:
            columns[f"nsys_{name}"] = np.where(rows == NONE, np.nan, theirs[name].to_numpy()[rows])
    return columns


def _nulled(tree: Tree) -> Tree:
    """Make null what the profile did not record."""
    unseen = [name for name in ("os_us", "backward_host_us") if not tree[name].any()]
    unseen += [] if tree["device_us"].any() else _DEVICE
    unseen += [] if tree["backward_device_us"].any() else ["backward_device_us"]
    unseen += [] if tree["host_us"].any() else _HOST
    return tree.assign(**dict.fromkeys(unseen, np.nan))


def _rows(run: Run, measured: _Measured, tree: Tree) -> pd.DataFrame:
    spread = len(measured.ranks) > 1 and tree["max_host_us"] > 0
    return _nulled(tree).assign(
        run=run.name,
        profiler=run.info.tools[0],
        node=tree.index,
        parent=or_null(tree["parent"].to_numpy()),
        calls=tree["calls"].where(tree["calls"] > 0),
        max_host_us=tree["max_host_us"].where(np.broadcast_to(spread, len(tree))),
        max_rank=tree["max_rank"].where(np.broadcast_to(spread, len(tree))),
        ranks=",".join(spans(measured.ranks)),
        steps=measured.steps or None,
        cut=measured.is_cut,
    )
