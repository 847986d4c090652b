"""What held up each rank's unprofiled steps, from capture's own counters."""

import numpy as np
import pandas as pd

from rankscope._analysis.tables.frames import TEXT, frame, once_per_run
from rankscope._base.engine import Engine
from rankscope._pipeline.store.context import context_of
from rankscope._pipeline.store.reader import Run, Store

PAUSES = ("input_us", "loader_start_us", "gc_us", "checkpoint_us")
COUNTERS = (
    *PAUSES,
    *("cpu_us", "process_cpu_us", "queued_us", "workers_us", "workers_cpu_us"),
)
SCHEMA = {"run": TEXT, "rank": "int64", "steps": "int64"} | dict.fromkeys(
    ("step_us", *COUNTERS), "float64"
)

_STARTING_STEPS = 2
"""They import, allocate and compile, and many scripts save once at the start."""


def pauses(store: Store, engine: Engine) -> pd.DataFrame:
    pieces = []
    for run in store.runs:
        by_rank = usual(by_step(store, run)).groupby("rank")
        means = by_rank[["step_us", *COUNTERS]].mean().assign(steps=by_rank.size())
        pieces.append(means.reset_index().assign(run=run.info.name))
    return frame(SCHEMA, pieces)


def usual(steps: pd.DataFrame) -> pd.DataFrame:
    """The rows of `by_step` that give the run its step time."""
    timed = steps[steps["phase"] == "timed"]
    return timed if len(timed) else steps[steps["phase"] == "warmup"]


@once_per_run
def by_step(store: Store, run: Run) -> pd.DataFrame:
    """`rank`, `step`, `phase`, `step_us` and the counters, for all but the first steps."""
    pieces = []
    for rank in run.ranks():
        if not (capture := rank.capture()):
            continue
        counted = context_of(capture).pauses
        columns = {name: counted.get(name.removesuffix("us") + "ns", []) for name in COUNTERS}
        known = min(map(len, columns.values()))
        timings = [t for t in capture.timings if _STARTING_STEPS <= t.step < known]
        numbers = [timing.step for timing in timings]
        pieces.append(
            {name: np.array(column, float)[numbers] / 1000 for name, column in columns.items()}
            | {"rank": np.full(len(numbers), rank.number), "step": np.array(numbers)}
            | {"phase": np.array([timing.phase for timing in timings], object)}
            | {"step_us": np.array([timing.duration_ns / 1000 for timing in timings])}
        )
    schema = {"rank": "int64", "step": "int64", "phase": TEXT, "step_us": "float64"}
    return frame(schema | dict.fromkeys(COUNTERS, "float64"), pieces)
