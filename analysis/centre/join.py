"""Give each examined size of a study its hours: from the accounting, or from its own runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rankscope._analysis.centre.extension import Extension
from rankscope._analysis.centre.jobs import HOURS
from rankscope._analysis.centre.summary import Study
from rankscope._analysis.centre.usage import sums
from rankscope._analysis.core.frames import TEXT, frame
from rankscope._base.wording import counted
from rankscope._pipeline.store.accounting import UNFINISHED

_RUNS = {
    "study": "int64",
    "size": "int64",
    **dict.fromkeys(("cluster", "id"), TEXT),
    **dict.fromkeys(("ranks", "run_nodes", "run_gpus", "wall_s", "outside_s"), "float64"),
    "is_guest": "bool",
}
_PARTS = {**dict.fromkeys(("job", "study", "size"), "int64"), "share": "float64"}
_KEYS = ["account", "study", "size", "is_estimate", "step_share"]
_LONGEST_PROLOGUE_S = 600
_CLOCKS_DIFFER_S = 120
"""A job that meets its limit has ended for Slurm while its ranks are still being stopped."""


@dataclass(frozen=True)
class Joined:
    """The hours of the profiled jobs, with warnings of runs that were left out."""

    hours: pd.DataFrame
    """By `account`, `study`, `size` (their places in the lists), `is_estimate` and `step_share`:
    how much of those hours went into steps, as far as is known."""
    warnings: list[str]
    parts: pd.DataFrame = field(default_factory=lambda: frame(_PARTS, []))
    """The `share` of each `job` that went into steps like those of a `study`'s `size`."""


def _examined_runs(studies: Sequence[Study]) -> pd.DataFrame:
    rows = (
        {"study": at, "size": place, "cluster": run.cluster or "", "id": run.job_id or ""}
        | {"ranks": size.ranks, "run_nodes": size.nodes, "run_gpus": size.gpus}
        | {"wall_s": run.wall_s, "outside_s": run.outside_steps_s, "is_guest": run.is_guest}
        for at, study in enumerate(studies)
        for place, size in enumerate(study.sizes)
        if size.findings is not None
        for run in size.runs
    )
    return frame(_RUNS, rows)


def own_hours(studies: Sequence[Study]) -> Joined:
    """Count each run for as long as it ran, where there is no accounting."""
    runs = _examined_runs(studies)
    untimed = int(runs["wall_s"].isna().sum())
    runs = runs.dropna(subset="wall_s")
    wall_hours = runs["wall_s"] / 3600
    runs = runs.assign(
        account="",
        is_estimate=False,
        step_share=_step_share(runs["outside_s"], runs["wall_s"]),
        rank_hours=wall_hours * runs["ranks"],
        gpu_hours=wall_hours * runs["run_gpus"].fillna(0),
    )
    warnings = [f"{counted(untimed, 'run')} of unknown length, with no hours"] if untimed else []
    return Joined(sums(runs, _KEYS, ["rank_hours", "gpu_hours"]).reset_index(), warnings)


def joined(
    studies: Sequence[Study], attempts: pd.DataFrame, jobs: pd.DataFrame, rule: Extension | None
) -> Joined:
    """Give each run the hours of its job in the accounting.

    `jobs` are the `attempts` in the period. A profile from before it can still be extended.
    """
    runs = _examined_runs(studies).rename_axis("run").reset_index()
    ran = attempts[attempts["started"]]
    matches, warnings = _matched(runs, ran)
    # A job that lasted far longer than its run also did other work, of which nothing is known.
    is_far_longer = matches["last_s"] > 2 * matches["wall_s"] + _LONGEST_PROLOGUE_S
    is_alone = ~(matches["is_guest"] | is_far_longer | matches.duplicated("job", keep=False))
    held_s = matches[["wall_s", "last_s"]].max(axis=1).where(is_alone, matches["wall_s"])
    prologue_s = held_s - matches["wall_s"]
    parts = matches[["job", "study", "size"]].assign(
        part=_parts(matches, is_alone),
        step_share=_step_share(matches["outside_s"] + prologue_s, held_s),
    )
    pieces = [jobs[["account", "job", *HOURS]].merge(parts, on="job").assign(is_estimate=False)]
    if rule:
        fills_its_job = ~(matches["run_nodes"] < matches["nodes"])
        unprofiled = jobs[jobs["started"] & ~jobs["job"].isin(parts["job"])]
        pieces.append(_extended(parts[fills_its_job & (parts["part"] > 0)], ran, unprofiled, rule))
    hours = pd.concat(pieces, ignore_index=True)
    of_jobs = pd.concat([parts, hours[hours["is_estimate"]].drop_duplicates(list(_PARTS)[:3])])
    of_jobs = of_jobs.assign(share=of_jobs["part"] * of_jobs["step_share"])
    hours[list(HOURS)] = hours[list(HOURS)].mul(hours["part"], axis=0)
    return Joined(sums(hours, _KEYS).reset_index(), warnings, of_jobs[list(_PARTS)])


