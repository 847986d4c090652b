"""Collect every attempt of every job once, however many dumps or queries list it."""

import unicodedata
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pandas as pd

from rankscope._base.wording import counted, shortened
from rankscope._pipeline.accounting import fields, gpus, lone_steps, overlaps, records
from rankscope._pipeline.accounting.rows import Rows
from rankscope._pipeline.store.accounting import UNFINISHED, UNKNOWN_ACCOUNT, Accounting, Listing

_MAY_NEVER_START = ("CANCELLED", "DEADLINE", "PENDING", "REVOKED")
_MEASURES = ("elapsed_s", "cpu_s", "nodes", "gpus", "start")
_MOST_LINES = 1 << 32
_LONGEST_SILENCE_S = 21 * 86400
_SEVERAL_ACCOUNTS, _MANY_JOBS = 3, 20
_ONLY_STEPS = (
    "A dump lists only steps. Each job is taken to be as large as its largest step and to end as "
    "its script did, so hours may be too low, and a time-out reads as cancelled."
)
_NO_IDS = (
    "A dump has no JobID. Each row that is no step counts as a job, named by its line, and no "
    "profile can be joined with it."
)


@dataclass
class Collector:
    """Takes the rows of one dump after another, and joins them at the end."""

    jobs: list[records.Arrays] = field(default_factory=list)
    steps: list[records.Arrays] = field(default_factory=list)
    lone_steps: list[records.Arrays] = field(default_factory=list)
    """The steps of dumps that list no job, read as if they were jobs."""
    columns: frozenset[str] = fields.USED
    caveats: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    has_lost_rows: bool = False
    dumps: int = 0
    """The dumps so far. A header inside a file starts another."""
    discreet: bool = False
    """Warnings quote no cell, since a shifted one may hold a name."""

    def add(self, name: str, rows: Rows) -> None:
        observed = records.Observed(rows.layout)
        self.dumps += 1
        self.columns &= frozenset(rows.layout.keys)
        self.caveats |= set() if fields.has_id(rows.layout.keys) else {_NO_IDS}
        lone: list[records.Arrays] = []
        has_jobs = False
        for block in rows:
            jobs, steps = records.jobs_and_steps(block, observed)
            found = [(jobs, self.jobs), (steps, self.steps)]
            if not (has_jobs := has_jobs or bool(len(jobs["id"]))):
                found.append((records.steps_as_jobs(block, observed), lone))
            for columns, pieces in found:
                if pieces is not self.steps:
                    columns["dump"] = self.dumps + np.searchsorted(
                        rows.headers, columns["position"]
                    )
                columns["position"] = columns["position"] + self.dumps * _MOST_LINES
                pieces.append(columns)
        self.lone_steps += [] if has_jobs else lone
        self.has_lost_rows |= bool(rows.skipped)
        self.dumps += len(rows.headers)
        warnings = _warnings(observed, rows.skipped, rows.doubtful, self.discreet)
        self.warnings += [f"{name}: {text}" for text in warnings]

    def finish(self, counts_gpus: bool = False) -> Accounting:
        """Return the attempts. `counts_gpus` says that Slurm is known to list every job's GPUs."""
        no_jobs, no_steps = records.no_rows()
        jobs, steps = _joined(self.jobs or [no_jobs]), _joined(self.steps or [no_steps])
        if steps["gpu_peak"].isna().all():
            del steps["gpu_peak"], steps["elapsed_s"]
        if self.lone_steps:
            jobs = self._with_rebuilt(jobs)
        jobs, steps = _numbered(jobs, steps, self.dumps > 1 and "jobidraw" not in self.columns)
        jobs["account"] = _spelt_alike(jobs["account"])
        jobs["started"] = _have_started(jobs, "start" in self.columns)
        listings = _listings(jobs)
        if len(jobs):
            jobs["gpus"] = gpus.known(jobs, counts_gpus)
            jobs = overlaps.without_repeats(jobs, jobs["state"].isin(UNFINISHED))
        jobs = _with_steps(jobs, steps)
        warnings, is_lost = list(self.warnings), _is_beyond_use(jobs)
        if is_lost.any():
            warnings.append(f"{counted(int(is_lost.sum()), 'job')} left out for unreadable values")
        attempts = _completed(_unfolded(jobs[~is_lost] if is_lost.any() else jobs))
        has_lost_rows = bool(self.has_lost_rows or is_lost.any())
        caveats = sorted(self.caveats)
        return Accounting(attempts, self.columns, warnings, has_lost_rows, listings, caveats)

    def _with_rebuilt(self, jobs: pd.DataFrame) -> pd.DataFrame:
        """Add the jobs of which only steps are listed."""
        rebuilt = lone_steps.as_jobs(_joined(self.lone_steps))
        rebuilt = rebuilt[~(rebuilt["id"].isin(jobs["id"]) | rebuilt["id"].isin(jobs["job_id"]))]
        if not len(rebuilt):
            return jobs
        self.caveats.add(_ONLY_STEPS)
        rebuilt = rebuilt[list(jobs)].astype(jobs.dtypes.to_dict())
        return pd.concat([jobs, rebuilt], ignore_index=True)


