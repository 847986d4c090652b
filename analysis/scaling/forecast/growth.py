"""How a collective grows from one size of job to another: by a law, or as nccl-tests measured."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from rankscope._analysis.core.groups import grouped
from rankscope._pipeline.store.schema import Array, Sweep

_GATHERS = ("all_gather", "gather")
_ROOTED = ("broadcast", "reduce")
_ALWAYS_RINGS = ("all_gather", "reduce_scatter")
_OUTLIER = 1.1
"""A measurement that is this many times slower than one on more nodes met other traffic."""


class Shape(NamedTuple):
    ranks: int
    nodes: int


def doublings(start: Shape, target: Shape) -> float:
    return abs(math.log2(target.ranks / start.ranks))


def nearest(shapes: Iterable[Shape], target: Shape) -> Shape | None:
    """Find the nearest shape on the same side of the node boundary."""
    alike = [shape for shape in shapes if (shape.nodes > 1) == (target.nodes > 1)]
    return min(alike, key=lambda shape: (doublings(shape, target), -shape.ranks), default=None)


@dataclass(frozen=True)
class Algorithm:
    """How a library carries out a collective (Thakur, Rabenseifner and Gropp, 2005)."""

    is_ring: bool
    """Whether latency grows with the ranks, and not with their logarithm as in a tree."""
    pipelines_broadcast: bool
    """Whether the root sends one copy in all, and not one for each level of a tree."""
    loss_per_doubling: float = 0.0
    """The time that each doubling of the nodes adds, as a share of the time on one node."""
    by_node: bool = False
    """Whether each node reduces its own share first, so that only nodes count on the network.
    Traffic then grows the most, so this serves as the worst case."""


GLOO = Algorithm(is_ring=True, pipelines_broadcast=False)
MPI = Algorithm(is_ring=False, pipelines_broadcast=True)
NCCL = Algorithm(is_ring=False, pipelines_broadcast=True, loss_per_doubling=0.05)
"""The loss is fitted to all-reduces of 32 MiB on 2 to 32 of ABCI's V100 and A100 nodes."""


def transfer_growth(
    algorithm: Algorithm,
    ops: Array,
    sizes: Array,
    latency_share: Array,
    start: Shape,
    target: Shape,
    batch_ratio: float = 1.0,
    sweeps: Sequence[Sweep] = (),
) -> Array:
    """Return the factor on the time of each collective, whose bytes are `sizes`.

    `batch_ratio` is that of one rank's batch. Gradients and parameters keep their size. Where
    nothing is scattered, the model is not sharded, and what is gathered is each rank's results.
    """
    payload = np.where(ops == "all_to_all", batch_ratio, 1.0)
    if "reduce_scatter" not in ops:
        payload[np.isin(ops, _GATHERS)] = batch_ratio * target.ranks / start.ranks
    growth = latency_share * _latency_growth(algorithm, ops, start, target)
    growth += (1 - latency_share) * payload * _traffic_growth(algorithm, ops, start, target)
    for op in {sweep.op for sweep in sweeps}:
        own = (ops == op) & (sizes > 0)
        before = swept_us(sweeps, op, sizes[own], start)
        after = swept_us(sweeps, op, sizes[own] * payload[own], target)
        if before is not None and after is not None:
            growth[own] = after / before
    return growth


def _latency_growth(algorithm: Algorithm, ops: Array, start: Shape, target: Shape) -> Array:
    ring = (target.ranks - 1) / (start.ranks - 1)
    tree = math.log2(target.ranks) / math.log2(start.ranks)
    return np.where(algorithm.is_ring | np.isin(ops, _ALWAYS_RINGS), ring, tree)


def _traffic_growth(algorithm: Algorithm, ops: Array, start: Shape, target: Shape) -> Array:
    """Return the growth of the time that the same bytes take, apart from latency."""
    across = algorithm.by_node and start.nodes > 1
    before, after = (shape.nodes if across else shape.ranks for shape in (start, target))
    levels = math.ceil(math.log2(after)) / math.ceil(math.log2(before))
    rooted = min(levels, 1) if algorithm.pipelines_broadcast else levels
    growth = np.where(np.isin(ops, _ROOTED), rooted, (1 - 1 / after) / (1 - 1 / before))
    losses = [1 + algorithm.loss_per_doubling * math.log2(one.nodes) for one in (start, target)]
    return growth * losses[1] / losses[0]


def swept_us(sweeps: Sequence[Sweep], op: str, sizes: Array, shape: Shape) -> Array | None:
    """Return the time of messages of `sizes` bytes, if sweeps on its side of one node tell it."""
    alike = [one for one in sweeps if one.op == op and (one.nodes > 1) == (shape.nodes > 1)]
    if shape.nodes > 1 and alike:
        full = min((one.ranks / one.nodes for one in alike), key=_far_from(shape))
        alike = [one for one in alike if one.ranks / one.nodes == full]
        shape = Shape(round(full * shape.nodes), shape.nodes)
    if not alike:
        return None
    found, latencies = {}, {}
    for at, repeats in grouped(alike, lambda one: Shape(one.ranks, one.nodes)).items():
        found[at] = np.median([_along_sizes(one, sizes) for one in repeats], axis=0)
        latencies[at] = min(min(one.times_us) for one in repeats)
    return np.array(
        [
            _along_shapes(op, {at: times[row] for at, times in found.items()}, latencies, shape)
            for row in range(len(sizes))
        ]
    )


def _far_from(shape: Shape) -> Callable[[float], float]:
    return lambda per_node: abs(math.log(per_node * shape.nodes / shape.ranks))


def _along_sizes(sweep: Sweep, sizes: Array) -> Array:
    """Interpolate a sweep. Past its largest message, the rate stays that message's."""
    within: Array = np.interp(sizes, sweep.sizes, sweep.times_us)
    return within * np.maximum(sizes / sweep.sizes[-1], 1)


def _along_shapes(
    op: str, times_us: dict[Shape, float], latencies_us: dict[Shape, float], target: Shape
) -> float:
    """Interpolate between sizes of job. Beyond them, take the mean of the law and their trend."""
    kept = [
        at
        for at in sorted(times_us)
        if all(times_us[at] < _OUTLIER * times_us[other] for other in times_us if other > at)
    ]
    levels, times = np.log2([at.ranks for at in kept]), [times_us[at] for at in kept]
    level = math.log2(target.ranks)
    if levels[0] <= level <= levels[-1]:
        return float(np.interp(level, levels, times))
    last = kept[0 if level < levels[0] else -1]
    share = np.array([min(latencies_us[last] / times_us[last], 1)])
    by_law = times_us[last] * transfer_growth(NCCL, np.array([op]), share, share, last, target)[0]
    if level < levels[0] or len(kept) < 2:
        return float(by_law)
    slope = max(times[-1] - times[-2], 0) / (levels[-1] - levels[-2])
    return float(by_law + times[-1] + slope * (level - levels[-1])) / 2


@cache
def slowest_of(count: int) -> tuple[float, float]:
    """Return the mean and the deviation of the largest of `count` standard normal values."""
    from scipy.special import log_ndtr  # Slow to import, and most tables do without.

    edges = np.linspace(-8, 8, 3201)
    chance, middles = np.diff(np.exp(count * log_ndtr(edges))), (edges[1:] + edges[:-1]) / 2
    mean = float(chance @ middles)
    return mean, math.sqrt(chance @ (middles - mean) ** 2)
