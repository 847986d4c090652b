"""Sum the jobs of a period by account, user, outcome and size."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rankscope._analysis.centre.jobs import HOURS
from rankscope._pipeline.store.schema import Array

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
"""The outcome of each state. That of any other state is `unfinished`."""
UNLISTED_GPUS = "GPU hours (gres/gpu)"
"""The gap that no further column would fill."""
_LOST = {"failed": ("failed", "node_failure"), "timeout": ("timeout",)}


def sums(jobs: pd.DataFrame, keys: Sequence[str], columns: Sequence[str] = HOURS) -> pd.DataFrame:
    """Sum columns by the keys. A sum is null if any part is: else it would be too low, unseen."""
    groups = jobs.groupby(list(keys))[list(columns)]
    is_whole = groups.count().to_numpy() == groups.size().to_numpy()[:, np.newaxis]
    return groups.sum() * np.where(is_whole, 1, np.nan)


def totals(jobs: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Return the jobs, hours, efficiencies, losses and waits of each group."""
    groups, (state, states) = jobs.groupby(list(keys)), pd.factorize(jobs["state"].to_numpy())
    outcome = np.array([OUTCOMES.get(word, "") for word in states], object)
    otherwise = np.where(outcome == "unknown", np.nan, 0.0)[state]
    parts = {unit: jobs[unit].to_numpy() for unit in HOURS} | {"group": groups.ngroup().to_numpy()}
    is_lost = {name: np.isin(outcome, kinds)[state] for name, kinds in _LOST.items()}
    lost = {f"{n}_{u}": np.where(is_lost[n], parts[u], otherwise) for n in _LOST for u in HOURS}
    hours = sums(pd.DataFrame(parts | lost, copy=False), ["group"], [*HOURS, *lost])
    shares = _efficiencies(jobs, parts["group"])
    columns = {
        "jobs": (counts := groups["job"].nunique()),
        "attempts": groups["started"].sum(),
        **{unit: hours[unit].to_numpy() for unit in HOURS},
        **{name: shares[name] for name in shares if name != "gpu_utilisation"},
        **{name: hours[name].to_numpy() for name in lost},
        "median_wait_hours": groups["wait_hours"].median(),
        "p90_wait_hours": groups["wait_hours"].quantile(0.9),
        "gpu_utilisation": shares["gpu_utilisation"],
    }
    return _flat(pd.DataFrame(columns, counts.index))


def _efficiencies(jobs: pd.DataFrame, group: Array) -> dict[str, Array]:
    """Return what each group used over what it held, among the attempts where both are known."""
    held = {
        "cpu_efficiency": jobs["cpu_s"],
        "memory_efficiency": jobs["memory_bytes"] * jobs["elapsed_s"],
        "time_efficiency": jobs["limit_s"],
        "gpu_utilisation": (jobs["gpus"].where(jobs["gpus"] > 0) * jobs["elapsed_s"]),
    }
    shares = {}
    for name, amount in held.items():
        weight = amount * jobs["period_share"]
        used = weight * jobs[name]
        total = pd.DataFrame({0: used, 1: weight.where(used.notna())}).groupby(group).sum()
        shares[name] = (total[0] / total[1]).to_numpy()
    return shares


def outcomes(jobs: pd.DataFrame) -> pd.DataFrame:
    jobs = jobs.assign(outcome=_outcome(jobs).where(jobs["started"], "never_started"))
    return _flat(_counted(jobs, ["account", "outcome"]))


def sizes(jobs: pd.DataFrame) -> pd.DataFrame:
    """Count attempts by their nodes, GPUs and CPUs, in classes that end at powers of two."""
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
    """Make columns of the keys, with the type that text has in every other table."""
    flat = table.reset_index()
    for key in map(str, table.index.names):
        if not pd.api.types.is_numeric_dtype(flat[key]):
            flat[key] = flat[key].astype(object).where(flat[key] != "", None)
    return flat


def gaps(jobs: pd.DataFrame, columns: frozenset[str]) -> list[str]:
    """Return what cannot be reported, each with the columns of sacct that would give it."""
    needed = ["state", "elapsed_s", "gpus", "omits_gpus", "submit", "start", *HOURS]
    ran = jobs.loc[jobs["started"], [*needed, "cpu_efficiency", "memory_efficiency"]]
    has_ended = ran["state"].isin(OUTCOMES) & (ran["elapsed_s"] != 0)
    ended = ran.loc[has_ended, ["cpu_efficiency", "memory_efficiency"]]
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
