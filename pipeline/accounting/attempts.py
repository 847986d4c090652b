"""Every attempt of every job, once, however many dumps or queries list it."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pandas as pd

from rankscope._base.wording import counted, shortened
from rankscope._pipeline.accounting import fields, gpus, overlaps, records
from rankscope._pipeline.accounting.layouts import Block
from rankscope._pipeline.accounting.splitting import Delimited
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.accounting import FULL_COMMAND, UNFINISHED, Accounting

UNKNOWN_ACCOUNT = "unknown"
_MAY_NEVER_START = ("CANCELLED", "DEADLINE", "PENDING", "REVOKED")
_MEASURES = ("elapsed_s", "cpu_s", "nodes", "gpus", "start")
_BLOCK_ROWS = 1 << 32
_FEW_LINES = 3


@dataclass
class Collector:
    jobs: list[pd.DataFrame] = field(default_factory=list)
    steps: list[pd.DataFrame] = field(default_factory=list)
    columns: frozenset[str] = fields.USED
    warnings: list[str] = field(default_factory=list)
    has_lost_rows: bool = False
    dumps: int = 0
    """A header inside a file starts another."""
    discreet: bool = False
    """Warnings quote no cell, since a shifted one may hold a name."""

    def add(self, name: str, blocks: Iterable[Block]) -> None:
        observed, rows = records.Observed(), 0
        self.dumps += 1
        skipped: list[int] = []
        doubtful: list[int] = []
        headers: list[int] = []
        for block in blocks:
            headers += block.headers
            self.columns &= frozenset(block.layout.keys)
            skipped += block.skipped
            doubtful += block.doubtful
            rows += len(block.rows)
            self._keep(block, observed, headers)
            if len(skipped) > rows + _FEW_LINES:
                raise Unreadable(
                    f"line {skipped[0]} and most others do not fit the header. "
                    f"Make the dump with: {FULL_COMMAND}"
                )
        if skipped and not rows:
            raise Unreadable(
                f"line {skipped[0]} does not fit the header, and there is no whole row"
            )
        self.has_lost_rows |= bool(skipped)
        self.dumps += len(headers)
        found = _warnings(observed, skipped, doubtful, self.discreet)
        self.warnings += [f"{name}: {text}" for text in found]

    def _keep(self, block: Block, observed: records.Observed, headers: list[int]) -> None:
        if block.rows:
            above = len(self.jobs) * _BLOCK_ROWS
            jobs, steps = records.tables(block, observed)
            dump = self.dumps + np.searchsorted(headers, block.lines)[jobs["position"]]
            self.jobs.append(jobs.assign(position=jobs["position"] + above, dump=dump))
            self.steps.append(steps.assign(position=steps["position"] + above))

    def finish(self, counts_gpus: bool = False) -> Accounting:
        """`counts_gpus` if Slurm is known to list every job's GPUs."""
        jobs, steps = _joined(self.jobs, 0), _joined(self.steps, 1)
        jobs, steps = _numbered(jobs, steps, self.dumps > 1 and "jobidraw" not in self.columns)
        jobs["account"] = _spelt_alike(jobs["account"])
        jobs["started"] = _have_started(jobs, "start" in self.columns)
        if len(jobs):
            jobs["gpus"] = gpus.known(jobs, counts_gpus)
            jobs = overlaps.without_repeats(jobs, jobs["state"].isin(UNFINISHED))
        jobs = _with_steps(jobs, steps)
        warnings, is_lost = list(self.warnings), _is_beyond_use(jobs)
        if is_lost.any():
            warnings.append(f"{counted(int(is_lost.sum()), 'job')} left out for unreadable values")
        attempts = _completed(_unfolded(jobs[~is_lost]))
        has_lost_rows = bool(self.has_lost_rows or is_lost.any())
        # sacct lists a job that reaches into its window, however long before it was submitted.
        since, until = attempts["end"].min(), attempts[["submit", "start", "end"]].max().max()
        return Accounting(attempts, self.columns, warnings, has_lost_rows, since, until)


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


