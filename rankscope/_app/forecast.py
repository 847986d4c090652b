"""Predicts the step time and the cost of sizes that were not run."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rankscope._analysis.advice.checks.cores import SHARED_CORES, shows_crowding
from rankscope._analysis.core.frames import frame
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.counters import captured
from rankscope._analysis.model.graph import prepare
from rankscope._analysis.report.recommendation import recommendation, reliability
from rankscope._analysis.scaling.forecast.choice import SCHEMA, Goal
from rankscope._analysis.scaling.forecast.forecaster import (
    FORECAST_NEEDS,
    forecast_runs,
)
from rankscope._analysis.scaling.forecast.request import Request, answer
from rankscope._analysis.scaling.forecast.sweeps import sweep_outlook, swept_configs
from rankscope._app.console import Tell
from rankscope._app.sources import open_campaign
from rankscope._base.engine import Engine, LocalEngine
from rankscope._base.wording import printable
from rankscope.errors import RankscopeError

__all__ = ["Goal", "Request", "forecast_sizes", "outlooks"]

_ONE_COLLECTIVE = "Here a step is one collective, as nccl-tests times it."


def forecast_sizes(
    sources: Sequence[Path], request: Request, workers: int | None, warn: Tell, site: str | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the forecast and its conclusions."""
    engine = LocalEngine(workers)
    campaign = open_campaign(sources, engine, warn, site)
    try:
        return outlooks(campaign, engine, request)
    except RankscopeError as error:
        raise RankscopeError(f"{sources[0]}: {error}") from error


def outlooks(
    campaign: Campaign, engine: Engine, request: Request
) -> tuple[pd.DataFrame, list[str]]:
    """Return the forecast's rows for the sizes asked for, and its conclusions.

    Raises `RankscopeError` if it has nothing to say of any of those sizes.
    """
    every = campaign.series
    if not every and (swept := list(swept_configs(campaign))):
        table = frame(
            SCHEMA,
            (row for runs in swept for row in sweep_outlook(runs, request.ranks, request.nodes)),
        )
        return table, [_ONE_COLLECTIVE, *table["note"].dropna().unique()]
    if not every:
        raise RankscopeError(
            "a forecast needs the timed steps of completed runs at two or more sizes, and there "
            "are none. Run: rankscope run --nodes 1,2,4 -- python train.py"
        )
    prepare([*FORECAST_NEEDS, captured], campaign.only(forecast_runs(campaign)), engine)
    pieces, conclusions, refusals = [], [], []
    for series in every:
        table, wanted = answer(series, request)
        prefix = f"{series.config}: " if len(every) > 1 else ""
        advice, doubts = recommendation(table, request.goal), list(reliability(table, request.goal))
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
