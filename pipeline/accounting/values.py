"""Parse sacct's values, as it prints them and as a spreadsheet saves them again.

Each parser returns NaN for a value that says "none", and raises `ValueError` for one that it
cannot read.
"""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from math import nan
from typing import NamedTuple

from rankscope._pipeline.readers.delimited.numbers import whole_number

STATES = (
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "COMPLETING", "CONFIGURING", "DEADLINE", "FAILED",
    "NODE_FAIL", "OUT_OF_MEMORY", "PENDING", "PREEMPTED", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD",
    "RESIZING", "REVOKED", "RUNNING", "SPECIAL_EXIT", "STAGE_OUT", "STOPPED", "SUSPENDED",
    "TIMEOUT",
)  # fmt: skip

_NOTHING = {"", "none", "unknown", "unlimited", "partition_limit", "invalid", "n/a", "na", "nan"}
_JOB_ID = re.compile(r"\d+(?:_\d+|_\[[\d,:%.-]*\]?|\+\d+)?(?:\.[\w+.-]*)?_?\+?")
_UNITS = {unit: float(1 << 10 * power) for power, unit in enumerate("KMGTP", 1)}
_SIZE = re.compile(r"(\d{1,18}(?:[.,]\d+)?)\s?([KMGTP]?)", re.IGNORECASE)
_DURATION = re.compile(
    r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d(?:[.,]\d+)?)(?:\s([AP])M)?", re.IGNORECASE
)
_DATE = re.compile(
    r"(\d{1,4})([./-])(\d\d?)\2(\d{1,4}),?[ T]+(\d\d?):(\d\d)(?::(\d\d))?(?:\s([AP])M)?",
    re.IGNORECASE,
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = re.compile(
    rf"^(\d\d?)[ -]({'|'.join(_MONTHS)})[a-z]*[ -](?:20)?(\d\d)\b", re.IGNORECASE
)
_SPREADSHEET_DAY = re.compile(r"[3-6]\d{4}([.,]\d+)?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


class Tres(NamedTuple):
    """What a list of trackable resources (TRES) holds."""

    nodes: float = nan
    cpus: float = nan
    gpus: float = nan
    billing: float = nan
    memory_bytes: float = nan


def is_nothing(text: str) -> bool:
    return text.lower() in _NOTHING


def job_id(text: str) -> str:
    if not _JOB_ID.fullmatch(text):
        raise ValueError(text)
    return text


def state(text: str) -> str:
    """Return the whole word of a state, also of `CANCELLED by 0` and `OUT_OF_ME+`."""
    word = text.partition(" ")[0].upper()
    if word in STATES:
        return word
    meant = [name for name in STATES if word.endswith("+") and name.startswith(word[:-1])]
    if not meant:
        raise ValueError(text)
    return meant[0]


def count(text: str) -> float:
    if (whole := whole_number(text)) is not None:
        return whole
    if is_nothing(text):
        return nan
    if text[-1] not in "KM":  # 1,024 nodes print as 1K
        raise ValueError(text)
    return round(size(text))


def size(text: str, bare: float = 1) -> float:
    """Return a size in bytes. `bare` is the unit of a number that has none."""
    if found := _SIZE.fullmatch(text):
        return float(found[1].replace(",", ".")) * _UNITS.get(found[2].upper(), bare)
    if is_nothing(text) or text.endswith("?"):
        return nan
    raise ValueError(text)


def requested_memory(text: str) -> tuple[float, float, float]:
    """Return the bytes for the job, each CPU and each node. Before 21.08, Slurm wrote `4Gn`."""
    amount = size(text.removesuffix("c").removesuffix("n"), 1 << 20) if text[:1].isdigit() else None
    if amount is None:
        return count(text), 0, 0
    return {"c": (0, amount, 0), "n": (0, 0, amount)}.get(text[-1], (amount, 0, 0))


def seconds(text: str) -> float:
    if is_nothing(text):
        return nan
    if not (found := _DURATION.fullmatch(text)):
        raise ValueError(text)
    days, hours, minutes, rest, half = found.groups()
    whole_hours = int(days or 0) * 24 + _hour(int(hours or 0), half)
    return whole_hours * 3600 + int(minutes) * 60 + float(rest.replace(",", "."))


def moment(text: str, day_first: bool | None = True) -> float:
    """Return a time in seconds since 1970. A time without a zone is one of this machine's."""
    if is_nothing(text):
        return nan
    found = _since_1970(text, day_first)
    if abs(found) < 86400:  # Slurm's 0 for "never", in some zone
        return nan
    if not 1e8 < found < 1e10:
        raise ValueError(text)
    return found


def _since_1970(text: str, day_first: bool | None) -> float:
    try:
        if text[4:5] == "-" and len(text) > 10:
            return datetime.fromisoformat(text).timestamp()
        if _SPREADSHEET_DAY.fullmatch(text):
            since_epoch = timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
            return (_SPREADSHEET_EPOCH + since_epoch).timestamp()
        if found := _DATE.fullmatch(_MONTH_NAME.sub(_month_number, text)):
            return _local_time(found, day_first).timestamp()
    except (OverflowError, OSError) as error:
        raise ValueError(text) from error
    if 0 < (epoch := count(text)) < 1e8:
        raise ValueError(text)
    return epoch


def _month_number(found: re.Match[str]) -> str:
    return f"20{found[3]}/{_MONTHS.index(found[2].lower()) + 1}/{found[1]}"


def puts_day_first(texts: Iterable[str]) -> bool | None:
    """Return whether dates start with the day, or None if no number is too large for a month."""
    for found in filter(None, map(_DATE.fullmatch, map(str.strip, texts))):
        if len(found[1]) < 3 and max(int(found[1]), int(found[3])) > 12:
            return int(found[1]) > 12
    return None


def _local_time(found: re.Match[str], day_first: bool | None) -> datetime:
    first, second, third = int(found[1]), int(found[3]), int(found[4])
    if len(found[1]) == 4:
        year, month, day = first, second, third
    elif day_first is None and found[2] != "." and first != second:
        raise ValueError(found[0])
    else:
        year = third if third > 99 else 2000 + third
        month, day = (first, second) if day_first is False else (second, first)
    hour = _hour(int(found[5]), found[8])
    return datetime(year, month, day, hour, int(found[6]), int(found[7] or 0))


def _hour(hour: int, half: str | None) -> int:
    return hour % 12 + 12 * (half.upper() == "P") if half else hour


@lru_cache(1024)
def allocated(text: str) -> Tres:
    """Parse AllocTRES, in which `gres/gpu` is the sum of the `gres/gpu:TYPE` beside it."""
    if is_nothing(text):
        return Tres()
    pairs = dict(_pairs(text))
    typed = sum(count(value) for name, value in pairs.items() if name.startswith("gres/gpu:"))
    return Tres(
        nodes=count(pairs.get("node", "")),
        cpus=count(pairs.get("cpu", "")),
        gpus=count(pairs["gres/gpu"]) if "gres/gpu" in pairs else typed,
        billing=count(pairs.get("billing", "")),
        memory_bytes=size(pairs.get("mem", ""), 1 << 20),
    )


def memory_used(text: str) -> float:
    """Return the bytes of memory in TRESUsageInTot."""
    return nan if is_nothing(text) else size(dict(_pairs(text)).get("mem", ""))


def gres_gpus(text: str) -> float:
    """Return the GPUs in AllocGRES, which Slurm had until 20.02: `gpu:4` or `gpu:v100:4`."""
    entries = [entry.split(":") for entry in text.split(",")] if text else []
    if any(entry[0].isdigit() or len(entry) < 2 for entry in entries):  # a hash, not a name
        raise ValueError(text)
    return sum(count(entry[-1]) for entry in entries if entry[0] == "gpu")


def _pairs(text: str) -> Iterable[tuple[str, str]]:
    for entry in text.split(","):
        name, _, value = entry.partition("=")
        if not value or text.endswith("+"):
            raise ValueError(text)
        yield name.strip().lower(), value
