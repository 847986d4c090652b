"""Each run's mean step and its six parts: without the profiler, wherever that was timed."""

import math

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.series import Size
from rankscope._analysis.model.size_parts import size_parts
from rankscope._analysis.model.step_parts import PARTS, step_parts
from rankscope._analysis.replay.lateness.noise import FEWEST_STEPS
from rankscope._analysis.tables.definition import campaign_table
from rankscope._base.statistics import margin_of

SCHEMA = {"basis": TEXT} | dict.fromkeys(("step_us", "low_us", "high_us", *PARTS), "float64")

_LIKE_ITS_WINDOW = 0.1


@campaign_table(SCHEMA, step_parts)
def mean_step(campaign: Campaign) -> Rows:
    timed = {
        run: {"basis": "timed", "step_us": size.step_us}
        | dict(zip(("low_us", "high_us", *PARTS), (*size.interval_us, *own.parts_us), strict=True))
        for series in campaign.series
        for size in series.sizes
        if _is_seen_in_traces(size) and (own := size_parts(size))
        for run in size.profiled
    }
    for run in campaign.runs:
        if run in timed:
            yield {"run": run.name, **timed[run]}
        elif len(steps := run.steps.parts):
            means = steps[["step_us", *PARTS]].mean()
            row = {
                "run": run.name,
                "basis": "profiled",
                **dict(zip(means.index, means, strict=True)),
            }
            if len(each := steps.groupby("step")["step_us"].mean().to_numpy()) >= FEWEST_STEPS:
                step_us, margin_us = means["step_us"], margin_of(each)
                row |= {"low_us": max(step_us - margin_us, 0), "high_us": step_us + margin_us}
            yield row


def _is_seen_in_traces(size: Size) -> bool:
    """Tell whether traces stand for its step. A whole job may have slowed since its window."""
    windows = (run.steps.times_of_window for run in size.runs if run.steps.whole_life)
    return size.times[0].basis in ("unprofiled", "paused") and all(
        own and math.isclose(own.steps_us.mean(), size.step_us, rel_tol=_LIKE_ITS_WINDOW)
        for own in windows
    )
