"""Each configuration at its measured sizes, and forecast at three doublings beyond them."""

from rankscope._analysis.core.frames import Rows
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.scaling.forecast.choice import SCHEMA, Goal, outlook
from rankscope._analysis.scaling.forecast.forecaster import (
    FORECAST_NEEDS,
    forecast_runs,
    forecaster,
)
from rankscope._analysis.tables.definition import campaign_table


@campaign_table(SCHEMA, *FORECAST_NEEDS, runs=forecast_runs)
def forecast(campaign: Campaign) -> Rows:
    for series in campaign.series:
        yield outlook(forecaster(series), Goal())
