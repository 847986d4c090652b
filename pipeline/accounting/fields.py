"""The columns of sacct that are read, and the values that each may hold."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from rankscope._pipeline.accounting import values

DEFAULT = ("JobID", "JobName", "Partition", "Account", "AllocCPUS", "State", "ExitCode")
"""What sacct prints without --format."""

IDS = ("jobid", "jobidraw")
ANCHORS = (*IDS, "state")
"""Columns that are never empty, and that no shifted cell would fit."""
SPARE_ANCHORS = ("state", "elapsed", "elapsedraw", "cputimeraw", "alloccpus", "nnodes")
"""In a dump without ids, the first of these that it has tells a row from other text."""
WORDS = ("cluster", "account", "user", "partition", "qos")
REQUESTS = ("reqtres", "reqgres")
TIMES = ("submit", "eligible", "start", "end")
PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(IDS, values.job_id),
    **dict.fromkeys(TIMES, values.moment),
    **dict.fromkeys(("elapsedraw", "cputimeraw", "timelimitraw"), values.count),
    **dict.fromkeys(("nnodes", "alloccpus", "ntasks"), values.count),
    **dict.fromkeys(("elapsed", "suspended", "timelimit", "cputime"), values.seconds),
    **dict.fromkeys(("totalcpu", "usercpu", "systemcpu"), values.seconds),
    "state": values.state,
    "maxrss": values.size,
    "reqmem": values.requested_memory,
    "alloctres": values.allocated,
    "allocgres": values.gres_gpus,
    "tresusageintot": values.memory_used,
}
USAGES = ("tresusageintot", "tresusageinave", "tresusageinmax")
USED = frozenset((*PARSERS, *WORDS, *REQUESTS, *USAGES, "jobname", "uid"))
FREE_TEXT = frozenset((
    "jobname", "comment", "admincomment", "systemcomment", "constraints", "container", "extra",
    "licenses", "mcslabel", "stderr", "stdin", "stdout", "submitline", "wckey", "workdir",
))  # fmt: skip
"""People fill these columns, and sacct escapes nothing in them."""

WHOLE_JOB_STEPS = ("batch", "extern", "interactive")
"""The steps that have a name in place of a number, and last as long as their job."""

_ALIASES = {"ncpus": "alloccpus", "allocnodes": "nnodes"}


def key(heading: str) -> str:
    """Return a column's name, which `JobID`, `Job ID` and the `jobid%20` of --format share."""
    name = re.sub(r"[\s_\"'-]|%.*", "", heading.lower())
    return _ALIASES.get(name, name)


def has_id(keys: Iterable[str]) -> bool:
    return not set(IDS).isdisjoint(keys)


def fits(key: str, cell: str) -> bool:
    """Return whether a column can hold that cell."""
    try:
        PARSERS.get(key, str)(cell.strip(" \t\xa0"))
    except ValueError:
        return False
    return "\n" not in cell or key in FREE_TEXT
