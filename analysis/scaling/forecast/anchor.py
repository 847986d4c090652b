"""A measured size, with what it takes to replay it as a job of another size."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.model.network import link_fits
from rankscope._analysis.model.run import Run, preferring_torch
from rankscope._analysis.model.series import Size
from rankscope._analysis.replay import changes
from rankscope._analysis.replay.run_replay import Replay, sound_replay
from rankscope._analysis.scaling.forecast import growth
from rankscope._analysis.scaling.forecast.growth import Algorithm, Shape
from rankscope._analysis.scaling.forecast.own_work import Work
from rankscope._pipeline.store.schema import HOROVOD_GROUP, Array

_MOST_REPEATS = 3


@dataclass(frozen=True)
class Replayable:
    """One traced run. The arrays have an entry for each of its collectives."""

    replay: Replay
    algorithm: Algorithm
    ops: Array
    sizes: Array
    latency_share: Array

    def added_us(
        self, algorithm: Algorithm, start: Shape, target: Shape, batch_ratio: float, own: Work
    ) -> float:
        """Predict what another size adds to the step. Compute may hide the longer transfers."""
        factors = growth.transfer_growth(
            algorithm, self.ops, self.sizes, self.latency_share, start, target, batch_ratio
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


def replayed_repeats(size: Size) -> list[Run]:
    return preferring_torch(size.all_runs)[:_MOST_REPEATS]


def sound_replays(size: Size) -> list[tuple[Run, Replay]]:
    return [(run, replay) for run in replayed_repeats(size) if (replay := sound_replay(run))]


def work_of(replays: list[tuple[Run, Replay]]) -> Work:
    means = pd.concat(replay.own_us() for _, replay in replays).mean()
    return Work(float(means["host_us"]), float(means["device_us"]))


def anchor_of(size: Size, replays: list[tuple[Run, Replay]]) -> Anchor:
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
    return Replayable(replay, algorithm, table["op"], table["bytes"], share.clip(max=1))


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
