"""The time in which a pipeline fills and drains, and what more micro-batches would leave of it."""

from dataclasses import dataclass

import numpy as np

from rankscope._analysis.model.layout import Schedule
from rankscope._analysis.replay.pipelines.replay import PipelineReplay
from rankscope._pipeline.store.schema import Array

_SMALL_BUBBLE = 0.1
"""The share of a step at which still more micro-batches are not worth their cost."""
_LEAST_PASS = 0.1
# A last stage that holds one chunk sends after a forward and a backward pass. With several it
# sends after a forward pass, which is at most two thirds of the mean time between its sends.
_INTERLEAVED = 0.75


@dataclass(frozen=True)
class Bubble:
    share: float
    """The share of a step for which even the longest stage has nothing to do."""
    fixed_share: float
    """The share that the present micro-batches cost whatever their size."""
    micro_batches: int | None
    is_interleaved: bool

    def saving(self, times: int) -> float:
        """Return the saving if the batch were cut into that many times as many micro-batches."""
        return self.share * (1 - 1 / times) - self.fixed_share * (times - 1)

    def best_times(self, size: int | None) -> int:
        """Choose how many times as many to make of micro-batches that have `size` samples."""
        options = [t for t in range(2, min(size, 64) + 1) if not size % t] if size else None
        best = 1
        for times in [2**n for n in range(1, 7)] if options is None else options:
            if self.saving(times) > self.saving(best):
                best = times
            if self.share / times <= _SMALL_BUBBLE * (1 - self.saving(times)):
                break
        return best


def bubble_of(replay: PipelineReplay, schedule: Schedule | None) -> Bubble:
    """Replay the mean pipeline with instant transfers. Its longest stage waits for the bubble."""
    mean = replay.level
    instant = mean.with_instant_transfers()
    longest = int(mean.work_ns.argmax())
    fixed_ns = replay.pipelines.parts["fixed_ns"][..., longest].mean()
    calls, depth = replay.pipelines.calls, len(replay.stage_ns)
    is_send = calls["is_send"].to_numpy()
    first, last = (
        np.sort(mean.posted_ns[0, 0, is_send & (mean.stage == at)]) / mean.work_ns[0, 0, at]
        for at in (0, depth - 1)
    )
    if schedule:
        count, is_interleaved = schedule.micro_batches, schedule.stages > depth
    else:
        is_interleaved = bool(len(last) and last[0] * _passes(last) < _INTERLEAVED)
        count = 0 if is_interleaved else _passes(first)
    return Bubble(
        (replay.span_ns(instant) - float(mean.work_ns.max())) / replay.profiled_ns,
        float(fixed_ns) / replay.profiled_ns,
        count or None,
        is_interleaved,
    )


def _passes(sent_at: Array) -> int:
    """Count the passes that end in sends, at those shares of the work. One may send several."""
    return int((np.diff(sent_at, prepend=-np.inf) > _LEAST_PASS / max(len(sent_at), 1)).sum())
