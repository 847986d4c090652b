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
    "peers": 0,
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
# `remote` marks a collective's dependence on other ranks.
EDGE = np.dtype([("source", np.int64), ("target", np.int64), ("lag_ns", float), ("remote", bool)])
"""An edge: the target starts no sooner than `lag_ns` after the source ends."""


def make_nodes(count: int, **columns: Any) -> pd.DataFrame:
    """Make nodes, with defaults for those of these columns that are not given.

    - `rank`, `step`, and `lane`, whose nodes run one at a time: the host, a stream or the link;
    - `peers`, a number that is the same for ranks that do the same work;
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
    """The edges, with every edge into a node before any out of it."""
    # Adding `shift_ns` to a time of the graph gives that of the run's common clock.
    bounds: pd.DataFrame
    """The `rank`, first `start_ns`, `measured_ns` and `shift_ns` of each rank's steps."""
    last_nodes: Array
    """For each row of `bounds`, the node that ends its last step."""
    steps: list[int]
    derived: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)
    """Results that several analyses need, such as those of `simulation.once_per_scenario`."""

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
    def junctions(self) -> "Junctions":
        return junctions_of(self.edges, np.isfinite(self.nodes["earliest_ns"].to_numpy()))


@dataclass(frozen=True)
class Junctions:
    """The nodes that do more than follow the one before. Loops in Python visit just these."""

    follows: Array
    """For each edge, whether it is the only one into a node that is no junction."""
    nodes: Array
    """The junctions' rows among the nodes."""
    numbers: Array
    """For each node, the place in `nodes` of the last one at or before it."""
    sources: list[int]
    targets: list[int]
    """The `numbers` of the ends of the other edges."""


def junctions_of(edges: Array, is_pinned: Array) -> Junctions:
    """Find the junctions. A node that `is_pinned` to a time of its own is one."""
    sources, targets = edges["source"], edges["target"]
    is_alone = (np.bincount(targets, minlength=len(is_pinned)) == 1) & ~is_pinned
    follows = is_alone[targets] & (sources == targets - 1) & ~edges["remote"]
    is_junction = np.ones(len(is_pinned), bool)
    is_junction[targets[follows]] = False
    numbers = np.cumsum(is_junction) - 1
    ends = (numbers[end[~follows]].tolist() for end in (sources, targets))
    return Junctions(follows, np.flatnonzero(is_junction), numbers, *ends)


def in_order(edges: Array, measured_end_ns: Array) -> Array:
    """Sort edges so that every edge into a node comes before any out of it."""
    edges = edges[np.argsort(edges["source"], kind="stable")]
    found = junctions_of(edges, np.zeros(len(measured_end_ns), bool))
    place = _places(found, measured_end_ns[found.nodes])[found.numbers]
    edges = edges[found.follows | (place[edges["source"]] < place[edges["target"]])]
    return np.asarray(edges[np.lexsort((edges["target"], place[edges["target"]]))])


def _places(junctions: Junctions, measured_end_ns: Array) -> Array:
    """Number the junctions so that edges lead upward. Their sources are in ascending order.

    A wrongly matched collective can close a cycle. Then the junction that ended first goes ahead
    without the edges that it still lacks.
    """
    count, targets = len(measured_end_ns), junctions.targets
    first = np.searchsorted(junctions.sources, np.arange(count + 1)).tolist()
    lacking = np.bincount(np.array(targets, int), minlength=count).tolist()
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
    return place
