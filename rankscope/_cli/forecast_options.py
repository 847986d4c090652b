"""The options that `forecast` and `report` share: the sizes, the training and its limits."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from rankscope.errors import RankscopeError

if TYPE_CHECKING:
    from rankscope._app.forecast import Request


def _option(metavar: str, text: str) -> object:
    return Option(metavar=metavar, help=text)


Ranks = Annotated[
    str | None, _option("N,...", "Sizes to forecast. Default: up to 8 times the largest run.")
]
Nodes = Annotated[str | None, _option("N,...", "The sizes as nodes instead.")]
RanksPerNode = Annotated[
    int | None, Option(min=1, metavar="K", help="Default: as in the largest run.")
]
Batch = Annotated[
    str | None, _option("N", "Samples in a step at those sizes. Default: as the runs scale it.")
]
MinEfficiency = Annotated[
    str | None, _option("SHARE", "Default: 80% if there is no deadline or budget.")
]
Deadline = Annotated[str | None, _option("TIME", "For the whole training, such as 36h.")]
Budget = Annotated[str | None, _option("NODE_HOURS", "For the whole training.")]
Samples = Annotated[str | None, _option("N", "In the whole training, such as 115M.")]
Tokens = Annotated[str | None, _option("N", "Or its tokens, such as 300B.")]
Steps = Annotated[str | None, _option("N", "Or its steps at the smallest measured size.")]


def request_of(
    ranks: Ranks,
    nodes: Nodes,
    ranks_per_node: RanksPerNode,
    batch: Batch,
    min_efficiency: MinEfficiency,
    deadline: Deadline,
    budget: Budget,
    samples: Samples,
    tokens: Tokens,
    steps: Steps,
) -> "Request":
    from rankscope._app.forecast import Goal, Request
    from rankscope._cli.quantities import amount, hours, optional, share, sizes

    lengths = sum(typed is not None for typed in (samples, tokens, steps))
    if ranks is not None and nodes is not None:
        raise RankscopeError("give --ranks or --nodes, not both.")
    if lengths > 1:
        raise RankscopeError("give only one of --samples, --tokens and --steps.")
    if (deadline or budget) and not lengths:
        raise RankscopeError(
            "a deadline or a budget needs the training's --samples, --tokens or --steps."
        )
    goal = Goal(
        least_efficiency=optional(share, "--min-efficiency", min_efficiency),
        deadline_h=optional(hours, "--deadline", deadline),
        budget_node_h=optional(amount, "--budget", budget),
        samples=optional(amount, "--samples", samples),
        tokens=optional(amount, "--tokens", tokens),
        steps=optional(amount, "--steps", steps),
    )
    return Request(
        goal,
        optional(sizes, "--ranks", ranks) or (),
        optional(sizes, "--nodes", nodes) or (),
        ranks_per_node,
        optional(amount, "--batch", batch),
    )
