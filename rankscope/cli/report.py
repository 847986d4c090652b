from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope.cli.source_options import Sbatch, Scheduler, SlurmJobs, Sources, Workers

if TYPE_CHECKING:
    from rankscope.engine import Engine


def report(
    sources: Sources,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For index.html and report.json.")],
    workers: Workers = None,
    scheduler: Scheduler = None,
    slurm_jobs: SlurmJobs = None,
    sbatch: Sbatch = None,
) -> None:
    """Write a report on traces, a campaign or a store."""
    from rankscope.engine import open_engine

    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        publish(sources, out, engine)


def publish(sources: list[Path], out: Path, engine: "Engine | None" = None) -> None:
    """Prints the summary, and last the path of the page."""
    from rankscope.analysis.report.results import analyse
    from rankscope.analysis.report.summary import summarise
    from rankscope.analysis.report.writer import write_report
    from rankscope.cli.notes import warn_of_gaps
    from rankscope.engine import LocalEngine
    from rankscope.pipeline.merge.cache import load

    engine = engine or LocalEngine()
    store = load(sources, engine)
    warn_of_gaps(store)
    results = analyse(store, engine)
    summary = summarise(results)
    print(*summary, write_report(results, summary, out), sep="\n")
