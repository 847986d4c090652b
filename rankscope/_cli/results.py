"""The commands that give out what was captured: `merge`, `report`, `table` and `export`."""

import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from rankscope._analysis.tables.registry import TABLES
from rankscope._cli import forecast_options as asked
from rankscope._cli import terminal
from rankscope._cli.source_options import (
    SOURCES,
    Sbatch,
    Scheduler,
    SiteOfAdvice,
    SlurmJobs,
    Sources,
    Workers,
)
from rankscope._cli.terminal import Format, FormatOption, show, warn
from rankscope.errors import RankscopeError


def merge(
    sources: Sources,
    out: Annotated[Path, Option(metavar="STORE.h5", help="The store to write.")],
    workers: Workers = None,
    scheduler: Scheduler = None,
    slurm_jobs: SlurmJobs = None,
    sbatch: Sbatch = None,
) -> None:
    """Merge traces into one HDF5 store.

    Under mpirun or srun, the ranks share the files.

    \b
    rankscope merge traces/ --out job.h5
    """
    from rankscope._app.sources import warn_of_gaps
    from rankscope._base.engine import Mapper, open_engine
    from rankscope._base.mpi import MpiEngine, launched_tasks
    from rankscope._pipeline.merge.cache import merge_into

    with ExitStack() as stack:
        engine: Mapper
        if launched_tasks() > 1:
            engine = ranks = MpiEngine()
            if not ranks.is_leader:
                ranks.serve()
                return
            stack.callback(ranks.close)
        else:
            engine = stack.enter_context(open_engine(workers, scheduler, slurm_jobs, sbatch or ()))
        warn_of_gaps(merge_into(sources, out, engine), warn)
    print(out)


def report(
    context: Context,
    sources: Sources,
    out: Annotated[Path, Option(metavar="DIR", help="For index.html and report.json.")],
    ranks: asked.Ranks = None,
    nodes: asked.Nodes = None,
    ranks_per_node: asked.RanksPerNode = None,
    batch: asked.Batch = None,
    min_efficiency: asked.MinEfficiency = None,
    deadline: asked.Deadline = None,
    budget: asked.Budget = None,
    samples: asked.Samples = None,
    tokens: asked.Tokens = None,
    steps: asked.Steps = None,
    site: SiteOfAdvice = None,
    details: Annotated[
        bool, Option("--details", help="Also print every finding, and what was not checked.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    slurm_jobs: SlurmJobs = None,
    sbatch: Sbatch = None,
) -> None:
    """Write a report on traces, a campaign or a store.

    \b
    rankscope report traces/ --out report
    rankscope report study --out report --samples 115M   # with node-hours for a proposal
    """
    from rankscope._app.forecast import request_of
    from rankscope._app.report import publish
    from rankscope._base.engine import open_engine

    request = request_of(context.params)
    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        published = publish(sources, out, engine, site, warn, request, details)
    brief = published.in_brief("Add --details to see more.")
    lines = [*published.answer, *published.details] if details else brief
    print(*published.failures, *lines, published.page, sep="\n")


def table(
    name: Annotated[
        str | None,
        Argument(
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
        import pandas as pd

        show(pd.DataFrame(TABLES.items(), columns=["table", "content"], dtype=object), format)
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

    from rankscope._app.sources import table_of
    from rankscope._base.engine import open_engine

    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        result = table_of(name, sources, site, engine, warn)
    show(result, format)


def export(
    sources: Sources,
    out: Annotated[Path, Option(metavar="FILE", help="JSON, gzipped if it ends in .gz.")],
    run: Annotated[
        str | None, Option(metavar="NAME", help="Default: the largest with a trace.")
    ] = None,
    ranks: Annotated[str | None, Option(metavar="0,4-7", help="Default: all.")] = None,
    steps: Annotated[
        str | None, Option(metavar="N|FIRST-LAST", help="Default: the whole trace.")
    ] = None,
    workers: Workers = None,
) -> None:
    """Write ranks and steps on one clock, for Perfetto.

    \b
    rankscope export study --out timeline.json.gz
    rankscope export traces/ --ranks 0,4-7 --steps 12-13 --out timeline.json
    """
    from rankscope._app import quantities
    from rankscope._app.export import export_timeline

    wanted_ranks = quantities.optional(quantities.ranks, "--ranks", ranks)
    wanted_steps = quantities.optional(quantities.span, "--steps", steps)
    export_timeline(sources, out, run, wanted_ranks, wanted_steps, workers, terminal)
    print(out)
