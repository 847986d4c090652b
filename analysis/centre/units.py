"""Choose the unit in which some jobs are best reported."""

import pandas as pd

_CORES_FOR_A_GPU = 32
"""A round figure for what centres charge for a GPU. It only decides which unit leads."""


def is_mostly_gpus(jobs: pd.DataFrame, host_unit: str = "cpu_hours") -> bool:
    """Return whether those with GPUs are half of the jobs, or hold half of what they are worth.

    So neither one job on CPUs nor one on a GPU decides for all the others.
    """
    has_gpus = jobs["gpu_hours"] > 0
    others = jobs.loc[~has_gpus & (jobs[host_unit] > 0), host_unit]
    is_worth_more = jobs["gpu_hours"].sum() * _CORES_FOR_A_GPU >= others.sum()
    return bool(has_gpus.any() and (has_gpus.sum() >= len(others) or is_worth_more))


def main_unit(totals: "pd.Series[float]", on_gpus: bool) -> str:
    """Return GPU or CPU hours, or another unit if the total of those is not known."""
    order = ("gpu_hours",) * on_gpus + ("cpu_hours", "node_hours", "gpu_hours")
    return next((unit for unit in order if totals[unit] > 0), "cpu_hours")
