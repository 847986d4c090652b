"""What capture's own step times say about one run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope.pipeline.store.reader import Run
from rankscope.pipeline.store.schema import NONE, Array


@dataclass(frozen=True)
class StepTimes:
    basis: str
    """`unprofiled`, or `warmup` where the script ended before any step was timed."""
    steps_us: Array
    """Of the slowest rank, which sets the pace of the job."""
    samples: float | None
    """Measured for each step, over all ranks."""


def step_times(run: Run) -> StepTimes | None:
    timings = pd.DataFrame(run.table("timings"))
    warm = (timings["phase"] == "warmup") & (timings["step"] > 0)
    for basis, rows in (("unprofiled", timings["phase"] == "timed"), ("warmup", warm)):
        if rows.any():
            chosen = timings[rows]
            by_rank = chosen.groupby("rank")
            slowest = by_rank.get_group(by_rank["duration_ns"].mean().idxmax())
            whole = len(by_rank) == run.info.ranks and (chosen["samples"] != NONE).all()
            samples = float(by_rank["samples"].mean().sum()) if whole else None
            return StepTimes(basis, slowest["duration_ns"].to_numpy() / 1000, samples)
    return None


def overhead_share(run: Run) -> float | None:
    """The share of a profiled step that is the profiler's, from the median steps."""
    timings = run.table("timings")
    profiled, timed = (timings["phase"] == phase for phase in ("profiled", "timed"))
    timed &= np.isin(timings["rank"], timings["rank"][profiled])
    if not profiled.any() or not timed.any():
        return None
    with_profiler, without = (np.median(timings["duration_ns"][rows]) for rows in (profiled, timed))
    return max(0.0, float(1 - without / with_profiler)) if with_profiler else None
