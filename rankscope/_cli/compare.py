from pathlib import Path
from typing import Annotated

import typer

from rankscope._base.wording import printable
from rankscope._cli.output import Format, FormatOption, show
from rankscope._cli.source_options import Workers
from rankscope._cli.terminal import warn
from rankscope.errors import RankscopeError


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
    from rankscope._analysis.comparison import changes
    from rankscope._base.engine import open_engine
    from rankscope._cli.notes import warn_of_gaps
    from rankscope._cli.quantities import share
    from rankscope._pipeline.merge.cache import load
    from rankscope._pipeline.merge.campaigns import typed_values

    least = share("--threshold", threshold)
    with open_engine(workers) as engine:
        stores = [load([source], engine) for source in (before, after)]
        for store in stores:
            warn_of_gaps(store)
        typed = [typed_values(source) for source in (before, after)]
        try:
            result = changes.compare(stores[0], stores[1], engine, least, typed)
        except RankscopeError as error:
            raise RankscopeError(f"{before} and {after}: {error}") from error
    for warning in result.warnings:
        warn(printable(warning))
    show(result.table, format, result.conclusions)
    raise typer.Exit(3 if result.regressed else 1 if result.lost_runs else 0)
