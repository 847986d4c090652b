"""Every rank that was found, with its host and its clock."""

from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.tables.frames import TEXT, frame, or_null
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Run, Store

SCHEMA = {
    "run": TEXT,
    "rank": "int64",
    "host": TEXT,
    "world_size": "Int64",
    **dict.fromkeys(("clock_offset_us", "clock_error_us", "clock_drift_ppm"), "float64"),
    "device_name": TEXT,
    "events": "int64",
}


def ranks(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(SCHEMA, map(_of_run, store.runs))


def _of_run(run: Run) -> dict[str, Any]:
    table = run.table("ranks")
    # Hotspots have no times, so alone they say nothing of a clock.
    is_timed = (table["events"] > 0) | (table["has_hotspots"] == 0) | pd.notna(table["step_source"])
    aligned = (table["island"] == table["island"][:1]) & is_timed
    clock = {
        "clock_offset_us": table["offset_ns"] / 1000,
        "clock_error_us": table["error_ns"] / 1000,
        "clock_drift_ppm": table["drift"] / (1 - table["drift"]) * 1e6,
    }
    return {
        **table,
        **{name: np.where(aligned, values, np.nan) for name, values in clock.items()},
        "run": run.info.name,
        "world_size": or_null(table["world_size"]),
    }
