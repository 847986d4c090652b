"""Replays a graph: each node starts as soon as all that it depends on has ended."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import TypeVar

import numpy as np
import pandas as pd

from rankscope._analysis.replay.graph import PART_OF, Graph
from rankscope._pipeline.store.schema import NONE, Array

Result = TypeVar("Result")

_LATENCY = "launch latency"


@dataclass(frozen=True)
class Scenario:
    """All that a change can alter."""

    own_ns: Array
    """The own time of each node."""
    alone: Array
    """For each node, whether it is a transfer that no longer depends on other ranks."""
    least_ns: float = 0.0
    """A bound on the time of all the steps, whatever the dependencies."""

    @cached_property
    def fingerprint(self) -> tuple[bytes, float]:
        return hashlib.sha256(self.own_ns.tobytes() + self.alone.tobytes()).digest(), self.least_ns


def once_per_scenario(
    work: Callable[[Graph, Scenario], Result],
) -> Callable[[Graph, Scenario], Result]:
    """Cache a result, since tables and checks reach the same scenarios by many changes."""

    @wraps(work)
    def remembered(graph: Graph, scenario: Scenario) -> Result:
        key = (work.__name__, scenario.fingerprint)
        if key not in graph.derived:
            graph.derived[key] = work(graph, scenario)
        result: Result = graph.derived[key]
        return result

    return remembered


def as_measured(graph: Graph) -> Scenario:
    return Scenario(graph.nodes["own_ns"].to_numpy(), np.zeros(len(graph.nodes), bool))


def end_times(graph: Graph, scenario: Scenario) -> Array:
    edges, junctions, delays = graph.edges, graph.junctions, _delays(graph, scenario)
    follows, after_ns = junctions.follows, np.zeros(len(graph.nodes))
    after_ns[edges["target"][follows]] = delays[follows]
    after_ns = np.cumsum(after_ns)
    after_ns -= after_ns[junctions.nodes][
        junctions.numbers
    ]  # From its junction's start to its own.
    starts = graph.nodes["earliest_ns"].to_numpy()[junctions.nodes].tolist()
    lags = (after_ns[edges["source"]] + delays)[~follows].tolist()
    for source, target, delay in zip(junctions.sources, junctions.targets, lags, strict=True):
        if (start := starts[source] + delay) > starts[target]:
            starts[target] = start
    return np.asarray(np.array(starts)[junctions.numbers] + after_ns + scenario.own_ns)


def _delays(graph: Graph, scenario: Scenario) -> Array:
    """Return the time from the start of each edge's source to the earliest of its target."""
    edges = graph.edges
    is_cut = edges["remote"] & scenario.alone[edges["target"]]
    return np.where(is_cut, -np.inf, scenario.own_ns[edges["source"]] + edges["lag_ns"])


@once_per_scenario
def span_ns(graph: Graph, scenario: Scenario) -> float:
    """Return the time from the last rank's start of its first step to the last rank's end.

    A head start from before the window, such as a host's on its device, cannot be had in every
    step. So the steps also take as long as their busiest lane works.
    """
    last_ns = end_times(graph, scenario)[graph.last_nodes].max()
    return float(max(last_ns, busiest_ns(graph, scenario.own_ns), scenario.least_ns))


def busiest_ns(graph: Graph, own_ns: Array) -> float:
    return float(np.bincount(graph.lanes, own_ns)[1:].max(initial=0))


def critical_path(graph: Graph, scenario: Scenario) -> pd.DataFrame:
    """Find the chain of work that decides when the last step ends, as segments without gaps.

    Columns: `rank`, `step`, `lane`, `activity`, `part`, `name`, and `start_ns` and `end_ns` as
    replayed. Add the rank's `shift_ns` in `graph.bounds` for the run's common clock.
    """
    edges, ends = graph.edges, end_times(graph, scenario)
    starts = ends - scenario.own_ns
    offered = starts[edges["source"]] + _delays(graph, scenario)
    decisive = np.flatnonzero(offered >= starts[edges["target"]] - 0.01)
    cause = np.full(len(ends), NONE)
    cause[edges["target"][decisive]] = edges["source"][decisive]
    causes, path = cause.tolist(), [_last_node(graph, scenario, ends)]
    while causes[path[-1]] != NONE:
        path.append(causes[path[-1]])
    rows = np.array(path[::-1])

    work = graph.nodes.iloc[rows][["rank", "step", "lane", "activity", "name"]]
    work = work.astype(dict.fromkeys(("lane", "activity", "name"), object))
    work = work.assign(start_ns=starts[rows], end_ns=ends[rows])
    gaps = work.iloc[1:].assign(
        activity="host", name=_LATENCY, start_ns=ends[rows[:-1]], end_ns=starts[rows[1:]]
    )
    segments = pd.concat([work, gaps], ignore_index=True)
    segments["start_ns"] = segments["start_ns"].clip(lower=0)
    segments = segments[segments["end_ns"] - segments["start_ns"] > 0.01]
    segments = segments.assign(part=segments["activity"].map(PART_OF))
    return segments.sort_values("start_ns", ignore_index=True)


def _last_node(graph: Graph, scenario: Scenario, ends: Array) -> int:
    """Find the rank that ends last, but for transfers without a peer, in which it may only wait."""
    collectives = graph.nodes["collective"].where(graph.where("activity", "transfer"))
    is_lone = collectives.notna() & ~collectives.duplicated(keep=False)
    if is_lone.any() and len(graph.last_nodes) > 1:
        ends = end_times(graph, replace(scenario, own_ns=np.where(is_lone, 0, scenario.own_ns)))
    return int(graph.last_nodes[ends[graph.last_nodes].argmax()])