def _joined(pieces: list[pd.DataFrame], which: int) -> pd.DataFrame:
    if pieces:
        return pd.concat(pieces, ignore_index=True)
    block = Block(Delimited(["jobid"], "|"), [["0"]], [0])
    return records.tables(block, records.Observed())[which].iloc[:0]


def _numbered(
    jobs: pd.DataFrame, steps: pd.DataFrame, has_mixed_ids: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`key` stands for the cluster and the job id."""
    ids = pd.concat([jobs[["cluster", "id"]], steps[["cluster", "id"]]])
    if len(named := set(ids["cluster"]) - {""}) == 1:
        ids["cluster"] = jobs["cluster"] = named.pop()
    if has_mixed_ids:
        ids = overlaps.with_raw_ids(ids, jobs)
        jobs["id"] = pd.Series(ids["id"].to_numpy()[: len(jobs)], jobs.index, dtype=object)
    keys = ids.groupby(["cluster", "id"], sort=False).ngroup().to_numpy()
    return jobs.assign(key=keys[: len(jobs)]), steps.assign(key=keys[len(jobs) :])


def _spelt_alike(accounts: "pd.Series[str]") -> "pd.Series[str]":
    """Slurm knows no case in an account's name. The commonest spelling stands for all."""
    usual: dict[str, str] = {}
    spellings = {
        name: usual.setdefault(unicodedata.normalize("NFKC", name).lower(), name)
        for name in map(str, accounts.value_counts().index)
    }
    return accounts.map(spellings).astype(object)


def _have_started(jobs: pd.DataFrame, has_start: bool) -> "pd.Series[bool]":
    """A job that never ran can have AllocTRES, and in some versions a Start equal to its End."""
    may_have = (jobs["start"].notna() | jobs["is_damaged"] | (not has_start)) & ~(
        jobs["state"].isin(_MAY_NEVER_START) & (jobs["elapsed_s"] == 0)
    )
    return (jobs["elapsed_s"] > 0) | (may_have & (jobs["state"] != "PENDING"))


def _with_steps(jobs: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    """sacct lists only the steps within its window, and sums only those into the job's TotalCPU."""
    is_timed = steps["start"].notna().all() and jobs["start"].notna().any()
    order = "start" if is_timed else "position"
    owners = jobs.loc[jobs[order].notna(), ["key", order]].rename_axis("owner").reset_index()
    owned = pd.merge_asof(
        steps.drop(columns=["cluster", "id"]).sort_values(order),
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
    )


def _is_beyond_use(jobs: pd.DataFrame) -> "pd.Series[bool]":
    """A rare damaged row would otherwise make the sums of its whole account unknown."""
    is_lost = pd.Series(False, jobs.index)
    for name in _MEASURES:
        is_unknown = jobs["started"] & jobs["is_damaged"] & jobs[name].isna()
        if name == "gpus":  # Those that Slurm did not list are unknown without any damage.
            is_unknown &= ~jobs["omits_gpus"]
        if is_unknown.sum() <= max(1, jobs["started"].sum() // 100) < jobs[name].count():
            is_lost |= is_unknown
    return is_lost


def _unfolded(jobs: pd.DataFrame) -> pd.DataFrame:
    """When clocks go back, an hour comes twice. The job's length tells if the second is meant."""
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
    ordered = jobs.sort_values(["key", "submit", "start"], kind="stable")
    before = ordered[["key", "user", "account", "end"]].shift()
    is_new = (ordered[["key", "user", "account"]] != before[["key", "user", "account"]]).any(axis=1)
    is_new |= ordered["submit"].fillna(ordered["start"]) - before["end"] > 7 * 86400
    is_new |= np.array([id.endswith("+") for id in ordered["id"]], bool)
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
