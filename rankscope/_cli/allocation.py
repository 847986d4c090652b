import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rankscope._cli import staff_options as staff
from rankscope._cli.output import Format, show
from rankscope._cli.source_options import Workers
from rankscope._cli.terminal import say

if TYPE_CHECKING:
    from rankscope._analysis.centre.allocations import UsageSurvey

_FOR_READING = (
    "account", "user", "job_id", "name", "state", "jobs", "node_hours", "cpu_hours", "gpu_hours",
    "charge", "cpu_efficiency", "grant_share", "profiled_share",
)  # fmt: skip


class Rows(StrEnum):
    ACCOUNT = "account"
    USER = "user"
    JOB = "job"


def allocation(
    sources: Annotated[
        list[Path] | None,
        Argument(metavar="[SOURCE...]", help="Summaries, campaigns or stores, to join by job id."),
    ] = None,
    sacct: staff.Sacct = None,
    account: Annotated[
        list[str] | None, Option(metavar="A", help="Only this account. Repeatable.")
    ] = None,
    since: staff.Since = None,
    until: staff.Until = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write a report for each account, and an index.")
    ] = None,
    format: Annotated[Format, Option(help="Text is rounded, and has fewer columns.")] = Format.TEXT,
    by: Annotated[Rows, Option(help="What a printed row is.")] = Rows.ACCOUNT,
    grants: Annotated[
        Path | None, Option(metavar="FILE", help="What each account was granted, and for when.")
    ] = None,
    extend: staff.Extend = None,
    anonymize: Annotated[
        bool, Option("--anonymize", help="Replace users and job names by numbers.")
    ] = False,
    readable_by: staff.ReadableBy = staff.Readers.OWNER,
    cluster: staff.Cluster = None,
    columns: staff.Columns = None,
    site: staff.Site = None,
    workers: Workers = None,
) -> None:
    """Report each allocation's use from Slurm's accounting.

    The default period is this month.

    \b
    rankscope allocation --account physics --by user
    rankscope allocation inbox/ --since last-month --until this-month --out reports
    """
    from rankscope._app.staff import report_allocations
    from rankscope._app.survey import SurveyRequest

    request = SurveyRequest(
        sacct or (), columns, since, until, cluster, account or (), grants, anonymize
    )
    survey, index = report_allocations(
        sources or (),
        request,
        extend=extend,
        site=site,
        out=out,
        readable_by=readable_by,
        workers=workers,
        warn=staff.warn_of,
    )
    _print(survey, by, format)
    if index:
        (print if format is Format.TEXT else say)(str(index))


def _print(survey: "UsageSurvey", by: Rows, format: Format) -> None:
    from rankscope._analysis.centre import usage
    from rankscope._analysis.centre.jobs import listing
    from rankscope._analysis.report.centre.folder import Derived, csv_of, json_of

    if by is Rows.JOB and format is not Format.TEXT:
        for text in (csv_of if format is Format.CSV else json_of)(Derived(survey.jobs, listing)):
            sys.stdout.buffer.write(text.encode())
        return
    table = {
        Rows.ACCOUNT: lambda: survey.accounts,
        Rows.USER: lambda: usage.totals(survey.jobs, ["account", "user"]),
        Rows.JOB: lambda: listing(survey.jobs),
    }[by]()
    if format is Format.TEXT:
        table = table[[name for name in _FOR_READING if name in table]]
        table = table.drop(columns=[] if survey.grants else ["grant_share"], errors="ignore")
    show(table, format)
