"""Late ranks in pipelines. Each is compared with the ranks of its own stage."""

from collections.abc import Iterator

import numpy as np

from rankscope._analysis.model.derived import per_run
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay.lateness.causes import contrast
from rankscope._analysis.replay.lateness.culprit import Culprit
from rankscope._analysis.replay.lateness.lengths import go_together
from rankscope._analysis.replay.pipelines.replay import (
    PipelineReplay,
    pipeline_replay_of,
    sound_pipelines,
)
from rankscope._pipeline.store.schema import Array

_LEAST_COST, _LEAST_COST_IN_TURNS = 0.02, 0.04


@per_run(pipeline_replay_of)
def late_in_pipelines(run: Run) -> list[Culprit]:
    if not (replay := sound_pipelines(run)):
        return []
    return [*_always(run, replay), *_in_turns(run, replay)]


def _always(run: Run, replay: PipelineReplay) -> Iterator[Culprit]:
    ranks = replay.pipelines.ranks
    slow = sorted(ranks[replay.is_slow].tolist())
    while slow:
        host = run.hosts.get(slow[0])
        mates = [rank for rank, own in run.hosts.items() if own == host]
        is_node = len(mates) > 1 and set(mates) <= set(slow)
        late = mates if is_node else slow[:1]
        slow = [rank for rank in slow if rank not in late]
        if (share := replay.saving(replay.punctual(but=late), replay.punctual())) >= _LEAST_COST:
            is_late = np.broadcast_to(np.isin(ranks, late), replay.own_ns.shape)
            yield _culprit(run, replay, "always", is_late, share)


def _in_turns(run: Run, replay: PipelineReplay) -> Iterator[Culprit]:
    """Blame the data, if a pipeline's stages are all slower in the same steps."""
    own_ns = np.where(replay.is_slow, replay.usual_ns[:, None], replay.own_ns)
    excess = own_ns / own_ns.mean(axis=1, keepdims=True).clip(min=1) - 1
    half = excess.shape[2] // 2
    early, late = (some.mean(axis=2) for some in (excess[..., :half], excess[..., half:]))
    if not go_together(early, late):
        return
    if (share := replay.saving(replay.punctual(), replay.level)) >= _LEAST_COST_IN_TURNS:
        total_ns = own_ns.sum(axis=2, keepdims=True)
        is_latest = total_ns == total_ns.max(axis=1, keepdims=True)
        is_longest = np.arange(own_ns.shape[2]) == replay.stage_ns.argmax()
        yield _culprit(run, replay, "in_turns", is_latest & is_longest, share)


def _culprit(
    run: Run, replay: PipelineReplay, pattern: str, is_late: Array, share: float
) -> Culprit:
    """Describe the cells that are late, by step, pipeline and stage."""
    own_ns, compute_ns = replay.own_ns, replay.pipelines.parts["compute_ns"]
    middle = np.abs(own_ns - replay.usual_ns[:, None]).argmin(axis=1, keepdims=True)
    usual_ns = replay.usual_ns[:, None]
    usual_host_ns = np.take_along_axis(own_ns - compute_ns, middle, axis=1)
    if replay.slowness_ns is not None:
        usual_host_ns = np.quantile(own_ns - compute_ns, 0.5, 2, keepdims=True, method="lower")
    times_us = {
        activity: [float(np.broadcast_to(x, is_late.shape)[is_late].mean()) / 1000 for x in pair]
        for activity, *pair in (
            ("compute", compute_ns, usual_ns - usual_host_ns),
            ("host", own_ns - compute_ns, usual_host_ns),
        )
    }
    excess_us = {activity: own - usual for activity, (own, usual) in times_us.items()}
    cause = max(excess_us, key=excess_us.__getitem__)
    ranks = sorted(replay.pipelines.ranks[is_late.any(axis=0)].tolist())
    is_behind = is_late & (own_ns > replay.usual_ns[:, None])
    return Culprit(
        scope="node" if pattern == "always" and len(ranks) > 1 else "rank",
        pattern=pattern,
        ranks=ranks,
        hosts=sorted({run.hosts[rank] for rank in ranks if rank in run.hosts}),
        cause=cause,
        evidence=contrast(cause, *times_us[cause]),
        late_steps=int(is_behind.any(axis=(1, 2)).sum()),
        steps=len(own_ns),
        excess_us=sum(excess_us.values()),
        cost_us=share * replay.measured_us,
        cost_share=share,
        by_lengths=pattern == "in_turns",
    )
