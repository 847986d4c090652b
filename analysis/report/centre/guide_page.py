"""The centre's acceleration guide. It names no user, account, job or file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from rankscope._analysis.advice.rulebook import Rulebook
from rankscope._analysis.centre import sizing, waste
from rankscope._analysis.centre.allocations import UsageSurvey
from rankscope._analysis.centre.join import Joined
from rankscope._analysis.centre.recommendations import (
    Recommendation,
    cause_table,
    ranking_unit,
    recommendations,
    rule_table,
    trial_table,
)
from rankscope._analysis.centre.summary import Study
from rankscope._analysis.centre.units import is_mostly_gpus
from rankscope._analysis.report.centre import phrases, waste_wording
from rankscope._analysis.report.centre.advice_blocks import (
    METHOD,
    advice_blocks,
    cause_blocks,
    guideline_blocks,
)
from rankscope._analysis.report.centre.folder import GUIDE, SUMMARY, Folder
from rankscope._analysis.report.centre.guidelines import Guideline, guideline
from rankscope._analysis.report.centre.phrases import between, count, hours
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.markup import anchor_of, as_markdown
from rankscope._analysis.report.page import (
    Block,
    Chapter,
    Code,
    Column,
    Heading,
    Page,
    Paragraph,
    grid,
)
from rankscope._analysis.scaling.forecast.choice import USUAL_FLOOR
from rankscope._base.wording import capitalised, counted, listed, percent

_UNMEASURED = {
    "job_sizes": "No workload was measured at two sizes, so there is no advice on job sizes.",
    "frameworks": "No workload was measured with both Horovod and DDP.",
}
_RECORDS = {
    "verified": "helped in most",
    "mixed": "had mixed results",
    "did_not_help": "mostly did not help",
    "predicted": "went untried or undecided",
}
_HOW_TO_CHECK = """\
rankscope run --out study -- python train.py   # profile a few steps, and write a report
rankscope verify study                         # time its advice against the unchanged job
rankscope share study --out summary.json       # hand the centre a summary, without names"""
_TRIALS = (
    "A trial runs a job with and without one change, on the same nodes. Every trial that was "
    "handed in is counted, whatever it showed."
)


