"""Predicts a configuration's step at another size, from the nearest measured one.

Step times alone tell how own work and overhead change. A replayed trace tells it better.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rankscope._analysis.core.unavailable import Unavailable
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.derived import RunFact
from rankscope._analysis.model.layout import layout_of
from rankscope._analysis.model.network import link_fits
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.series import Series, Size
from rankscope._analysis.replay.run_replay import replay_of
from rankscope._analysis.scaling.forecast import interval
from rankscope._analysis.scaling.forecast.anchor import Traces, traces_of
from rankscope._analysis.scaling.forecast.growth import Shape, doublings, nearest
from rankscope._analysis.scaling.forecast.jobs import Job, completed, job_of, planned, shape_of
from rankscope._analysis.scaling.forecast.obstacles import scaling_of
from rankscope._analysis.scaling.forecast.split import USUAL_DELAY_US, Point, Split, is_alike
from rankscope._base.wording import counted
from rankscope.errors import RankscopeError

_NUDGE = 1.01


@dataclass(frozen=True)
class Estimate:
    step_us: float
    low_us: float | None
    high_us: float | None
    source: Size
    job: Job
    evidence: interval.Evidence | None = None
    """None for a size that was measured."""


@dataclass(frozen=True)
class Forecaster:
    series: Series
    ranks_per_node: int
    basis: list[tuple[Job, Size]]
    """The measured sizes on which forecasts rest: those that are laid out like the largest."""
    obstacle: str | None
    """Why no size at all can be forecast, and what to run."""
    is_strong: bool = False
    batch: float | None = None
    """The samples in a step at sizes that were not run, if the user chose them."""
    traces: Traces | None = None
    in_each_pass: bool = False
    delay_us: float = USUAL_DELAY_US
    is_node_stated: bool = False
    """Whether the user gave `ranks_per_node`."""

    def shape(self, ranks: int) -> Shape:
        return Shape(ranks, math.ceil(ranks / self.ranks_per_node))

    def estimate(self, shape: Shape) -> Estimate | Unavailable:
        """Return the step at that size, or why there is none and what to run."""
        for size in reversed(self.series.sizes):
            if shape_of(size) == shape:
                return Estimate(size.step_us, *size.interval_us, size, job_of(self.series, size))
        if self.obstacle:
            return Unavailable(self.obstacle)
        job = planned([job for job, _ in self.basis], shape, self.is_strong, self.batch)
        return job if isinstance(job, Unavailable) else self.predicted(job, self.check_error or 0.0)

    @cached_property
    def check_error(self) -> float | None:
        """The share by which the largest measured size is missed when forecast from the others."""
        if self.obstacle:
            return None
        job, largest = self.basis[-1]
        others = [pair for pair in self.basis if pair[0].shape != job.shape]
        if len(others) < 2:
            return None
        traces = self.traces and self.traces.without(job.shape)
        found = replace(self, basis=others, traces=traces).predicted(job, 0.0)
        return None if isinstance(found, Unavailable) else found.step_us / largest.step_us - 1

    def predicted(self, job: Job, seen_error: float) -> Estimate | Unavailable:
        alike = {one.shape: (one, size) for one, size in self.basis if is_alike(one, job)}
        if (shape := nearest(alike, job.shape)) is None:
            return Unavailable(self._nothing_alike(job.shape))
        start, size = alike[shape]
        split = self._split(start, size)
        parts = split.at(job)
        evidence = interval.Evidence(
            max(doublings(shape, job.shape), abs(math.log2(job.load / start.load))),
            parts.overhead_us / parts.step_us,
            math.log(split.slowed(_NUDGE).at(job).step_us / parts.step_us, _NUDGE),
            abs(math.log1p(seen_error)),
            (size.margin_us or 0.0) / size.step_us,
        )
        likely_us, others_us, doubt = parts.step_us, [], interval.ON_CLUSTERS
        if self.traces and (replayed := self.traces.replayed(size, job.shape, self.is_strong)):
            likely_us, others_us = replayed.likely_us, replayed.others_us
            evidence = evidence._replace(magnified=1, miss=max(evidence.miss, replayed.miss))
            doubt = doubt if replayed.on_device else interval.REPLAYED_ON_CPUS
        low, high = interval.factors(evidence, doubt)
        low_us, high_us = min([low * likely_us, *others_us]), max([high * likely_us, *others_us])
        return Estimate(likely_us, low_us, high_us, size, job, evidence)

    def _split(self, start: Job, size: Size) -> Split:
        others = [_point(*pair) for pair in self.basis if pair[1] is not size]
        sweeps = size.runs[0].info.sweeps
        return Split(_point(start, size), others, sweeps, self.in_each_pass, self.delay_us)

    def _nothing_alike(self, shape: Shape) -> str:
        if shape.nodes == 1:
            return f"No run had several replicas on one node. Run it with --ranks {shape.ranks}."
        if self.series.sizes[-1].runs[0].info.timing:
            return "No timing crosses nodes, so the network is unknown. Time one run on 2 nodes."
        unknown = (
            "Nothing was measured across nodes, and a node is only known to hold "
            f"{counted(self.ranks_per_node, 'rank')}."
        )
        if failed := [run for run in self.series.failed if (run.nodes or 1) > 1]:
            return f"{unknown} The run on {failed[0].nodes} nodes failed: mend that, and resume."
        remedy = (
            "the network must be measured: run the campaign on the cluster with `--nodes 1,2,4`."
        )
        if self.is_node_stated:
            return f"{unknown} For more, {remedy}"
        return (
            f"{unknown} For one larger node, give the forecast its size, as in "
            f"`--ranks-per-node 8`. For several, {remedy}"
        )


def _point(job: Job, size: Size) -> Point:
    stated = [run.info.timing.comm_us for run in size.runs if run.info.timing]
    known = [comm_us for comm_us in stated if comm_us is not None]
    is_known = known and len(known) == len(stated)
    return Point(job, size.step_us, sum(known) / len(known) if is_known else None)


FORECAST_NEEDS: tuple[RunFact[Any], ...] = (replay_of, layout_of, link_fits)


def forecast_runs(campaign: Campaign) -> list[Run]:
    """Return the runs whose traces a forecast may use."""
    several = (series for series in campaign.series if len(series.sizes) > 1)
    runs = (run for series in several for size in series.sizes for run in size.all_runs)
    return [run for run in runs if not run.info.timing]


def forecaster(
    series: Series, ranks_per_node: int | None = None, batch: float | None = None
) -> Forecaster:
    series = completed(series, ranks_per_node) if ranks_per_node else series
    ranks, nodes = shape_of(series.sizes[-1])
    gpus = series.sizes[-1].runs[0].info.gpus or 0
    usual = math.ceil(ranks / nodes) if nodes > 1 else max(ranks, gpus)
    if ranks_per_node not in (None, usual) and (nodes > 1 or ranks > (ranks_per_node or 0)):
        raise RankscopeError(
            f"the runs had {counted(usual, 'rank')} on a node, and another number shares the "
            f"node differently. Measure it with --ranks-per-node {ranks_per_node}."
        )
    per_node = ranks_per_node or usual
    has_several = len({size.ranks for size in series.sizes}) > 1
    jobs = [(job_of(series, size), size) for size in series.sizes if has_several]
    basis = [(job, size) for job, size in jobs if _is_laid_out_as(job, jobs[-1][0])]
    if isinstance(scaling := scaling_of(series, basis, batch), Unavailable):
        return Forecaster(series, per_node, basis, scaling.reason)
    sizes, (is_strong, in_each_pass) = [size for _, size in basis], scaling
    can_replay = series.mode in ("weak", "strong") and not (batch or in_each_pass)
    traces = traces_of(sizes) if can_replay and basis[-1][0].degrees.sharing == 1 else None
    model = Forecaster(series, per_node, basis, None, is_strong, batch, traces, in_each_pass)
    return replace(model, is_node_stated=ranks_per_node is not None)


def _is_laid_out_as(job: Job, largest: Job) -> bool:
    """Tell whether it has the same degrees and, if it has several nodes, fills them as full."""
    fillings = (math.ceil(one.shape.ranks / one.shape.nodes) for one in (job, largest))
    return job.degrees == largest.degrees and (job.shape.nodes == 1 or len({*fillings}) == 1)
