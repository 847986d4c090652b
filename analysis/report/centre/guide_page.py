"""The centre's acceleration guide. It names no user, account, job or file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from rankscope._analysis.advice.rulebook import Rulebook
from rankscope._analysis.centre import sizing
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
from rankscope._analysis.report.centre import phrases
from rankscope._analysis.report.centre.advice_blocks import advice_blocks, cause_blocks
from rankscope._analysis.report.centre.folder import GUIDE, SUMMARY, Folder
from rankscope._analysis.report.centre.phrases import between, count, hours
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.markup import as_markdown
from rankscope._analysis.report.page import Block, Chapter, Column, Heading, Page, Paragraph, grid
from rankscope._analysis.scaling.forecast.choice import USUAL_FLOOR
from rankscope._base.wording import capitalised, counted, percent

_UNMEASURED = {
    "job_sizes": "No workload was measured at two sizes, so there is no advice on job sizes.",
    "frameworks": "No workload was measured with both Horovod and DDP.",
}
_PARTS = {
    "verified": (
        "Verified advice",
        "A trial ran the change against the unchanged job, on the same nodes, and confirmed a gain "
        "at least once. Trials that did not help are counted too.",
    ),
    "predicted": (
        "Predicted advice",
        "Profiles predict these gains, and no trial has decided on them. "
        "Check yours with rankscope verify.",
    ),
    "did_not_help": (
        "Advice that has not helped",
        "Profiles predict these gains too, but what has been tried so far gained nothing.",
    ),
}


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
    def tables(self) -> dict[str, pd.DataFrame]:
        is_extended = bool(self.survey and self.survey.extension)
        symptoms = pd.Series([phrases.symptom(one, self.book) for one in self.found], dtype=object)
        ranked = rule_table(self.found, [self.unit], is_extended)
        return {
            "recommendations": ranked.assign(symptom=symptoms),
            "causes": cause_table(self.causes, [self.unit], is_extended),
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
        rule = self.survey.extension if self.survey else None
        ranking = cause_blocks(self.tables["recommendations"], self.joined.hours, rule)
        chapters = [
            Chapter("What would win back the most", list(ranking)),
            *(Chapter(title, list(self._advice(status))) for status, (title, _) in _PARTS.items()),
            Chapter("Job sizes", list(self._sizes())),
            Chapter("Horovod against DDP", list(self._frameworks())),
        ]
        hardware = ", ".join(sorted({study.hardware for study in self.studies}))
        subtitle = f"From {counted(len(self.studies), 'workload')}, measured on {hardware}"
        summary = list(self.summary())
        summary += [text for name, text in _UNMEASURED.items() if not len(self.tables[name])]
        return Page(GUIDE, "Acceleration guide", subtitle, {SUMMARY: summary}, chapters)

    def summary(self) -> Iterator[str]:
        own = self.joined.hours[~self.joined.hours["is_estimate"]]
        profiled = own[self.unit].sum()
        basis = f"{counted(self.examined, 'workload')} profiled"
        basis += f", in {hours(profiled, self.unit)}" if profiled else ""
        if not self.survey:
            yield f"{basis}. Without accounting, their share of the machine's hours is unknown."
        elif (whole := self.survey.jobs[self.unit].sum(skipna=False)) > 0:
            when = phrases.period(self.survey.span)
            yield f"{basis}: {percent(profiled / whole)} of all accounted. {when}."
        else:
            yield f"{basis}. The accounting does not tell their share of all hours."
        if not self.found:
            yield "Nothing worth changing was found." if self.examined else "So there is no advice."
            return
        first = self.causes[0]
        if first.at_stake(self.unit) > 0:
            yield phrases.costliest(first, self.unit)
        verified = sum(one.status == "verified" for one in self.found)
        yield (
            f"Of {counted(len(self.found), 'recommendation')}, {verified or 'none'} had a gain "
            "confirmed by a trial. The workloads are those that were handed in, not a fair sample."
        )

    def _advice(self, status: str) -> Iterator[Block]:
        rows = as_rows(self.tables["recommendations"])
        chosen = [at for at, one in enumerate(self.found) if one.status == status]
        if chosen:
            yield Paragraph(_PARTS[status][1])
        for at in chosen:
            one = self.found[at]
            yield Heading(f"{at + 1}. {rows[at]['symptom']}")
            common = f"{len(one.studies):,} of {counted(self.examined, 'profiled workload')}"
            first = [("Recoverable", phrases.recoverable(one, self.unit)), ("Found in", common)]
            yield from advice_blocks(one, rows[at], self.book, first)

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
