import shlex
from pathlib import Path
from typing import Annotated

import typer

from rankscope._analysis.tables.registry import TABLES
from rankscope._cli.output import Format, FormatOption, show
from rankscope._cli.source_options import (
    SOURCES,
    Sbatch,
    Scheduler,
    SiteOfAdvice,
    SlurmJobs,
    Workers,
)
from rankscope._cli.terminal import warn
from rankscope.errors import RankscopeError


def table(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="Without it, the tables are listed.",
            autocompletion=lambda incomplete: [n for n in TABLES if n.startswith(incomplete)],
        ),
    ] = None,
    sources: Annotated[list[Path] | None, SOURCES] = None,
    format: FormatOption = Format.TEXT,
    site: SiteOfAdvice = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    slurm_jobs: SlurmJobs = None,
    sbatch: Sbatch = None,
) -> None:
    """Print one table, or list them all.

    \b
    rankscope table
    rankscope table steps study --format csv
    """
    if name is None:
        _list_tables(format)
        return
    if not sources:
        example = f"{name} study" if name in TABLES else f"steps {name}"
        raise RankscopeError(
            f"give a table and a SOURCE, as in `rankscope table {example}`. "
            "`rankscope table` lists the tables."
        )
    if name not in TABLES and str(sources[-1]) in TABLES:
        line = shlex.join(map(str, [sources[-1], name, *sources[:-1]]))
        raise RankscopeError(f"the table comes first, as in `rankscope table {line}`.")

    from rankscope._app.tables import table_of
    from rankscope._base.engine import open_engine

    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        result = table_of(name, sources, site, engine, warn)
    show(result, format)


def _list_tables(format: Format) -> None:
    import pandas as pd

    show(pd.DataFrame(TABLES.items(), columns=["table", "content"], dtype=object), format)
