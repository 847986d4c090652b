"""Each process group: its role, its ranks and nodes, and what its traffic costs a step."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.core.intervals import NEVER, Intervals, cover, during, span_of
from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.groups import ProcessGroup, kinds_of_traffic
from rankscope._analysis.model.layout import layout_of
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.step_parts import split, step_parts
from rankscope._analysis.tables.definition import run_table
from rankscope._base.wording import spans
from rankscope._pipeline.store.schema import DEVICE_WORK, Kind, Role

SCHEMA = {
    **dict.fromkeys(("group", "role", "members"), TEXT),
    **dict.fromkeys(("size", "nodes"), "Int64"),
    **dict.fromkeys(("collectives", "bytes", "exposed_us", "exposed_share"), "float64"),
    "basis": TEXT,
}

ROLES: tuple[Role, ...] = ("tensor", "context", "expert", "shard", "data", "unknown", "pipeline")
"""Time in several groups at once goes to the first. Receives are posted long before they block."""


def _in_need_of_a_scan(run: Run) -> list[Rank]:
    """A rank with steps and a single kind of traffic has its answer in the parts of its steps."""
    kinds = kinds_of_traffic(run)
    with_steps = [rank for rank in run.traced if rank.has_steps]
    return [rank for rank in with_steps or run.traced if kinds[rank.number] > rank.has_steps]


@scan(_in_need_of_a_scan)
def _without_compute(trace: RankTrace) -> tuple[Intervals, int] | None:
    """Return when the rank communicates and does not compute, and its whole time."""
    if trace.rank.has_steps:
        starts, ends, parts = split(trace, NEVER)
        return parts["transfer_us"], int((ends - starts).sum())
    if not len(work := trace.events.load(DEVICE_WORK)):
        return None
    on_the_host = during(trace.events.load([Kind.COMM_SPAN])) & span_of(work)
    communicating = during(work, Kind.COMM_KERNEL) | on_the_host
    return communicating - during(work, Kind.KERNEL), span_of(work).length


def _calls_by_group(run: Run) -> dict[int, dict[int, Intervals]]:
    """For each rank, when it is in each group, in the order of `ROLES`."""
    groups, calls = run.layout.groups, run.collectives.calls
    places = {row: at for at, group in enumerate(groups) for row in group.collectives}
    starts, ends = calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy()
    by_both: dict[Any, Any] = calls.groupby(["rank", calls["collective"].map(places)]).indices
    found: dict[int, dict[int, Intervals]] = defaultdict(dict)
    for rank, at in sorted(by_both, key=lambda key: ROLES.index(groups[int(key[1])].role)):
        rows = by_both[rank, at]
        found[int(rank)][int(at)] = cover(starts[rows], ends[rows])
    return found


@per_run(layout_of, step_parts, _without_compute)
def exposure(run: Run) -> dict[int, tuple[float, float]]:
    """Return a member's mean exposed and whole time in a step, by the group's place."""
    means, scanned = run.steps.parts.groupby("rank").mean(), _without_compute(run)
    times_us: dict[int, list[Any]] = defaultdict(list)
    for rank, in_groups in _calls_by_group(run).items():
        if found := scanned.get(rank):
            (left, whole_ns), steps = found, max(len(run.rank(rank).marks["step"]), 1)
            for at, inside in in_groups.items():
                times_us[at].append(np.array([(left & inside).length, whole_ns]) / 1000 / steps)
                left -= inside
        elif rank in means.index:
            (at,), step = in_groups, means.loc[rank]
            times_us[at].append((step["wait_us"] + step["transfer_us"], step["step_us"]))
    return {at: tuple(np.mean(pairs, axis=0)) for at, pairs in times_us.items()}


@run_table(SCHEMA, exposure)
def groups(run: Run) -> Rows:
    layout = run.layout
    stages = {frozenset(chain): ",".join(map(str, chain)) for chain in layout.pipelines}
    for at, group in sorted(enumerate(layout.groups), key=lambda pair: _order(pair[1])):
        exposed_us, whole_us = exposure(run).get(at, (np.nan, np.nan))
        in_order = stages.get(group.members) if group.role == "pipeline" else None
        yield {
            "group": group.name,
            "role": group.role,
            "members": in_order or ",".join(spans(group.members)),
            "size": group.size,
            "nodes": group.nodes,
            **_traffic(run.collectives.table.loc[list(group.collectives)]),
            "exposed_us": exposed_us,
            "exposed_share": exposed_us / whole_us if whole_us else None,
            "basis": group.basis,
        }


def _order(group: ProcessGroup) -> tuple[bool, int, int]:
    return group.role == "unknown", ROLES.index(group.role), min(group.members)


def _traffic(rows: pd.DataFrame) -> dict[str, float | None]:
    if not len(rows):
        return {}
    steps, sizes = max(rows["step"].nunique(), 1), rows["bytes"][rows["op"] != "barrier"]
    is_known = sizes.notna().all()
    return {"collectives": len(rows) / steps, "bytes": sizes.sum() / steps if is_known else None}
