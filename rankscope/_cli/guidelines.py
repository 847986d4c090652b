from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rankscope._base.wording import printable
from rankscope._cli import staff_options as staff
from rankscope._cli.source_options import Workers
from rankscope.errors import RankscopeError


def guidelines(
    sources: Annotated[
        list[Path],
        Argument(metavar="SOURCE", help="Summaries, campaigns or stores, or folders of them."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="For index.html and guidelines.md.")],
    sacct: staff.Sacct = None,
    since: staff.Since = None,
    until: staff.Until = None,
    extend: staff.Extend = None,
    readable_by: staff.ReadableBy = staff.Readers.OWNER,
    cluster: staff.Cluster = None,
    columns: staff.Columns = None,
    site: staff.Site = None,
    workers: Workers = None,
) -> None:
    """Write the centre's acceleration guide.

    With --sacct or --since, the hours are Slurm's.

    \b
    rankscope guidelines inbox/ --since this-year --out guide
    """
    from rankscope._analysis.centre import request
    from rankscope._analysis.centre.join import own_hours
    from rankscope._analysis.report.centre.folder import FILE_MODES, Folder
    from rankscope._analysis.report.centre.guide_page import Guide

    if not (sacct or since) and (until or extend or cluster or columns):
        raise RankscopeError(
            "--until, --extend, --cluster and --columns concern the accounting: "
            "give --sacct FILE, or --since to ask Slurm."
        )
    book = staff.rulebook_of(staff.site_named(site))
    studies, survey = staff.studies_in(sources, book, workers), None
    if sacct or since:
        asked = request.Request(sacct or (), columns, since, until, cluster)
        survey = replace(request.survey(asked, studies), extension=extend)
        staff.warn_of(survey.accounting.warnings)
    guide = Guide(studies, survey.joined if survey else own_hours(studies), survey, book)
    staff.warn_of(guide.joined.warnings)
    page = guide.write(Folder(out, FILE_MODES[readable_by]))
    print(*map(printable, guide.summary()), page, sep="\n")
