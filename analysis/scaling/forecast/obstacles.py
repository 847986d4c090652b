"""Why a configuration's measurements support no forecast at all, and what to run instead."""

import numpy as np

from rankscope._analysis.model.collectives import REDUCTIONS
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.series import Series, Size
from rankscope._pipeline.store.schema import Kind

_SAME_WITHIN = 1.4


def obstacle_of(series: Series) -> str | None:
    if len({size.ranks for size in series.sizes}) < 2:
        return (
            "Only one size was measured, which shows nothing of scaling. "
            "Run the campaign with --nodes 1,2,4."
        )
    traced = [run for size in series.sizes for run in size.all_runs if run.steps.are_profiled]
    signs = [(run, run.layout.why_not_data_parallel) for run in traced]
    signs += [(size.runs[0], _sharing(size)) for size in series.sizes]
    for run, sign in signs:
        if sign:
            return (
                f"The forecast models data parallelism only, and in {run.name} {sign}. "
                "Measure the sizes that you are choosing between."
            )
    if unknown := [size for size in series.sizes if not series.work_ratio(size)]:
        return unknown[-1].why_no_samples or series.sizes[0].why_no_samples
    if series.mode == "mixed":
        return (
            "Neither a rank's batch nor the whole batch is the same at all sizes. "
            "Run a campaign that keeps one of them."
        )
    if series.mode == "strong" and _accumulation_changes(traced):
        return (
            "The passes in a step change with the size, and with them perhaps its collectives. "
            "Reduce once a step, or keep the number of micro-batches, and run three sizes."
        )
    return None


def _sharing(size: Size) -> str | None:
    if size.replicas is None:
        return "several ranks may work on each sample" if size.samples and not size.doubt else None
    return "several ranks work on each sample" if size.replicas < size.ranks else None


def _accumulation_changes(traced: list[Run]) -> bool:
    """Tell whether a step's collectives, or failing those its passes, change with the size."""
    reduced, passes = {}, {}
    for run in traced:
        marks, own = run.steps.marks, run.collectives.table
        reductions = own[own["op"].isin(REDUCTIONS) & own["step"].isin(marks["step"])]
        if total := reductions["bytes"].sum():
            reduced[run.info.ranks] = total / len(np.unique(marks["step"]))
        rank = run.rank(marks["rank"][0])
        if nodes := rank.count([Kind.BACKWARD]):
            passes[run.info.ranks] = nodes / (marks["rank"] == rank.number).sum()
    seen = list((reduced if len(reduced) > 1 else passes).values())
    return bool(reduced and seen and max(seen) > _SAME_WITHIN * min(seen))
