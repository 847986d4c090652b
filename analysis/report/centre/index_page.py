"""Writes the report of each allocation, and their index."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from rankscope._analysis.advice.rulebook import Rulebook
from rankscope._analysis.centre import usage
from rankscope._analysis.centre.allocations import UsageSurvey
from rankscope._analysis.centre.jobs import HOURS, timestamps
from rankscope._analysis.centre.recommendations import cause_table, recommendations
from rankscope._analysis.centre.standing import Standing
from rankscope._analysis.centre.units import is_mostly_gpus, main_unit
from rankscope._analysis.report.centre import (
    grant_wording,
    leftovers,
    phrases,
    waste_ranking,
    waste_wording,
)
from rankscope._analysis.report.centre.account_page import EFFICIENCY_COLUMNS, AccountReport
from rankscope._analysis.report.centre.advice_blocks import METHOD, cause_blocks
from rankscope._analysis.report.centre.folder import (
    ACCOUNT,
    INDEX,
    SUMMARY,
    Folder,
    beginnings,
    folder_name,
    page_of,
)
from rankscope._analysis.report.centre.phrases import HOURS_COLUMNS, UNITS
from rankscope._analysis.report.page import Block, Chapter, Column, Page, Paragraph, grid
from rankscope._base import outputs, progress
from rankscope._base.wording import capitalised, counted, listed, percent

_MOST_GRANTS = 3


def write_allocations(survey: UsageSurvey, book: Rulebook, out: Folder) -> Path:
    """Write each account's report and then the index. Return the path of the index."""
    ends = [survey.span.since, survey.span.until] if survey.span else [np.nan] * 2
    about = dict(zip(("since", "until"), timestamps(np.array(ends)), strict=True))
    marks = leftovers.ANONYMIZED if survey.is_anonymous else {}
    outputs.check_folder(out.path, beginnings(INDEX))
    for account in survey.accounts["account"]:
        outputs.check_folder(out.path / folder_name(account), beginnings(ACCOUNT))
    if survey.is_anonymous:
        leftovers.remove_named_reports(out.path)
    out.prepare(INDEX)
    with progress.counting("Writing reports", len(survey.accounts)) as advance:
        for own in survey.allocations():
            report = AccountReport(own, survey, book)
            folder = Folder(out.path / folder_name(own.account), out.mode)
            head = {**marks, "account": own.account, **about}
            folder.publish(report.page(), head, report.files())
            advance()
    found = recommendations(survey.studies, survey.joined.hours)
    causes = cause_table(found, HOURS, bool(survey.extension))
    tables = {"accounts": survey.accounts, "waste": survey.waste_by_account, "causes": causes}
    return out.publish(_index(survey, causes), about, tables)


def earlier_reports(survey: UsageSurvey, out: Path) -> list[str]:
    """Return the reports' folders in `out` that this survey does not write anew."""
    ours = set(map(folder_name, survey.accounts["account"]))
    return sorted({path.parent.name for path in out.glob("*/account.csv")} - ours)


def warnings(survey: UsageSurvey) -> list[str]:
    """Say what the figures lack, with each sentence only once. None names a job."""
    found = [phrases.uncovered(survey.unknown)] if survey.unknown else []
    found += survey.accounting.caveats
    found += phrases.gap_notes(usage.gaps(survey.jobs, survey.accounting.columns))
    notes = (note for one in survey.standings.values() for note in grant_wording.notes(one, survey))
    new = (note for note in dict.fromkeys(notes) if note not in found)
    return [*found, *(f"The use of a grant may be too low. {note}" for note in new)]


