"""Predicts the step time and the cost of sizes that were not run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from rankscope._analysis.advice.checks.cores import SHARED_CORES, shows_crowding
from rankscope._analysis.core.frames import frame
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.counters import captured
from rankscope._analysis.model.graph import prepare
from rankscope._analysis.report.recommendation import recommendation, reliability
from rankscope._analysis.scaling.forecast.choice import SCHEMA, Goal, outlook
from rankscope._analysis.scaling.forecast.forecaster import (
    FORECAST_NEEDS,
    forecast_runs,
    forecaster,
)
from rankscope._analysis.scaling.forecast.sweeps import sweep_outlook, swept_configs
from rankscope._app.console import Tell
from rankscope._app.sources import open_campaign
from rankscope._base.engine import Engine, LocalEngine
from rankscope._base.wording import printable
from rankscope.errors import RankscopeError

_ONE_COLLECTIVE = "Here a step is one collective, as nccl-tests times it."


def forecast_sizes(
    sources: Sequence[Path],
    goal: Mapping[str, float | None],
    ranks: Sequence[int],
    nodes: Sequence[int],
    ranks_per_node: int | None,
    workers: int | None,
    warn: Tell,
    site: str | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the forecast and its conclusions. `goal` holds the fields of a `Goal`."""
    engine = LocalEngine(workers)
    campaign = open_campaign(sources, engine, warn, site)
    try:
        return outlooks(campaign, engine, Goal(**goal), ranks, nodes, ranks_per_node)
    except RankscopeError as error:
        raise RankscopeError(f"{sources[0]}: {error}") from error


def outlooks(
    campaign: Campaign,
    engine: Engine,
    goal: Goal,
    ranks: Sequence[int],
    nodes: Sequence[int],
    ranks_per_node: int | None,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the forecast's rows for the sizes asked for, and its conclusions.

    Raises `RankscopeError` if it has nothing to say of any of those sizes.
    """
    every = campaign.series
    if not every and (swept := list(swept_configs(campaign))):
        table = frame(SCHEMA, (row for runs in swept for row in sweep_outlook(runs, ranks, nodes)))
        return table, [_ONE_COLLECTIVE, *table["note"].dropna().unique()]
    if not every:
        raise RankscopeError(
            "a forecast needs the timed steps of completed runs at two or more sizes, and there "
            "are none. Run: rankscope run --nodes 1,2,4 -- python train.py"
        )
    prepare([*FORECAST_NEEDS, captured], campaign.only(forecast_runs(campaign)), engine)
    pieces, conclusions, refusals = [], [], []
    for series in every:
        if goal.samples and not series.sizes[0].samples:
            why = series.sizes[0].why_no_samples
            raise RankscopeError(f"--samples needs the samples in a step, or give --steps. {why}")
        model = forecaster(series, ranks_per_node)
        wanted = [*ranks, *(count * model.ranks_per_node for count in nodes)]
        table = outlook(model, goal, wanted)
        prefix = f"{series.config}: " if len(every) > 1 else ""
        advice, doubts = recommendation(table, goal), list(reliability(table))
        conclusions += [prefix + text for text in filter(None, (advice, *doubts))]
        if any(shows_crowding(captured(run).pauses) for run in series.sizes[-1].runs):
            conclusions.append(prefix + SHARED_CORES)
        rows = table[table["ranks"].isin(wanted)] if wanted else table
        if rows["step_us"].isna().all() or not (wanted or advice):
            refusals.append(prefix + " ".join(doubts))
        pieces.append(rows)
    if len(refusals) == len(every):
        raise RankscopeError(printable(" ".join(refusals)))
    return frame(SCHEMA, pieces), conclusions
