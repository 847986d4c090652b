"""What capture recorded on every rank besides the trace: its set-up and its pauses."""

from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, frame
from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.gpu_readings import GpuReadings, readings_of
from rankscope._analysis.model.rank import capture_in
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._pipeline.store.context import Context, Counters, Stacks, context_of
from rankscope._pipeline.store.schema import Columns

PAUSES = ("input_us", "loader_start_us", "gc_us", "checkpoint_us")
COUNTERS = (*PAUSES, "cpu_us", "process_cpu_us", "queued_us", "workers_us", "workers_cpu_us")

_SCHEMA = {"rank": "int64", "step": "int64", "phase": TEXT} | dict.fromkeys(
    ("step_us", *COUNTERS), "float64"
)
STARTING_STEPS = 2
"""The steps left out: they import, allocate and compile, and many scripts save at the start."""


@dataclass(frozen=True)
class Captured:
    contexts: dict[int, Context]
    """The context of each rank that ran under capture, without its long series."""
    pauses: pd.DataFrame
    """`rank`, `step`, `phase`, `step_us` and the `COUNTERS`, for all but the first steps."""
    gpus: dict[int, GpuReadings]


@scan(lambda run: run.ranks)
def _of_rank(trace: RankTrace) -> tuple[Context, Columns, GpuReadings | None] | None:
    if not (capture := capture_in(trace.parts)):
        return None
    context = context_of(capture)
    counted = {name: context.pauses.get(name.removesuffix("us") + "ns", []) for name in COUNTERS}
    known = min(map(len, counted.values()))
    timings = [timing for timing in capture.timings if STARTING_STEPS <= timing.step < known]
    steps = [timing.step for timing in timings]
    short = {"pauses": {}, "samples": Counters(), "exchanges": [], "stacks": Stacks()}
    pauses = {
        "rank": np.full(len(steps), trace.rank.number),
        "step": np.array(steps),
        "phase": np.array([timing.phase for timing in timings], object),
        "step_us": np.array([timing.duration_ns / 1000 for timing in timings]),
        **{name: np.array(column, float)[steps] / 1000 for name, column in counted.items()},
    }
    return msgspec.structs.replace(context, **short), pauses, readings_of(context.samples)


@per_run(_of_rank)
def captured(run: Run) -> Captured:
    found = {rank: own for rank, own in _of_rank(run).items() if own}
    return Captured(
        {rank: context for rank, (context, _, _) in found.items()},
        frame(_SCHEMA, (pauses for _, pauses, _ in found.values())),
        {rank: readings for rank, (_, _, readings) in found.items() if readings},
    )


def usual(pauses: pd.DataFrame) -> pd.DataFrame:
    """Keep the steps that give the run its step time."""
    timed = pauses[pauses["phase"] == "timed"]
    return timed if len(timed) else pauses[pauses["phase"] == "warmup"]
