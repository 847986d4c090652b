"""The arguments of the commands that read sources."""

from pathlib import Path
from typing import Annotated

import typer

SOURCES = typer.Argument(
    metavar="SOURCE", help="Stores, campaign folders, traces or folders of traces."
)
Sources = Annotated[list[Path], SOURCES]
SiteOfAdvice = Annotated[
    str | None,
    typer.Option(
        "--site",
        metavar="NAME|FILE",
        help="Judge by this site's advice, network and peaks. Default: those of the campaign.",
    ),
]
Workers = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Processes on this machine, or in each Slurm job. "
        "Default: every core, but at most 4 on a login node and in a job of --slurm-jobs.",
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Use this running Dask cluster (or scheduler file)."),
]
SlurmJobs = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Start Dask workers as this many Slurm jobs.")
]
Sbatch = Annotated[
    list[str] | None,
    typer.Option(metavar="OPTION", help="For those jobs, such as --sbatch=--account=physics."),
]
