import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope.cli.source_options import (
    Sbatch,
    Scheduler,
    SiteOfAdvice,
    SlurmJobs,
    Sources,
    Workers,
)
from rankscope.cli.terminal import say
from rankscope.wording import printable

if TYPE_CHECKING:
    import pandas as pd


class Format(StrEnum):
    TEXT = "text"
    CSV = "csv"
    JSON = "json"


def table(
    name: Annotated[
        str,
        typer.Argument(
            help="Such as findings, runs, scaling, steps, collectives, kernels or hotspots."
        ),
    ],
    sources: Sources,
    format: Annotated[Format, typer.Option(help="Only text is rounded.")] = Format.TEXT,
    site: SiteOfAdvice = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    slurm_jobs: SlurmJobs = None,
    sbatch: Sbatch = None,
) -> None:
    """Print one table."""
    from rankscope.analysis.catalogue import analysis_for
    from rankscope.at_site import at_site, load_site
    from rankscope.cli.notes import warn_of_gaps
    from rankscope.engine import open_engine
    from rankscope.pipeline.merge.cache import load

    analysis, settings = analysis_for(name), load_site(site) if site else None
    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        store = at_site(load(sources, engine), settings)
        warn_of_gaps(store)
        result = analysis(store, engine)
    show(result, format)


def show(rows: "pd.DataFrame", format: Format, conclusions: Sequence[str] = ()) -> None:
    """Conclusions follow a table that people read, and stay out of one that programs read."""
    from rankscope.analysis.report.formats import FORMATS

    sys.stdout.buffer.write(FORMATS[format](rows).encode())
    sys.stdout.flush()
    if conclusions and format is Format.TEXT:
        print("", *map(printable, conclusions), sep="\n")
    elif conclusions:
        say("\n".join(map(printable, conclusions)))
