"""The records in which Slurm's accounting passes from its readers to the analyses."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

UNKNOWN_ACCOUNT = "unknown"
UNNUMBERED = "line "
"""How the `job_id` starts in a dump that has none."""
UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING")
FULL_FORMAT = (
    "JobID", "JobIDRaw", "Cluster", "Account", "User", "Partition", "QOS", "JobName", "State",
    "Submit", "Eligible", "Start", "End", "ElapsedRaw", "Suspended", "Timelimit", "NNodes",
    "AllocCPUS", "CPUTimeRAW", "TotalCPU", "NTasks", "MaxRSS", "TRESUsageInTot", "AllocTRES",
    "AdminComment",
)  # fmt: skip
"""The columns of sacct that give a full report."""
FULL_COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct --allusers --duplicates --parsable2 "
    f"--starttime=YYYY-MM-DD --endtime=YYYY-MM-DD --format={','.join(FULL_FORMAT)}"
)


@dataclass(frozen=True)
class Listing:
    """The time that one dump or query covers, as far as its jobs tell."""

    since: float
    last_submit: float
    until: float
    """A job that ends long after the window of a dump is listed with that end."""
    attempts: int


@dataclass(frozen=True)
class Accounting:
    """Every attempt of every job, each listed once."""

    attempts: pd.DataFrame
    """Text: `cluster`, `id` (JobIDRaw), `job_id`, `name`, `user`, `account`, `partition`, `qos` and
    `state`, empty where unknown. Seconds since 1970: `submit`, `eligible`, `start` and `end`. Then
    `elapsed_s`, `suspended_s`, `cpu_s`, `used_cpu_s`, `limit_s`, `nodes`, `cpus`, `gpus`,
    `billing`, `memory_bytes`, `peak_bytes`, `started`, `omits_gpus` (AllocTRES names none),
    `gpu_utilisation`, `is_gpu_peak` (it comes from Slurm's peaks, not from Jobstats' mean), and
    `job`, a number that attempts share."""
    columns: frozenset[str]
    """The columns of sacct that every dump has, in lower case."""
    warnings: list[str]
    """Warnings may quote any account's rows, so they stay out of reports."""
    has_lost_rows: bool
    listings: Sequence[Listing]
    """There is none without times."""
    caveats: Sequence[str] = ()
    """What makes the figures rough, in sentences that name nobody."""


@dataclass(frozen=True)
class Grant:
    """What an account was awarded. A grant without dates is set against the report's period."""

    amount: float
    unit: str
    start: float | None = None
    end: float | None = None
    is_limit: bool = False
    """The grant is Slurm's GrpTRESMins, which does not say since when it counts."""
    counted: float | None = None
    """How much of that limit Slurm counted as used, at the time `counted_at`."""
    counted_at: float | None = None
    includes_end_day: bool = False
    """Its `end` is the midnight after the day that was named."""
