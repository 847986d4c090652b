"""Tell a job that had no GPUs, or did not use them, from one of which Slurm did not record it.

AllocTRES lists GPUs only where AccountingStorageTRES names them, so their absence proves nothing.
"""

import numpy as np
import pandas as pd

from rankscope._pipeline.accounting.fields import WHOLE_JOB_STEPS
from rankscope._pipeline.store.accounting import UNFINISHED

_UNSAMPLED_S = 60
"""Slurm samples every 30 s by default, so a shorter step may show nothing."""
_SEVERAL_USERS = 3


def known(jobs: pd.DataFrame, counts_gpus: bool) -> "pd.Series[float]":
    """Return each row's GPUs. An absence is 0 only where another job of the cluster lists them.

    `lists_gpus` says that a row's AllocTRES has `gres/gpu`, `omits_gpus` that its 0 comes only from
    their absence there, and `wants_gpus` that it asked for GPUs or held a share of one.
    """
    lists = jobs["lists_gpus"]
    is_counted = lists.groupby(jobs["cluster"]).transform("any")
    # One of several dumps may be from before the site began to count them.
    on_gpus = jobs["partition"].isin(
        [name for name in jobs["partition"].unique() if "gpu" in name.lower()]
    )
    is_counted &= ~on_gpus | lists.groupby([jobs["cluster"], jobs["dump"]]).transform("any")
    is_doubtful = jobs["wants_gpus"] | ~(is_counted | counts_gpus)
    return jobs["gpus"].mask(jobs["omits_gpus"] & is_doubtful)


def utilisation(jobs: pd.DataFrame, steps: pd.DataFrame) -> dict[str, "pd.Series[float]"]:
    """Return `gpu_utilisation`, which is Jobstats' mean or else from Slurm's peaks, and which.

    Each of the `steps` has the row of its job as its `owner`. They may lack `gpu_peak`.
    """
    mean = jobs["gpu_utilisation"]
    peak = pd.Series(np.nan, jobs.index)
    if "gpu_peak" in steps or jobs["gpu_peak"].notna().any():
        steps = steps.reindex(columns=["owner", "step", "gpu_peak", "elapsed_s"])
        peak = _from_peaks(jobs, steps)
    return {"gpu_utilisation": mean.fillna(peak), "is_gpu_peak": mean.isna() & peak.notna()}


def _from_peaks(jobs: pd.DataFrame, steps: pd.DataFrame) -> "pd.Series[float]":
    """Return the utilisation if every step had stayed at its peak for as long as it ran."""
    each = steps.groupby(["owner", "step"], as_index=False)[["gpu_peak", "elapsed_s"]].max()
    owner = each["owner"].astype(int)
    job_s = owner.map(jobs["elapsed_s"])
    part = (each["elapsed_s"].astype(float) / job_s).fillna(1).clip(upper=1)
    is_unseen = each["gpu_peak"].isna() & ~each["step"].isin(WHOLE_JOB_STEPS)
    is_unseen &= part * job_s > _UNSAMPLED_S
    busy = (each["gpu_peak"] * part).mask(is_unseen, np.inf).groupby(owner).sum(min_count=1)
    percent = np.fmax(busy.reindex(jobs.index), jobs["gpu_peak"])
    share = pd.Series(percent / 100 / jobs["gpus"]).replace(np.inf, np.nan).clip(upper=1)
    share = share.mask(jobs["state"].isin(UNFINISHED) | (jobs["elapsed_s"] < _UNSAMPLED_S))
    share = share.mask(_are_read_on_one_gpu(jobs, pd.Series(percent).where(share.notna())))
    # Slurm also writes 0 on nodes whose GPUs it cannot read.
    is_read, where = share > 0, [jobs["cluster"], jobs["partition"]]
    users = jobs["user"].where(share.notna()).groupby(where).transform("nunique")
    is_read_there = is_read.groupby(where).transform("any") | (users < _SEVERAL_USERS)
    return share.where(is_read_there & is_read.groupby(jobs["cluster"]).transform("any"))


def _are_read_on_one_gpu(jobs: pd.DataFrame, percent: "pd.Series[float]") -> "pd.Series[bool]":
    """Return the jobs with several GPUs to a node, on clusters that read only one of those.

    Slurm did so before 24.05.1. Busy jobs then come near 100 for each node, and do not pass it.
    """
    has_several = jobs["gpus"] > jobs["nodes"]
    of_node = (percent / jobs["nodes"]).where(has_several)
    near, beyond = (
        jobs["user"].where(rows).groupby(jobs["cluster"]).transform("nunique")
        for rows in (of_node.between(50, 100), of_node > 100)
    )
    return has_several & (near >= _SEVERAL_USERS) & (near > 10 * beyond)
