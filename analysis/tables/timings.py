"""What capture's own step times say about one run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._pipeline.store.reader import Run
from rankscope._pipeline.store.samples import UNKNOWN_SHARING, counted_once, declared_once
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
    """Measured for each step, over all ranks, with each sample counted once."""
    declared: float | None
    """The same by the campaign's `batch_size`."""
    replicas: int | None
    """The sets of ranks that have samples of their own. None if that is unknown."""


def pooled_samples(repeats: Sequence[StepTimes]) -> float | None:
    """As declared, or else as measured."""
    measured = [times.samples for times in repeats if times.samples]
    return repeats[0].declared or (float(np.mean(measured)) if measured else None)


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
            means = by_rank["samples"].mean()[by_rank["samples"].min() != NONE]
            counts, replicas = dict(zip(means.index, means, strict=True)), _replicas(run)
            return StepTimes(
                basis,
                slowest["duration_ns"].to_numpy() / 1000,
                counted_once(counts, replicas),
                declared_once(run.info.samples_per_step, run.info.mode, counts, replicas),
                len(set(replicas.values())) or None,
            )
    return None


def _replicas(run: Run) -> dict[int, int]:
    """By rank. In a store of the first release, only the note tells that ranks share samples."""
    table = run.table("ranks")
    stored = table.get("replica", table["rank"])
    if NONE in stored or any(note.code == UNKNOWN_SHARING for note in run.info.notes):
        return {}
    alone = {rank: rank for rank in range(run.info.ranks or 0)}
    return alone | dict(zip(table["rank"].tolist(), stored.tolist(), strict=True))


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
