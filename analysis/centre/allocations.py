"""Work out what is reported of each account, from its own rows alone."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from rankscope._analysis.centre import usage
from rankscope._analysis.centre.burn_down import BurnDown, burn_down
from rankscope._analysis.centre.extension import Extension
from rankscope._analysis.centre.jobs import HOURS, Period, in_period
from rankscope._analysis.centre.join import Joined, joined
from rankscope._analysis.centre.summary import Study
from rankscope._pipeline.store.accounting import Accounting, Grant

_DAY_S = 86400


@dataclass(frozen=True)
class UsageSurvey:
    """The accounting of a period, and all that is set against it."""

    accounting: Accounting
    everyones: pd.DataFrame
    """The attempts of all accounts, also those not asked for: a run may be one of theirs."""
    period: Period
    studies: Sequence[Study] = ()
    extension: Extension | None = None
    grants: Mapping[str, Grant] | None = None
    rate: float | None = None
    """The charge of a node-hour, in `charge_unit`."""
    charge_unit: str | None = None
    named: Sequence[str] = ()
    """Accounts that are reported even if they have no job."""
    is_anonymous: bool = False

    @cached_property
    def jobs(self) -> pd.DataFrame:
        return in_period(self.accounting.attempts, self.period, self.rate)

    @cached_property
    def span(self) -> Period | None:
        """The period, with the accounting's own ends where none were given."""
        return self.period.narrowed_to(self.accounting.attempts)

    @cached_property
    def joined(self) -> Joined:
        return joined(self.studies, self.everyones, self.jobs, self.extension)

    @cached_property
    def accounts(self) -> pd.DataFrame:
        table = usage.totals(self.jobs, ["account"])
        if idle := sorted(set(self.named) - set(map(str.lower, table["account"]))):
            sums = [
                name for name in table.columns if not name.endswith(("efficiency", "wait_hours"))
            ]
            zeros = pd.DataFrame(0, range(len(idle)), sums).assign(account=idle)
            table = pd.concat([table, zeros]).astype(table.dtypes.to_dict())
        table = table.sort_values("account", ignore_index=True)
        extra = pd.DataFrame(
            [self._profiled(row) | self._granted(row["account"]) for _, row in table.iterrows()],
            columns=list(_EXTRA),
        )
        return table.join(extra.astype(_EXTRA))

    def allocations(self) -> Iterator["AccountUse"]:
        rows = self.jobs.groupby("account").indices
        for at, account in enumerate(self.accounts["account"]):
            yield AccountUse(
                self.accounts.iloc[[at]],
                self.jobs.iloc[rows.get(account, [])],
                self.burn_down(account),
                self.hours_of(account),
            )

    def hours_of(self, account: str) -> pd.DataFrame:
        return self.joined.hours[self.joined.hours["account"] == account]

    @cached_property
    def _attempts_by_account(self) -> dict[Hashable, Any]:
        return dict(self.accounting.attempts.groupby("account").indices)

    def burn_down(self, account: str) -> BurnDown | None:
        own = self.accounting.attempts.iloc[self._attempts_by_account.get(account, [])]
        if not self.span:
            return None
        # Days of which the dump knows nothing would lower the mean rate.
        known = Period(self.span.since, self.early_end or self.span.until)
        return burn_down(own, known, self.grant_of(account), self.rate)

    @property
    def early_end(self) -> float | None:
        """The end of the accounting, if the period goes on for more than a day after it."""
        until = self.accounting.until
        return until if self.span and until < self.span.until - _DAY_S else None

    def grant_gaps(self, grant: Grant) -> tuple[float | None, float | None]:
        """Return the accounting's first and last moment, each if the grant reaches beyond it."""
        since, until = self.accounting.since, self.early_end
        starts_late = grant.start and since > grant.start + _DAY_S
        ends_early = until and until < (grant.end or math.inf)
        return (since if starts_late else None), (until if ends_early else None)

    def grant_of(self, account: str) -> Grant | None:
        return (self.grants or {}).get(account.lower())

    @cached_property
    def _profiled_hours(self) -> dict[Hashable, dict[Hashable, float]]:
        hours = self.joined.hours
        return usage.sums(hours[~hours["is_estimate"]], ["account"]).to_dict("index")

    def _profiled(self, totals: "pd.Series[float]") -> dict[str, float]:
        profiled = self._profiled_hours.get(str(totals["account"]), dict.fromkeys(HOURS, 0.0))
        unit = main_unit(totals)
        share = profiled[unit] / totals[unit] if totals[unit] else math.nan
        return {f"profiled_{name}": profiled[name] for name in HOURS} | {"profiled_share": share}

    def _granted(self, account: str) -> dict[str, object]:
        if not (grant := self.grant_of(account)):
            return {}
        if use := self.burn_down(account):
            spent = use.spent
        else:  # Without times, all jobs count, unless the grant has dates.
            own = self.jobs.loc[self.jobs["account"] == account, grant.unit]
            spent = None if grant.start else own.sum(skipna=False)
        return {
            "grant": grant.amount,
            "grant_unit": grant.unit,
            "grant_used": spent,
            "grant_share": None if spent is None else spent / grant.amount,
        }


_EXTRA: dict[str, type] = {
    **{f"profiled_{name}": float for name in (*HOURS, "share")},
    **{"grant": float, "grant_unit": object, "grant_used": float, "grant_share": float},
}


@dataclass(frozen=True)
class AccountUse:
    totals: pd.DataFrame
    """The account's row of `UsageSurvey.accounts`."""
    jobs: pd.DataFrame
    burn_down: BurnDown | None
    hours: pd.DataFrame
    """The account's rows of `Joined.hours`."""

    @property
    def account(self) -> str:
        return str(self.totals["account"].iloc[0])


def main_unit(totals: "pd.Series[float]") -> str:
    """Return the unit to report in: GPU hours if there are any, else CPU or node hours."""
    return next((u for u in ("gpu_hours", "cpu_hours", "node_hours") if totals[u] > 0), "cpu_hours")
