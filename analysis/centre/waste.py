"""Find the hours that could be won back, each with its cause, its job and its owner.

No hour has two causes. A job with GPUs counts in GPU hours, and any other in CPU hours.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pandas as pd

from rankscope._analysis.centre.join import Joined
from rankscope._analysis.centre.recommendations import unrefuted
from rankscope._analysis.centre.summary import SharedFinding, Study
from rankscope._base.wording import printable
from rankscope._pipeline.store.accounting import UNFINISHED, UNNUMBERED

CERTAIN, ESTIMATED, UNSURE = CERTAINTIES = ("certain", "estimated", "may_have_checkpointed")
CAUSES = {
    **dict.fromkeys(("failed", "out_of_memory", "node_failure"), CERTAIN),
    **dict.fromkeys(("idle_gpus", "idle_cores", "findings"), ESTIMATED),
    **dict.fromkeys(("timed_out", "preempted"), UNSURE),
}
IDLE_BELOW = 0.5
"""The use up to which a job counts as idle. For GPUs, it is the target in Jobstats' settings."""

WORST = 3
"""How many of a user's jobs are named."""

_ENDINGS = {
    "FAILED": "failed",
    "OUT_OF_MEMORY": "out_of_memory",
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL"), "node_failure"),
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), "timed_out"),
    **dict.fromkeys(("PREEMPTED", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD"), "preempted"),
}
_SHORTEST_S = 300
"""A shorter job is mostly start-up, and is sampled too rarely to be called idle."""
_ONE_THREAD_OF_TWO = (0.45, 0.5)
"""Where Slurm counts two threads to a core, this is the use of a job that keeps every core busy."""
_OF_JOBS = ["account", "user", "cluster", "job_id", "name", "job", "end"]
_USES = ["gpu_utilisation", "is_gpu_peak", "cpu_efficiency"]
_FINDING = ["finding", "rule"]
_RANKED_BY = ["unit", "hours"]


def units(jobs: pd.DataFrame) -> "pd.Series[str]":
    """Return the unit in which each attempt counts."""
    names = np.array(["gpu_hours", "cpu_hours", "node_hours"], object)
    choice = np.where(jobs["gpu_hours"] > 0, 0, np.where(jobs["cpu_hours"].notna(), 1, 2))
    return pd.Series(names[choice], jobs.index, dtype=object)


def held(jobs: pd.DataFrame) -> "pd.Series[float]":
    """Return each attempt's hours in its unit."""
    on_gpus = jobs["gpu_hours"].where(jobs["gpu_hours"] > 0)
    return on_gpus.fillna(jobs["cpu_hours"]).fillna(jobs["node_hours"])


def of_jobs(
    jobs: pd.DataFrame, studies: Sequence[Study], joined: Joined, idle_below: float
) -> pd.DataFrame:
    """Return a row for each job and cause, the most `hours` first.

    An attempt that ended badly counts whole, for its ending. Of any other, a profile's finding
    takes its share, and idleness what that leaves unexplained.
    """
    ending = jobs["state"].map(_ENDINGS)
    found = _findings(studies, joined).reindex(jobs["job"]).set_axis(jobs.index)
    saving = found["share"].where(ending.isna()).fillna(0)
    has_gpus = jobs["gpu_hours"] > 0
    is_excused = _may_use_gpus(jobs) | jobs["cpu_efficiency"].between(*_ONE_THREAD_OF_TWO)
    use = jobs["gpu_utilisation"].where(has_gpus, jobs["cpu_efficiency"].mask(is_excused))
    is_idle = (use <= idle_below) & (jobs["elapsed_s"] >= _SHORTEST_S)
    unused = (1 - use).where(is_idle & ~jobs["state"].isin(UNFINISHED))
    idle = (unused - saving).where(ending.isna())
    shares = {
        "ending": ending.notna().astype(float),
        "findings": saving,
        "idle_gpus": idle.where(has_gpus),
        "idle_cores": idle.where(~has_gpus & jobs["cpu_hours"].notna()),
    }
    hours, unit, pieces = held(jobs), units(jobs), []
    for cause, share in shares.items():
        rows = share * hours > 0
        own = jobs.loc[rows, [*_OF_JOBS, *_USES]].assign(
            cause=ending[rows] if cause == "ending" else cause,
            unit=unit[rows],
            hours=(share * hours)[rows],
            held_hours=hours[rows],
            idle_gpu_hours=(unused.where(has_gpus) * hours)[rows].fillna(0),
            **{key: found.loc[rows, key] if cause == "findings" else None for key in _FINDING},
        )
        pieces.append(own.astype(dict.fromkeys(("cause", *_FINDING), object)))
    table = pd.concat(pieces, ignore_index=True).sort_values("end", kind="stable")
    keys, sums = ["job", "cause", "unit"], ["hours", "held_hours", "idle_gpu_hours"]
    table[sums] = table.groupby(keys)[sums].transform("sum")
    table = table.drop_duplicates(keys, keep="last")
    return table.sort_values("hours", ascending=False, kind="stable", ignore_index=True)


def _may_use_gpus(jobs: pd.DataFrame) -> "pd.Series[bool]":
    """Return the jobs whose GPUs are not known, but likely. Cores beside GPUs idle by right."""
    on_gpus = [name for name in jobs["partition"].unique() if "gpu" in name.lower()]
    are_counted = bool((jobs["gpus"] > 0).any())
    signs = jobs["partition"].isin(on_gpus) | jobs["gpu_utilisation"].notna() | are_counted
    return jobs["gpus"].isna() & signs


def _findings(studies: Sequence[Study], joined: Joined) -> pd.DataFrame:
    """Return by job the share that its profiles' largest findings would save. Others overlap."""
    largest = {
        (at, place): max(unrefuted(size), key=lambda one: one.saving_share or 0, default=None)
        or SharedFinding(cause="")
        for at, study in enumerate(studies)
        for place, size in enumerate(study.sizes)
    }
    rows = [(*key, one.cause, one.rule, one.saving_share) for key, one in largest.items()]
    savings = pd.DataFrame(rows, columns=["study", "size", "finding", "rule", "saving"])
    savings = savings.astype({"study": int, "size": int, "saving": float})
    parts = joined.parts.merge(savings, on=["study", "size"])
    parts = parts.assign(share=parts["share"] * parts["saving"].fillna(0)).sort_values("share")
    named = parts.drop_duplicates("job", keep="last").set_index("job")[["finding", "rule"]]
    return named.assign(share=parts.groupby("job")["share"].sum())


def summed(waste: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Sum the rows of `of_jobs` by the keys and the cause, the most hours of a unit first."""
    groups = waste.groupby([*keys, "cause", "unit"], as_index=False)
    table = groups.agg(
        hours=("hours", "sum"), held_hours=("held_hours", "sum"), jobs=("job", "nunique")
    )
    table.insert(len(keys) + 1, "certainty", table["cause"].map(CAUSES))
    table = table.astype(dict.fromkeys([*keys, "cause", "certainty", "unit"], object))
    on_gpus = table.assign(unit=table["unit"] == "gpu_hours")
    order = on_gpus.sort_values(_RANKED_BY, ascending=False, kind="stable").index
    return table.loc[order].reset_index(drop=True)


def by_user(waste: pd.DataFrame) -> pd.DataFrame:
    """Sum by user, with the `worst_jobs`, the finding of the first, and the `idle_gpu_hours`."""
    keys = ["account", "user", "cause", "unit"]
    worst = waste.groupby(keys).head(WORST)
    ids: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for *key, id, name, end in worst[[*keys, "job_id", "name", "end"]].to_numpy().tolist():
        ids[tuple(key)].append(_described(name, end) if id.startswith(UNNUMBERED) else id)
    first = worst.drop_duplicates(keys)[[*keys, "finding", "rule"]]
    first["worst_jobs"] = pd.Series([";".join(own) for own in ids.values()], first.index, object)
    first = first.join(waste.groupby(keys)["idle_gpu_hours"].sum(), on=keys)
    return summed(waste, keys[:2]).merge(first, on=keys, how="left")


def _described(name: str, end: float) -> str:
    """Return what tells its owner a job that has no id."""
    when = "" if math.isnan(end) else f"(ended {datetime.fromtimestamp(end):%Y-%m-%d %H:%M})"
    return " ".join(filter(None, (printable(name).replace(";", ","), when)))


def listing(waste: pd.DataFrame) -> pd.DataFrame:
    """Return the public table of the rows of `of_jobs`."""
    texts = waste[["account", "user", "cluster", "job_id", "name", "cause", "finding", "rule"]]
    numbers = waste[["unit", "hours", "held_hours", "gpu_utilisation", "cpu_efficiency"]]
    return pd.concat([texts.where(texts != "", None), numbers], axis=1)
