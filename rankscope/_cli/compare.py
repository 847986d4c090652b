from pathlib import Path
from typing import Annotated

import typer

from rankscope._cli.output import Format, FormatOption, show
from rankscope._cli.source_options import Workers
from rankscope._cli.terminal import warn


def compare(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="A store, campaign or traces.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The same, after your change.")],
    threshold: Annotated[
        str,
        typer.Option(metavar="SHARE", help="The least change of a step that counts: 0.05 or 5%."),
    ] = "5%",
    format: FormatOption = Format.TEXT,
    workers: Workers = None,
) -> None:
    """Show what changed between two runs or campaigns.

    Exits with 3 if a step became slower.

    \b
    rankscope compare before after --threshold 10%
    """
    from rankscope._app.compare import compare_sources
    from rankscope._base.engine import open_engine
    from rankscope._cli.quantities import share

    least = share("--threshold", threshold)
    with open_engine(workers) as engine:
        result = compare_sources(before, after, least, engine, warn)
    show(result.table, format, result.conclusions)
    raise typer.Exit(3 if result.regressed else 1 if result.lost_runs else 0)
