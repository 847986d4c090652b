import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rankscope._cli import staff_options as staff
from rankscope._cli.output import Format, show
from rankscope._cli.source_options import Workers
from rankscope._cli.terminal import say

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
    from rankscope._app.staff import job_listing, report_allocations, usage_table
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
    if by is Rows.JOB and format is not Format.TEXT:
        for text in job_listing(survey, format):
            sys.stdout.buffer.write(text.encode())
    else:
        table = usage_table(survey, by)
        if format is Format.TEXT:
            table = table[[name for name in _FOR_READING if name in table]]
            table = table.drop(columns=[] if survey.grants else ["grant_share"], errors="ignore")
        show(table, format)
    if index:
        (print if format is Format.TEXT else say)(str(index))
