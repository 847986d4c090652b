"""A tree of calls small enough to draw, from measured stacks or from callers and callees."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np

from rankscope._analysis.core.groups import grouped
from rankscope._pipeline.store.handover import Hotspots
from rankscope._pipeline.store.hotspots import in_cycles
from rankscope._pipeline.store.schema import NONE

MOST_FRAMES = 400
_LEAST_SHARE = 0.003
_ALL_OF_IT = 0.99


@dataclass(frozen=True)
class Frame:
    function: int
    parent: int
    """The position of an earlier frame, or `NONE`."""
    cost: float
    """Its cost with all that it called. The frames below it add up to no more."""
    is_estimate: bool


_Child = tuple[int, float, bool, list[int]]
"""A function, its cost, whether that is estimated, and what its own children are found by."""


def call_tree(hotspots: Hotspots) -> list[Frame]:
    """Return the costliest frames, or none where the profiler gives no cost of a call."""
    if len(hotspots.stacks["parent"]):
        return _from_stacks(hotspots)
    has_costs = len(hotspots.arcs["cost"]) and not np.isnan(hotspots.arcs["cost"]).any()
    return _from_arcs(hotspots) if has_costs else []


def _grown(
    roots: Iterable[_Child], below: Callable[[Frame, list[int]], Iterable[_Child]], total: float
) -> list[Frame]:
    frames: list[Frame] = []
    pending: list[tuple[float, int, _Child]] = []

    def offer(parent: int, children: Iterable[_Child], room: float) -> None:
        kept = [child for child in children if child[1] > _LEAST_SHARE * total]
        # Recursion, and the clock's own errors, can make the parts exceed the whole.
        scale = min(1.0, room / (sum(child[1] for child in kept) or 1))
        for function, cost, is_estimate, state in kept:
            child = (function, cost * scale, is_estimate or scale < _ALL_OF_IT, state)
            heappush(pending, (-cost * scale, parent, child))

    offer(NONE, roots, total)
    while pending and len(frames) < MOST_FRAMES:
        _, parent, (function, cost, is_estimate, state) = heappop(pending)
        frames.append(Frame(function, parent, cost, is_estimate))
        offer(len(frames) - 1, below(frames[-1], state), cost)
    return frames


def _from_stacks(hotspots: Hotspots) -> list[Frame]:
    parents, functions, costs = (
        hotspots.stacks[name].tolist() for name in ("parent", "function", "self_cost")
    )
    children = defaultdict(list)
    for node in reversed(range(len(parents))):
        children[parents[node]].append(node)
        if parents[node] != NONE:
            costs[parents[node]] += costs[node]

    def below(nodes: list[int]) -> list[_Child]:
        """Merge the nodes' children by function, since each thread and window brings a tree."""
        alike = grouped((c for node in nodes for c in children[node]), lambda c: functions[c])
        return [(f, sum(costs[node] for node in own), False, own) for f, own in alike.items()]

    roots = below([NONE])
    return _grown(roots, lambda _, nodes: below(nodes), sum(root[1] for root in roots))


def _from_arcs(hotspots: Hotspots) -> list[Frame]:
    """Build frames from arcs, taking a function's callers to cause the same mix of calls."""
    own, count = hotspots.functions["self_cost"], len(hotspots.functions["self_cost"])
    between = hotspots.arcs["caller"] != hotspots.arcs["callee"]
    callers, callees, costs = (hotspots.arcs[n][between] for n in ("caller", "callee", "cost"))
    called, calling = (np.bincount(ends, costs, count) for ends in (callees, callers))
    stated = hotspots.functions["inclusive_cost"]
    inclusive = np.where(np.isnan(stated), np.minimum(called, own + calling), stated)
    is_cyclic = in_cycles(count, callers, callees)
    order = np.argsort(callers, kind="stable")
    firsts = np.searchsorted(callers[order], np.arange(count + 1))

    def below(frame: Frame, path: list[int]) -> list[_Child]:
        share = min(1.0, frame.cost / (inclusive[frame.function] or frame.cost))
        arcs = order[firsts[frame.function] : firsts[frame.function + 1]]
        if frame.parent == NONE and is_cyclic[frame.function]:
            # A call that outlasts all the nested entries together was made by the outermost.
            outermost = arcs[costs[arcs] > called[frame.function]]
            arcs = outermost if len(outermost) else arcs
        is_estimate = frame.is_estimate or bool(share < _ALL_OF_IT)
        return [
            (callee, cost * share, is_estimate, [*path, callee])
            for callee, cost in zip(callees[arcs].tolist(), costs[arcs].tolist(), strict=True)
            if callee not in path
        ]

    # What no caller accounts for was running when the profile began. In a cycle, as with Python's
    # `exec` and the imports under it, the calls that do have a caller lie within that.
    total = float(own.sum())
    uncalled = inclusive - called
    calls_seen = np.bincount(hotspots.arcs["callee"], hotspots.arcs["calls"], count)
    has_other_calls = hotspots.functions["calls"] > calls_seen
    is_root = (uncalled > _LEAST_SHARE * total) | (is_cyclic & has_other_calls)
    at_top = np.where(is_cyclic, inclusive, uncalled)
    roots = [(f, float(at_top[f]), False, [f]) for f in np.flatnonzero(is_root).tolist()]
    return _grown(roots, below, total)
