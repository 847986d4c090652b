"""Select the attempts that fall into a period, and count their hours in it."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._pipeline.store.accounting import UNFINISHED
from rankscope._pipeline.store.schema import Array

HOURS = ("node_hours", "cpu_hours", "gpu_hours", "charge")
DAY_S = 86400


@dataclass(frozen=True)
class Period:
    """A span of time in seconds since 1970. `until` itself is outside."""

    since: float = -math.inf
    until: float = math.inf

    @property
    def length_s(self) -> float:
        return self.until - self.since

    def holds(self, moments: "pd.Series[float]") -> "pd.Series[bool]":
        return (moments >= self.since) & (moments < self.until)

    def narrowed_to(self, attempts: pd.DataFrame) -> "Period | None":
        """Return the period with the attempts' ends for its open ones, or None without times."""
        times = attempts[["submit", "start", "end"]]
        since = self.since if math.isfinite(self.since) else times.min().min()
        until = self.until if math.isfinite(self.until) else times.max().max()
        return Period(since, until) if since <= until else None


def in_period(attempts: pd.DataFrame, period: Period, rate: float | None = None) -> pd.DataFrame:
    """Return the attempts in a period, with their hours in it, their efficiencies and waits.

    `rate` is the charge of a node-hour. Without it, the charge is Slurm's billing by the hour.
    A job that never started belongs to the period in which it was submitted.
    """
    start, end, started = attempts["start"], attempts["end"], attempts["started"]
    inside_s = (end.clip(upper=period.until) - start.clip(lower=period.since)).clip(lower=0)
    moment = start.fillna(attempts["submit"].where(~started)).fillna(end)
    share = (inside_s / (end - start)).where(end > start, period.holds(moment).astype(float))
    share = share.where(moment.notna(), 1.0 if period == Period() else np.nan)
    jobs = attempts.assign(period_share=share)[share != 0]
    share, started = jobs["period_share"], jobs["started"]

    # A suspended job frees its CPUs and keeps the rest, which is how sreport counts it.
    held_hours = (jobs["elapsed_s"] + jobs["suspended_s"]) / 3600 * share
    hours = {
        "node_hours": held_hours * jobs["nodes"],
        "cpu_hours": jobs["cpu_s"] / 3600 * share,
        "gpu_hours": held_hours * jobs["gpus"],
        "charge": held_hours * (jobs["nodes"] * rate if rate else jobs["billing"]),
    }
    # sacct has a TotalCPU of 0 where it has not measured, and adds a step only when that ends.
    is_measured = (jobs["used_cpu_s"] > 0) & (jobs["cpu_s"] > 0) & ~jobs["state"].isin(UNFINISHED)
    is_measured &= ~claims_too_much_cpu(jobs)
    waited_s = jobs["start"] - np.fmax(jobs["submit"], jobs["eligible"])
    return jobs.assign(
        **{name: values.where(started, 0.0) for name, values in hours.items()},
        cpu_efficiency=(jobs["used_cpu_s"] / jobs["cpu_s"]).where(is_measured),
        memory_efficiency=jobs["peak_bytes"] / _positive(jobs["memory_bytes"]),
        time_efficiency=(jobs["elapsed_s"] / _positive(jobs["limit_s"])).where(
            jobs["state"] == "COMPLETED"
        ),
        wait_hours=(waited_s / 3600).where((waited_s >= 0) & period.holds(jobs["start"])),
    )


def claims_too_much_cpu(jobs: pd.DataFrame) -> "pd.Series[bool]":
    """Return the attempts with more CPU time than two threads on each of their cores can use."""
    return jobs["used_cpu_s"] > 2 * (jobs["cpu_s"] + jobs["cpus"].fillna(1))


def _positive(values: "pd.Series[float]") -> "pd.Series[float]":
    return values.where(values > 0)


def listing(jobs: pd.DataFrame) -> pd.DataFrame:
    """Return the public table of jobs, with a row for each attempt."""
    texts = ["account", "user", "cluster", "job_id", "name", "partition", "qos", "state"]
    sizes = jobs[["nodes", "cpus", "gpus"]].where(jobs["started"], axis=0).round().astype("Int64")
    shares = ["cpu_efficiency", "memory_efficiency", "time_efficiency", "wait_hours"]
    sources = np.array(["jobstats", "gres/gpuutil"], object)[jobs["is_gpu_peak"].astype(int)]
    times = {name: timestamps(jobs[name].to_numpy()) for name in ("submit", "start", "end")}
    return pd.concat(
        [
            jobs[texts].where(jobs[texts] != "", None),
            pd.DataFrame(times, jobs.index, dtype=object),
            sizes,
            jobs[["period_share", *HOURS, *shares, "gpu_utilisation"]],
            pd.Series(
                np.where(jobs["gpu_utilisation"].notna(), sources, np.array(None)),
                jobs.index,
                dtype=object,
                name="gpu_utilisation_source",
            ),
        ],
        axis=1,
    )


def timestamps(seconds: Array) -> Array:
    is_known = np.isfinite(seconds)
    moments = np.where(is_known, seconds, 0).astype("int64").astype("datetime64[s]")
    texts = np.datetime_as_string(moments, timezone="UTC").astype(object)
    texts[~is_known] = None
    return texts
