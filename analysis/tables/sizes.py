"""A campaign's completed runs, pooled by configuration and size."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from rankscope._analysis.confidence import mean_interval
from rankscope._analysis.tables.frames import once_per_store
from rankscope._analysis.tables.runs import node_count
from rankscope._analysis.tables.timings import StepTimes, step_times
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Run, Store
from rankscope._pipeline.store.schema import RunInfo

_SAME_WITHIN = 0.05
"""Batches differ a little through rounding, and at the end of an epoch."""
_BASES = ("unprofiled", "paused", "warmup")
"""The best first."""


@dataclass(frozen=True)
class Size:
    ranks: int
    nodes: int | None
    runs: list[Run]
    """Those whose steps give its time."""
    times: list[StepTimes]
    all_runs: list[Run]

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
        measured = [times.samples for times in self.times if times.samples]
        declared = self.runs[0].info.samples_per_step
        return float(np.mean(measured)) if measured and not declared else declared


@dataclass(frozen=True)
class Series:
    """One configuration at each of its sizes, the smallest first."""

    config: str
    sizes: list[Size]
    failed: list[RunInfo]
    """Its runs that failed at sizes with no measurement, the smallest first."""

    @property
    def mode(self) -> str | None:
        """The samples decide. Failing them, the campaign's word does."""
        known = [(size.samples, size.ranks) for size in self.sizes if size.samples]
        samples, ranks = np.array(known, float).reshape(-1, 2).T
        if len(set(ranks)) < 2:
            return self.sizes[0].runs[0].info.mode
        for mode, constant in (("weak", samples / ranks), ("strong", samples)):
            if np.allclose(constant, constant[0], rtol=_SAME_WITHIN):
                return mode
        return "mixed"

    def work_ratio(self, size: Size) -> float | None:
        """How much more a step does at that size than at the smallest."""
        base = self.sizes[0]
        if size.samples and base.samples:
            return size.samples / base.samples
        if self.mode == "strong" or size is base:
            return 1.0
        return size.ranks / base.ranks if self.mode == "weak" else None


@once_per_store
def all_series(store: Store, engine: Engine) -> list[Series]:
    configs: dict[str, dict[tuple[int, int], list[Run]]] = defaultdict(dict)
    for run in store.runs:
        if run.info.state == "completed" and run.info.ranks:
            size = (run.info.ranks, node_count(run) or 0)
            configs[run.info.config].setdefault(size, []).append(run)
    found = []
    for config, runs in configs.items():
        pooled = (_pooled(*size, own) for size, own in sorted(runs.items()))
        if sizes := list(filter(None, pooled)):
            failed = [
                info
                for info in (run.info for run in store.runs)
                if (info.config, info.state) == (config, "failed")
                and info.ranks not in {None, *(size.ranks for size in sizes)}
            ]
            failed.sort(key=lambda info: info.ranks or 0)
            found.append(Series(config, _without_doubtful_samples(sizes), failed))
    return found


def _pooled(ranks: int, nodes: int, runs: list[Run]) -> Size | None:
    timed = [(run, times) for run in runs if (times := step_times(run))]
    for basis in _BASES:
        if best := [pair for pair in timed if pair[1].basis == basis]:
            return Size(ranks, nodes or None, [r for r, _ in best], [t for _, t in best], runs)
    return None


def _without_doubtful_samples(sizes: list[Size]) -> list[Size]:
    """Where the input's second dimension is what the ranks share out, the first may be time."""
    widths = [int(size.runs[0].table("ranks")["second_dimension"][0]) for size in sizes]
    totals = [width * size.ranks for width, size in zip(widths, sizes, strict=True)]
    is_shared_out = max(totals) - min(totals) < sizes[-1].ranks  # but for rounding
    if min(widths) < 1 or len(set(widths)) == 1 or not is_shared_out:
        return sizes
    return [replace(size, times=[replace(t, samples=None) for t in size.times]) for size in sizes]
