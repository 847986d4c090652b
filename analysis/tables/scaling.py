"""Step time, throughput and efficiency for each configuration and size."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rankscope.analysis.confidence import mean_interval
from rankscope.analysis.tables.frames import TEXT, frame, once_per_store
from rankscope.analysis.tables.runs import node_count
from rankscope.analysis.tables.timings import StepTimes, step_times
from rankscope.engine import Engine
from rankscope.pipeline.store.reader import Run, Store

SCHEMA = {
    **dict.fromkeys(("run", "config", "mode"), TEXT),
    "ranks": "int64",
    "nodes": "Int64",
    **dict.fromkeys(("step_us", "low_us", "high_us", "samples_per_s"), "float64"),
    **dict.fromkeys(("speedup", "efficiency", "samples_per_step"), "float64"),
    "repeats": "int64",
    "steps": "int64",
    "basis": TEXT,
}

_SAME_WITHIN = 0.05
"""Batches differ a little through rounding, and at the end of an epoch."""


@dataclass(frozen=True)
class _Size:
    ranks: int
    nodes: int | None
    runs: list[Run]
    times: list[StepTimes]

    @property
    def step_us(self) -> float:
        return float(np.mean([times.steps_us.mean() for times in self.times]))

    @property
    def samples(self) -> float | None:
        measured = [times.samples for times in self.times if times.samples]
        declared = self.runs[0].info.samples_per_step
        return float(np.mean(measured)) if measured and not declared else declared


@once_per_store
def scaling(store: Store, engine: Engine) -> pd.DataFrame:
    configs: dict[str, dict[tuple[int, int], list[tuple[Run, StepTimes]]]] = defaultdict(dict)
    for run in store.runs:
        if run.info.state == "completed" and run.info.ranks and (times := step_times(run)):
            size = (run.info.ranks, node_count(run) or 0)
            configs[run.info.config].setdefault(size, []).append((run, times))
    rows: list[dict[str, Any]] = []
    for sizes in configs.values():
        rows += _of_config([_pooled(*size, found) for size, found in sorted(sizes.items())])
    return frame(SCHEMA, rows)


def _pooled(ranks: int, nodes: int, found: list[tuple[Run, StepTimes]]) -> _Size:
    best = [pair for pair in found if pair[1].basis == "unprofiled"] or found
    return _Size(ranks, nodes or None, [run for run, _ in best], [times for _, times in best])


def _without_doubtful_samples(sizes: list[_Size]) -> list[_Size]:
    """Where the input's second dimension is what the ranks share out, the first may be time."""
    widths = [int(size.runs[0].table("ranks")["second_dimension"][0]) for size in sizes]
    totals = [width * size.ranks for width, size in zip(widths, sizes, strict=True)]
    is_shared_out = max(totals) - min(totals) < sizes[-1].ranks  # but for rounding
    if min(widths) < 1 or len(set(widths)) == 1 or not is_shared_out:
        return sizes
    return [replace(size, times=[replace(t, samples=None) for t in size.times]) for size in sizes]


def _of_config(sizes: list[_Size]) -> Iterator[dict[str, Any]]:
    sizes = _without_doubtful_samples(sizes)
    mode, base = _mode(sizes), sizes[0]
    for size in sizes:
        low_us, high_us = mean_interval([times.steps_us for times in size.times])
        more_work = _work_ratio(size, base, mode)
        speedup = more_work and size.step_us and more_work * base.step_us / size.step_us
        yield {
            "run": size.runs[0].info.name,
            "config": size.runs[0].info.config,
            "mode": mode,
            "ranks": size.ranks,
            "nodes": size.nodes,
            "step_us": size.step_us,
            "low_us": low_us,
            "high_us": high_us,
            "samples_per_s": size.samples / size.step_us * 1e6 if size.samples else None,
            "speedup": speedup,
            "efficiency": speedup and speedup * base.ranks / size.ranks,
            "samples_per_step": size.samples,
            "repeats": len(size.runs),
            "steps": sum(len(times.steps_us) for times in size.times),
            "basis": size.times[0].basis,
        }


def _mode(sizes: list[_Size]) -> str | None:
    """The samples decide. Failing them, the campaign's word does."""
    known = [(size.samples, size.ranks) for size in sizes if size.samples]
    samples, ranks = np.array(known, float).reshape(-1, 2).T
    if len(set(ranks)) < 2:
        return sizes[0].runs[0].info.mode
    for mode, constant in (("weak", samples / ranks), ("strong", samples)):
        if np.allclose(constant, constant[0], rtol=_SAME_WITHIN):
            return mode
    return "mixed"


def _work_ratio(size: _Size, base: _Size, mode: str | None) -> float | None:
    if size.samples and base.samples:
        return size.samples / base.samples
    if mode == "strong" or size is base:
        return 1.0
    return size.ranks / base.ranks if mode == "weak" else None
