"""Follow an account's use over time, and set it against the grant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from rankscope._analysis.centre.coverage import Coverage
from rankscope._analysis.centre.jobs import HOURS, Period, in_period, timestamps
from rankscope._pipeline.store.accounting import Grant
from rankscope._pipeline.store.schema import Array

_POINTS = 96
_MOST_DAYS = 400
_SHORTEST_DAY_S = 23 * 3600


@dataclass(frozen=True)
class BurnDown:
    moments: Array
    used: pd.DataFrame
    """The use of each unit from the first moment to each moment, as far as it is known."""
    grant: Grant | None
    known: Period
    """Outside this, the dumps hold only the jobs that reach into it."""
    gaps: Sequence[Period]

    @property
    def spent(self) -> float | None:
        spent = self.used[self.grant.unit].iloc[-1] if self.grant else math.nan
        return None if math.isnan(spent) or self._known_s <= 0 < len(self.gaps) else float(spent)

    @property
    def is_known(self) -> Array:
        """For each moment, whether it lies outside the gaps."""
        inside = [(self.moments > gap.since) & (self.moments < gap.until) for gap in self.gaps]
        return np.asarray(~np.any([np.zeros(len(self.moments), bool), *inside], axis=0))

    @property
    def _known_s(self) -> float:
        return self.known.length_s - sum(gap.length_s for gap in self.gaps)

    @property
    def rate(self) -> float | None:
        """The mean use of the grant in a second that the dumps cover, if they cover a day."""
        if not (self.grant and self.spent) or self._known_s < _SHORTEST_DAY_S:
            return None
        used = self.used[self.grant.unit]
        within, *outside = (
            float(np.diff(np.interp([part.since, part.until], self.moments, used))[0])
            for part in (self.known, *self.gaps)
        )
        return max(0, within - sum(outside)) / self._known_s or None

    @property
    def runs_out(self) -> float | None:
        """When the grant ran out, or will if all other days are like the known ones."""
        if not (self.grant and self.spent):
            return None
        if self.spent >= self.grant.amount:
            return float(np.interp(self.grant.amount, self.used[self.grant.unit], self.moments))
        if not (rate := self.rate):
            return None
        if self.grant.counted and self.grant.counted_at:
            return self.grant.counted_at + (self.grant.amount - self.grant.counted) / rate
        first = self.grant.start or self.known.since
        return first + self.grant.amount / rate

    def table(self, account: str) -> pd.DataFrame:
        used = self.used.where(pd.Series(self.is_known), axis=0)
        left = self.grant.amount - used[self.grant.unit] if self.grant else np.nan
        names = pd.DataFrame({"account": account, "time": timestamps(self.moments)}, dtype=object)
        return names.join(used).assign(grant_left=left)


def burn_down(
    attempts: pd.DataFrame,
    period: Period,
    grant: Grant | None,
    rate: float | None,
    covered: Period | None = None,
    coverage: Coverage | None = None,
) -> BurnDown | None:
    """Return the use from the start of the grant, or else of the period, to the earlier end.

    The period must be finite. `covered` is its part for which the dumps were made.
    """
    since = grant.start if grant and grant.start else period.since
    until = min(grant.end if grant and grant.end else math.inf, period.until)
    if until <= since or attempts.loc[attempts["started"], "start"].isna().any():
        return None
    covered = covered or period
    known = Period(
        grant.start if grant and grant.start else covered.since, min(until, covered.until)
    )
    gaps = coverage.gaps(known) if coverage else []
    jobs = in_period(attempts[attempts["started"]], Period(since, until), rate)
    edges = [edge for gap in gaps for edge in (gap.since, gap.until)]
    moments = np.union1d(_moments(since, until), edges)
    start = jobs["start"].clip(lower=since).to_numpy() - since
    end = np.maximum(jobs["end"].clip(upper=until).to_numpy() - since, start + 1)
    used = {unit: _accrued(start, end, jobs[unit].to_numpy(), moments - since) for unit in HOURS}
    return BurnDown(moments, pd.DataFrame(used), grant, known, gaps)


def _moments(since: float, until: float) -> Array:
    """Return the moments to report: midnights, or even steps in a period of a few days."""
    days = math.ceil((until - since) / 86400)
    if days < 5:
        return np.unique(np.linspace(since, until, _POINTS + 1).round())
    first = datetime.fromtimestamp(since).replace(hour=0, minute=0, second=0, microsecond=0)
    steps = range(1, days + 1, math.ceil(days / _MOST_DAYS))
    midnights = ((first + timedelta(days=day)).timestamp() for day in steps)
    return np.array([since, *(moment for moment in midnights if moment < until), until])


def _accrued(start: Array, end: Array, amounts: Array, moments: Array) -> Array:
    """Return the sum so far at each moment. An amount accrues evenly from its start to its end."""
    if not len(amounts) or np.isnan(amounts).any():
        return np.full(len(moments), np.nan if len(amounts) else 0.0)
    rates = amounts / (end - start)
    times, changes = np.concatenate([start, end]), np.concatenate([rates, -rates])
    order = np.argsort(times, kind="stable")
    times, rate = times[order], np.cumsum(changes[order]).clip(min=0)
    accrued = np.interp(moments, times, np.append(0, np.cumsum(rate[:-1] * np.diff(times))))
    return np.append(accrued[:-1], amounts.sum())
