import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rankscope._cli import staff_options as staff
from rankscope._cli.output import Format, show
from rankscope._cli.source_options import Workers
from rankscope._cli.terminal import say
from rankscope.errors import RankscopeError

if TYPE_CHECKING:
    from rankscope._analysis.centre.allocations import Survey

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
    from rankscope._analysis.centre import request, usage
    from rankscope._analysis.report.centre.folder import FILE_MODES, Folder
    from rankscope._analysis.report.centre.index_page import (
        earlier_reports,
        grant_warnings,
        write_allocations,
    )
    from rankscope._analysis.report.centre.leftovers import holds_other_files
    from rankscope._analysis.report.centre.phrases import gap_notes

    if extend and not sources:
        raise RankscopeError("--extend needs findings to extend: give summaries or campaigns.")
    settings = staff.site_named(site)
    book = staff.rulebook_of(settings)
    asked = request.Request(
        sacct or (), columns, since, until, cluster, account or (), grants, anonymize
    )
    survey = request.survey(asked, staff.studies_in(sources or (), book, workers, anonymize))
    if settings and settings.charge_per_node_hour:
        survey = replace(
            survey, rate=settings.charge_per_node_hour, charge_unit=settings.charge_unit
        )
    survey = replace(survey, extension=extend)
    staff.warn_of([*survey.accounting.warnings, *survey.joined.warnings])
    staff.warn_of(gap_notes(usage.gaps(survey.jobs, survey.accounting.columns)))
    staff.warn_of(grant_warnings(survey))
    if not len(survey.jobs):
        staff.warn_of(["the accounting has no job in this period"])
    index = None
    if out:
        folder = Folder(out, FILE_MODES[readable_by])
        index = write_allocations(survey, book, folder)
        if earlier := earlier_reports(survey, out):
            staff.warn_of([f"{out} still holds earlier reports, on {', '.join(earlier[:10])}"])
        if anonymize and holds_other_files(out):
            staff.warn_of([f"{out} also holds files of your own, which were not anonymized"])
    _print(survey, by, format)
    if index:
        (print if format is Format.TEXT else say)(str(index))


def _print(survey: "Survey", by: Rows, format: Format) -> None:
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
