"""How a configuration scales, or why its measurements support no forecast, and what to run."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rankscope._analysis.core.unavailable import Unavailable
from rankscope._analysis.model.collectives import REDUCTIONS
from rankscope._analysis.model.series import Series, Size
from rankscope._analysis.scaling.forecast.jobs import Job
from rankscope._base.wording import counted
from rankscope._pipeline.store.schema import Kind

_SAME_WITHIN = 1.4


class Scaling(NamedTuple):
    is_strong: bool
    in_each_pass: bool
    """Whether every micro-batch has collectives, whose number then changes with the size."""


def scaling_of(
    series: Series, basis: list[tuple[Job, Size]], batch: float | None
) -> Scaling | Unavailable:
    """Tell how the job grows. `basis` holds the sizes that are laid out like the largest."""
    if obstacle := _obstacle(series, basis, batch):
        return Unavailable(obstacle)
    sizes = [size for _, size in basis]
    mode = replace(series, sizes=sizes[-2:]).mode
    if mode not in ("weak", "strong") and not batch:
        return Unavailable(
            "Neither a rank's batch nor the whole batch is the same at the two largest sizes. "
            "Give the samples in a step at the new sizes with --batch."
        )
    if (in_each_pass := mode == "strong" and _repeats_collectives(sizes)) is None:
        return Unavailable(
            "The micro-batches in a step change with the size, and with them perhaps its "
            "collectives. Run three sizes, which would tell."
        )
    return Scaling(mode == "strong", in_each_pass)


def _obstacle(series: Series, basis: list[tuple[Job, Size]], batch: float | None) -> str | None:
    largest = series.sizes[-1]
    if len({size.ranks for size in series.sizes}) < 2:
        remedy = "Run the campaign with --nodes 1,2,4."
        if series.failed:
            remedy = "The other sizes failed: mend that, and resume."
        elif largest.runs[0].info.timing:
            remedy = f"Time one run with twice the {'nodes' if largest.nodes else 'ranks'}."
        return f"Only one size was measured, which shows nothing of scaling. {remedy}"
    if unknown := [size for size in series.sizes if not series.work_ratio(size)]:
        return unknown[-1].why_no_samples or series.sizes[0].why_no_samples
    if any(size.replicas is None and size.samples and not size.doubt for size in series.sizes):
        return (
            "Several ranks may work on each sample, so the replicas are unknown. "
            "Measure the sizes that you are choosing between."
        )
    if len({job.shape.ranks for job, _ in basis}) < 2:
        return _no_second_size(basis[-1][0])
    if batch and not largest.samples:
        return f"--batch needs the samples in a measured step. {largest.why_no_samples}"
    return None


def _no_second_size(job: Job) -> str:
    sharing, tensor, pipeline = job.degrees
    if max(job.degrees) == 1:
        return (
            "No other size fills its nodes as the largest does. "
            f"Run it with as many ranks on each of {counted(2 * job.shape.nodes, 'node')}."
        )
    kinds = [name for name, degree in (("tensor", tensor), ("pipeline", pipeline)) if degree > 1]
    how = f"{' and '.join(kinds)} parallelism" if kinds else "ranks that work on each sample"
    return (
        f"The forecast adds replicas, and no two sizes have the same degree of {how}. "
        f"Run {2 * job.shape.ranks:,} ranks, with the model split over "
        f"{max(sharing, tensor * pipeline):,} of them as before."
    )


def _repeats_collectives(sizes: list[Size]) -> bool | None:
    """Tell whether what a step reduces changes with the size, or None if the traces cannot."""
    reduced, passes = {}, {}
    for run in (run for size in sizes for run in size.profiled):
        marks, own, calls = run.steps.marks, run.collectives.table, run.collectives.calls
        rank = run.rank(marks["rank"][0])
        of_replicas = (g for g in run.layout.groups if g.role in ("data", "shard", "unknown"))
        rows = {row for group in of_replicas for row in group.collectives}
        own = own.loc[sorted(rows & set(calls["collective"][calls["rank"] == rank.number]))]
        reductions = own[own["op"].isin(REDUCTIONS) & own["step"].isin(marks["step"])]
        if total := reductions["bytes"].sum():
            reduced[run.info.ranks] = total / len(np.unique(marks["step"]))
        if nodes := rank.count([Kind.BACKWARD]):
            passes[run.info.ranks] = nodes / (marks["rank"] == rank.number).sum()
    seen = list((reduced if len(reduced) > 1 else passes).values())
    changes = bool(reduced and seen and max(seen) > _SAME_WITHIN * min(seen))
    return None if changes and len(reduced) < 2 else changes
