"""What can be changed in a replay. Changes are values, and several apply one after the other."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from rankscope._analysis.replay.balance import levelled
from rankscope._analysis.replay.graph import Graph
from rankscope._analysis.replay.joins import OUTSIDE
from rankscope._analysis.replay.simulation import Scenario, busiest_ns
from rankscope._pipeline.store.schema import NONE, Array

Ranks = Collection[int] | None
"""Some ranks, or None for all of them."""


@dataclass(frozen=True)
class Change:
    name: str
    apply: Callable[[Graph, Scenario], Scenario]
    alters_transfers: bool = False
    """Whether its gain is only a bound where transfers hold waiting for missing ranks."""


def scaled(name: str, select: Callable[[Graph], Array], factor: float | Array) -> Change:
    """Multiply the own time of the nodes for which `select` holds, by one factor or one each."""

    def apply(graph: Graph, scenario: Scenario) -> Scenario:
        return replace(scenario, own_ns=scenario.own_ns * np.where(select(graph), factor, 1))

    return Change(name, apply)


def without(activity: str, ranks: Ranks = None) -> Change:
    """Remove an activity, such as `garbage_collection`, `checkpoint` or `copy`."""
    return scaled(f"no_{activity}", lambda g: g.where("activity", activity) & _on(g, ranks), 0)


def input_hidden(ranks: Ranks = None) -> Change:
    return replace(without("input", ranks), name="input_hidden")


def kernels_faster(names: Collection[str], times: float) -> Change:
    """Speed up the named kernels, or without a device the named outermost operators."""
    return scaled(
        "kernels_faster",
        lambda graph: graph.where("name", *names) & graph.where("activity", "compute", "copy"),
        1 / times,
    )


def transfers_scaled(factors: float | Array) -> Change:
    """Multiply transfers by one factor, or by one for each row of the run's `collectives`."""
    # A ring has the pace of its slowest link, so mending one scales the collectives that cross it.

    def apply(graph: Graph, scenario: Scenario) -> Scenario:
        rows = graph.nodes["collective"].to_numpy()
        each = np.append(factors, 1)[rows] if isinstance(factors, np.ndarray) else factors
        by_node = np.where(graph.where("activity", "transfer"), each, 1)
        return replace(scenario, own_ns=scenario.own_ns * by_node)

    return Change("transfers_scaled", apply, alters_transfers=True)


def links_faster(times: float) -> Change:
    return replace(transfers_scaled(1 / times), name="links_faster")


def ideal_network() -> Change:
    """Let transfers take no time, while ranks still wait for one another."""
    return replace(transfers_scaled(0.0), name="ideal_network")


def perfect_overlap() -> Change:
    return overlapped(None)


def overlapped(rows: Collection[int] | None) -> Change:
    """Let nothing wait for some transfers, or any, though the link must carry them in the step."""

    def apply(graph: Graph, scenario: Scenario) -> Scenario:
        least_ns = max(scenario.least_ns, busiest_ns(graph, scenario.own_ns))
        hidden = graph.where("activity", "transfer")
        hidden = hidden if rows is None else hidden & graph.where("collective", *rows)
        return replace(scenario, own_ns=np.where(hidden, 0, scenario.own_ns), least_ns=least_ns)

    return Change("perfect_overlap", apply, alters_transfers=True)


def without_collectives(rows: Collection[int]) -> Change:
    """Let those rows of the run's `collectives` neither move data nor make ranks wait."""

    def apply(graph: Graph, scenario: Scenario) -> Scenario:
        dropped = graph.where("collective", *(row for row in rows if row != NONE))
        own_ns = np.where(dropped, 0, scenario.own_ns)
        return replace(scenario, own_ns=own_ns, alone=scenario.alone | dropped)

    return Change("no_collectives", apply, alters_transfers=True)


def no_straggler(ranks: Ranks = None) -> Change:
    """Let those ranks work no longer in each step than the middle one does."""

    def apply(graph: Graph, scenario: Scenario) -> Scenario:
        own_ns = np.where(_on(graph, ranks), levelled(graph, scenario), scenario.own_ns)
        return replace(scenario, own_ns=np.where(graph.where("name", OUTSIDE), 0, own_ns))

    return Change("no_straggler", apply)


def _on(graph: Graph, ranks: Ranks) -> Array:
    return np.ones(len(graph.nodes), bool) if ranks is None else graph.where("rank", *ranks)
