from typing import Annotated

import typer

from rankscope._cli.output import Format, FormatOption, show
from rankscope._cli.source_options import Sources, Workers
from rankscope._cli.terminal import warn
from rankscope.errors import RankscopeError


def _option(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text)


def forecast(
    sources: Sources,
    ranks: Annotated[
        str | None, _option("N,...", "Default: up to 8 times the largest run.")
    ] = None,
    nodes: Annotated[str | None, _option("N,...", "The sizes as nodes instead.")] = None,
    ranks_per_node: Annotated[
        int | None, typer.Option(min=1, metavar="K", help="Default: as in the largest run.")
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
    from rankscope._base.engine import open_engine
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
    with open_engine(workers) as engine:
        table, conclusions = forecast_sizes(
            sources,
            engine,
            warn,
            ranks=optional(sizes, "--ranks", ranks) or [],
            nodes=optional(sizes, "--nodes", nodes) or [],
            ranks_per_node=ranks_per_node,
            goal=goal,
        )
    if format is Format.TEXT:  # The conclusions say what these columns do.
        table = table.drop(columns=["note", "check_error"]).dropna(axis=1, how="all")
    show(table, format, conclusions)
