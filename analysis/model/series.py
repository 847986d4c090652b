"""A campaign's completed runs, pooled by configuration and size."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from rankscope._analysis.model.run import Run, preferring_torch
from rankscope._analysis.model.steps import StepTimes, pooled_samples
from rankscope._base.statistics import mean_interval
from rankscope._base.wording import capitalised
from rankscope._pipeline.store.samples import UNKNOWN_SHARING
from rankscope._pipeline.store.schema import RunInfo

_SAME_WITHIN = 0.05
"""How far equal batches may differ, through rounding and at the end of an epoch."""
_BASES = ("unprofiled", "paused", "stated", "warmup")
"""The kinds of steps that can give a size its time, the best first."""
_NOT_COUNTED = (
    "The samples in a step could not be counted. Set `scaling` to weak or strong in the campaign "
    "for a speed-up, and `batch_size` for a throughput too."
)
_NOT_STATED = "For a throughput, give `samples_per_step` in every row of the timings."
_NOT_THE_BATCH = (
    "The input's second dimension shrinks as ranks are added, so its first may not be the batch, "
    "or ranks may share it. Declare the whole job's `batch_size` with `scaling: strong`."
)


@dataclass(frozen=True)
class Size:
    ranks: int
    nodes: int | None
    runs: list[Run]
    """The runs whose steps give its time."""
    times: list[StepTimes]
    all_runs: list[Run]
    doubt: str | None = None
    """Why the count of its samples was set aside, and what to do."""

    @property
    def profiled(self) -> list[Run]:
        """Its runs with profiled steps, from one profiler alone."""
        return preferring_torch([run for run in self.all_runs if run.steps.are_profiled])

    @property
    def step_us(self) -> float:
        return float(np.mean([times.steps_us.mean() for times in self.times]))

    @property
    def interval_us(self) -> tuple[float | None, float | None]:
        return mean_interval([times.steps_us for times in self.times])

    @property
    def margin_us(self) -> float | None:
        low, high = self.interval_us
        return None if low is None or high is None else max(self.step_us - low, high - self.step_us)

    @property
    def samples(self) -> float | None:
        return pooled_samples(self.times)

    @property
    def tokens(self) -> float | None:
        """A language model's tokens in a step, over all ranks, with each counted once."""
        measured = [times.tokens for times in self.times if times.tokens]
        return float(np.mean(measured)) if measured and not self.doubt else None

    @property
    def batch(self) -> float | None:
        """The work in a step: its samples, or the tokens of timings that give no samples."""
        is_by_tokens = self.runs[0].info.timing and not self.runs[0].info.mode
        return self.samples or (self.tokens if is_by_tokens else None)

    @property
    def pauses_us(self) -> float | None:
        """What a long run's mean step adds to `step_us`, or None if no pause was seen to recur."""
        lives = (run.steps.life for run in self.runs)
        known = [step_us for life in lives if life and (step_us := life.long_run_step_us)]
        return float(np.mean(known)) - self.step_us if known else None

    @property
    def once_us(self) -> float | None:
        """What a job spends before its first steps and, if that was seen, after its last."""
        known = [life.once_us for run in self.runs if (life := run.steps.life)]
        return float(np.median(known)) if known else None

    @property
    def replicas(self) -> int | None:
        """The number of sets of ranks that have samples of their own, if it is known."""
        found = {times.replicas for times in self.times}
        return found.pop() if len(found) == 1 else None

    @property
    def why_no_samples(self) -> str | None:
        """Why its samples are unknown, if they are, and what to do about it."""
        notes = (n for run in self.runs for n in run.info.notes if n.code == UNKNOWN_SHARING)
        reasons = (f"{capitalised(note.message)}." for note in notes)
        usual = _NOT_STATED if self.runs[0].info.timing else _NOT_COUNTED
        return None if self.samples else self.doubt or next(reasons, usual)


