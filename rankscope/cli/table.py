import sys
from enum import StrEnum
from typing import Annotated

import typer

from rankscope.cli.source_options import Sbatch, Scheduler, SlurmJobs, Sources, Workers


class Format(StrEnum):
    TEXT = "text"
    CSV = "csv"
    JSON = "json"


def table(
    name: Annotated[
        str,
        typer.Argument(
            help="runs, ranks, device_time, steps, kernels, collectives, scaling, horovod or notes."
        ),
    ],
    sources: Sources,
    format: Annotated[Format, typer.Option(help="Only text is rounded.")] = Format.TEXT,
    workers: Workers = None,
    scheduler: Scheduler = None,
    slurm_jobs: SlurmJobs = None,
    sbatch: Sbatch = None,
) -> None:
    """Print one table."""
    from rankscope.analysis.report.formats import FORMATS
    from rankscope.analysis.tables.registry import analysis_for
    from rankscope.cli.notes import warn_of_gaps
    from rankscope.engine import open_engine
    from rankscope.pipeline.merge.cache import load

    analysis = analysis_for(name)
    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        store = load(sources, engine)
        warn_of_gaps(store)
        result = analysis(store, engine)
    sys.stdout.buffer.write(FORMATS[format](result).encode())