def _index(survey: UsageSurvey, causes: pd.DataFrame) -> Page:
    whole = survey.accounts.select_dtypes("number").sum(skipna=False)
    on_gpus = is_mostly_gpus(survey.jobs)
    unit = main_unit(whole, on_gpus)
    units = waste_wording.units_in(survey.waste_by_account, "gpu_hours" if on_gpus else unit)
    used = listed([phrases.hours(whole[u], u) for u in HOURS[:3] if whole[u] > 0])
    jobs = f"{counted(len(survey.accounts), 'account')} had {counted(int(whole['jobs']), 'job')}"
    summary = [] if survey.is_uncovered else [f"{jobs}, which used {used}." if used else f"{jobs}."]
    summary += [phrases.uncovered(survey.unknown)] if survey.unknown else []
    summary += waste_ranking.summary(survey, units)
    summary += _pressing_grants(survey)
    if whole[unit] > 0:
        share = percent(whole[f"profiled_{unit}"] / whole[unit])
        summary.append(f"Profiled jobs hold {share} of the {UNITS[unit]}.")
    missing = [phrases.LOST_ROWS] if survey.accounting.has_lost_rows else []
    findings = list(cause_blocks(causes, survey.joined.hours, survey.extension))
    method = [*waste_ranking.meanings(survey), *map(Paragraph, waste_wording.method(survey.jobs))]
    chapters = [
        Chapter("Whom to write to", list(waste_ranking.accounts(survey, units)), "waste"),
        Chapter("Causes", list(waste_ranking.causes(survey, units)), "causes"),
        Chapter("Grants", list(_grants(survey)), "grants"),
        Chapter("Accounts", list(_accounts(survey.accounts, unit)), "accounts"),
        Chapter(
            "Findings of profiled jobs", findings and [Paragraph(METHOD), *findings], "profiles"
        ),
        Chapter("How it is counted", method if len(survey.jobs) else [], "method"),
        Chapter("What is missing", list(map(Paragraph, missing + warnings(survey))), "missing"),
    ]
    return Page(INDEX, "Overview", phrases.period(survey.span), {SUMMARY: summary}, chapters)


def _accounts(accounts: pd.DataFrame, unit: str) -> Iterator[Block]:
    accounts = accounts.sort_values(unit, ascending=False, kind="stable")
    columns: dict[str, Column] = {
        "account": ("Account", phrases.name),
        "jobs": ("Jobs", phrases.count),
        **{name: HOURS_COLUMNS[name] for name in (unit, *HOURS) if accounts[name].any()},
        **EFFICIENCY_COLUMNS,
        "profiled_share": ("Profiled", percent),
    }
    if len(accounts):
        yield grid(accounts, columns, len(accounts), list(map(page_of, accounts["account"])))


def _by_urgency(survey: UsageSurvey) -> list[tuple[str, Standing]]:
    names = (name for name in survey.accounts["account"] if name.lower() in survey.standings)
    pairs = [(name, survey.standings[name.lower()]) for name in names]
    return sorted(pairs, key=lambda pair: pair[1].runs_out or pair[1].grant.end or math.inf)


def _pressing_grants(survey: UsageSurvey) -> Iterator[str]:
    pressing = [
        f"that of {phrases.name(account)} {grant_wording.outlook(one)}"
        for account, one in _by_urgency(survey)
        if one.status in ("expired", "ran_out") or one.runs_out
    ]
    if pressing:
        more = f"; and {len(pressing) - _MOST_GRANTS:,} more" * (len(pressing) > _MOST_GRANTS)
        yield f"Of the grants, {'; '.join(pressing[:_MOST_GRANTS])}{more}."


def _grants(survey: UsageSurvey) -> Iterator[Block]:
    rows = [
        {
            "account": account,
            "grant": phrases.hours(one.grant.amount, one.grant.unit),
            "used": None if one.share is None else grant_wording.share(one),
            "outlook": capitalised(grant_wording.outlook(one)) or None,
        }
        for account, one in _by_urgency(survey)
    ]
    columns: dict[str, Column] = {
        "account": ("Account", phrases.name),
        **{key: (capitalised(key), str) for key in ("outlook", "used", "grant")},
    }
    if rows:
        yield Paragraph("A day in the future assumes that the account goes on at its mean rate.")
        yield grid(
            pd.DataFrame(rows), columns, len(rows), [page_of(str(row["account"])) for row in rows]
        )
