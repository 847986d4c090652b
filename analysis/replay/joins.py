"""Joins the ranks' graphs at their collectives, sends and receives."""

import numpy as np
import pandas as pd

from rankscope._analysis.replay.graph import LINK_LANE, NO_LANE, make_edges, make_nodes
from rankscope._pipeline.store.schema import NONE, Array

OUTSIDE, OTHER_STAGES = "ranks outside the replay", "stages outside the replay"

# A collective that ends this much sooner than an earlier one did not queue behind it.
_OVERTAKING_NS = 2_000_000


def join(nodes: pd.DataFrame, edges: Array, calls: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
    """Split each call into an arrival, the others' arrivals, and a transfer that follows both.

    `calls` has, for all ranks, the columns of `Collectives.calls`, `node` (or `NONE`),
    `is_message`, and `doubt_ns`, by how much another rank may seem to arrive after this has left.
    """
    inside = calls[calls["node"] != NONE].sort_values(["collective", "island", "arrival_ns"])
    outside_ns = calls[calls["node"] == NONE].groupby(["collective", "island"])["arrival_ns"].max()
    transfers, arrived = inside["node"].to_numpy(), inside["arrival_ns"].to_numpy()
    count, rows = len(inside), np.arange(len(inside))
    left_ns = nodes["end_ns"].to_numpy()[transfers] + inside["doubt_ns"].to_numpy()

    # A rank depends on those that arrived before it left: on all in an all-reduce, but the root
    # of a broadcast, or a send that is buffered, may leave first.
    keys = pd.MultiIndex.from_frame(inside[["collective", "island"]])
    is_first = ~keys.duplicated()
    firsts = np.flatnonzero(is_first)
    awaited = rows.copy()
    for first, after in zip(firsts, [*firsts[1:], count], strict=False):
        seen = np.searchsorted(arrived[first:after], left_ns[first:after], "right")
        awaited[first:after] = np.maximum(rows[first:after], first + seen - 1)
    # As integers: a float cannot hold the nanoseconds of an epoch.
    others_ns = outside_ns.reindex(keys, fill_value=np.iinfo(np.int64).min).to_numpy()
    ready_ns = np.where(
        others_ns <= left_ns, np.maximum(others_ns, arrived[awaited]), arrived[awaited]
    )

    # Between clocks that cannot be compared, a message's wait is known but not its cause.
    apart_ns = inside["early_ns"].where(~inside["comparable"], 0).to_numpy()
    ready_ns = np.maximum(ready_ns, arrived + apart_ns)

    own = nodes.iloc[transfers]
    shared = {name: own[name].to_numpy() for name in ("rank", "step", "name", "on_device")}
    arrival = make_nodes(count, **shared, start_ns=arrived, end_ns=arrived)
    held = make_nodes(
        count,
        **shared | {"name": np.where(inside["is_message"], OTHER_STAGES, OUTSIDE)},
        start_ns=arrived[awaited],
        end_ns=ready_ns,
        own_ns=(ready_ns - arrived[awaited]).astype(float),
        collective=inside["collective"].to_numpy(),
    )
    arrivals, gathered, holds = (len(nodes) + count * at + rows for at in range(3))
    redirected = np.arange(len(nodes))
    redirected[transfers] = arrivals
    edges = edges.copy()
    edges["target"] = redirected[edges["target"]]

    nodes = nodes.copy()
    # Of one of gloo's messages, only the time for which it blocked the program counts.
    ends_ns = own["end_ns"].to_numpy()
    since_ns = np.maximum(ready_ns, ends_ns - own["own_ns"].to_numpy().astype(np.int64))
    since_ns = np.where(own["on_device"], ready_ns, since_ns)
    nodes.loc[transfers, "start_ns"] = since_ns
    nodes.loc[transfers, "own_ns"] = (ends_ns - since_ns).clip(min=0).astype(float)
    added = [
        make_edges(arrivals, gathered),
        make_edges(gathered[~is_first] - 1, gathered[~is_first]),
        make_edges(gathered[awaited], holds),
        make_edges(holds, transfers, remote=True),
        make_edges(arrivals, transfers),
        *_share_links(nodes),
    ]
    joined = pd.concat([nodes, arrival, arrival, held], ignore_index=True) if count else nodes
    return joined, np.concatenate([edges, *added])


def _share_links(nodes: pd.DataFrame) -> list[Array]:
    """Queue the collectives that a host runs at once, and return the edges of the queue."""
    # They share its link and each seems slower for it, so each gets its share of time in `nodes`.
    edges = []
    on_host = nodes[(nodes["activity"] == "transfer") & ~nodes["on_device"]]
    for _, own in on_host.sort_values(["start_ns", "end_ns"]).groupby("rank"):
        starts = own["start_ns"].to_numpy()
        ends = np.maximum(own["end_ns"].to_numpy(), starts)
        overtakes = ends < np.maximum.accumulate(ends) - _OVERTAKING_NS
        queue, starts, ends = own.index[~overtakes].to_numpy(), starts[~overtakes], ends[~overtakes]
        times = np.unique(np.append(starts, ends))
        active = np.searchsorted(starts, times[:-1], "right") - np.searchsorted(
            np.sort(ends), times[:-1], "right"
        )
        served = np.append(0, np.cumsum(np.diff(times) / active.clip(min=1)))
        work_ns = served[np.searchsorted(times, ends)] - served[np.searchsorted(times, starts)]
        nodes.loc[queue, "own_ns"] = work_ns
        nodes.loc[own.index, "lane"] = np.where(overtakes, NO_LANE, LINK_LANE)
        edges.append(make_edges(queue[:-1], queue[1:], remote=True))
    return edges
