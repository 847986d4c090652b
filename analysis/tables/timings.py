"""What capture's own step times say about one run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._pipeline.store.reader import Run
from rankscope._pipeline.store.schema import NONE, Array

_ABSENT_UNTIL_THE_WINDOW = ("none", "torch", "cprofile")


@dataclass(frozen=True)
class StepTimes:
    basis: str
    """`unprofiled`; `paused` under a profiler that is loaded from the start; `warmup` where the
    script ended before any step was timed."""
    steps_us: Array
    """Of the slowest rank, which sets the pace of the job."""
    samples: float | None
    """Measured for each step, over all ranks."""


def step_times(run: Run) -> StepTimes | None:
    """None under a profiler that slows every step, of which capture marks none as timed."""
    timed = "unprofiled" if run.info.profiler in _ABSENT_UNTIL_THE_WINDOW else "paused"
    timings = pd.DataFrame(run.table("timings"))
    warm = (timings["phase"] == "warmup") & (timings["step"] > 0)
    for basis, rows in ((timed, timings["phase"] == "timed"), ("warmup", warm)):
        if rows.any():
            chosen = timings[rows]
            by_rank = chosen.groupby("rank")
            slowest = by_rank.get_group(by_rank["duration_ns"].mean().idxmax())
            whole = len(by_rank) == run.info.ranks and (chosen["samples"] != NONE).all()
            samples = float(by_rank["samples"].mean().sum()) if whole else None
            return StepTimes(basis, slowest["duration_ns"].to_numpy() / 1000, samples)
    return None


def unprofiled_step_us(run: Run) -> float | None:
    times = step_times(run)
    return float(times.steps_us.mean()) if times and times.basis == "unprofiled" else None


def with_and_without_profiler(run: Run) -> tuple[float, float] | None:
    """The mean step of the traced ranks, in microseconds. Loader workers make steps come in
    bursts, so medians would mislead."""
    timings = run.table("timings")
    profiled, timed = (timings["phase"] == phase for phase in ("profiled", "timed"))
    timed &= np.isin(timings["rank"], timings["rank"][profiled])
    if not timings["duration_ns"][profiled].any() or not timed.any():
        return None
    steps_us = timings["duration_ns"] / 1000
    return float(steps_us[profiled].mean()), float(steps_us[timed].mean())