def _matched(runs: pd.DataFrame, ran: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Match each run with the one job that has its id and was not shorter, if there is just one."""
    own = ran[ran["id"].isin(runs["id"])]
    # The accounting may be older than the end of a run.
    held_s = (own["elapsed_s"] + own["suspended_s"]).mask(own["state"].isin(UNFINISHED), np.inf)
    found = (
        own.assign(longest_s=held_s.fillna(np.inf))
        .sort_values("start", kind="stable")
        .groupby(["job", "cluster", "id"], as_index=False)
        .agg(
            elapsed_s=("elapsed_s", "sum"),
            last_s=("elapsed_s", "last"),
            longest_s=("longest_s", "max"),
            nodes=("nodes", "max"),
        )
    )
    pairs = runs.merge(found.astype({"id": object}), on="id", suffixes=("", "_of_job"))
    theirs, ours = pairs["cluster_of_job"].str.lower(), pairs["cluster"].str.lower()
    pairs = pairs[(theirs == ours) | (theirs == "") | (ours == "")]
    pairs = pairs[~(pairs["wall_s"] > pairs["longest_s"] + _CLOCKS_DIFFER_S)]
    is_unclear = pairs.duplicated("run", keep=False)
    warnings = []
    if len(set(runs["cluster"]) - {""}) > 1 and (is_blind := pairs["cluster_of_job"] == "").any():
        is_unclear |= is_blind
        warnings.append("the runs are from several clusters: name the dump's own with --cluster")
    if unclear := pairs.loc[is_unclear, "run"].nunique():
        warnings.append(f"{counted(unclear, 'run')} left out, as the job id is not unique")
    if missing := len(runs) - pairs["run"].nunique():
        warnings.append(
            f"{missing:,} of {counted(len(runs), 'profiled run')} not found in the accounting"
        )
    return pairs[~is_unclear], warnings


def _step_share(outside_s: "pd.Series[float]", held_s: "pd.Series[float]") -> "pd.Series[float]":
    """Return the share of time in steps. Most of a run that is stopped early is start-up."""
    return (1 - outside_s / held_s).clip(0, 1).fillna(1.0)


def _parts(matches: pd.DataFrame, is_alone: "pd.Series[bool]") -> "pd.Series[float]":
    """Return each run's part of its job: all of it, or its own time in a job that it shared."""
    count = matches.groupby("job")["run"].transform("size")
    of_nodes = (matches["run_nodes"] / matches["nodes"]).fillna(1).clip(upper=1)
    own = (matches["wall_s"] / matches["elapsed_s"] * of_nodes).replace(np.inf, np.nan)
    own = own.fillna((1 / count).mask(matches["is_guest"], 0.0)).mask(is_alone, 1.0)
    return own / own.groupby(matches["job"]).transform("sum").clip(lower=1)


def _extended(
    parts: pd.DataFrame, ran: pd.DataFrame, unprofiled: pd.DataFrame, rule: Extension
) -> pd.DataFrame:
    """Give an unprofiled job the mean of the profiled ones that are like it, healthy ones too."""
    names = ["account", "user", *(["name"] if rule is Extension.NAME else [])]
    keys = [*names, "cluster", "nodes", "gpus", "width"]

    def described(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.assign(width=rows["gpus"].where(rows["gpus"] > 0, rows["cpus"]))
        return rows[(rows[names] != "").all(axis=1) & rows["width"].notna()]

    models = described(ran[ran["job"].isin(parts["job"])]).drop_duplicates("job", keep="last")
    models = models[["job", *keys]].merge(parts, on="job")
    models["part"] /= models.groupby(keys, dropna=False)["part"].transform("sum")
    models = models.groupby([*keys, "study", "size"], dropna=False, as_index=False)[["part"]].sum()
    alike = described(unprofiled)[["job", *keys, *HOURS]]
    types = dict.fromkeys([*names, "cluster"], object)
    extended = alike.astype(types).merge(models.astype(types), on=keys)
    return extended.assign(is_estimate=True, step_share=1.0)
