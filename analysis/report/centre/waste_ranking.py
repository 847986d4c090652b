"""The waste of all accounts, for the index. It names no user and no job: their pages do."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import pandas as pd

from rankscope._analysis.centre import waste
from rankscope._analysis.centre.allocations import UsageSurvey
from rankscope._analysis.report.centre import phrases, waste_wording
from rankscope._analysis.report.centre.folder import page_of
from rankscope._analysis.report.centre.phrases import UNITS
from rankscope._analysis.report.centre.waste_chapters import cause_grid
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.page import Block, Column, FactList, Heading, Paragraph, grid
from rankscope._base.wording import capitalised, percent, rounded

_PLACES = ("The largest cause", "The second", "The third")


def _of_unit(survey: UsageSurvey, unit: str) -> pd.DataFrame:
    return survey.waste_by_account[survey.waste_by_account["unit"] == unit]


def _by_cause(survey: UsageSurvey, unit: str) -> pd.DataFrame:
    """Sum over the accounts, and keep the `account` with the `most` hours."""
    table = (
        _of_unit(survey, unit)
        .groupby(["cause", "certainty", "unit"], as_index=False)
        .agg(
            hours=("hours", "sum"),
            jobs=("jobs", "sum"),
            accounts=("account", "size"),
            account=("account", "first"),
            most=("hours", "first"),
        )
    )
    return table.sort_values("hours", ascending=False, kind="stable")


def _link(account: str, cause: str) -> str:
    return f"{page_of(account)}#{waste_wording.anchor(cause)}"


def summary(survey: UsageSurvey, units: list[str]) -> Iterator[str]:
    """Name the three largest causes in the main unit, and the largest in any other."""
    for unit in units:
        table = _by_cause(survey, unit)
        texts = [waste_wording.overall(table, unit, survey.jobs)]
        for place, row in zip(_PLACES, as_rows(table), strict=False):
            account = phrases.name(row["account"])
            where = "all" if row["accounts"] == 1 else rounded(row["most"])
            name, amount = waste_wording.noun(row["cause"]), waste_wording.amount(row)
            owner = f"The account {account} has {where} of them."
            texts.append(f"{place} is {name}, with {amount}. {owner}")
        yield from texts if unit == units[0] else [" ".join(texts[:2])]


def _heading(unit: str, units: list[str]) -> Iterator[Block]:
    if len(units) > 1:
        kind = "with" if unit == "gpu_hours" else "without"
        yield Heading(f"{capitalised(UNITS[unit])} of jobs {kind} GPUs")


def accounts(survey: UsageSurvey, units: list[str]) -> Iterator[Block]:
    if not units:
        return
    yield Paragraph(
        "Accounts by the most hours that they could win back, which is the sum of the causes to "
        "the right. Each of those figures leads to its users and jobs, with a message to send."
    )
    held = waste.held(survey.jobs).groupby([waste.units(survey.jobs), survey.jobs["account"]]).sum()
    for unit in units:
        yield from _heading(unit, units)
        table = _of_unit(survey, unit).pivot_table("hours", "account", "cause", "sum")
        present = [cause for cause in waste.CAUSES if cause in table]
        table["most"] = table.sum(axis=1)
        table["share"] = table["most"] / held[unit]
        table = table.sort_values("most", ascending=False, kind="stable").reset_index()
        columns: dict[str, Column] = {
            "account": ("Account", phrases.name),
            "most": (f"{capitalised(UNITS[unit])} at most", rounded),
            "share": ("Of its hours", percent),
            **{cause: (waste_wording.name(cause), rounded) for cause in present},
        }
        first = len(columns) - len(present)
        groups = [
            (waste_wording.CERTAINTIES[certainty], len(list(causes)))
            for certainty, causes in groupby(present, waste.CAUSES.__getitem__)
        ]
        links = {
            first + at: [_link(account, cause) for account in table["account"]]
            for at, cause in enumerate(present)
        }
        plain = grid(table, columns, len(table), list(map(page_of, table["account"])))
        yield replace(plain, groups=[("", first), *groups], cell_links=links)


def causes(survey: UsageSurvey, units: list[str]) -> Iterator[Block]:
    more: dict[str, Column] = {
        "accounts": ("Accounts", phrases.count),
        "account": ("Worst account", phrases.name),
        "most": ("Its hours", rounded),
    }
    for unit in units:
        yield from _heading(unit, units)
        table = _by_cause(survey, unit)
        yield cause_grid(table, list(map(_link, table["account"], table["cause"])), more)


def meanings(survey: UsageSurvey) -> Iterator[Block]:
    present = set(survey.waste_by_account["cause"])
    if causes := [cause for cause in waste.CAUSES if cause in present]:
        yield FactList([(waste_wording.name(c), waste_wording.meaning(c, survey)) for c in causes])
