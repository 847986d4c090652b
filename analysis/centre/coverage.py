"""Tell the time that no dump covers, of which nothing is known, from time in which nothing ran."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from rankscope._analysis.centre.jobs import DAY_S, Period
from rankscope._pipeline.store.accounting import Listing

_MISSED_JOBS = 20
"""It is no chance if a time that should have seen so many jobs has none."""
_WEEKEND_S = 2.5 * DAY_S
_MONTH_S = 30 * DAY_S


@dataclass(frozen=True)
class Coverage:
    """A dump does not state its window, so that is told from its jobs."""

    listings: Sequence[Listing]

    @cached_property
    def spans(self) -> list[Period]:
        """Each dump's time, without the days in which its last jobs only ran on."""
        spans = []
        for one in sorted(self.listings, key=lambda one: one.since):
            runs_on = self._lacks_jobs(one.until - one.last_submit, DAY_S)
            spans.append(Period(one.since, one.last_submit if runs_on else one.until))
        return spans

    @property
    def last_moment(self) -> float:
        return max((one.until for one in self.listings), default=math.nan)

    def closed(self, period: Period) -> Period:
        """Return the period, with the ends of the dumps for its open ones."""
        if not self.spans:
            return period
        return Period(
            period.since if math.isfinite(period.since) else self.spans[0].since,
            period.until if math.isfinite(period.until) else max(s.until for s in self.spans),
        )

    def gaps(self, period: Period) -> list[Period]:
        """Return the parts of a period that lie outside all dumps, and cannot just be quiet."""
        if not self.spans:
            return []
        period, found, reached = self.closed(period), [], -math.inf
        for span in [*self.spans, Period(math.inf, math.inf)]:
            gap = Period(max(reached, period.since), min(span.since, period.until))
            is_beside_all = gap == period and gap.length_s > 0 and math.isinf(span.since - reached)
            if is_beside_all or _holds_a_month(gap) or self._lacks_jobs(gap.length_s, _WEEKEND_S):
                found.append(gap)
            reached = max(reached, span.until)
        return found

    def _lacks_jobs(self, length_s: float, least_s: float) -> bool:
        listed_s = sum(one.last_submit - one.since for one in self.listings)
        jobs_per_s = sum(one.attempts for one in self.listings) / max(listed_s, _MONTH_S)
        return length_s > least_s and length_s * jobs_per_s >= _MISSED_JOBS


def _holds_a_month(gap: Period) -> bool:
    if gap.length_s <= 0:
        return False
    end = datetime.fromtimestamp(gap.until).replace(day=1, hour=0, minute=0, second=0)
    return (end - timedelta(days=1)).replace(day=1).timestamp() >= gap.since
