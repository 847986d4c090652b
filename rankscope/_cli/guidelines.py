from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rankscope._base.wording import printable
from rankscope._cli import staff_options as staff
from rankscope._cli.source_options import Workers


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
    from rankscope._app.staff import write_guidelines
    from rankscope._app.survey import SurveyRequest

    request = SurveyRequest(sacct or (), columns, since, until, cluster)
    summary, page = write_guidelines(
        sources,
        request,
        extend=extend,
        site=site,
        out=out,
        readable_by=readable_by,
        workers=workers,
        warn=staff.warn_of,
    )
    print(*map(printable, summary), page, sep="\n")
