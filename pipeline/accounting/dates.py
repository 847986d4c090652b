"""Parse the ends of a period, as people and cron jobs write them."""

import re
from datetime import datetime, timedelta

_UNIT_S = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_YEARS = range(1971, 2200)


def moment(typed: str, now: datetime) -> float:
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
        found = datetime.fromisoformat(re.sub(r"^(\d{4}-\d\d)$", r"\1-01", text.upper()))
    except ValueError:
        found = datetime.min
    if found.year not in _YEARS:
        raise ValueError(
            f"`{typed}` is no date. Write 2026-01-31, 2026-01-31T14:00, now-30days, or one of "
            f"{', '.join(named)}."
        )
    return found.timestamp()
