"""Latency and throughput of runs that only evaluate a model, over a sweep of batch sizes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.core.groups import grouped
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.steps import StepTimes, pooled_samples
from rankscope._analysis.tables.definition import campaign_table
from rankscope._base.statistics import mean_interval
from rankscope._pipeline.store.schema import Array, Kind

PERCENTILES = {"p50_us": 50, "p90_us": 90, "p95_us": 95, "p99_us": 99}
SCHEMA = {
    **dict.fromkeys(("config", "sweep"), TEXT),
    "ranks": "int64",
    "batch": "float64",
    "steps": "Int64",
    **dict.fromkeys(("mean_us", "low_us", "high_us", *PERCENTILES, "max_us"), "float64"),
    **dict.fromkeys(("samples_per_s", "limit_us"), "float64"),
    "judged_by": TEXT,
    **dict.fromkeys(("within_limit", "best"), "boolean"),
    "basis": TEXT,
}

_TAILS = ("p99_us", "p95_us", "p90_us", "max_us")


@dataclass(frozen=True)
class _Point:
    """One configuration at one size, with its repeats."""

    run: Run
    times: list[StepTimes]

    @property
    def samples(self) -> float | None:
        return pooled_samples(self.times)

    @property
    def batch(self) -> float | None:
        samples, replicas = self.samples, self.times[0].replicas
        return samples / replicas if samples and replicas else None


@campaign_table(SCHEMA)
def inference(campaign: Campaign) -> Rows:
    size = attrgetter("run.info.campaign", "run.info.ranks", "run.info.nodes")
    for points in grouped(_points(campaign), size).values():
        for name, sweep in _sweeps(points).items():
            yield from (row | {"sweep": name} for row in _judged(sweep))
    for run in campaign.runs:
        if model := run.info.model:
            own = model.latency
            yield {
                **{"run": run.name, "config": run.info.config, "sweep": run.info.config},
                **{"ranks": 1, "steps": own.count, "mean_us": own.mean_us, "max_us": own.max_us},
                **{"p50_us": own.median_us, "p95_us": own.p95_us},
                "basis": "operators" if model.is_sum else "stated",
            }


def inferring(campaign: Campaign) -> list[Run]:
    """Return the run that stands for each row of `inference` that rankscope measured."""
    return [point.run for point in _points(campaign)]


def percentile(steps_us: Array, percent: int) -> float | None:
    """Return a percentile by nearest rank, or None if that would be the slowest step."""
    rank = -(-len(steps_us) * percent // 100)
    return float(np.sort(steps_us)[rank - 1]) if rank < len(steps_us) else None


def _points(campaign: Campaign) -> Iterator[_Point]:
    completed = (run for run in campaign.runs if run.info.state == "completed" and run.info.ranks)
    repeats = grouped(completed, lambda r: (r.info.campaign, r.info.config, r.size, r.info.nodes))
    for runs in repeats.values():
        if _only_evaluates(runs):
            found = [(run, times) for run in runs if (times := run.steps.times)]
            found = [pair for pair in found if pair[1].basis == "unprofiled"] or found
            if found:
                traced = max((run for run, _ in found), key=lambda run: run.has_trace)
                yield _Point(traced, [times for _, times in found])


def _only_evaluates(runs: list[Run]) -> bool:
    """Tell whether the runs call a model and never train it."""
    # A loop may train without an optimizer, and a marker may stand in a loop without a model.
    sources = {source for run in runs for source in run.rank_table["step_source"] if source}
    if not sources or not sources <= {"module", "marker"}:
        return False
    ranks = [rank for run in runs for rank in run.sample or run.ranks[:1]]
    if any(r.count([Kind.BACKWARD, Kind.OPTIMIZER]) or r.context.backward_passes for r in ranks):
        return False
    has_model = "module" in sources or any(rank.count([Kind.OPERATOR]) for rank in ranks)
    return has_model or runs[0].info.latency_limit_ms is not None


def _sweeps(points: list[_Point]) -> dict[str, list[_Point]]:
    """Group the rivals: points that differ in nothing but the parameter that sets the batch."""
    swept = _batch_parameter([point for point in points if point.batch])
    sweeps = defaultdict(list)
    for point in sorted(points, key=lambda point: point.batch or np.inf):
        parameters = point.run.info.parameters
        others = ", ".join(f"{key}={value}" for key, value in parameters.items() if key != swept)
        sweeps[others if swept else point.run.info.config].append(point)
    return sweeps


def _batch_parameter(points: list[_Point]) -> str | None:
    """Find the parameter whose values put the measured batches in separate ranges."""
    for name in points[0].run.info.parameters if points else ():
        batches = defaultdict(list)
        for point in points:
            batches[point.run.info.parameters.get(name)].append(point.batch or 0.0)
        ranges = np.array(sorted((min(found), max(found)) for found in batches.values()))
        if len(ranges) > 1 and (ranges[1:, 0] > ranges[:-1, 1]).all():
            return name
    return None


def _judged(sweep: list[_Point]) -> list[dict[str, Any]]:
    rows = [_measured(point) for point in sweep]
    limit_ms = sweep[0].run.info.latency_limit_ms
    tail = next(name for name in _TAILS if all(row[name] is not None for row in rows))
    for row in rows:
        row["limit_us"] = limit_ms and limit_ms * 1000
        row["judged_by"] = tail.removesuffix("_us") if limit_ms else None
        row["within_limit"] = row[tail] <= row["limit_us"] if limit_ms else None
    rivals = [row for row in rows if row["samples_per_s"] and row["within_limit"] in (True, None)]
    best = max(rivals, key=lambda row: row["samples_per_s"], default=None)
    return [row | {"best": row is best if row["samples_per_s"] else None} for row in rows]


def _measured(point: _Point) -> dict[str, Any]:
    repeats = [times.steps_us for times in point.times]
    steps_us, mean_us = np.concatenate(repeats), float(np.mean([r.mean() for r in repeats]))
    low_us, high_us = mean_interval(repeats)
    return {
        "run": point.run.name,
        "config": point.run.info.config,
        "ranks": point.run.info.ranks,
        "batch": point.batch,
        "steps": len(steps_us),
        "mean_us": mean_us,
        "low_us": low_us,
        "high_us": high_us,
        **{name: percentile(steps_us, percent) for name, percent in PERCENTILES.items()},
        "max_us": float(steps_us.max()),
        "samples_per_s": point.samples / mean_us * 1e6 if point.samples and mean_us else None,
        "basis": point.times[0].basis,
    }
