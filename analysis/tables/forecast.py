"""Each configuration at its measured sizes, and forecast at three doublings beyond them."""

from rankscope._analysis.core.frames import Rows
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.scaling.forecast.choice import SCHEMA
from rankscope._analysis.scaling.forecast.forecaster import (
    FORECAST_NEEDS,
    forecast_runs,
)
from rankscope._analysis.scaling.forecast.request import Request, answer
from rankscope._analysis.tables.definition import campaign_table


@campaign_table(SCHEMA, *FORECAST_NEEDS, runs=forecast_runs)
def forecast(campaign: Campaign) -> Rows:
    for series in campaign.series:
        yield answer(series, Request())[0]