def _listings(jobs: pd.DataFrame) -> list[Listing]:
    """Return each dump's time. sacct lists all that reaches into its window, so its ends blur."""
    if not len(jobs):
        return []
    start = jobs["start"].fillna(jobs["end"] - jobs["elapsed_s"])
    times = {
        "came": jobs["submit"].fillna(start),
        "left": jobs["end"].fillna(start + jobs["elapsed_s"]),
    }
    groups = pd.DataFrame(times).groupby([jobs["dump"], _silences_before(jobs, times["left"])])
    ends = groups["left"].min(), groups["came"].max(), groups["left"].max(), groups.size()
    return [
        Listing(np.fmin(first_end, last), last, np.fmax(last, last_end), count)
        for first_end, last, last_end, count in zip(*ends, strict=True)
        if not np.isnan(last)
    ]


def _silences_before(jobs: pd.DataFrame, left: "pd.Series[float]") -> "pd.Series[int]":
    """Count the long times in which no job ended, which part dumps that were joined in one file.

    One account may well pause for so long, but several do not all pause together. Nor does one
    that is at work until a month's last day pause just until another's first.
    """
    left = left.sort_values()
    dumps = jobs["dump"].reindex(left.index)
    is_after = left.groupby(dumps).diff() > _LONGEST_SILENCE_S
    before = left.groupby(dumps).shift()
    is_by_months = _is_at_a_months_turn(before[is_after]) & _is_at_a_months_turn(left[is_after])
    accounts = jobs["account"].groupby(jobs["dump"]).transform("nunique")
    is_after &= (accounts >= _SEVERAL_ACCOUNTS) | is_by_months.reindex(jobs.index, fill_value=False)
    is_after &= left.groupby(dumps).cumcount() >= _MANY_JOBS
    is_after &= left.groupby(dumps).cumcount(ascending=False) >= _MANY_JOBS
    return is_after.astype(int).groupby(dumps).cumsum()


def _is_at_a_months_turn(moments: "pd.Series[float]") -> "pd.Series[bool]":
    """Tell which lie on a month's first or last day."""
    days = [{datetime.fromtimestamp(at + ahead).day for ahead in (0, 86400)} for at in moments]
    return pd.Series([1 in pair for pair in days], moments.index, bool)


def _warnings(
    observed: records.Observed, skipped: list[int], doubtful: list[int], discreet: bool
) -> list[str]:
    found = []
    if skipped:
        found.append(
            f"{counted(len(skipped), 'line')} left out as cut short or damaged, "
            f"from line {skipped[0]}"
        )
    if doubtful:
        found.append(
            f"{counted(len(set(doubtful)), 'row')} can be split in several ways, from line "
            f"{doubtful[0]}: the job's name was taken to be the longest. sacct's "
            "--delimiter=$'\\x1f' avoids that"
        )
    for key, (line, text) in observed.examples.items():
        cause = "cannot be read"
        if text.endswith("+"):
            cause = "is cut short by the fixed width; use sacct --parsable2"
        elif key in fields.TIMES:
            cause = "is no time, or leaves day and month open; write it as 2026-01-31T14:00:00"
        others = observed.unreadable[key] - 1
        more = f" ({counted(others, 'more value')} likewise)" if others else ""
        quoted = "" if discreet else f" `{shortened(text, 60)}`"
        found.append(f"line {line}: {key}{quoted} {cause}{more}")
    if observed.cut:
        found.append(
            f"the fixed width has cut some of {', '.join(sorted(observed.cut))} at a `+`, so "
            "different ones may count as one; use sacct --parsable2"
        )
    return found


def _joined(pieces: list[records.Arrays]) -> pd.DataFrame:
    """Move the pieces into one table, a column at a time to spare memory."""
    columns = {}
    for name in list(pieces[0]):
        values = np.concatenate([piece.pop(name) for piece in pieces])
        columns[name] = pd.Series(values, dtype=values.dtype, copy=False)
    return pd.DataFrame(columns, copy=False)


