"""Rebuild the jobs of a dump that lists only their steps."""

import numpy as np
import pandas as pd

from rankscope._pipeline.accounting.fields import WHOLE_JOB_STEPS

_LEAST = ("submit", "eligible", "start", "position")
_MOST = ("end", "suspended_s", "nodes", "cpus", "gpus", "billing", "memory_bytes", "limit_s")
_SIGNS = ("lists_gpus", "wants_gpus", "is_damaged")


def as_jobs(steps: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each attempt: as wide as its widest step, and from the first to the last.

    `steps` have the columns of jobs, and `step`. A step that comes again starts another attempt.
    """
    ids = [steps[name] for name in ("dump", "cluster", "id")]
    attempt = steps.groupby([*ids, "step"]).cumcount().groupby(ids).cummax()
    is_whole = steps["step"].isin(WHOLE_JOB_STEPS)
    steps = steps.assign(
        attempt=attempt,
        whole_s=steps["elapsed_s"].where(is_whole),
        part_s=steps["elapsed_s"].mask(is_whole),
        # The job ends as its script does. The extern step completes whatever happens.
        say=steps["step"].map({"batch": 2, "extern": 0}).fillna(1),
    )
    groups = steps.sort_values("say", kind="stable").groupby(["dump", "cluster", "id", "attempt"])
    how = dict.fromkeys(("job_id", "user", "account", "partition", "qos", "state"), "last")
    how |= dict.fromkeys((*_LEAST, "omits_gpus"), "min")
    jobs = groups.agg(how | dict.fromkeys((*_MOST, *_SIGNS, "whole_s"), "max"))
    span_s = jobs["end"] - jobs["start"] - jobs["suspended_s"]
    elapsed_s = np.fmax(jobs.pop("whole_s"), span_s)
    jobs["elapsed_s"] = pd.Series(elapsed_s).fillna(groups["part_s"].sum(min_count=1))
    unknown = dict.fromkeys(("used_cpu_s", "gpu_utilisation", "gpu_peak"), np.nan)
    jobs = jobs.assign(name="", cpu_s=jobs["elapsed_s"] * jobs["cpus"], **unknown)
    return jobs.reset_index().sort_values("position").drop(columns="attempt")
