"""Parse the ends of a period, as people and cron jobs write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import product

_UNIT_S = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_YEARS = range(1971, 2200)
_FILLERS = re.compile(
    r"(?<=\d)(st|nd|rd|th)\b|\b(of|the|(mon|tue|wed|thu|fri|sat|sun)[a-z]*)\b"
    r"|(?<=\b[a-z]{3})(uary|ruary|ch|il|e|y|ust|tember|t|ober|ember)\b"
)
"""What people add to a date, and the ends of the months' names."""
_FORMS = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y", "%m %Y", "%Y %m")
_ORDERS = ((True, "%d %m %Y"), (True, "%d %m %y"), (False, "%m %d %Y"), (False, "%m %d %y"))


def moment(typed: str, now: datetime, day_first: bool | None = None) -> float:
    """Return a date in seconds since 1970. As in Slurm, a day stands for its first instant."""
    text = typed.strip().lower()
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    month = today.replace(day=1)
    named = {
        "now": now,
        "today": today,
        "yesterday": today - timedelta(days=1),
        "this-month": month,
        "last-month": (month - timedelta(days=1)).replace(day=1),
        "this-year": month.replace(month=1),
        "last-year": month.replace(year=month.year - 1, month=1),
    }
    if text in named:
        return named[text].timestamp()
    if ago := re.fullmatch(rf"now ?- ?(\d{{1,9}}) ?({'|'.join(_UNIT_S)})s?", text):
        return max(0, now.timestamp() - int(ago[1]) * _UNIT_S[ago[2]])
    try:
        found = [datetime.fromisoformat(re.sub(r"^(\d{4}-\d\d)$", r"\1-01", text.upper()))]
    except ValueError:
        found = _readings(text, day_first)
    if len(found) > 1:
        raise ValueError(
            f"`{typed}` is no date by itself, since it leaves day and month open. "
            f"Write {' or '.join(f'{one:%Y-%m-%d}' for one in found)}."
        )
    if not found or found[0].year not in _YEARS:
        raise ValueError(
            f"`{typed}` is no date. Write 2026-01-31, 31 Jan 2026, 2026-01-31T14:00, now-30days, "
            f"or one of {', '.join(named)}."
        )
    return found[0].timestamp()


def puts_day_first(dates: Iterable[str]) -> bool | None:
    """Return whether dates start with the day, if some can be read in only one and the same way."""
    orders = {
        day_first
        for text in dates
        for day_first in (True, False)
        if _readings(text, day_first) and not _readings(text, not day_first)
    }
    return orders.pop() if len(orders) == 1 else None


def is_named_month(typed: str) -> bool:
    return bool(re.fullmatch(r"[a-z]+ \d{4}", _plain(typed)))


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[a-z]+|[\d:]+", _FILLERS.sub(" ", text.lower())))


def _readings(text: str, day_first: bool | None) -> list[datetime]:
    """Return what a date may mean. Those with dots start with the day wherever they are used."""
    day_first = bool(re.match(r"\d\d?\. ?\d\d?\.", text)) or day_first
    forms = [*_FORMS, *(form for first, form in _ORDERS if day_first in (first, None))]
    found, plain = set(), _plain(text)
    for form, time in product(forms, ("", " %H:%M", " %H:%M:%S")):
        with suppress(ValueError):
            found.add(datetime.strptime(plain, form + time))
    return sorted(found)
