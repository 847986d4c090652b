"""Splits measured steps into own work and overhead, and carries both to another size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from rankscope._analysis.scaling.forecast import growth
from rankscope._analysis.scaling.forecast.growth import Shape
from rankscope._analysis.scaling.forecast.jobs import Job
from rankscope._pipeline.store.schema import Sweep

USUAL_DELAY_US = 24_000
"""What a doubling adds to the overhead beyond a bare all-reduce's growth, through latency and the
slowest rank. benchmarks/published_timings.py fits it."""
_MOST_DELAY = 0.3
"""That delay, at most, as a share of the overhead."""
_OTHER_LOAD = 0.5
"""Loads that are this many doublings apart tell work from overhead."""
_GRADIENT_BYTES = 32 << 20
_LEAST_SHARE_FOR_A_TREND = 0.03


class Point(NamedTuple):
    job: Job
    step_us: float
    comm_us: float | None = None


class Parts(NamedTuple):
    work_us: float
    overhead_us: float

    @property
    def step_us(self) -> float:
        return self.work_us + self.overhead_us


@dataclass(frozen=True)
class Split:
    start: Point
    """The measured size from which others are predicted."""
    others: Sequence[Point]
    sweeps: Sequence[Sweep] = ()
    in_each_pass: bool = False
    """Whether collectives are known to repeat for each micro-batch."""
    delay_us: float = USUAL_DELAY_US

    def at(self, job: Job) -> Parts:
        # The usual exponent depends a little on the split, and the split on it.
        usual = self._usual_exponent(self._work_per_load_us(0), job)
        per_load_us = self._work_per_load_us(usual)
        grown = self._growth(job, self._own_exponent(per_load_us, usual))
        return Parts(per_load_us * job.load, _overhead_us(self.start, per_load_us) * grown)

    def slowed(self, factor: float) -> "Split":
        """Return the split if the measurement from which it starts were that much longer."""
        return replace(self, start=self.start._replace(step_us=self.start.step_us * factor))

    def _growth(self, job: Job, exponent: float) -> float:
        """Return its overhead against the start's: an all-reduce's, times a power of the size."""
        start = self.start.job
        if not is_alike(job, start):
            return 0.0
        before, after = (Shape(one.ring, one.shape.nodes) for one in (start, job))
        ops, sizes = np.array(["all_reduce"]), np.array([_GRADIENT_BYTES])
        (transfer,) = growth.transfer_growth(
            growth.NCCL, ops, sizes, np.zeros(1), before, after, sweeps=self.sweeps
        )
        passes = job.work / job.replicas / (start.work / start.replicas) if self.in_each_pass else 1
        return float(transfer * passes * (job.shape.ranks / start.shape.ranks) ** exponent)

    def _usual_exponent(self, per_load_us: float, job: Job) -> float:
        """Return the power of the size that adds the usual delay for each doubling."""
        share = min(self.delay_us / max(_overhead_us(self.start, per_load_us), 1), _MOST_DELAY)
        doublings = max(math.log2(job.shape.ranks / self.start.job.shape.ranks), 1)
        return math.log2(1 + share * doublings) / doublings

    def _work_per_load_us(self, exponent: float) -> float:
        """Solve for the own work with each other size on the same network, and take the median.

        A size without that network shows the work itself. Only sizes with another load can show
        more than that: what each pass sends, which is shared out like work.
        """
        start = self.start
        alike = [point for point in self.others if is_alike(point.job, start.job)]
        loaded = [p for p in alike if abs(math.log2(p.job.load / start.job.load)) > _OTHER_LOAD]
        most_us = min(point.step_us / point.job.load for point in (start, *self.others))
        if start.comm_us is not None:
            most_us = min(most_us, (start.step_us - start.comm_us) / start.job.load)
        least_us = most_us if len(alike) < len(self.others) else 0
        if loaded:
            most_us = min(point.step_us / point.job.load for point in (start, *alike))
        solved_us = [*self._solutions_us(loaded or alike, exponent)] or [most_us]
        return min(max(median(solved_us), least_us), most_us)

    def _solutions_us(self, points: list[Point], exponent: float) -> Iterator[float]:
        for job, step_us, _ in points:
            share = self._growth(job, exponent)
            if abs(load := job.load - share * self.start.job.load) > 1e-3 * job.load:
                yield (step_us - share * self.start.step_us) / load

    def _own_exponent(self, per_load_us: float, usual: float) -> float:
        """Leave the usual exponent only as far as both of the last two doublings ask."""
        chain = [self.start]
        for point in sorted(self.others, key=lambda point: point.job.shape, reverse=True):
            is_half = 2 * point.job.shape.ranks <= chain[-1].job.shape.ranks
            if is_half and is_alike(point.job, self.start.job) and len(chain) < 3:
                chain.append(point)
        levels = []
        for point in chain:
            overhead_us = _overhead_us(point, per_load_us)
            if len(chain) < 3 or overhead_us < _LEAST_SHARE_FOR_A_TREND * point.step_us:
                return usual
            beyond_law = overhead_us / self._growth(point.job, 0)
            levels.append((math.log(point.job.shape.ranks), math.log(beyond_law)))
        seen = [(a[1] - b[1]) / (a[0] - b[0]) for a, b in pairwise(levels)]
        return float(np.clip(median([usual, *seen]), -1, 1))


def _overhead_us(point: Point, per_load_us: float) -> float:
    return max(point.step_us - per_load_us * point.job.load, 0)


def is_alike(job: Job, other: Job) -> bool:
    """Tell whether the job has several replicas, and crosses nodes just if the other does."""
    return job.replicas > 1 and (job.shape.nodes > 1) == (other.shape.nodes > 1)
