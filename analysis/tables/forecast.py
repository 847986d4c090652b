"""Each configuration at its measured sizes, and forecast at three doublings beyond them."""

import pandas as pd

from rankscope._analysis.forecast.choice import SCHEMA, Goal, outlook
from rankscope._analysis.forecast.model import forecaster
from rankscope._analysis.tables.frames import frame
from rankscope._analysis.tables.sizes import all_series
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Store


def forecast(store: Store, engine: Engine) -> pd.DataFrame:
    series = all_series(store, engine)
    return frame(SCHEMA, (outlook(forecaster(one, store, engine), Goal()) for one in series))
