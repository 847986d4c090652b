"""Sums over the jobs of a period: by account, user, outcome and size."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rankscope._analysis.centre.jobs import HOURS

OUTCOMES = {
    "COMPLETED": "completed",
    **dict.fromkeys(("FAILED", "OUT_OF_MEMORY"), "failed"),
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), "timeout"),
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL"), "node_failure"),
    **dict.fromkeys(("PREEMPTED", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD"), "requeued"),
    **dict.fromkeys(("CANCELLED", "REVOKED"), "cancelled"),
    "RESIZING": "resized",
    "": "unknown",
}
"""By state. Any other is `unfinished`."""
UNLISTED_GPUS = "GPU hours (gres/gpu)"
"""The gap that no further column would fill."""
_LOST = {"failed": ("failed", "node_failure"), "timeout": ("timeout",)}


def sums(jobs: pd.DataFrame, keys: Sequence[str], columns: Sequence[str] = HOURS) -> pd.DataFrame:
    """Null where any part is: a sum of the known parts would be too low, and look right."""
    groups = [jobs[key] for key in keys]
    values = jobs[list(columns)]
    return values.groupby(groups).sum().mask(values.isna().groupby(groups).any())


def totals(jobs: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    groups = jobs.groupby(list(keys))
    outcome, lost = _outcome(jobs), {}
    for name, kinds in _LOST.items():
        for unit in HOURS:
            own = jobs[unit].where(outcome.isin(kinds), 0.0)
            lost[f"{name}_{unit}"] = own.mask(outcome == "unknown")
    table = pd.concat(
        [
            groups["job"].nunique().rename("jobs"),
            groups["started"].sum().rename("attempts"),
            sums(jobs, keys),
            _efficiencies(jobs, keys),
            sums(jobs[list(keys)].assign(**lost), keys, list(lost)),
            groups["wait_hours"].median().rename("median_wait_hours"),
            groups["wait_hours"].quantile(0.9).rename("p90_wait_hours"),
        ],
        axis=1,
    )
    return _flat(table)


def _efficiencies(jobs: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """What was used over what was held, among the attempts for which both are known."""
    weights = pd.DataFrame(
        {
            "cpu_efficiency": jobs["cpu_s"],
            "memory_efficiency": jobs["memory_bytes"] * jobs["elapsed_s"],
            "time_efficiency": jobs["limit_s"],
        }
    ).mul(jobs["period_share"], axis=0)
    used, groups = weights * jobs[weights.columns], [jobs[key] for key in keys]
    return used.groupby(groups).sum() / weights.where(used.notna()).groupby(groups).sum()


def outcomes(jobs: pd.DataFrame) -> pd.DataFrame:
    jobs = jobs.assign(outcome=_outcome(jobs).where(jobs["started"], "never_started"))
    return _flat(_counted(jobs, ["account", "outcome"]))


def sizes(jobs: pd.DataFrame) -> pd.DataFrame:
    """Attempts by their nodes, GPUs and CPUs, in classes that end at powers of two."""
    pieces = []
    for resource in ("nodes", "gpus", "cpus"):
        own = jobs.loc[jobs["started"] & (jobs[resource] > 0), ["account", resource, *HOURS]]
        most = (2 ** np.ceil(np.log2(own[resource]))).astype("int64")
        pieces.append(own.assign(resource=resource, least=most // 2 + 1, most=most))
    return _flat(_counted(pd.concat(pieces), ["account", "resource", "least", "most"]))


def _counted(jobs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    jobs = jobs.reset_index(drop=True)
    return pd.concat([jobs.groupby(keys).size().rename("attempts"), sums(jobs, keys)], axis=1)


def _outcome(jobs: pd.DataFrame) -> "pd.Series[str]":
    return jobs["state"].map(OUTCOMES).fillna("unfinished")


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """Keys become columns, and text has the type that it has in every other table."""
    flat = table.reset_index()
    for key in map(str, table.index.names):
        if not pd.api.types.is_numeric_dtype(flat[key]):
            flat[key] = flat[key].astype(object).where(flat[key] != "", None)
    return flat


def gaps(jobs: pd.DataFrame, columns: frozenset[str]) -> list[str]:
    """What cannot be reported, each with the columns of sacct that would give it."""
    ran = jobs[jobs["started"]]
    ended = ran[(_outcome(ran) != "unfinished") & (ran["elapsed_s"] != 0)]
    is_unlisted = ran["gpus"].isna() & ran["omits_gpus"]
    lacks = {
        "accounts (Account)": "account" not in columns,
        "users (User)": not {"user", "uid"} & columns,
        "failures (State)": "state" not in columns,
        "node hours (NNodes, Elapsed)": ran["node_hours"].isna().any(),
        "CPU hours (AllocCPUS, Elapsed)": ran["cpu_hours"].isna().any(),
        "GPU hours (AllocTRES, Elapsed)": (ran["gpu_hours"].isna() & ~is_unlisted).any(),
        UNLISTED_GPUS: is_unlisted.any(),
        "the charge (billing in AllocTRES)": ran["charge"].isna().any(),
        "CPU efficiency (TotalCPU, without -X)": len(ended) > ended["cpu_efficiency"].count() == 0,
        "memory efficiency (MaxRSS, NTasks, without -X)": (
            len(ended) > ended["memory_efficiency"].count() == 0
        ),
        "wall-time efficiency (Timelimit)": not {"timelimit", "timelimitraw"} & columns,
        "queue waits (Submit, Start)": len(ran) > ran["submit"].count() * ("start" in columns) == 0,
        "the burn-down (Start)": ran["start"].isna().any(),
    }
    return [what for what, is_lacking in lacks.items() if is_lacking]
