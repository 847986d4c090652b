"""Recommendations on a page: their table, and each with its advice, record and source."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from rankscope._analysis.centre.extension import Extension
from rankscope._analysis.centre.recommendations import Recommendation, ranking_unit, trial_table
from rankscope._analysis.report.centre import phrases
from rankscope._analysis.report.centre.guidelines import Guideline
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.page import Block, Code, Column, FactList, Lead, Paragraph, grid
from rankscope._base.wording import capitalised, rounded

METHOD = (
    "A finding's hours are the share of a step that its change is predicted to save, times the "
    "hours of the profiled job, less its start-up if it was stopped early. Findings may be about "
    "the same time, so their hours do not add up."
)
_CAUTIONS = {
    "mixed": "Trials here disagree, so measure it on your own job.",
    "did_not_help": "Trials here speak against this advice. Keep the change only if it makes your "
    "own job faster.",
}


def cause_blocks(
    causes: pd.DataFrame, hours: pd.DataFrame, rule: Extension | None, links: Sequence[str] = ()
) -> Iterator[Block]:
    """Yield the table of hours at stake, by `guideline` if it has that column, else by cause."""
    if not len(causes):
        return
    unit, label = ranking_unit(hours), "guideline" if "guideline" in causes else "cause"
    host = next((name for name in ("rank_hours", "cpu_hours") if name in causes), unit)
    at_stake = causes[unit] + causes[f"estimated_{unit}"].fillna(0)
    is_off_gpus = (at_stake == 0) & (causes[host] > 0)
    columns: dict[str, Column] = {
        label: ("Cause" if label == "cause" else "Faster training", phrases.cause_name),
        unit: (f"{capitalised(phrases.UNITS[unit])} at stake", rounded),
        f"estimated_{unit}": ("Estimate for other jobs", rounded),
        "off_gpus": (f"{capitalised(phrases.UNITS[host])}, without GPUs", rounded),
        "record": ("Trials", str),
        "workloads": ("Workloads", phrases.count),
    }
    shown = causes.assign(
        **{unit: causes[unit].mask(is_off_gpus)},
        off_gpus=causes[host].where(is_off_gpus),
        record=list(map(phrases.record, as_rows(causes))),
    )
    yield grid(shown, columns, len(causes), links, at_stake.rename(unit))
    if rule:
        alike = phrases.hours(hours.loc[hours["is_estimate"], unit].sum(), unit)
        yield Paragraph(
            f"The estimate is not measured. It assumes that unprofiled jobs with {rule.wording} "
            f"as a profiled one behave like it. Such jobs hold {alike}."
        )


def advice_blocks(
    found: Recommendation, row: Mapping[str, Any], words: Guideline, first: list[tuple[str, str]]
) -> Iterator[Block]:
    """Yield a recommendation's advice, and then its evidence.

    `row` is its row in the table of rules. `first` are facts to put before the others.
    """
    tried = [
        f"{phrases.trial_name(trial['trial'])}: {phrases.measured(trial)}"
        + "; it changes the numerics" * trial["changes_numerics"]
        for trial in as_rows(trial_table([found]))
    ]
    if caution := _CAUTIONS.get(found.status):
        yield Lead(f"{phrases.record(row)}. {caution}")
    hardware = row["hardware"].replace("`", "'")
    facts = [
        *first,
        ("Predicted saving", phrases.predicted(found)),
        *([("Trials", phrases.measured(row))] if len(tried) != 1 else []),
        *(("Trials" if len(tried) == 1 else "Tried", text) for text in tried),
        ("Seen on", hardware),
    ]
    yield from guideline_blocks(words, facts)


def guideline_blocks(words: Guideline, facts: list[tuple[str, str]]) -> Iterator[Block]:
    told = [("When it applies", words.sign), ("Advice", words.advice)]
    if told := [(label, text) for label, text in told if text]:
        yield FactList(told)
    if words.change:
        yield Code(words.change)
    source = [("Source", words.source_name)] if words.source else []
    yield FactList([*facts, *source], {"Source": words.address} if words.address else {})
