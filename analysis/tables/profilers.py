import pandas as pd

from rankscope.analysis.tables.frames import TEXT, frame
from rankscope.engine import Engine
from rankscope.pipeline.store.reader import Store


def profilers(store: Store, engine: Engine) -> pd.DataFrame:
    return frame({"run": TEXT}, [])