def _numbered(
    jobs: pd.DataFrame, steps: pd.DataFrame, has_mixed_ids: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give jobs and steps a `key`, a number that stands for the cluster and the job id."""
    ids = pd.concat([jobs[["cluster", "id"]], steps[["cluster", "id"]]])
    cluster_numbers, clusters = pd.factorize(ids["cluster"].to_numpy())
    if len(named := set(clusters) - {""}) == 1:
        ids["cluster"] = jobs["cluster"] = named.pop()
        cluster_numbers[:] = 0
    if has_mixed_ids:
        ids = overlaps.with_raw_ids(ids, jobs)
        jobs["id"] = pd.Series(ids["id"].to_numpy()[: len(jobs)], jobs.index, dtype=object)
    keys = pd.factorize(ids["id"].to_numpy())[0] * len(clusters) + cluster_numbers
    steps = steps.drop(columns=["cluster", "id"]).assign(key=keys[len(jobs) :])
    return jobs.assign(key=keys[: len(jobs)]), steps


def _spelt_alike(accounts: "pd.Series[str]") -> "pd.Series[str]":
    """Give each account its commonest spelling, since Slurm knows no case in these names."""
    usual: dict[str, str] = {}
    spellings = {
        name: usual.setdefault(unicodedata.normalize("NFKC", name).lower(), name)
        for name in map(str, accounts.value_counts().index)
    }
    return accounts.map(spellings).astype(object)


def _have_started(jobs: pd.DataFrame, has_start: bool) -> "pd.Series[bool]":
    """Return which jobs ran. One that did not can have AllocTRES, and a Start equal to its End."""
    may_have = (jobs["start"].notna() | jobs["is_damaged"] | (not has_start)) & ~(
        jobs["state"].isin(_MAY_NEVER_START) & (jobs["elapsed_s"] == 0)
    )
    return (jobs["elapsed_s"] > 0) | (may_have & (jobs["state"] != "PENDING"))


def _with_steps(jobs: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    """Add the CPU time, the peak memory and the use of GPUs of its steps to each job.

    sacct lists only the steps within its window, and sums only those into the job's TotalCPU.
    """
    is_timed = steps["start"].notna().all() and jobs["start"].notna().any()
    order = "start" if is_timed else "position"
    owners = jobs.loc[jobs[order].notna(), ["key", order]].rename_axis("owner").reset_index()
    owned = pd.merge_asof(
        steps.sort_values(order),
        owners.sort_values(order, kind="stable"),
        on=order,
        by="key",
    )
    each = owned.groupby(["owner", "step"], sort=False)[["used_cpu_s", "peak_bytes"]].max()
    of_job = each.groupby("owner").agg({"used_cpu_s": "sum", "peak_bytes": "max"})
    of_job = of_job.set_axis(of_job.index.astype(int)).reindex(jobs.index)
    return jobs.assign(
        used_cpu_s=np.fmax(jobs["used_cpu_s"], of_job["used_cpu_s"]),
        peak_bytes=of_job["peak_bytes"].replace(np.inf, np.nan),
        **gpus.utilisation(jobs, owned),
    ).drop(columns="gpu_peak")


def _is_beyond_use(jobs: pd.DataFrame) -> "pd.Series[bool]":
    """Return the few damaged rows that would make the sums of their whole account unknown."""
    is_lost = pd.Series(False, jobs.index)
    for name in _MEASURES:
        is_unknown = jobs["started"] & jobs["is_damaged"] & jobs[name].isna()
        if name == "gpus":  # Those that Slurm did not list are unknown without any damage.
            is_unknown &= ~jobs["omits_gpus"]
        if is_unknown.sum() <= max(1, jobs["started"].sum() // 100) < jobs[name].count():
            is_lost |= is_unknown
    return is_lost


def _unfolded(jobs: pd.DataFrame) -> pd.DataFrame:
    """Move times into the hour that comes twice in autumn, where the job's length says so."""
    excess_s = jobs["end"] - jobs["start"] - jobs["elapsed_s"] - jobs["suspended_s"]
    times = {}
    for name, sign in (("start", 1), ("end", -1)):
        later = jobs.loc[excess_s == sign * 3600, name] + 3600
        is_repeated = np.array([datetime.fromtimestamp(moment).fold for moment in later], bool)
        times[name] = later[is_repeated].reindex(jobs.index).fillna(jobs[name])
    return jobs.assign(**times)


def _completed(jobs: pd.DataFrame) -> pd.DataFrame:
    held_s = jobs["elapsed_s"] + jobs["suspended_s"]
    start = jobs["start"].fillna(jobs["end"] - held_s).where(jobs["started"])
    # Ids come round again. A later job under an old id is told by its owner, or by the gap.
    ordered = jobs[["key", "id", "user", "account", "submit", "start", "end"]]
    ordered = ordered.sort_values(["key", "submit", "start"], kind="stable")
    before = ordered[["key", "user", "account", "end"]].shift()
    is_new = (ordered[["key", "user", "account"]] != before[["key", "user", "account"]]).any(axis=1)
    is_new |= ordered["submit"].fillna(ordered["start"]) - before["end"] > 7 * 86400
    is_new |= np.array([id.endswith("+") for id in ordered["id"].tolist()], bool)
    return (
        jobs.assign(
            account=jobs["account"].where(jobs["account"] != "", UNKNOWN_ACCOUNT),
            start=start,
            end=jobs["end"].where(~jobs["state"].isin(UNFINISHED)).fillna(start + held_s),
            job=is_new.cumsum(),
        )
        .drop(
            columns=["key", "position", "is_damaged", "dump", "lists_gpus", "wants_gpus"],
            errors="ignore",
        )
        .reset_index(drop=True)
    )
