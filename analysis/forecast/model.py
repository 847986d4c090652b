"""Predicts a configuration's step at another size, from the nearest measured one."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rankscope.analysis.forecast import growth
from rankscope.analysis.forecast.anchor import Anchor, anchor_of
from rankscope.analysis.forecast.growth import Shape
from rankscope.analysis.forecast.parallelism import other_parallelism
from rankscope.analysis.tables.collectives import collectives
from rankscope.analysis.tables.sizes import Series, Size
from rankscope.engine import Engine
from rankscope.pipeline.store.reader import Store
from rankscope.wording import counted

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
    anchors: list[Anchor]
    obstacle: str | None
    """Why no size at all can be forecast, and what to run."""

    def shape(self, ranks: int) -> Shape:
        return Shape(ranks, math.ceil(ranks / self.ranks_per_node))

    def estimate(self, shape: Shape) -> Estimate | str:
        """Or why there is none, and what to run."""
        for size in self.series.sizes:
            if (size.ranks, size.nodes or 1) == shape:
                return Estimate(size.step_us, *size.interval_us, size, is_measured=True)
        return self.obstacle or self._predicted(shape, abs(self.check_error or 0.0))

    @cached_property
    def check_error(self) -> float | None:
        """By what share the largest measured size is missed when it is forecast from the others."""
        *others, largest = self.series.sizes
        if self.obstacle or len(others) < 2:
            return None
        anchors = [anchor for anchor in self.anchors if anchor.size is not largest]
        without = replace(self, series=replace(self.series, sizes=others), anchors=anchors)
        found = without._predicted(Shape(largest.ranks, largest.nodes or 1), 0.0)
        return None if isinstance(found, str) else found.step_us / largest.step_us - 1

    def _predicted(self, shape: Shape, seen_error: float) -> Estimate | str:
        samples = self.series.sizes[0].samples
        if self.series.mode == "strong" and samples and samples < shape.ranks:
            return f"A step has {samples:,.0f} samples, too few for {shape.ranks:,} ranks to share."
        alike = [one for one in self.anchors if (one.shape.nodes > 1) == (shape.nodes > 1)]
        if not alike:
            return self._nothing_alike(shape)
        anchor = min(alike, key=lambda one: (_doublings(one.shape, shape), -one.shape.ranks))
        measured_us, doublings = anchor.size.step_us, _doublings(anchor.shape, shape)
        likely_us, *others_us = self._variants_us(anchor, shape)
        margin_us = math.hypot(
            (anchor.size.margin_us or 0.0) * likely_us / measured_us,
            _DOUBT_OF_ANY_RUN * likely_us,
            max(_DOUBT_FOR_EACH_DOUBLING, seen_error) * doublings * likely_us,
            _DOUBT_OF_THE_CHANGE * (likely_us - measured_us),
        )
        # As a ratio, which keeps the lower end above zero.
        ratio = 1 + margin_us / likely_us
        low_us, high_us = min(likely_us, *others_us) / ratio, max(likely_us, *others_us) * ratio
        return Estimate(likely_us, low_us, high_us, anchor.size)

    def _variants_us(self, anchor: Anchor, shape: Shape) -> list[float]:
        """The likeliest step, and the steps under what else the measurements allow."""
        start, usual = anchor.shape, anchor.repeats[0].algorithm
        batch = start.ranks / shape.ranks if self.series.mode == "strong" else 1.0
        own = self._own_ratio(anchor, shape)
        slower = growth.slowest_of(shape.ranks)[0] - growth.slowest_of(start.ranks)[0]
        least_own = min(1.0, max(own, anchor.host_us / anchor.own_us)) if own < 1 else own
        variants = (
            (usual, own, anchor.jitter_us),
            (replace(usual, by_node=False), own, 0.0),
            (
                replace(usual, by_node=True),
                least_own,
                math.hypot(anchor.jitter_us, anchor.imbalance_us),
            ),
        )
        return [
            anchor.size.step_us
            + float(
                np.mean([r.added_us(algorithm, start, shape, batch, ratio) for r in anchor.repeats])
            )
            + slower * deviation_us * ratio
            for algorithm, ratio, deviation_us in variants
        ]

    def _own_ratio(self, anchor: Anchor, shape: Shape) -> float:
        if self.series.mode != "strong":
            return 1.0
        own_us = {size.ranks: size.step_us for size in self.series.sizes if size.ranks == 1}
        own_us |= {other.shape.ranks: other.own_us for other in self.anchors}
        ranks = anchor.shape.ranks
        other = min(own_us.keys() - {ranks}, key=lambda n: abs(math.log(n / ranks)), default=None)
        if other is None:
            return ranks / shape.ranks
        return growth.own_time_ratio([(ranks, anchor.own_us), (other, own_us[other])], shape.ranks)

    def _nothing_alike(self, shape: Shape) -> str:
        if shape.nodes == 1:
            return f"No run had several ranks on one node. Run it with --ranks {shape.ranks}."
        return (
            "Nothing was traced across nodes, and a node is only known to hold "
            f"{counted(self.ranks_per_node, 'rank')}. Run the campaign with --nodes 1,2,4, or give "
            "the forecast --ranks-per-node if a node holds more."
        )


def _doublings(start: Shape, target: Shape) -> float:
    return abs(math.log2(target.ranks / start.ranks))


def forecaster(
    series: Series, store: Store, engine: Engine, ranks_per_node: int | None = None
) -> Forecaster:
    largest = series.sizes[-1]
    nodes, gpus = largest.nodes or 1, largest.runs[0].info.gpus or 0
    usual = math.ceil(largest.ranks / nodes) if nodes > 1 else max(largest.ranks, gpus)
    anchors: list[Anchor] = []
    obstacle = _lack_of_sizes(series) or _unmodelled(series, store, engine)
    if not obstacle:
        found = [anchor_of(size, store, engine) for size in series.sizes if size.ranks > 1]
        anchors = [anchor for anchor in found if not isinstance(anchor, str)]
        if not anchors:
            obstacle = (
                f"No run of several ranks can be replayed: {str(found[-1]).rstrip('.')}. "
                "Run the campaign with --profiler torch."
            )
    if nodes > 1 and ranks_per_node not in (None, usual):
        obstacle = obstacle or (
            f"The runs had {counted(usual, 'rank')} on each node, and another number shares the "
            f"node differently. Run the campaign with --ranks-per-node {ranks_per_node}."
        )
    return Forecaster(series, ranks_per_node or usual, anchors, obstacle)


def _lack_of_sizes(series: Series) -> str | None:
    if len({size.ranks for size in series.sizes}) < 2:
        return (
            "Only one size was measured, which shows nothing of scaling. "
            "Run the campaign with --nodes 1,2,4."
        )
    if series.mode is None:
        return (
            "The samples in a step are unknown, and so is how the work changes with the size. "
            "Set `scaling` to weak or strong in the campaign, and run it again."
        )
    if series.mode == "mixed":
        return (
            "Neither a rank's batch nor the whole batch is the same at all sizes. "
            "Run a campaign that keeps one of them."
        )
    return None


def _unmodelled(series: Series, store: Store, engine: Engine) -> str | None:
    table = collectives(store, engine)
    for run in (run for size in series.sizes for run in size.all_runs):
        if sign := other_parallelism(run, table[table["run"] == run.info.name]):
            return (
                f"The forecast models data parallelism only, and in {run.info.name} {sign}. "
                "Measure the sizes that you are choosing between."
            )
    return None
