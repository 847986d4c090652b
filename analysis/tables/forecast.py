"""Each configuration at its measured sizes, and forecast at three doublings beyond them."""

import pandas as pd

from rankscope.analysis.forecast.choice import SCHEMA, Goal, outlook
from rankscope.analysis.forecast.model import forecaster
from rankscope.analysis.tables.frames import frame
from rankscope.analysis.tables.sizes import all_series
from rankscope.engine import Engine
from rankscope.pipeline.store.reader import Store


def forecast(store: Store, engine: Engine) -> pd.DataFrame:
    series = all_series(store, engine)
    return frame(SCHEMA, (outlook(forecaster(one, store, engine), Goal()) for one in series))