@dataclass(frozen=True)
class Guide:
    studies: Sequence[Study]
    joined: Joined
    survey: UsageSurvey | None
    book: Rulebook

    @cached_property
    def unit(self) -> str:
        return ranking_unit(self.joined.hours)

    @cached_property
    def found(self) -> list[Recommendation]:
        return recommendations(self.studies, self.joined.hours, self.book, of_all=True)

    @cached_property
    def causes(self) -> list[Recommendation]:
        return recommendations(self.studies, self.joined.hours, of_all=True)

    @cached_property
    def examined(self) -> int:
        return sum(any(s.findings is not None for s in study.sizes) for study in self.studies)

    @cached_property
    def wordings(self) -> list[Guideline]:
        return [guideline(one.cause, one.rule, self.book) for one in self.found]

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        is_extended = bool(self.survey and self.survey.extension)
        off_gpus = self.unit == "gpu_hours" and (self.joined.hours["gpu_hours"] == 0).any()
        units = [self.unit, *["cpu_hours" if self.survey else "rank_hours"] * bool(off_gpus)]
        titles = pd.Series([words.title for words in self.wordings], dtype=object)
        return {
            "recommendations": rule_table(self.found, units, is_extended).assign(symptom=titles),
            "causes": cause_table(self.causes, units, is_extended),
            "trials": trial_table(self.found),
            "job_sizes": sizing.job_sizes(self.studies),
            "frameworks": sizing.frameworks(self.studies),
        }

    def write(self, out: Folder) -> Path:
        page = self.page()
        index = out.publish(page, {"unit": self.unit, "workloads": self.examined}, self.tables)
        out.write("guidelines.md", [as_markdown(page)])
        return index

    def page(self) -> Page:
        check: list[Block] = [
            Paragraph("A profile shows which of these apply to your job."),
            Code(_HOW_TO_CHECK),
        ]
        parts = [
            (self._contents(), Chapter("Faster training", list(self._guidelines()), "training")),
            (self._habits(), Chapter("Fewer lost hours", list(self._for_every_job()), "jobs")),
        ]
        most = self.found[0].at_stake(self.unit) if self.found else 0
        if self._endings and not self._endings[0][0]["hours"] < most:
            parts.reverse()
        chapters = [
            Chapter("Where to start", [block for table, _ in parts for block in table], "start"),
            *(chapter for _, chapter in parts),
            Chapter("Job sizes", list(self._sizes()), "job-sizes"),
            Chapter("Horovod against DDP", list(self._frameworks()), "horovod"),
            Chapter("Check your own job", check, "check"),
            Chapter("How this guide was made", list(map(Paragraph, self._method())), "method"),
        ]
        hardware = ", ".join(sorted({study.hardware for study in self.studies}))
        subtitle = f"From {counted(len(self.studies), 'workload')}, measured on {hardware}"
        return Page(
            GUIDE, "Acceleration guide", subtitle, {SUMMARY: list(self.summary())}, chapters
        )

    def summary(self) -> Iterator[str]:
        if not self.found:
            yield (
                "Profiles found nothing worth changing."
                if self.examined
                else "No workload was profiled."
            )
        else:
            yield (
                f"This guide has {counted(len(self.found), 'way')} to make training faster here, "
                f"from the profiles of {counted(self.examined, 'workload')}. Those with the most "
                "hours at stake come first."
            )
            statuses = Counter(one.status for one in self.found)
            parts = [f"{statuses[key]} {text}" for key, text in _RECORDS.items() if statuses[key]]
            yield f"In trials on users' own jobs, {listed(parts)}."
        for row, *_ in self._endings[:1]:
            noun, amount = waste_wording.noun(row["cause"]), waste_wording.amount(row)
            yield f"By Slurm's accounting of all jobs, the largest waste is {noun}: {amount}."

    def _method(self) -> Iterator[str]:
        own = self.joined.hours[~self.joined.hours["is_estimate"]]
        profiled = own[self.unit].sum()
        basis = f"The profiles are of {counted(self.examined, 'workload')}"
        basis += f", in {hours(profiled, self.unit)}" if profiled else ""
        if not self.survey:
            basis += ". Their share of the machine's hours is unknown."
        elif (whole := self.survey.jobs[self.unit].sum(skipna=False)) > 0 and self.survey.span:
            when = phrases.days(self.survey.span)
            basis += f": {percent(profiled / whole)} of all accounted {when}."
        else:
            basis += ". The accounting does not tell their share of all hours."
        yield f"{basis} They are those that users handed in, not a fair sample."
        yield from (METHOD, _TRIALS) if self.found else ()
        if self.survey and self.survey.unknown:
            yield phrases.uncovered(self.survey.unknown)
        if unmeasured := [text for name, text in _UNMEASURED.items() if not len(self.tables[name])]:
            yield " ".join(unmeasured)

    @cached_property
    def _headings(self) -> list[str]:
        return [f"{at}. {words.title}" for at, words in enumerate(self.wordings, 1)]

    def _contents(self) -> Iterator[Block]:
        table = self.tables["recommendations"].assign(guideline=self._headings)
        links = [f"#{anchor_of(heading)}" for heading in self._headings]
        return cause_blocks(
            table, self.joined.hours, self.survey.extension if self.survey else None, links
        )

    def _guidelines(self) -> Iterator[Block]:
        rows = as_rows(self.tables["recommendations"])
        for at, one in enumerate(self.found):
            yield Heading(self._headings[at])
            common = f"{len(one.studies):,} of {counted(self.examined, 'profiled workload')}"
            first = [("At stake", phrases.recoverable(one, self.unit)), ("Found in", common)]
            yield from advice_blocks(one, rows[at], self.wordings[at], first)

    @cached_property
    def _endings(self) -> list[list[dict[str, Any]]]:
        """The rows of each cause that the accounting shows by itself, the main unit's first."""
        if not self.survey:
            return []
        table = waste.summed(self.survey.waste, [])
        first = "gpu_hours" if is_mostly_gpus(self.survey.jobs) else "cpu_hours"
        rows = as_rows(table[table["cause"] != "findings"])
        rows.sort(key=lambda row: row["unit"] != first)
        causes = dict.fromkeys(row["cause"] for row in rows)
        return [[row for row in rows if row["cause"] == cause] for cause in causes]

    def _habits(self) -> Iterator[Block]:
        titles = [waste_wording.of_cause(rows[0]["cause"])["title"] for rows in self._endings]
        stakes = ["; ".join(map(waste_wording.amount, rows)) for rows in self._endings]
        table = pd.DataFrame({"title": titles, "stake": stakes}, dtype=object)
        columns: dict[str, Column] = {
            "title": ("Fewer lost hours", str),
            "stake": ("At stake, in all jobs", capitalised),
        }
        if titles:
            yield grid(table, columns, links=[f"#{anchor_of(title)}" for title in titles])

    def _for_every_job(self) -> Iterator[Block]:
        if self._endings:
            yield Paragraph(
                "These come from Slurm's accounting of all jobs, with the most hours first. They "
                "are common practice, and have not been put to trials here."
            )
        for rows in self._endings:
            words = waste_wording.of_cause(rows[0]["cause"])
            stake = "; ".join(map(waste_wording.in_jobs, rows))
            yield Heading(words["title"])
            own = Guideline(words["title"], "", words["advice"], words["change"], words["source"])
            yield from guideline_blocks(own, [("At stake", capitalised(stake))])

    def _sizes(self) -> Iterator[Block]:
        if not len(table := self.tables["job_sizes"]):
            return
        yield Paragraph(
            f"The largest measured size up to which efficiency stayed at {percent(USUAL_FLOOR)} or "
            "more of that of the smallest, as the median of each kind of workload. Where workloads "
            "were still efficient at their largest size, more ranks may pay."
        )
        rows = as_rows(table)
        table = table.assign(
            spread=[between(row["least_ranks"], row["most_ranks"], count) for row in rows],
            measured=[between(row["base_ranks"], row["largest_ranks"], count) for row in rows],
        )
        columns: dict[str, Column] = {
            "workload": ("Workload", capitalised),
            "reduced_per_step": ("Reduced per step", str),
            "hardware": ("Hardware", str),
            "mode": ("Scaling", str),
            "ranks": ("Sensible ranks", count),
            "nodes": ("On nodes", count),
            "spread": ("Range", str),
            "measured": ("Ranks measured", str),
            "workloads": ("Workloads", count),
            "still_efficient": ("Still efficient", count),
        }
        yield grid(table, columns, len(table))

    def _frameworks(self) -> Iterator[Block]:
        if not len(table := self.tables["frameworks"]):
            return
        yield Paragraph(
            "The same model and batch with each. Above 1, Horovod is faster. A pair counts for "
            "neither where their intervals overlap."
        )
        ends = zip(table["least_speedup"], table["most_speedup"], strict=True)
        table = table.assign(spread=[between(*pair, phrases.times) for pair in ends])
        columns: dict[str, Column] = {
            "workload": ("Workload", capitalised),
            "hardware": ("Hardware", str),
            "ranks": ("Ranks", count),
            "nodes": ("Nodes", count),
            "speedup": ("Horovod's speed", phrases.times),
            "spread": ("Range", str),
            "pairs": ("Pairs", count),
            "horovod_faster": ("Horovod faster", count),
            "ddp_faster": ("DDP faster", count),
        }
        yield grid(table, columns, len(table))
