"""Predicts a configuration's step at another size, from the nearest measured one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rankscope._analysis.core.unavailable import Unavailable
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.derived import RunFact
from rankscope._analysis.model.layout import layout_of
from rankscope._analysis.model.network import link_fits
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.series import Series, Size
from rankscope._analysis.replay.run_replay import replay_of, why_not_sound
from rankscope._analysis.scaling.forecast import growth, own_work
from rankscope._analysis.scaling.forecast.anchor import (
    Anchor,
    anchor_of,
    replayed_repeats,
    sound_replays,
    work_of,
)
from rankscope._analysis.scaling.forecast.growth import Algorithm, Shape
from rankscope._analysis.scaling.forecast.obstacles import obstacle_of
from rankscope._analysis.scaling.forecast.own_work import Work
from rankscope._base.wording import counted
from rankscope.errors import RankscopeError

# What no run of this size can show: contention, switches, and how runs differ from day to day.
_DOUBT_OF_ANY_RUN = 0.02
_DOUBT_FOR_EACH_DOUBLING = 0.02
_DOUBT_OF_THE_CHANGE = 0.15


@dataclass(frozen=True)
class Estimate:
    step_us: float
    low_us: float | None
    high_us: float | None
    source: Size
    is_measured: bool = False


@dataclass(frozen=True)
class Forecaster:
    series: Series
    ranks_per_node: int
    anchors: dict[Shape, Anchor]
    work: dict[Shape, Work]
    obstacle: str | None
    """Why no size at all can be forecast, and what to run."""

    def shape(self, ranks: int) -> Shape:
        return Shape(ranks, math.ceil(ranks / self.ranks_per_node))

    def estimate(self, shape: Shape) -> Estimate | Unavailable:
        """Return the step at that size, or why there is none and what to run."""
        for size in self.series.sizes:
            if shape_of(size) == shape:
                return Estimate(size.step_us, *size.interval_us, size, is_measured=True)
        if self.obstacle:
            return Unavailable(self.obstacle)
        return self._predicted(shape, abs(self.check_error or 0.0))

    @cached_property
    def check_error(self) -> float | None:
        """The share by which the largest measured size is missed when forecast from the others."""
        *others, largest = self.series.sizes
        if self.obstacle or len(others) < 2:
            return None
        hidden = shape_of(largest)
        found = replace(
            self,
            series=replace(self.series, sizes=others),
            anchors={shape: one for shape, one in self.anchors.items() if shape != hidden},
            work={shape: one for shape, one in self.work.items() if shape != hidden},
        )._predicted(hidden, 0.0)
        return None if isinstance(found, Unavailable) else found.step_us / largest.step_us - 1

    def _predicted(self, shape: Shape, seen_error: float) -> Estimate | Unavailable:
        samples = self.series.sizes[0].samples
        if self.series.mode == "strong" and samples and samples < shape.ranks:
            return Unavailable(
                f"A step has {samples:,.0f} samples, too few for {shape.ranks:,} ranks to share."
            )
        sizes = {shape_of(size): size for size in self.series.sizes if size.ranks > 1}
        start, nearest = _nearest(self.anchors, shape), _nearest(sizes, shape)
        if start is None or nearest is None:
            return Unavailable(self._nothing_alike(shape))
        # A nearer size that was only timed still says how far off the model is there.
        size, correction = sizes[nearest], 1.0
        if nearest != start:
            correction = size.step_us / self._variants_us(start, nearest)[0]
        likely_us, *others_us = (correction * us for us in self._variants_us(start, shape))
        doubt = max(_DOUBT_FOR_EACH_DOUBLING, seen_error, abs(1 - 1 / correction))
        margin_us = math.hypot(
            (size.margin_us or 0.0) * likely_us / size.step_us,
            _DOUBT_OF_ANY_RUN * likely_us,
            doubt * _doublings(nearest, shape) * likely_us,
            _DOUBT_OF_THE_CHANGE * (likely_us - size.step_us),
        )
        # As a ratio, which keeps the lower end above zero.
        ratio = 1 + margin_us / likely_us
        low_us, high_us = min(likely_us, *others_us) / ratio, max(likely_us, *others_us) * ratio
        return Estimate(likely_us, low_us, high_us, size)

    def _variants_us(self, start: Shape, shape: Shape) -> list[float]:
        """Predict the likeliest step, and the steps under what else the measurements allow."""
        anchor, is_strong = self.anchors[start], self.series.mode == "strong"
        usual, batch = anchor.repeats[0].algorithm, start.ranks / shape.ranks if is_strong else 1.0
        likely, worst = own_work.factors(self.work, start, shape, is_strong, anchor.size.step_us)
        slower = growth.slowest_of(shape.ranks)[0] - growth.slowest_of(start.ranks)[0]

        def step_us(algorithm: Algorithm, network: Shape, own: Work, deviation_us: float) -> float:
            added = [one.added_us(algorithm, start, network, batch, own) for one in anchor.repeats]
            spread_us = deviation_us * (own.device if anchor.on_device else own.host)
            return anchor.size.step_us + float(np.mean(added)) + slower * spread_us

        least = start if anchor.holds_waiting else shape
        most_us = math.hypot(anchor.jitter_us, anchor.imbalance_us)
        return [
            step_us(usual, shape, likely, anchor.jitter_us),
            step_us(replace(usual, by_node=False), least, likely, 0),
            step_us(replace(usual, by_node=True), shape, worst, most_us),
        ]

    def _nothing_alike(self, shape: Shape) -> str:
        if shape.nodes == 1:
            return f"No run had several ranks on one node. Run it with --ranks {shape.ranks}."
        return (
            "Nothing was traced across nodes, and a node is only known to hold "
            f"{counted(self.ranks_per_node, 'rank')}. For one larger node, give the forecast its "
            "size, as in `--ranks 4,8 --ranks-per-node 8`. For several, the network must be "
            "measured: run the campaign on the cluster with `--nodes 1,2,4`."
        )


def shape_of(size: Size) -> Shape:
    return Shape(size.ranks, size.nodes or 1)


def _doublings(start: Shape, target: Shape) -> float:
    return abs(math.log2(target.ranks / start.ranks))


def _nearest(shapes: Iterable[Shape], target: Shape) -> Shape | None:
    """Find the nearest shape on the same side of the node boundary."""
    alike = [shape for shape in shapes if (shape.nodes > 1) == (target.nodes > 1)]
    return min(alike, key=lambda shape: (_doublings(shape, target), -shape.ranks), default=None)


FORECAST_NEEDS: tuple[RunFact[Any], ...] = (replay_of, layout_of, link_fits)


def forecast_runs(campaign: Campaign) -> list[Run]:
    """Return the runs on which a forecast may rest."""
    several = (series for series in campaign.series if len(series.sizes) > 1)
    return [run for series in several for size in series.sizes for run in size.all_runs]


def forecaster(series: Series, ranks_per_node: int | None = None) -> Forecaster:
    ranks, nodes = shape_of(series.sizes[-1])
    gpus = series.sizes[-1].runs[0].info.gpus or 0
    usual = math.ceil(ranks / nodes) if nodes > 1 else max(ranks, gpus)
    if ranks_per_node not in (None, usual) and (nodes > 1 or ranks > (ranks_per_node or 0)):
        raise RankscopeError(
            f"the runs had {counted(usual, 'rank')} on a node, and another number shares the "
            f"node differently. Run the campaign with --ranks-per-node {ranks_per_node}."
        )
    obstacle = obstacle_of(series)
    anchors, work = {}, {}
    for size in [] if obstacle else series.sizes:
        if replays := sound_replays(size):
            work[shape_of(size)] = work_of(replays)
            if size.ranks > 1:
                anchors[shape_of(size)] = anchor_of(size, replays)
    if not (obstacle or anchors):
        why = why_not_sound(replayed_repeats(series.sizes[-1])[0])
        obstacle = (
            f"No run of several ranks can be replayed: {why}. "
            "Run the campaign with --profiler torch."
        )
    return Forecaster(series, ranks_per_node or usual, anchors, work, obstacle)
