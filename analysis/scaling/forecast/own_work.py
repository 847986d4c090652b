"""How a rank's own work changes with the size of the job, on the host and on the device apart."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rankscope._analysis.scaling.forecast.growth import Shape

_TREND = 0.02
"""Under weak scaling, growth by less than this share of a step is taken for noise."""


class Work(NamedTuple):
    """Microseconds in a step, or factors on them."""

    host: float
    device: float


def factors(
    measured: Mapping[Shape, Work], start: Shape, target: Shape, is_strong: bool, step_us: float
) -> tuple[Work, Work]:
    """Return the likely factors from `start` to `target`, and the worst that the data allow."""
    others = [s for s in measured if s.ranks < start.ranks or (is_strong and s.ranks > start.ranks)]
    other = min(others, key=lambda shape: abs(math.log(shape.ranks / start.ranks)), default=None)
    if other is None:
        share = start.ranks / target.ranks if is_strong else 1.0
        return Work(1.0 if measured[start].device else share, share), Work(1.0, 1.0)
    sizes = (start.ranks, other.ranks, target.ranks)
    times = list(zip(measured[start], measured[other], strict=True))
    if is_strong:
        shared = Work(*(_by_amdahl(*sizes, *pair) for pair in times))
        return shared, shared
    host, device = (_by_trend(*sizes, *pair, _TREND * step_us) for pair in times)
    by_doubling, by_rank = Work(host[0], device[0]), Work(host[1], device[1])
    # The first peer, or the second node, most likely costs once.
    if other.ranks == 1 or (other.nodes > 1) != (start.nodes > 1):
        return Work(1.0, 1.0), by_doubling
    return by_doubling, by_rank


def _by_amdahl(start: int, other: int, target: int, start_us: float, other_us: float) -> float:
    """Fit a part that ranks share out and a part that each repeats, through both measurements."""
    if not start_us:
        return 1.0
    shared_us = np.clip((other_us - start_us) / (1 / other - 1 / start), 0, start_us * start)
    return float(1 + shared_us * (1 / target - 1 / start) / start_us)


def _by_trend(
    start: int, other: int, target: int, start_us: float, other_us: float, least_us: float
) -> tuple[float, float]:
    """Extend the growth of work: as much with each doubling, or at worst with each rank."""
    if target < start or start_us - other_us < least_us:
        return 1.0, 1.0
    grown = 1 - other_us / start_us
    likely = math.log(target / start) / math.log(start / other)
    return 1 + grown * likely, 1 + grown * (target - start) / (start - other)
