"""Tell a job that had no GPUs from one whose GPUs Slurm did not record.

AllocTRES lists GPUs only where AccountingStorageTRES names them, so their absence proves nothing.
"""

import pandas as pd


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
