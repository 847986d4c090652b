"""Writes the report of each allocation, and their index."""

from pathlib import Path

import numpy as np
import pandas as pd

from rankscope._analysis.advice.rulebook import Rulebook
from rankscope._analysis.centre import usage
from rankscope._analysis.centre.allocations import UsageSurvey, main_unit
from rankscope._analysis.centre.jobs import HOURS, timestamps
from rankscope._analysis.centre.recommendations import cause_table, recommendations
from rankscope._analysis.report.centre import leftovers, phrases
from rankscope._analysis.report.centre.account_page import EFFICIENCY_COLUMNS, AccountReport
from rankscope._analysis.report.centre.advice_blocks import cause_blocks
from rankscope._analysis.report.centre.folder import (
    ACCOUNT,
    INDEX,
    SUMMARY,
    Folder,
    beginnings,
    folder_name,
)
from rankscope._analysis.report.centre.phrases import HOURS_COLUMNS, UNITS
from rankscope._analysis.report.page import Chapter, Column, Page, Paragraph, grid
from rankscope._base import outputs, progress
from rankscope._base.wording import counted, listed, percent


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
    return out.publish(
        _index(survey, causes), about, {"accounts": survey.accounts, "causes": causes}
    )


def earlier_reports(survey: UsageSurvey, out: Path) -> list[str]:
    """Return the reports' folders in `out` that this survey does not write anew."""
    ours = set(map(folder_name, survey.accounts["account"]))
    return sorted({path.parent.name for path in out.glob("*/account.csv")} - ours)


def grant_warnings(survey: UsageSurvey) -> list[str]:
    """Warn of grants that reach beyond the dump, with each warning only once."""
    grants = filter(None, map(survey.grant_of, survey.accounts["account"]))
    notes = (note for grant in grants for note in phrases.grant_notes(*survey.grant_gaps(grant)))
    return [f"The use of a grant may be too low. {note}" for note in dict.fromkeys(notes)]


def _index(survey: UsageSurvey, causes: pd.DataFrame) -> Page:
    accounts = survey.accounts
    whole = accounts.select_dtypes("number").sum(skipna=False)
    unit = main_unit(whole)
    accounts = accounts.sort_values(unit, ascending=False, kind="stable")
    lost = (accounts[f"failed_{unit}"] + accounts[f"timeout_{unit}"]) / accounts[unit]
    in_use = {name: HOURS_COLUMNS[name] for name in (unit, *HOURS) if accounts[name].any()}
    columns: dict[str, Column] = {
        "account": ("Account", phrases.name),
        "jobs": ("Jobs", phrases.count),
        **in_use,
        "grant_share": ("Of grant", percent),
        **EFFICIENCY_COLUMNS,
        "lost": ("Failed or timed out", percent),
        "profiled_share": ("Profiled", percent),
    }
    links = [f"{folder_name(account)}/index.html" for account in accounts["account"]]
    table = grid(accounts.assign(lost=lost), columns, len(accounts), links)

    used = listed([phrases.hours(whole[u], u) for u in HOURS[:3] if whole[u] > 0])
    jobs = f"{counted(len(accounts), 'account')} had {counted(int(whole['jobs']), 'job')}"
    summary = [f"{jobs}, which used {used}." if used else f"{jobs}."]
    if whole[unit] > 0:
        share = percent(whole[f"profiled_{unit}"] / whole[unit])
        summary.append(f"Profiled jobs hold {share} of the {UNITS[unit]}.")
    missing = [phrases.LOST_ROWS] if survey.accounting.has_lost_rows else []
    missing += phrases.gap_notes(usage.gaps(survey.jobs, survey.accounting.columns))
    missing += grant_warnings(survey)
    losses = cause_blocks(causes, survey.joined.hours, survey.extension)
    chapters = [
        Chapter("Accounts", [table] if len(accounts) else []),
        Chapter("Where the profiled hours went", list(losses)),
        Chapter("What is missing", [Paragraph(text) for text in missing]),
    ]
    return Page(INDEX, "Overview", phrases.period(survey.span), {SUMMARY: summary}, chapters)
