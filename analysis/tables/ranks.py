"""Every rank that was found, with its host and its clock."""

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows, or_null
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table

SCHEMA = {
    "rank": "int64",
    "host": TEXT,
    "world_size": "Int64",
    **dict.fromkeys(("clock_offset_us", "clock_error_us", "clock_drift_ppm"), "float64"),
    "device_name": TEXT,
    "events": "int64",
}


@run_table(SCHEMA)
def ranks(run: Run) -> Rows:
    table = run.rank_table
    # Hotspots and flight recorders alone say nothing of a clock.
    is_timed = (table["events"] > 0) | pd.notna(table["step_source"])
    aligned = (table["island"] == table["island"][:1]) & is_timed
    clock = {
        "clock_offset_us": table["offset_ns"] / 1000,
        "clock_error_us": table["error_ns"] / 1000,
        "clock_drift_ppm": table["drift"] / (1 - table["drift"]) * 1e6,
    }
    yield {
        **table,
        **{name: np.where(aligned, values, np.nan) for name, values in clock.items()},
        "world_size": or_null(table["world_size"]),
    }
