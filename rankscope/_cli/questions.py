"""The commands that ask about another size or a change: `forecast`, `replay` and `compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from rankscope._cli.source_options import (
    Sbatch,
    Scheduler,
    SiteOfAdvice,
    SlurmJobs,
    Sources,
    Workers,
)
from rankscope._cli.terminal import Format, FormatOption, show, warn
from rankscope.errors import RankscopeError


def _option(metavar: str, text: str) -> object:
    return Option(metavar=metavar, help=text)


def forecast(
    sources: Sources,
    ranks: Annotated[
        str | None, _option("N,...", "Default: up to 8 times the largest run.")
    ] = None,
    nodes: Annotated[str | None, _option("N,...", "The sizes as nodes instead.")] = None,
    ranks_per_node: Annotated[
        int | None, Option(min=1, metavar="K", help="Default: as in the largest run.")
    ] = None,
    min_efficiency: Annotated[
        str | None, _option("SHARE", "Default: 80% if there is no deadline or budget.")
    ] = None,
    deadline: Annotated[str | None, _option("TIME", "For the whole training, such as 36h.")] = None,
    budget: Annotated[str | None, _option("NODE_HOURS", "For the whole training.")] = None,
    samples: Annotated[str | None, _option("N", "In the whole training, such as 115M.")] = None,
    steps: Annotated[
        str | None, _option("N", "Or its steps at the smallest measured size.")
    ] = None,
    site: SiteOfAdvice = None,
    format: FormatOption = Format.TEXT,
    workers: Workers = None,
) -> None:
    """Predict step time and cost at sizes not run, and recommend one.

    \b
    rankscope forecast study --ranks 4,8 --ranks-per-node 8
    rankscope forecast study --nodes 8,16   # if it was run on several nodes
    rankscope forecast study --steps 100k --deadline 2d
    """
    from rankscope._app.forecast import forecast_sizes
    from rankscope._cli.quantities import amount, hours, optional, share, sizes

    for first, second, flags in (
        (ranks, nodes, "--ranks or --nodes"),
        (samples, steps, "--samples or --steps"),
    ):
        if first is not None and second is not None:
            raise RankscopeError(f"give {flags}, not both.")
    if (deadline or budget) and not (samples or steps):
        raise RankscopeError("a deadline or a budget needs the training's --samples or --steps.")
    goal = {
        "least_efficiency": optional(share, "--min-efficiency", min_efficiency),
        "deadline_h": optional(hours, "--deadline", deadline),
        "budget_node_h": optional(amount, "--budget", budget),
        "samples": optional(amount, "--samples", samples),
        "steps": optional(amount, "--steps", steps),
    }
    wanted = optional(sizes, "--ranks", ranks) or [], optional(sizes, "--nodes", nodes) or []
    table, conclusions = forecast_sizes(sources, goal, *wanted, ranks_per_node, workers, warn, site)
    if format is Format.TEXT:  # The conclusions say what these columns do.
        table = table.drop(columns=["note", "check_error"]).dropna(axis=1, how="all")
    show(table, format, conclusions)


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
    from rankscope._app.replay import replay_changes
    from rankscope._base.engine import open_engine
    from rankscope._cli.quantities import amount

    link_factor = amount("--links", links.strip().removesuffix("x"))
    kernel_factor = amount("--kernels", kernels.strip().removesuffix("x"))
    families = [name.strip().lower() for typed in family or () for name in typed.split(",")]
    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        rows, conclusions = replay_changes(
            sources, engine, warn, links=link_factor, kernels=kernel_factor, families=families
        )
    show(rows, format, conclusions)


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
    from rankscope._cli.quantities import share

    result = compare_sources(before, after, share("--threshold", threshold), workers, warn)
    show(result.table, format, result.conclusions)
    raise Exit(3 if result.regressed else 1 if result.lost_runs else 0)
