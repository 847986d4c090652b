"""The range in which four of five real steps lie around their forecast."""

import math
from typing import NamedTuple


class Doubt(NamedTuple):
    """The sources of error, each as the logarithm of the factor that it allows."""

    of_a_run: float
    """How runs of one size differ. The split into work and overhead may magnify that."""
    of_overhead: float
    """How the overhead's growth differs from the law, in one doubling."""
    of_a_miss: float
    """How much of the miss on the largest measured size recurs in one doubling."""
    upwards: float
    """How much farther the interval reaches above the forecast than below."""


ON_CLUSTERS = Doubt(0.014, 0.19, 0.22, 1.23)
"""Fitted to published GPU timings by benchmarks/published_timings.py."""
REPLAYED_ON_CPUS = Doubt(0.02, 0.03, 1.0, 1.4)
"""Our judgement, since a trace of gloo shows nearly all. benchmarks/forecast.py tries it."""

_WIDENING = 0.75
"""Errors add up faster than independent ones over the doublings, and slower than equal ones."""
_HIDDEN_SHARE = 0.03
"""Overhead that noise or compute may have hidden so far, for each doubling after the first."""


class Evidence(NamedTuple):
    """What decides how sure one forecast is."""

    doublings: float
    overhead_share: float
    magnified: float
    """The forecast's relative change, for a relative change of the step from which it starts."""
    miss: float
    """The logarithm of the model's error on a measured size."""
    margin: float
    """The relative margin of the step from which it starts."""


def factors(evidence: Evidence, doubt: Doubt) -> tuple[float, float]:
    """Return the interval's ends, against the forecast."""
    noise = math.hypot(doubt.of_a_run, evidence.margin) * max(evidence.magnified, 1)
    share = max(evidence.overhead_share, _HIDDEN_SHARE * (evidence.doublings - 1))
    growth = math.hypot(doubt.of_overhead * share, doubt.of_a_miss * evidence.miss)
    reach = math.hypot(noise, growth * evidence.doublings**_WIDENING)
    return math.exp(-reach), math.exp(doubt.upwards * reach)