@dataclass(frozen=True)
class Series:
    """One configuration at each of its sizes, the smallest first."""

    config: str
    sizes: list[Size]
    failed: list[RunInfo]
    """Its runs that failed at sizes with no measurement, the smallest first."""

    @property
    def mode(self) -> str | None:
        """The kind of scaling, as the samples show it, or else as the campaign declares it."""
        known = [(size.batch, size.ranks) for size in self.sizes if size.batch]
        if len(known) < 2 and self._declared_mode == "weak":
            known = [(size.replicas, size.ranks) for size in self.sizes if size.replicas]
        samples, ranks = np.array(known, float).reshape(-1, 2).T
        if len(set(ranks)) < 2:
            return self._declared_mode
        for mode, constant in (("weak", samples / ranks), ("strong", samples)):
            if np.allclose(constant, constant[0], rtol=_SAME_WITHIN):
                return mode
        return "mixed"

    def work_ratio(self, size: Size) -> float | None:
        """Return how much more a step does at that size than at the smallest."""
        base = self.sizes[0]
        if size.batch and base.batch:
            return size.batch / base.batch
        if size is base:
            return 1.0
        if not size.replicas or not base.replicas:
            return 1.0 if self._declared_mode == "strong" else None
        if self.mode == "strong":
            return 1.0
        return size.replicas / base.replicas if "weak" in (self.mode, self._declared_mode) else None

    @property
    def _declared_mode(self) -> str | None:
        return self.sizes[0].runs[0].info.mode


def series_of(runs: list[Run]) -> Series | None:
    """Pool the runs of one configuration, if any completed run has timed steps."""
    by_size = defaultdict(list)
    for run in runs:
        if run.info.state == "completed" and run.info.ranks:
            by_size[run.info.ranks, run.nodes or 0, _arrangement(run.info)].append(run)
    if not (sizes := list(filter(None, (_pooled(*at[:2], by_size[at]) for at in sorted(by_size))))):
        return None
    measured = {None, *(size.ranks for size in sizes)}
    failed = [r.info for r in runs if r.info.state == "failed" and r.info.ranks not in measured]
    failed.sort(key=lambda info: info.ranks or 0)
    return Series(runs[0].info.config, _without_doubtful_samples(sizes), failed)


def _arrangement(info: RunInfo) -> tuple[int, ...]:
    """Return what else keeps rows of timings of one size from being repeats."""
    if not (stated := info.timing):
        return ()
    batch = info.samples_per_step or stated.tokens or 0
    return batch, stated.tensor, stated.pipeline, stated.micro_batches or 0


def _pooled(ranks: int, nodes: int, runs: list[Run]) -> Size | None:
    timed = [(run, times) for run in runs if (times := run.steps.times)]
    for basis in _BASES:
        if best := [pair for pair in timed if pair[1].basis == basis]:
            return Size(ranks, nodes or None, [r for r, _ in best], [t for _, t in best], runs)
    return None


def _without_doubtful_samples(sizes: list[Size]) -> list[Size]:
    """Doubt the samples where replicas share out the second dimension: a batch or a sequence."""
    if any(size.runs[0].info.timing for size in sizes):
        return sizes
    widths = [int(size.runs[0].rank_table["second_dimension"][0]) for size in sizes]
    totals = [width * (size.replicas or 0) for width, size in zip(widths, sizes, strict=True)]
    is_shared_out = max(totals) - min(totals) < sizes[-1].ranks  # but for rounding
    if min(totals) < 1 or len(set(widths)) == 1 or not is_shared_out:
        return sizes
    return list(map(_doubted, sizes))


def _doubted(size: Size) -> Size:
    """Set aside a size's count of samples, but keep a batch declared for the whole job."""
    is_whole = size.runs[0].info.mode != "weak"
    times = [
        replace(one, samples=None, replicas=None, declared=one.declared if is_whole else None)
        for one in size.times
    ]
    return replace(size, times=times, doubt=_NOT_THE_BATCH)
