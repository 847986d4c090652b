"""The commands that ask about another size or a change: `forecast`, `replay` and `compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from rankscope._cli import forecast_options as asked
from rankscope._cli.source_options import (
    Sbatch,
    Scheduler,
    SiteOfAdvice,
    SlurmJobs,
    Sources,
    Workers,
)
from rankscope._cli.terminal import Format, FormatOption, conclude, warn


def forecast(
    context: Context,
    sources: Sources,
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
    format: FormatOption = Format.TEXT,
    workers: Workers = None,
) -> None:
    """Predict step time and cost at sizes not run, and recommend one.

    \b
    rankscope forecast study --ranks 4,8 --ranks-per-node 8
    rankscope forecast study --nodes 8,16   # if it was run on several nodes
    rankscope forecast study --steps 100k --deadline 2d
    rankscope forecast timings.csv --nodes 16
    """
    from rankscope._app.forecast import forecast_sizes, request_of

    table, conclusions, _ = forecast_sizes(sources, request_of(context.params), workers, warn, site)
    conclude(conclusions, table.drop(columns="run") if format is Format.TEXT else table, format)


def replay(
    sources: Sources,
    links: Annotated[str, Option(metavar="K", help="Links K times as fast.")] = "2",
    family: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Kernels to speed up, such as gemm. Default: the largest."),
    ] = None,
    kernels: Annotated[str, Option(metavar="K", help="Those kernels K times as fast.")] = "2",
    format: FormatOption = Format.TEXT,
    workers: Workers = None,
    scheduler: Scheduler = None,
    slurm_jobs: SlurmJobs = None,
    sbatch: Sbatch = None,
) -> None:
    """Predict the step after a change, such as faster links.

    It also gives the step without stragglers or input stalls, and with faster kernels.

    \b
    rankscope replay study --links 4
    rankscope replay study --family gemm --kernels 2
    """
    from rankscope._app.quantities import amount
    from rankscope._app.replay import replay_changes
    from rankscope._base.engine import open_engine

    link_factor = amount("--links", links.strip().removesuffix("x"))
    kernel_factor = amount("--kernels", kernels.strip().removesuffix("x"))
    families = [name.strip().lower() for typed in family or () for name in typed.split(",")]
    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        rows, conclusions = replay_changes(
            sources, engine, warn, links=link_factor, kernels=kernel_factor, families=families
        )
    conclude(conclusions, rows, format)


def compare(
    before: Annotated[Path, Argument(metavar="BEFORE", help="A store, campaign or traces.")],
    after: Annotated[Path, Argument(metavar="AFTER", help="The same, after your change.")],
    threshold: Annotated[
        str,
        Option(metavar="SHARE", help="The least change of a step that counts: 0.05 or 5%."),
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
    from rankscope._app.quantities import share

    result = compare_sources(before, after, share("--threshold", threshold), workers, warn)
    conclude(result.conclusions, result.table, format)
    raise Exit(3 if result.regressed else 1 if result.lost_runs else 0)
