"""The options that `forecast` and `report` share: the sizes, the training and its limits.

`_app.forecast.request_of` reads them by their names.
"""

from typing import Annotated

from typer import Option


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
