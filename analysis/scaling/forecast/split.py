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

USUAL_EXPONENT = 0.14
"""Overhead outgrows a bare all-reduce by this power of the size, on published GPU timings: the
slowest rank gets slower, and compute hides less. benchmarks/published_timings.py fits it."""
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
    exponent: float = USUAL_EXPONENT

    def at(self, job: Job) -> Parts:
        per_load_us = self._work_per_load_us()
        overhead_us = self.start.step_us - per_load_us * self.start.job.load
        grown = self._growth(job, self._own_exponent(per_load_us))
        return Parts(per_load_us * job.load, overhead_us * grown)

    def slowed(self, factor: float) -> "Split":
        """Return the split if the measurement from which it starts were that much longer."""
        return replace(self, start=self.start._replace(step_us=self.start.step_us * factor))

    def _growth(self, job: Job, exponent: float) -> float:
        """Return its overhead against the start's. Within one node, a network's is absent."""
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

    def _work_per_load_us(self) -> float:
        """Solve for the own work with each other size in turn, and take the median."""
        start = self.start
        most_us = min(point.step_us / point.job.load for point in (start, *self.others))
        if start.comm_us is not None:
            most_us = min(most_us, (start.step_us - start.comm_us) / start.job.load)
        return min(max(median([*self._solutions_us()] or [most_us]), 0), most_us)

    def _solutions_us(self) -> Iterator[float]:
        for job, step_us, _ in self.others:
            share = self._growth(job, self.exponent)
            if abs(load := job.load - share * self.start.job.load) > 1e-3 * job.load:
                yield (step_us - share * self.start.step_us) / load

    def _own_exponent(self, per_load_us: float) -> float:
        """Leave the usual exponent only as far as both of the last two doublings ask."""
        chain = [self.start]
        for point in sorted(self.others, key=lambda point: point.job.shape, reverse=True):
            is_half = 2 * point.job.shape.ranks <= chain[-1].job.shape.ranks
            if is_half and is_alike(point.job, self.start.job) and len(chain) < 3:
                chain.append(point)
        levels = []
        for job, step_us, _ in chain:
            overhead_us = step_us - per_load_us * job.load
            if len(chain) < 3 or overhead_us < _LEAST_SHARE_FOR_A_TREND * step_us:
                return self.exponent
            levels.append((math.log(job.shape.ranks), math.log(overhead_us / self._growth(job, 0))))
        seen = [(a[1] - b[1]) / (a[0] - b[0]) for a, b in pairwise(levels)]
        return float(np.clip(median([self.exponent, *seen]), -1, 1))


def is_alike(job: Job, other: Job) -> bool:
    """Tell whether the job has several replicas, and crosses nodes just if the other does."""
    return job.replicas > 1 and (job.shape.nodes > 1) == (other.shape.nodes > 1)
