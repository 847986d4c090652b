"""Replays the traces of a data-parallel job as a job of another size."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from rankscope._analysis.model.network import link_fits
from rankscope._analysis.model.run import Run, preferring_torch
from rankscope._analysis.model.series import Size
from rankscope._analysis.replay import changes
from rankscope._analysis.replay.run_replay import Replay, sound_replay
from rankscope._analysis.scaling.forecast import growth, own_work
from rankscope._analysis.scaling.forecast.growth import Algorithm, Shape
from rankscope._analysis.scaling.forecast.jobs import shape_of
from rankscope._analysis.scaling.forecast.own_work import Work
from rankscope._pipeline.store.schema import HOROVOD_GROUP, Array, Sweep

_MOST_REPEATS = 3


@dataclass(frozen=True)
class Replayable:
    """One traced run. The arrays have an entry for each of its collectives."""

    replay: Replay
    algorithm: Algorithm
    ops: Array
    sizes: Array
    latency_share: Array
    sweeps: list[Sweep]

    def added_us(
        self, algorithm: Algorithm, start: Shape, target: Shape, batch_ratio: float, own: Work
    ) -> float:
        """Predict what another size adds to the step. Compute may hide the longer transfers."""
        factors = growth.transfer_growth(
            algorithm,
            self.ops,
            self.sizes,
            self.latency_share,
            start,
            target,
            batch_ratio,
            self.sweeps,
        )
        on_device = self.replay.graph.where("on_device", True)
        changed = (
            changes.transfers_scaled(factors),
            changes.scaled("host", lambda graph: graph.is_own_work & ~on_device, own.host),
            changes.scaled("device", lambda graph: graph.is_own_work & on_device, own.device),
        )
        return self.replay.step_us(*changed) - self.replay.step_us()


@dataclass(frozen=True)
class Anchor:
    size: Size
    repeats: list[Replayable]
    on_device: bool
    holds_waiting: bool
    """Whether ranks are missing from the traces, so that transfers may hold waiting for them."""
    jitter_us: float
    """The deviation of one rank's own time from step to step, apart from what all ranks share."""
    imbalance_us: float
    """The deviation between the ranks' mean own times."""


class Replayed(NamedTuple):
    likely_us: float
    others_us: list[float]
    """The steps under what else the measurements allow."""
    miss: float
    """The logarithm of its error on a nearer size that was only timed."""
    on_device: bool


@dataclass(frozen=True)
class Traces:
    anchors: dict[Shape, Anchor]
    work: dict[Shape, Work]

    def without(self, hidden: Shape) -> "Traces":
        return Traces(
            {shape: one for shape, one in self.anchors.items() if shape != hidden},
            {shape: one for shape, one in self.work.items() if shape != hidden},
        )

    def replayed(self, nearest: Size, target: Shape, is_strong: bool) -> Replayed | None:
        """Predict the step, unless nothing was traced on the target's side of one node."""
        if (start := growth.nearest(self.anchors, target)) is None:
            return None
        # A nearer size that was only timed still says how far off the replay is there.
        correction = 1.0
        if shape_of(nearest) != start:
            correction = nearest.step_us / self._variants_us(start, shape_of(nearest), is_strong)[0]
        likely_us, *others_us = (
            correction * us for us in self._variants_us(start, target, is_strong)
        )
        miss = abs(math.log(correction))
        return Replayed(likely_us, others_us, miss, self.anchors[start].on_device)

    def _variants_us(self, start: Shape, shape: Shape, is_strong: bool) -> list[float]:
        anchor = self.anchors[start]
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


def traces_of(sizes: list[Size]) -> Traces | None:
    """Return what the sizes' traces tell, unless they show more than data parallelism."""
    if any(run.layout.why_not_data_parallel for size in sizes for run in size.profiled):
        return None
    anchors, work = {}, {}
    for size in sizes:
        runs = preferring_torch([run for run in size.all_runs if not run.info.timing])
        if replays := [(run, one) for run in runs[:_MOST_REPEATS] if (one := sound_replay(run))]:
            means = pd.concat(replay.own_us() for _, replay in replays).mean()
            work[shape_of(size)] = Work(float(means["host_us"]), float(means["device_us"]))
            if size.ranks > 1:
                anchors[shape_of(size)] = _anchor(size, replays)
    return Traces(anchors, work)


def _anchor(size: Size, replays: list[tuple[Run, Replay]]) -> Anchor:
    own = replays[0][1].own_us()
    on_device = bool(own["device_us"].any())
    times = own.pivot_table("device_us" if on_device else "host_us", "step", "rank").dropna()
    return Anchor(
        size=size,
        repeats=[_replayable(run, one) for run, one in replays],
        on_device=on_device,
        holds_waiting=replays[0][0].collectives.hold_waiting,
        jitter_us=_jitter_us(times.to_numpy(), size),
        imbalance_us=float(times.mean().std()) if times.size and len(times.columns) > 1 else 0.0,
    )


def _replayable(run: Run, replay: Replay) -> Replayable:
    table = run.collectives.columns
    groups = [group for part in run.ranks[0].parts for group in part.header.groups]
    algorithm = growth.GLOO
    if replay.graph.where("on_device", True)[replay.graph.where("activity", "transfer")].any():
        algorithm = growth.NCCL
    elif HOROVOD_GROUP in table["group"] or not all(group.uses_gloo for group in groups):
        algorithm = growth.MPI
    work_us = replay.transfer_work_us().reindex(range(len(table["op"]))).to_numpy(float)
    # Horovod pays the latency once for the tensors that it fuses, and those are not known.
    latency_us = np.where(table["group"] == HOROVOD_GROUP, 0, _latency_us(run))
    share = np.divide(latency_us, work_us, out=np.zeros(len(work_us)), where=work_us > 0)
    share[table["op"] == "barrier"] = 1
    sweeps = run.info.sweeps if algorithm is growth.NCCL else []
    return Replayable(replay, algorithm, table["op"], table["bytes"], share.clip(max=1), sweeps)


def _latency_us(run: Run) -> float:
    """Return the least latency measured for one collective, since noise only adds to it."""
    found = [fit["latency_us"] for fit in link_fits(run) if fit["op"] != "broadcast"]
    found = [latency_us for latency_us in found if latency_us is not None]
    if rounds := run.ranks[0].context.clock_probe:
        found.append(float(np.median([end - start for start, end in rounds])) / 1000)
    return float(min(found, default=0.0))


def _jitter_us(times: Array, size: Size) -> float:
    """Estimate jitter from the few profiled steps, up to what the unprofiled steps allow."""
    timed = [one.steps_us.std(ddof=1) for one in size.times if len(one.steps_us) > 1]
    room_us = float(np.mean(timed)) / growth.slowest_of(size.ranks)[1] if timed else np.inf
    if min(times.shape) < 2:
        return 0.0
    rest = times - times.mean(axis=0) - times.mean(axis=1, keepdims=True) + times.mean()
    freedom = (times.shape[0] - 1) * (times.shape[1] - 1)
    return min(room_us, float(np.sqrt((rest**2).sum() / freedom)))
