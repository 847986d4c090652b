"""Read what each account was granted, from a file or from its limits in Slurm."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from rankscope._pipeline.accounting import dates
from rankscope._pipeline.accounting.values import Tres
from rankscope._pipeline.campaign import documents
from rankscope._pipeline.campaign.values import Amount, SettingsModel
from rankscope._pipeline.readers.delimited.numbers import whole_number
from rankscope._pipeline.store.accounting import Grant
from rankscope.errors import RankscopeError

UNITS = ("gpu_hours", "cpu_hours", "node_hours", "charge")
_LIMITS = {"charge": "billing", "gpu_hours": "gpus", "cpu_hours": "cpus", "node_hours": "nodes"}
_DATES = ("start", "end")
_ALIKE = 0.8


def _amount(typed: Any) -> Any:
    """Accept `50,000`, `50 000`, `50k` and `1.5M`. `1.500` could mean two things."""
    text = str(typed).strip()
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise ValueError(
            f"`{text}` can be read in two ways. Write {text.replace('.', '')} or {float(text):g}."
        )
    if short := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kKM])", text):
        return float(short[1]) * (1e6 if short[2] == "M" else 1e3)
    return whole_number(text) or typed


_Amount = Annotated[Amount, BeforeValidator(_amount)]


class _Entry(SettingsModel):
    gpu_hours: _Amount | None = None
    cpu_hours: _Amount | None = None
    node_hours: _Amount | None = None
    charge: _Amount | None = None
    start: str | None = None
    end: str | None = None
    unused: bool = False
    """The account is spelt right, though it has no job yet and another's name is like it."""


@dataclass(frozen=True)
class GrantsFile:
    grants: dict[str, Grant]
    """By the account in lower case."""
    places: dict[str, str]
    """The file and line of each account that is expected to have jobs."""

    def check(self, known: Collection[str], is_complete: bool, discreet: bool) -> list[str]:
        """Refuse a misspelt account, and return warnings of the others that are not `known`.

        `is_complete` says that those are all of Slurm's accounts, not only those with jobs.
        """
        names, warnings = {name.lower() for name in known}, []
        free = [name for name in names - set(self.grants) if not name.endswith("+")]
        for account in (name for name in self.places if name not in names):
            # Projects are often numbered, and another number is another project.
            others = [name for name in free if _numbers(name) == _numbers(account)]
            near = documents.nearest(account, others, _ALIKE)
            where = self.places[account] + ("" if discreet else f": {account}")
            if not (near or is_complete):
                warnings.append(f"{where}: the accounting has no job of this account")
                continue
            near = near or documents.nearest(account, names)
            hint = f"Did you mean `{near}`?" if near and not discreet else "Check its spelling."
            raise RankscopeError(
                f"{where}: the accounting knows no such account. {hint} "
                "If the name is right, add `unused: true` to its grant."
            )
        return warnings


def _numbers(name: str) -> list[int]:
    return list(map(int, re.findall(r"\d{1,18}", name)))


def read_grants(path: Path) -> GrantsFile:
    document, found = documents.read(path), GrantsFile({}, {})
    places: dict[str, dict[documents.Key, str]] = defaultdict(dict)
    for key, place in document.places.items():
        places[str(key[0])][key[1:]] = place
        if len(key) == 2 and str(key[1])[:1].isdigit():
            raise document.mistake(key[:1], "a comma ends a value in braces. Put that in quotes.")
    own = {
        name: documents.Document(document.name, document.values.get(name, {}), places[name])
        for name in places
    }
    entries = {account: settings.validate(_Entry) for account, settings in own.items()}
    typed = (getattr(entry, key) or "" for entry in entries.values() for key in _DATES)
    day_first = dates.puts_day_first(typed)
    for account, entry in entries.items():
        units = [unit for unit in UNITS if getattr(entry, unit)]
        if len(units) != 1:
            raise document.mistake((account,), f"needs exactly one of {', '.join(UNITS)}.")
        start, end = (_moment(own[account], key, day_first) for key in _DATES)
        includes_day = bool(end and _is_closing(entry.end or "", end))
        if end and includes_day:
            later = datetime.fromtimestamp(end).replace(day=28) + timedelta(days=4)
            end = later.replace(day=1).timestamp()
        if end and not (start and start < end):
            raise own[account].mistake(("end",), "needs a `start` that lies before it.")
        if (name := account.lower()) in found.grants:
            raise document.mistake((account,), "is named twice, in other letters. Keep one.")
        found.grants[name] = Grant(
            getattr(entry, units[0]), units[0], start, end, includes_end_day=includes_day
        )
        if not entry.unused:
            found.places[name] = places[account][()]
    return found


def _moment(entry: documents.Document, key: str, day_first: bool | None) -> float | None:
    typed = entry.values.get(key)
    try:
        return dates.moment(typed, datetime.now(), day_first) if typed else None
    except ValueError as error:
        raise entry.mistake((key,), str(error)) from error


def _is_closing(typed: str, moment: float) -> bool:
    """Return whether an end is `December 2026` or a month's last day, which people include."""
    after = datetime.fromtimestamp(moment) + timedelta(days=1)
    return (after.day, after.hour, after.minute) == (1, 0, 0) or dates.is_named_month(typed)


def from_limits(limits: Mapping[str, Tres], counted: Mapping[str, Tres]) -> dict[str, Grant]:
    """Make a grant of each account's first limit in the order billing, GPUs, CPUs, nodes.

    Without the multifactor priority plug-in, Slurm has `counted` nothing.
    """
    grants = {}
    for account, limit in limits.items():
        for unit, name in reversed(_LIMITS.items()):
            minutes, used = (getattr(tres, name) for tres in (limit, counted.get(account, Tres())))
            if minutes > 0:
                known = (used / 60, time.time()) if used > 0 else (None, None)
                grants[account] = Grant(minutes / 60, unit, None, None, True, *known)
    return grants
