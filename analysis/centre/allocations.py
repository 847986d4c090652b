"""Work out what is reported of each account, from its own rows alone."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from rankscope._analysis.centre import standing, usage, waste
from rankscope._analysis.centre.burn_down import BurnDown, burn_down
from rankscope._analysis.centre.coverage import Coverage
from rankscope._analysis.centre.extension import Extension
from rankscope._analysis.centre.jobs import DAY_S, HOURS, Period, in_period
from rankscope._analysis.centre.join import Joined, joined
from rankscope._analysis.centre.summary import Study
from rankscope._analysis.centre.units import is_mostly_gpus, main_unit
from rankscope._pipeline.store.accounting import Accounting, Grant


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
    idle_below: float = waste.IDLE_BELOW

    @cached_property
    def jobs(self) -> pd.DataFrame:
        return in_period(self.accounting.attempts, self.period, self.rate)

    @cached_property
    def span(self) -> Period | None:
        """The period, with the accounting's own ends where none were given."""
        return self.period.narrowed_to(self.accounting.attempts)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.accounting.listings)

    @cached_property
    def unknown(self) -> list[Period]:
        """The parts of the period that no dump covers."""
        return self.coverage.gaps(self.period)

    @property
    def is_uncovered(self) -> bool:
        return self.unknown == [self.coverage.closed(self.period)]

    @cached_property
    def waste(self) -> pd.DataFrame:
        return waste.of_jobs(self.jobs, self.studies, self.joined, self.idle_below)

    @cached_property
    def waste_by_account(self) -> pd.DataFrame:
        return waste.summed(self.waste, ["account"])

    @cached_property
    def joined(self) -> Joined:
        return joined(self.studies, self.everyones, self.jobs, self.extension)

    @cached_property
    def accounts(self) -> pd.DataFrame:
        table = usage.totals(self.jobs, ["account"])
        if idle := sorted(set(self.named) - set(map(str.lower, table["account"]))):
            sums = [
                name
                for name in (("jobs", "attempts") if self.is_uncovered else table.columns)
                if not name.endswith(("efficiency", "wait_hours", "utilisation"))
            ]
            zeros = pd.DataFrame(0, range(len(idle)), sums).assign(account=idle)
            table = pd.concat([table, zeros]).astype(table.dtypes.to_dict())
        table = table.sort_values("account", ignore_index=True)
        extra = pd.DataFrame(
            [self._profiled(row) | self._granted(row["account"]) for _, row in table.iterrows()],
            columns=list(_EXTRA),
        )
        # The columns of the first release keep their places.
        newer = table.pop("gpu_utilisation")
        return table.join(extra.astype(_EXTRA)).assign(gpu_utilisation=newer)

    def allocations(self) -> Iterator["AccountUse"]:
        # Summing once for all accounts is far quicker than for each.
        tables = {
            "waste": self.waste_by_account,
            "waste_users": waste.by_user(self.waste),
            "waste_jobs": self.waste,
            "users": usage.totals(self.jobs, ["account", "user"]),
            "partitions": usage.totals(self.jobs, ["account", "partition"]),
            "outcomes": usage.outcomes(self.jobs),
            "sizes": usage.sizes(self.jobs),
        }
        places = {name: table.groupby("account").indices for name, table in tables.items()}
        for at, account in enumerate(self.accounts["account"]):
            yield AccountUse(
                self.accounts.iloc[[at]],
                self.jobs.iloc[self._jobs_by_account.get(account, [])],
                self.burn_down(account),
                self.hours_of(account),
                {name: tables[name].iloc[rows.get(account, [])] for name, rows in places.items()},
            )

    def unit_of(self, totals: "pd.Series[float]") -> str:
        """Return the unit in which to report the account with these totals."""
        own = self._hours.iloc[self._jobs_by_account.get(totals["account"], [])]
        return main_unit(totals, is_mostly_gpus(own))

    @cached_property
    def _hours(self) -> pd.DataFrame:
        return self.jobs[["gpu_hours", "cpu_hours"]]

    @cached_property
    def _jobs_by_account(self) -> dict[Hashable, Any]:
        return dict(self.jobs.groupby("account").indices)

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
        listed = self.coverage.closed(Period(self.period.since))
        runs_on = listed.until < self.coverage.last_moment
        covered = Period(listed.since, min(listed.until, known.until) if runs_on else known.until)
        return burn_down(own, known, self.grant_of(account), self.rate, covered, self.coverage)

    @property
    def early_end(self) -> float | None:
        """The end of the accounting, if the period goes on for more than a day after it."""
        until = self.coverage.last_moment
        return until if self.span and until < self.span.until - DAY_S else None

    def grant_edges(self, grant: Grant) -> tuple[float | None, float | None]:
        """Return the accounting's first and last moment, each if the grant reaches beyond it."""
        since, until = self.coverage.closed(Period()).since, self.early_end
        starts_late = grant.start and grant.start + DAY_S < since < (grant.end or math.inf)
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
        unit = self.unit_of(totals) if any(profiled.values()) else main_unit(totals, True)
        share = profiled[unit] / totals[unit] if totals[unit] else math.nan
        return {f"profiled_{name}": profiled[name] for name in HOURS} | {"profiled_share": share}

    def _granted(self, account: str) -> dict[str, object]:
        found = self.standings.get(account.lower())
        return found.row() if found else {}

    @cached_property
    def standings(self) -> dict[str, standing.Standing]:
        """The grants of the reported accounts, by their names in lower case."""
        if not self.grants:
            return {}
        spelt = {str(name).lower(): str(name) for name in self._attempts_by_account}
        reported = {*self.named, *map(str.lower, map(str, self._jobs_by_account))}
        return {
            name: self._standing(spelt.get(name, name), grant)
            for name, grant in self.grants.items()
            if name in reported
        }

    def _standing(self, account: str, grant: Grant) -> standing.Standing:
        as_of = max(self.early_end or self.span.until, self.span.since) if self.span else math.nan
        if use := self.burn_down(account):
            used = grant.counted or use.spent
            return standing.Standing(grant, as_of, used, use.gaps, use.rate, use.runs_out)
        # Without times, all jobs count, unless the grant has dates.
        own = self.jobs.loc[self.jobs["account"] == account, grant.unit].sum(skipna=False)
        is_known = not (grant.start or math.isnan(own) or self.is_uncovered)
        return standing.Standing(grant, as_of, grant.counted or (own if is_known else None))


_EXTRA = {f"profiled_{name}": float for name in (*HOURS, "share")} | standing.COLUMNS


@dataclass(frozen=True)
class AccountUse:
    totals: pd.DataFrame
    """The account's row of `UsageSurvey.accounts`."""
    jobs: pd.DataFrame
    burn_down: BurnDown | None
    hours: pd.DataFrame
    """The account's rows of `Joined.hours`."""
    tables: Mapping[str, pd.DataFrame]
    """Its rows of the tables of waste and of use, by their public names."""

    @property
    def account(self) -> str:
        return str(self.totals["account"].iloc[0])
