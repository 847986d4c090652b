"""Every repair, gap and assumption behind the other tables."""

import msgspec
import pandas as pd

from rankscope._analysis.tables.frames import TEXT, frame
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Store

SCHEMA = {
    "run": TEXT,
    "rank": "Int64",
    "file": TEXT,
    "level": TEXT,
    "code": TEXT,
    "count": "int64",
    "message": TEXT,
}


def notes(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(SCHEMA, ({"run": run} | msgspec.structs.asdict(note) for run, note in store.notes))
