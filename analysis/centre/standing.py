"""Say where a grant stands: how much of it is used, and when it runs out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from rankscope._analysis.centre.jobs import DAY_S, Period
from rankscope._pipeline.store.accounting import Grant

COLUMNS: dict[str, type] = {
    **{"grant": float, "grant_unit": object, "grant_used": float, "grant_share": float},
    **{"grant_status": object, "grant_runs_out": object, "grant_unknown_days": float},
}
_FARTHEST_S = 20 * 365 * DAY_S


@dataclass(frozen=True)
class Standing:
    grant: Grant
    as_of: float
    """NaN if the accounting has no times."""
    used: float | None
    """It lacks the use in the `gaps`."""
    gaps: Sequence[Period] = ()
    rate: float | None = None
    """The mean use in a second that the accounting covers."""
    exhausted: float | None = None
    """When the grant ran out, or will if all other days are like the known ones."""

    @property
    def share(self) -> float | None:
        return None if self.used is None else self.used / self.grant.amount

    @property
    def status(self) -> str:
        if (self.grant.start or -math.inf) >= self.as_of:
            return "not_started"
        if (self.grant.end or math.inf) <= self.as_of:
            return "expired"
        return "ran_out" if (self.share or 0) >= 1 else "active"

    @property
    def runs_out(self) -> float | None:
        """That moment, unless the grant ends before it."""
        latest = self.grant.end or self.as_of + _FARTHEST_S
        return self.exhausted if self.exhausted and self.exhausted < latest else None

    def row(self) -> dict[str, object]:
        runs_out = self.runs_out and date.fromtimestamp(self.runs_out).isoformat()
        unknown_days = sum(gap.length_s for gap in self.gaps) / DAY_S
        values = self.grant.amount, self.grant.unit, self.used, self.share, self.status
        return dict(zip(COLUMNS, (*values, runs_out, unknown_days), strict=True))
