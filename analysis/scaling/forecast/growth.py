"""How the terms of a step grow from one size of job to another."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from rankscope._pipeline.store.schema import Array

_GATHERS = ("all_gather", "gather")
_ROOTED = ("broadcast", "reduce")


class Shape(NamedTuple):
    ranks: int
    nodes: int


@dataclass(frozen=True)
class Algorithm:
    """How a library carries out a collective (Thakur, Rabenseifner and Gropp, 2005)."""

    by_node: bool
    """Whether each node reduces its own share first, so that only nodes count on the network."""
    is_ring: bool
    """Whether latency grows with the ranks, and not with their logarithm as in a tree."""
    pipelines_broadcast: bool
    """Whether the root sends one copy in all, and not one for each level of a tree."""


GLOO = Algorithm(by_node=False, is_ring=True, pipelines_broadcast=False)
MPI = Algorithm(by_node=False, is_ring=False, pipelines_broadcast=True)
NCCL = Algorithm(by_node=True, is_ring=False, pipelines_broadcast=True)
"""NCCL changes from rings to trees as a job grows."""


def latency_growth(algorithm: Algorithm, start: Shape, target: Shape) -> float:
    if algorithm.is_ring:
        return (target.ranks - 1) / (start.ranks - 1)
    return math.log2(target.ranks) / math.log2(start.ranks)


def traffic_growth(
    algorithm: Algorithm, ops: Array, start: Shape, target: Shape, batch_ratio: float
) -> Array:
    """Return the growth of each collective's bytes on the busiest link.

    `batch_ratio` is that of one rank's batch. Gradients and parameters keep their size. Where
    nothing is scattered, the model is not sharded, and what is gathered is each rank's results.
    """
    across = algorithm.by_node and start.nodes > 1
    before, after = (shape.nodes if across else shape.ranks for shape in (start, target))
    growth = np.full(len(ops), (1 - 1 / after) / (1 - 1 / before))
    levels = math.ceil(math.log2(after)) / math.ceil(math.log2(before))
    growth[np.isin(ops, _ROOTED)] = min(levels, 1) if algorithm.pipelines_broadcast else levels
    growth[ops == "all_to_all"] *= batch_ratio
    if "reduce_scatter" not in ops:
        growth[np.isin(ops, _GATHERS)] *= batch_ratio * target.ranks / start.ranks
    return growth


@cache
def slowest_of(count: int) -> tuple[float, float]:
    """Return the mean and the deviation of the largest of `count` standard normal values."""
    from scipy.special import log_ndtr  # Slow to import, and most tables do without.

    edges = np.linspace(-8, 8, 3201)
    chance, middles = np.diff(np.exp(count * log_ndtr(edges))), (edges[1:] + edges[:-1]) / 2
    mean = float(chance @ middles)
    return mean, math.sqrt(chance @ (middles - mean) ** 2)
