from pathlib import Path
from typing import Annotated

import typer

from rankscope._cli.source_options import (
    Sbatch,
    Scheduler,
    SiteOfAdvice,
    SlurmJobs,
    Sources,
    Workers,
)
from rankscope._cli.terminal import warn


def report(
    sources: Sources,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For index.html and report.json.")],
    site: SiteOfAdvice = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    slurm_jobs: SlurmJobs = None,
    sbatch: Sbatch = None,
) -> None:
    """Write a report on traces, a campaign or a store.

    \b
    rankscope report traces/ --out report
    """
    from rankscope._app.report import publish
    from rankscope._base.engine import open_engine

    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        published = publish(sources, out, engine, site, warn)
        print(*published.lines, published.page, sep="\n")
