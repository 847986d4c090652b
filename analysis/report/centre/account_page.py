"""The report on one allocation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from rankscope._analysis.advice.rulebook import Rulebook
from rankscope._analysis.centre import usage, waste
from rankscope._analysis.centre.allocations import AccountUse, UsageSurvey
from rankscope._analysis.centre.jobs import HOURS, listing
from rankscope._analysis.centre.recommendations import (
    STATUSES,
    Recommendation,
    cause_table,
    ranking_unit,
    recommendations,
    rule_table,
    trial_table,
)
from rankscope._analysis.report.centre import grant_wording, phrases, waste_chapters, waste_wording
from rankscope._analysis.report.centre.advice_blocks import METHOD, advice_blocks, cause_blocks
from rankscope._analysis.report.centre.folder import ACCOUNT, SUMMARY
from rankscope._analysis.report.centre.guidelines import guideline
from rankscope._analysis.report.centre.phrases import HOURS_COLUMNS, UNITS, count, hours
from rankscope._analysis.report.centre.use_chart import use_chart
from rankscope._analysis.report.formats import Derived, as_rows, derived
from rankscope._analysis.report.page import Block, Chapter, Column, Heading, Page, Paragraph, grid
from rankscope._base.wording import capitalised, counted, listed, percent, rounded, spaced

EFFICIENCY_COLUMNS: dict[str, Column] = {
    "gpu_utilisation": ("GPU use", percent),
    "cpu_efficiency": ("CPU use", percent),
    "memory_efficiency": ("Memory use", percent),
    "time_efficiency": ("Time limit use", percent),
}
MOST_CHANGES = 5
_OUTCOMES = {"timeout": "time-out", "requeued": "requeued or pre-empted"}
_RESOURCES = {"nodes": "Nodes", "gpus": "GPUs", "cpus": "CPUs"}


@dataclass(frozen=True)
class AccountReport:
    own: AccountUse
    survey: UsageSurvey
    """No other account's jobs or studies are read from it, so none can reach this report."""
    book: Rulebook

    @cached_property
    def totals(self) -> dict[str, Any]:
        return as_rows(self.own.totals)[0]

    @cached_property
    def unit(self) -> str:
        return self.survey.unit_of(self.own.totals.iloc[0])

    @cached_property
    def causes(self) -> list[Recommendation]:
        return recommendations(self.survey.studies, self.own.hours)

    @cached_property
    def changes(self) -> list[Recommendation]:
        """The recommendations by rule, the best-supported first."""
        found = recommendations(self.survey.studies, self.own.hours, self.book)
        return sorted(found, key=lambda one: STATUSES.index(one.status))

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        own, is_extended = self.own, bool(self.survey.extension)
        over_time = own.burn_down.table(own.account) if own.burn_down else None
        return {
            "account": own.totals,
            "waste": own.tables["waste"],
            "waste_users": self._with_messages(own.tables["waste_users"]),
            **{key: self._by_hours(own.tables[key]) for key in ("users", "partitions", "outcomes")},
            "sizes": own.tables["sizes"],
            "burn_down": pd.DataFrame(columns=["account", "time", *HOURS, "grant_left"])
            if over_time is None
            else over_time,
            "causes": cause_table(self.causes, HOURS, is_extended),
            "changes": rule_table(self.changes, HOURS, is_extended),
            "trials": trial_table(self.changes),
        }

    def _with_messages(self, users: pd.DataFrame) -> pd.DataFrame:
        texts = [waste_wording.message(row, self.survey, self.book) for row in as_rows(users)]
        return users.assign(message=pd.Series(texts, users.index, dtype=object))

    def _by_hours(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.sort_values(self.unit, ascending=False, kind="stable")

    def files(self) -> dict[str, pd.DataFrame | Derived]:
        jobs, wasted = (
            derived(self.own.jobs, listing),
            derived(self.own.tables["waste_jobs"], waste.listing),
        )
        return {**self.tables, "waste_jobs": wasted, "jobs": jobs}

    def page(self) -> Page:
        gaps = usage.gaps(self.own.jobs, self.survey.accounting.columns)
        chart = self.own.burn_down and use_chart(self.own.burn_down, self.unit)
        has_jobs = bool(len(self.own.jobs))
        causes = list(cause_blocks(self.tables["causes"], self.own.hours, self.survey.extension))
        lost, users = self.tables["waste"], self.tables["waste_users"]
        units = waste_wording.units_in(lost, self.unit)
        chapters = [
            Chapter("Hours that could be won back", list(waste_chapters.overview(lost, units))),
            Chapter("Use over time", [chart] if chart else []),
            *waste_chapters.chapters(
                lost, users, self.own.tables["waste_jobs"], units, self.survey
            ),
            Chapter("All findings of profiled jobs", causes and [Paragraph(METHOD), *causes]),
            Chapter("Changes, the best-supported first", list(self._changes())),
            Chapter("Users", self._groups("users", "user") if has_jobs else [], "users"),
            Chapter("Partitions", self._groups("partitions", "partition")),
            Chapter("How jobs ended", list(self._outcomes()) if has_jobs else []),
            Chapter("Job sizes", list(self._sizes())),
            Chapter("Largest jobs", list(self._largest()) if has_jobs else []),
            Chapter(
                "How it is counted", [Paragraph(text) for text in self._method(gaps)], "method"
            ),
        ]
        summary = [*self._use(), *self._waste(units), *self._grant()]
        summary += filter(None, (" ".join(self._efficiency()), " ".join(self._profiled())))
        if self.survey.unknown and not any("No dump covers" in text for text in summary):
            summary.append(phrases.uncovered(self.survey.unknown))
        summary += (
            ["This report is partial: see its last section."]
            if gaps or self.survey.accounting.caveats
            else []
        )
        title, subtitle = phrases.name(self.own.account), phrases.period(self.survey.span)
        return Page(ACCOUNT, title, subtitle, {SUMMARY: summary}, chapters)

    def _use(self) -> Iterator[str]:
        totals = self.totals
        if not totals["jobs"]:
            yield from [] if self.survey.is_uncovered else ["No job ran in this period."]
            return
        used = [hours(totals[unit], unit) for unit in HOURS[:3] if totals[unit]]
        charged = f", for a charge of {rounded(totals['charge'])}" if totals["charge"] else ""
        jobs = counted(totals["jobs"], "job")
        yield f"{jobs} used {listed(used)}{charged}." if used else f"There were {jobs}."

    def _efficiency(self) -> Iterator[str]:
        totals = self.totals
        names = {"cpu": "CPU time", "memory": "memory", "time": "time limits"}
        shares = [
            f"{percent(share)} of their {what}"
            for key, what in names.items()
            if (share := totals[f"{key}_efficiency"]) is not None
        ]
        if shares:
            yield f"The jobs used {listed(shares)}."
        if (busy := totals["gpu_utilisation"]) is not None:
            most = "at most " * bool(self.own.jobs["is_gpu_peak"].any())
            yield f"Where measured, their GPUs were busy {most}{percent(busy)} of the time."
        if totals["median_wait_hours"] is not None:
            middle, long = (phrases.waiting(totals[f"{p}_wait_hours"]) for p in ("median", "p90"))
            yield f"Half of the jobs waited up to {middle} to start, and nine in ten up to {long}."

    def _grant(self) -> Iterator[str]:
        if found := self.survey.standings.get(self.own.account.lower()):
            yield " ".join(grant_wording.sentences(found, self.survey))

    def _waste(self, units: list[str]) -> Iterator[str]:
        lost = self.tables["waste"]
        for unit in units:
            first = as_rows(lost[lost["unit"] == unit].head(1))[0]
            largest = f"{waste_wording.noun(first['cause'])}, with {rounded(first['hours'])}"
            overall = waste_wording.overall(lost, unit, self.own.jobs)
            yield f"{overall} The largest cause is {largest}."

    def _profiled(self) -> Iterator[str]:
        shares = [
            f"{percent(self.totals[f'profiled_{unit}'] / self.totals[unit])} of the {UNITS[unit]}"
            for unit in dict.fromkeys((self.unit, "cpu_hours"))
            if self.totals[unit] and self.totals[f"profiled_{unit}"] is not None
        ]
        if not len(self.own.jobs):
            return
        if not len(self.own.hours):
            yield "None of these hours (0%) were profiled, so the causes within jobs are unknown."
            return
        yield f"Profiled jobs hold {listed(shares) or 'an unknown share of the hours'}."
        unit = ranking_unit(self.own.hours)
        if not self.causes:
            yield "Nothing worth changing was found in them."
        elif (first := self.causes[0]).at_stake(unit) > 0:
            yield phrases.costliest(first, unit)

    def _changes(self) -> Iterator[Block]:
        unit, rows = ranking_unit(self.own.hours), as_rows(self.tables["changes"])
        for one, row in zip(self.changes[:MOST_CHANGES], rows, strict=False):
            words = guideline(one.cause, one.rule, self.book)
            yield Heading(words.title)
            yield from advice_blocks(
                one, row, words, [("At stake", phrases.recoverable(one, unit))]
            )
        if len(rows) > MOST_CHANGES:
            yield Paragraph(f"changes.csv lists all {len(rows)}.")

    def _hours_columns(self) -> dict[str, Column]:
        """Return the columns of hours, the main unit first so that a narrow screen shows it."""
        return {unit: HOURS_COLUMNS[unit] for unit in (self.unit, *HOURS) if self.totals[unit]}

    def _groups(self, table: str, key: str) -> list[Block]:
        rows = self.tables[table]
        if rows[key].count() < (1 if key == "user" else 2):
            return []
        columns: dict[str, Column] = {
            key: (capitalised(key), phrases.name),
            "jobs": ("Jobs", count),
            **self._hours_columns(),
            **EFFICIENCY_COLUMNS,
            f"failed_{self.unit}": (f"Failed {UNITS[self.unit]}", rounded),
            "median_wait_hours": ("Median wait", phrases.waiting),
        }
        return [grid(rows, columns, 50)]

    def _outcomes(self) -> Iterator[Block]:
        table = self.tables["outcomes"]
        columns: dict[str, Column] = {
            "outcome": ("Outcome", lambda word: _OUTCOMES.get(word, spaced(word))),
            "attempts": ("Attempts", count),
        }
        yield grid(table, columns | self._hours_columns(), bars=table[self.unit])

    def _sizes(self) -> Iterator[Block]:
        for resource in ("nodes", "gpus" if self.unit == "gpu_hours" else "cpus"):
            table = self.tables["sizes"][self.tables["sizes"]["resource"] == resource]
            if len(table):
                classes = zip(table["least"], table["most"], strict=True)
                table = table.assign(size=[phrases.between(*ends, count) for ends in classes])
                columns: dict[str, Column] = {
                    "size": (_RESOURCES[resource], str),
                    "attempts": ("Attempts", count),
                }
                columns |= self._hours_columns()
                yield grid(table, columns, len(table), bars=table[self.unit])

    def _largest(self) -> Iterator[Block]:
        order = self.own.jobs[self.unit].sort_values(ascending=False, kind="stable").index
        table = self.own.jobs.loc[order[:15]].rename(columns={"name": "job_name"})
        table = table.replace("", None).assign(nodes=table["nodes"].where(table["started"]))
        columns: dict[str, Column] = {
            "job_id": ("Job", phrases.name),
            "job_name": ("Name", phrases.name),
            "user": ("User", phrases.name),
            "state": ("State", lambda state: spaced(state.lower())),
            "nodes": ("Nodes", rounded),
            self.unit: HOURS_COLUMNS[self.unit],
        }
        yield grid(table, columns | EFFICIENCY_COLUMNS)
        if len(order) > len(table):
            yield Paragraph(f"jobs.csv lists all {len(order):,} attempts.")

    def _method(self, gaps: list[str]) -> Iterator[str]:
        charge = "The charge is Slurm's billing weight times the hours."
        if rate := self.survey.rate:
            charge = f"The charge is {rate:g} {self.survey.charge_unit} for each node-hour."
        yield (
            "Hours are those allocated, busy or not. Every attempt of a requeued job counts, and "
            f"a job that straddles the period counts with its part inside. {charge}"
        )
        yield from waste_wording.method(self.own.jobs)
        yield (
            "CPU use is CPU time over that allocated. Memory use is the peak of a job's largest "
            "step over its allocation. Time limit use is of completed jobs."
        )
        yield from self.survey.accounting.caveats
        yield from phrases.impossible_jobs(self.own.jobs)
        if self.survey.accounting.has_lost_rows:
            yield phrases.LOST_ROWS
        if self.own.account.endswith("+"):
            yield "The dump cuts account names short. This report holds all that start like this."
        yield from phrases.gap_notes(gaps)
