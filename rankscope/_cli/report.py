from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope._cli.source_options import (
    Sbatch,
    Scheduler,
    SiteOfAdvice,
    SlurmJobs,
    Sources,
    Workers,
)

if TYPE_CHECKING:
    from rankscope._analysis.advice.finding import Finding
    from rankscope._base.engine import Engine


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
    from rankscope._base.engine import open_engine

    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        publish(sources, out, engine, site)


def publish(
    sources: list[Path],
    out: Path,
    engine: "Engine | None" = None,
    site: str | None = None,
    after_findings: "Callable[[list[Finding]], list[str]]" = lambda _: [],
) -> None:
    """Prints the summary, the findings, and last the path of the page."""
    from rankscope._analysis.advice.findings import all_findings
    from rankscope._analysis.report.advice import terminal_lines
    from rankscope._analysis.report.results import analyse
    from rankscope._analysis.report.summary import summarise
    from rankscope._analysis.report.writer import check_report_folder, write_report
    from rankscope._at_site import at_site, load_site
    from rankscope._base.engine import LocalEngine
    from rankscope._cli.notes import warn_of_gaps
    from rankscope._pipeline.merge.cache import load

    check_report_folder(out)
    engine = engine or LocalEngine()
    settings = load_site(site) if site else None
    store = at_site(load(sources, engine), settings)
    warn_of_gaps(store)
    results = analyse(store, engine)
    summary = summarise(results)
    page = write_report(results, summary, out)
    advice = [*terminal_lines(results), *after_findings(all_findings(store, engine))]
    print(*summary, *advice, page, sep="\n")
