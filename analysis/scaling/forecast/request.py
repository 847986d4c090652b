"""What a user asks of the forecast, and its answer for one configuration."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from rankscope._analysis.model.series import Series
from rankscope._analysis.scaling.forecast.choice import Goal, outlook
from rankscope._analysis.scaling.forecast.forecaster import forecaster
from rankscope._analysis.scaling.forecast.jobs import unnamed
from rankscope.errors import RankscopeError


@dataclass(frozen=True)
class Request:
    goal: Goal = field(default_factory=Goal)
    ranks: Sequence[int] = ()
    nodes: Sequence[int] = ()
    ranks_per_node: int | None = None
    batch: float | None = None


def answer(series: Series, request: Request) -> tuple[pd.DataFrame, list[int]]:
    """Return the rows of `forecast`, and the sizes that were asked for, as ranks."""
    _check(series, request)
    model = forecaster(series, request.ranks_per_node, request.batch)
    wanted = [*request.ranks, *(count * model.ranks_per_node for count in request.nodes)]
    return outlook(model, request.goal, wanted), wanted


def _check(series: Series, request: Request) -> None:
    goal, base = request.goal, series.sizes[0]
    is_stated = base.runs[0].info.timing is not None
    if goal.samples and not base.samples:
        raise RankscopeError(
            f"--samples needs the samples in a step, or give --steps. {base.why_no_samples}"
        )
    if goal.tokens and not base.tokens:
        why = "Add the column `tokens_per_step`" if is_stated else "No tokens were counted"
        raise RankscopeError(f"--tokens needs the tokens in a step. {why}, or give --steps.")
    missing = None if request.ranks_per_node else unnamed(series)
    needs = {"nodes": request.nodes or goal.budget_node_h, "ranks": request.ranks}
    if missing and needs[missing]:
        raise RankscopeError(
            f"the timings name no {missing}. Add the column `{missing}`, or give --ranks-per-node."
        )
