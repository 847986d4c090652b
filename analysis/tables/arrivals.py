"""When each rank reached each collective, on one clock."""

import numpy as np
import pandas as pd

from rankscope._pipeline.store.reader import Run
from rankscope._pipeline.store.schema import Array


def arrivals(run: Run) -> pd.DataFrame:
    """The run's calls, with for each:

    - `comparable`: every rank of its group was found, on clocks that can be compared;
    - `early_ns`: how long before the last rank it arrived (0 where not comparable);
    - `clock` and `error_ns`: those of its rank.
    """
    calls = pd.DataFrame(run.table("calls"))
    ranks = pd.DataFrame(run.table("ranks")).set_index("rank").loc[calls["rank"]]
    calls = calls.assign(
        arrival_ns=on_common_clock(calls["start_ns"].to_numpy(), ranks),
        **{name: ranks[name].to_numpy() for name in ("clock", "island", "error_ns")},
    )
    together = calls.groupby("collective")
    group_size = run.table("collectives")["group_size"][calls["collective"]]
    comparable = (together["rank"].transform("size") == group_size) & (
        together["island"].transform("min") == together["island"].transform("max")
    )
    early = together["arrival_ns"].transform("max") - calls["arrival_ns"]
    return calls.assign(comparable=comparable, early_ns=early.where(comparable, 0))


def on_common_clock(
    times_ns: Array, clocks: pd.DataFrame, rows: Array | slice = slice(None)
) -> Array:
    """`clocks` is from the run's `ranks`, and `rows` picks from it the clock of each time."""
    offset, pivot, drift = (
        clocks[name].to_numpy()[rows] for name in ("offset_ns", "pivot_ns", "drift")
    )
    return np.asarray(times_ns - offset - np.rint(drift * (times_ns - pivot)).astype(np.int64))
