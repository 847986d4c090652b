"""The graph: pieces of work, each with its own time, and what each must wait for."""

import heapq
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rankscope._pipeline.store.schema import NONE, Array

PART_OF = {
    "compute": "compute",
    "wait": "wait",
    "transfer": "transfer",
    "copy": "copy",
    "input": "input",
    "garbage_collection": "host",
    "checkpoint": "host",
    "host": "host",
}
"""Each activity of a node, and the part of a step that it belongs to."""

HOST_LANE, LINK_LANE, NO_LANE = "host", "link", ""

_DEFAULTS: dict[str, Any] = {
    "rank": NONE,
    "step": NONE,
    "lane": NO_LANE,
    "activity": "wait",
    "name": "",
    "site": "",
    "start_ns": 0,
    "end_ns": 0,
    "own_ns": 0.0,
    "earliest_ns": -np.inf,
    "on_device": False,
    "recording": 0.0,
    "collective": NONE,
    "paced": False,
}
EDGE = np.dtype([("source", np.int64), ("target", np.int64), ("lag_ns", float), ("remote", bool)])
"""The target starts no sooner than `lag_ns` after the source ends. `remote` marks a collective's
dependence on other ranks."""


def make_nodes(count: int, **columns: Any) -> pd.DataFrame:
    """Nodes have these columns:

    - `rank`, `step`, and `lane`, whose nodes run one at a time: the host, a stream or the link;
    - `activity` (a key of `PART_OF`), `name`, and `site`, which tells stretches of Python apart;
    - `start_ns` and `end_ns` as measured. The replay does not read them;
    - `own_ns`, the time that it takes once nothing holds it up;
    - `earliest_ns`, for the nodes that begin the graph;
    - `recording`, the profiler's work in it, counted in records;
    - `collective`, its row in the run's table;
    - `paced`, if it waits for loader workers, which do not speed up with the rest.
    """
    return pd.DataFrame(_DEFAULTS | columns, index=pd.RangeIndex(count))


def make_edges(source: Array, target: Array, lag_ns: Any = 0.0, remote: bool = False) -> Array:
    edges = np.empty(len(source), EDGE)
    edges["source"], edges["target"] = source, target
    edges["lag_ns"], edges["remote"] = lag_ns, remote
    return edges


@dataclass(frozen=True)
class Graph:
    nodes: pd.DataFrame
    edges: Array
    """Every edge into a node comes before any out of it."""
    bounds: pd.DataFrame
    """For each `rank`: the `start_ns` of its first step, the `measured_ns` of all its steps, and
    `shift_ns`, which added to a time of the graph gives that of the run's common clock."""
    last_nodes: Array
    """For each row of `bounds`, the node that ends its last step."""
    steps: list[int]
    derived: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)
    """See `simulation.once_per_scenario`."""

    def where(self, column: str, *values: object) -> Array:
        return self.nodes[column].isin(values).to_numpy()

    @cached_property
    def is_own_work(self) -> Array:
        return ~self.where("activity", "wait", "transfer")

    @cached_property
    def lanes(self) -> Array:
        """A number for each rank's each lane, and 0 for the nodes outside any."""
        numbers = self.nodes.groupby(["rank", "lane"], observed=True).ngroup().to_numpy() + 1
        return np.where(self.where("lane", NO_LANE), 0, numbers)

    @cached_property
    def edge_lists(self) -> tuple[list[int], list[int]]:
        return self.edges["source"].tolist(), self.edges["target"].tolist()


def in_order(edges: Array, measured_end_ns: Array) -> Array:
    """Sorts edges for `Graph`. A wrongly matched collective can close a cycle: then the node
    that ended first goes ahead without the edges that it still lacks."""
    count = len(measured_end_ns)
    edges = edges[np.argsort(edges["source"], kind="stable")]
    first = np.searchsorted(edges["source"], np.arange(count + 1)).tolist()
    targets = edges["target"].tolist()
    lacking = np.bincount(edges["target"], minlength=count).tolist()
    ready = [node for node, number in enumerate(lacking) if not number]
    order: list[int] = []
    stuck: list[tuple[int, int]] = []
    while len(order) < count:
        while not ready:
            if not stuck:
                stuck = [(int(measured_end_ns[n]), n) for n in range(count) if lacking[n] > 0]
                heapq.heapify(stuck)
            if lacking[node := heapq.heappop(stuck)[1]] > 0:
                lacking[node] = 0
                ready.append(node)
        order.append(node := ready.pop())
        for target in targets[first[node] : first[node + 1]]:
            lacking[target] -= 1
            if not lacking[target]:
                ready.append(target)
    place = np.empty(count, np.int64)
    place[order] = np.arange(count)
    edges = edges[place[edges["source"]] < place[edges["target"]]]
    return np.asarray(edges[np.argsort(place[edges["target"]], kind="stable")])
