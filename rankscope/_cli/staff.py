"""The commands for a centre's staff, `allocation` and `guidelines`, and `share` for its users."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rankscope._analysis.centre.extension import Extension
from rankscope._base.wording import counted, printable
from rankscope._cli.source_options import Sources, Workers
from rankscope._cli.terminal import Format, say, show, warn

_FOR_READING = (
    "account", "user", "job_id", "name", "state", "cause", "certainty", "hours", "unit", "jobs",
    "node_hours", "cpu_hours", "gpu_hours", "charge", "cpu_efficiency", "gpu_utilisation",
    "grant_share", "grant_status", "grant_runs_out", "profiled_share",
)  # fmt: skip
_RARE = ("grant", "gpu_utilisation")
"""Columns that are shown only if they hold something."""


class Rows(StrEnum):
    ACCOUNT = "account"
    USER = "user"
    JOB = "job"
    CAUSE = "cause"


class Readers(StrEnum):
    OWNER = "owner"
    GROUP = "group"
    ALL = "all"


Sacct = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE", help="Saved text or JSON of sacct, or - for standard input. Repeatable."
    ),
]
Columns = Annotated[
    str | None, Option(metavar="JobID,...", help="The --format of a dump that has no header.")
]
Since = Annotated[
    str | None,
    Option(metavar="D", help="2026-01-31, 2026-01-31T14:00, now-30days, last-month, this-year."),
]
Until = Annotated[
    str | None, Option(metavar="D", help="The end, written like --since. That day is left out.")
]
Cluster = Annotated[
    str | None, Option(metavar="NAME", help="Only this cluster. It names that of a dump without.")
]
Extend = Annotated[
    Extension | None,
    Option(help="Also estimate for the same user's unprofiled jobs that are alike in this."),
]
Site = Annotated[
    str | None, Option(metavar="NAME|FILE", help="The site whose charge and advice apply.")
]
ReadableBy = Annotated[Readers, Option(help="Who may read what is written.")]


def allocation(
    sources: Annotated[
        list[Path] | None,
        Argument(metavar="[SOURCE...]", help="Summaries, campaigns or stores, to join by job id."),
    ] = None,
    sacct: Sacct = None,
    account: Annotated[
        list[str] | None, Option(metavar="A", help="Only this account. Repeatable.")
    ] = None,
    since: Since = None,
    until: Until = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write a report for each account, and an index.")
    ] = None,
    format: Annotated[Format, Option(help="Text is rounded, and has fewer columns.")] = Format.TEXT,
    by: Annotated[Rows, Option(help="What a printed row is.")] = Rows.ACCOUNT,
    grants: Annotated[
        Path | None, Option(metavar="FILE", help="What each account was granted, and for when.")
    ] = None,
    extend: Extend = None,
    anonymize: Annotated[
        bool, Option("--anonymize", help="Replace users and job names by numbers.")
    ] = False,
    readable_by: ReadableBy = Readers.OWNER,
    cluster: Cluster = None,
    columns: Columns = None,
    site: Site = None,
    workers: Workers = None,
) -> None:
    """Report each allocation's use from Slurm's accounting.

    The default period is this month.

    \b
    rankscope allocation --by cause
    rankscope allocation --account physics --by user
    rankscope allocation inbox/ --since last-month --until this-month --out reports
    """
    from rankscope._app.staff import job_listing, report_allocations, usage_table
    from rankscope._app.survey import SurveyRequest

    asked = SurveyRequest(
        sacct or (), columns, since, until, cluster, extend, account or (), grants, anonymize
    )
    survey, index = report_allocations(sources or (), asked, site, out, readable_by, workers, warn)
    if by is Rows.JOB and format is not Format.TEXT:
        for text in job_listing(survey, format):
            sys.stdout.buffer.write(text.encode())
    else:
        table = usage_table(survey, by)
        if format is Format.TEXT:
            names = (name for name in _FOR_READING if name in table)
            table = table[[n for n in names if not n.startswith(_RARE) or table[n].count()]]
        show(table, format)
    if index:
        (print if format is Format.TEXT else say)(str(index))


def guidelines(
    sources: Annotated[
        list[Path],
        Argument(metavar="SOURCE", help="Summaries, campaigns or stores, or folders of them."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="For index.html and guidelines.md.")],
    sacct: Sacct = None,
    since: Since = None,
    until: Until = None,
    extend: Extend = None,
    readable_by: ReadableBy = Readers.OWNER,
    cluster: Cluster = None,
    columns: Columns = None,
    site: Site = None,
    workers: Workers = None,
) -> None:
    """Write the centre's acceleration guide.

    With --sacct or --since, the hours are Slurm's.

    \b
    rankscope guidelines inbox/ --since this-year --out guide
    """
    from rankscope._app.staff import write_guidelines
    from rankscope._app.survey import SurveyRequest

    asked = SurveyRequest(sacct or (), columns, since, until, cluster, extend)
    summary, page = write_guidelines(sources, asked, site, out, readable_by, workers, warn)
    print(*map(printable, summary), page, sep="\n")


def share(
    sources: Sources,
    out: Annotated[Path, Option(metavar="FILE", help="The summary to write, as JSON.")],
    workers: Workers = None,
) -> None:
    """Write a redacted summary for centre staff.

    It holds no command, path, host or name.

    \b
    rankscope share study --out summary.json
    """
    from rankscope._app.summaries import write_summary

    studies = write_summary(sources, out, workers, warn)
    say(
        f"The summary of {counted(len(studies), 'configuration')} holds job ids, the cluster's "
        "name, hardware, sizes, times, and the causes and trials in numbers."
    )
    print(out)
