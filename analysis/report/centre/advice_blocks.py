"""Recommendations on a page: their table, and each with its evidence, symptoms and changes."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from rankscope._analysis.advice.rulebook import Rulebook
from rankscope._analysis.centre.extension import Extension
from rankscope._analysis.centre.recommendations import Recommendation, ranking_unit, trial_table
from rankscope._analysis.report.centre import phrases
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.page import Block, Code, Column, FactList, Paragraph, grid
from rankscope._base.wording import rounded, spaced


def cause_blocks(
    causes: pd.DataFrame, hours: pd.DataFrame, rule: Extension | None
) -> Iterator[Block]:
    """Yield the table of recoverable hours, by `symptom` if it has that column, else by cause."""
    if not len(causes):
        return
    unit, label = ranking_unit(hours), "symptom" if "symptom" in causes else "cause"
    yield Paragraph(
        "Recoverable hours are the share of a step that a change is predicted to save, times the "
        "hours of the profiled job, less its start-up if it was stopped early. Causes may overlap, "
        "so their hours do not add up."
    )
    columns: dict[str, Column] = {
        label: (label.capitalize(), phrases.cause_name),
        unit: (f"Recoverable {phrases.UNITS[unit]}", rounded),
        f"estimated_{unit}": ("Estimate for other jobs", rounded),
        "status": ("Evidence", spaced),
        "workloads": ("Workloads", phrases.count),
    }
    at_stake = causes[unit] + causes[f"estimated_{unit}"].fillna(0)
    yield grid(causes, columns, len(causes), bars=at_stake)
    if rule:
        alike = phrases.hours(hours.loc[hours["is_estimate"], unit].sum(), unit)
        yield Paragraph(
            f"The estimate is not measured. It assumes that unprofiled jobs with {rule.wording} "
            f"as a profiled one behave like it. Such jobs hold {alike}."
        )


def advice_blocks(
    found: Recommendation, row: Mapping[str, Any], book: Rulebook, first: list[tuple[str, str]]
) -> Iterator[Block]:
    """Yield a recommendation's evidence and its change.

    `row` is its row in the table of rules. `first` are facts to put before the others.
    """
    tried = [
        (
            phrases.trial_name(trial["trial"]),
            phrases.measured(trial) + ("; it changes the numerics" * trial["changes_numerics"]),
        )
        for trial in as_rows(trial_table([found]))
    ]
    overall = [("Measured", phrases.measured(row))] if len(tried) != 1 else []
    yield FactList(
        [
            ("Cause", f"{phrases.cause_name(found.cause)} ({found.cause})"),
            *first,
            ("Predicted saving", phrases.predicted(found)),
            *overall,
            *(("Tried" if overall else "Measured", f"{name}: {result}") for name, result in tried),
            ("Seen on", row["hardware"]),
        ]
    )
    if rule := book.get(found.rule or ""):
        yield FactList([("Source", rule.source), ("Change", phrases.in_general(rule.advice))])
        if change := phrases.in_general(rule.change):
            yield Code(change)
