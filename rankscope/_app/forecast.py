"""Predicts the step time and the cost of sizes that were not run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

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
from rankscope._app.quantities import Value, amount, hours, share, sizes
from rankscope._app.sources import open_campaign
from rankscope._base.engine import Engine, LocalEngine
from rankscope._base.wording import listed, printable
from rankscope.errors import RankscopeError

_LENGTHS = ("samples", "tokens", "steps")
_ONE_COLLECTIVE = "Here a step is one collective, as nccl-tests times it."


class Outlooks(NamedTuple):
    asked: pd.DataFrame
    """The rows of the sizes that were asked for."""
    conclusions: list[str]
    whole: pd.DataFrame
    """Those and the rows of the measured sizes."""


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def request_of(given: Mapping[str, Any], spelt: Callable[[str], str] = _flag) -> Request:
    """Parse a forecast's options, as typed or as Python's values. `spelt` names one in an error."""

    def parsed(parse: Callable[[str, str], Value], name: str) -> Value | None:
        value = given.get(name)
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        text = ",".join(map(str, given[name])) if is_list else str(value)
        return None if value is None else parse(spelt(name), text)

    lengths = [name for name in _LENGTHS if given.get(name) is not None]
    any_length = "{}, {} or {}".format(*map(spelt, _LENGTHS))
    if given.get("ranks") is not None and given.get("nodes") is not None:
        raise RankscopeError(f"give {spelt('ranks')} or {spelt('nodes')}, not both.")
    if len(lengths) > 1:
        raise RankscopeError(f"give only one of {listed(list(map(spelt, _LENGTHS)))}.")
    if (given.get("deadline") or given.get("budget")) and not lengths:
        raise RankscopeError(f"a deadline or a budget needs the training's {any_length}.")
    goal = Goal(
        least_efficiency=parsed(share, "min_efficiency"),
        deadline_h=parsed(hours, "deadline"),
        budget_node_h=parsed(amount, "budget"),
        **{name: parsed(amount, name) for name in _LENGTHS},
    )
    per_node = parsed(sizes, "ranks_per_node")
    return Request(
        goal,
        parsed(sizes, "ranks") or (),
        parsed(sizes, "nodes") or (),
        per_node[0] if per_node else None,
        parsed(amount, "batch"),
    )


def forecast_sizes(
    sources: Sequence[Path], request: Request, workers: int | None, warn: Tell, site: str | None
) -> Outlooks:
    engine = LocalEngine(workers)
    campaign = open_campaign(sources, engine, warn, site)
    try:
        return outlooks(campaign, engine, request)
    except RankscopeError as error:
        raise RankscopeError(f"{sources[0]}: {error}") from error


def outlooks(campaign: Campaign, engine: Engine, request: Request) -> Outlooks:
    """Raise `RankscopeError` if the forecast has nothing to say of any size that was asked for."""
    every = campaign.series
    if not every and (swept := list(swept_configs(campaign))):
        table = frame(
            SCHEMA,
            (row for runs in swept for row in sweep_outlook(runs, request.ranks, request.nodes)),
        )
        return Outlooks(table, [_ONE_COLLECTIVE, *table["note"].dropna().unique()], table)
    if not every:
        raise RankscopeError(
            "a forecast needs the timed steps of completed runs at two or more sizes, and there "
            "are none. Run: rankscope run --nodes 1,2,4 -- python train.py"
        )
    prepare([*FORECAST_NEEDS, captured], campaign.only(forecast_runs(campaign)), engine)
    pieces, wholes, conclusions, refusals = [], [], [], []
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
        wholes.append(table)
    if len(refusals) == len(every):
        raise RankscopeError(printable(" ".join(refusals)))
    return Outlooks(frame(SCHEMA, pieces), conclusions, frame(SCHEMA, wholes))
