"""Predicts the step time and the cost of sizes that were not run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from rankscope._analysis.report.outlooks import outlooks
from rankscope._analysis.scaling.forecast.choice import Goal
from rankscope._app.console import Tell
from rankscope._app.sources import open_campaign
from rankscope._base.engine import Engine
from rankscope.errors import RankscopeError


def forecast_sizes(
    sources: Sequence[Path],
    engine: Engine,
    warn: Tell,
    *,
    ranks: Sequence[int],
    nodes: Sequence[int],
    ranks_per_node: int | None,
    goal: Mapping[str, float | None],
) -> tuple[pd.DataFrame, list[str]]:
    """Return the forecast and its conclusions. `goal` holds the fields of a `Goal`."""
    campaign = open_campaign(sources, engine, warn)
    try:
        return outlooks(campaign, engine, Goal(**goal), ranks, nodes, ranks_per_node)
    except RankscopeError as error:
        raise RankscopeError(f"{sources[0]}: {error}") from error
