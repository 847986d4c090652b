"""The steps of a run: as capture timed them, and as the profiler saw them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rankscope._analysis.model.life import Life, life_of
from rankscope._analysis.model.step_parts import step_parts
from rankscope._pipeline.store.samples import UNKNOWN_SHARING, counted_once, declared_once
from rankscope._pipeline.store.schema import NONE, Array, Columns

if TYPE_CHECKING:
    from rankscope._analysis.model.run import Run


@dataclass(frozen=True)
class StepTimes:
    basis: str
    """`unprofiled`, `paused` (a profiler is loaded), `warmup`, or `stated` in timings."""
    steps_us: Array
    """The steps of the slowest rank, which sets the pace of the job."""
    samples: float | None
    """The samples measured in a step, over all ranks, with each counted once."""
    declared: float | None
    """The samples in a step by the campaign's `batch_size`."""
    replicas: int | None
    """The number of sets of ranks that have samples of their own, if it is known."""
    tokens: float | None = None
    """A language model's tokens in a step, over all ranks, with each counted once."""


def pooled_samples(repeats: Sequence[StepTimes]) -> float | None:
    """Return the samples in a step as declared, or else as measured."""
    measured = [times.samples for times in repeats if times.samples]
    return repeats[0].declared or (float(np.mean(measured)) if measured else None)


@dataclass(frozen=True)
class Steps:
    run: Run

    @cached_property
    def marks(self) -> Columns:
        """`rank`, `step`, `start_ns`, `end_ns` and `window` of each profiled step."""
        return self.run.stored.table("steps")

    @property
    def are_profiled(self) -> bool:
        return bool(len(self.marks["step"]))

    @property
    def parts(self) -> pd.DataFrame:
        """`rank`, `step`, `step_us` and the six `PARTS` of each profiled step."""
        return step_parts(self.run)

    @cached_property
    def timings(self) -> pd.DataFrame:
        """`rank`, `step`, `phase`, `duration_ns`, `samples` and `tokens` of each timed step."""
        stored = self.run.stored.table("timings")
        return pd.DataFrame(stored | {"tokens": stored.get("tokens", NONE)})

    @cached_property
    def life(self) -> Life | None:
        """All its steps, as its lowest rank timed them."""
        is_timed = not self.run.info.timing and len(self.timings)
        return life_of(self.run.ranks[0].context.journal) if is_timed else None

    @cached_property
    def whole_life(self) -> Life | None:
        """That, if the job went on after its window, free of a profiler that slows every step."""
        times = self.times_of_window
        if self.run.info.stops_early or not times or times.basis == "warmup":
            return None
        life = self.life
        goes_on = life and life.journal.steps > self.timings["step"].max() + 1
        return life if life and life.journal.is_whole and goes_on else None

    @cached_property
    def times(self) -> StepTimes | None:
        """The steps that give the run its speed: all of a job that went on, or else its window."""
        times, life = self.times_of_window, self.whole_life
        if not (times and life):
            return times
        timings = self.timings
        own = timings[(timings["phase"] == "timed") & (timings["rank"] == timings["rank"].min())]

        def of_all_steps(name: str, in_window: float | None) -> float | None:
            """Follow the first rank's batch, which may have changed after the window."""
            later, early = life.mean_count(name), own[name].mean()
            return in_window * later / early if in_window and later and early > 0 else in_window

        samples, tokens = (
            of_all_steps("samples", times.samples),
            of_all_steps("tokens", times.tokens),
        )
        return replace(times, steps_us=life.steps_us, samples=samples, tokens=tokens)

    @cached_property
    def times_of_window(self) -> StepTimes | None:
        """The steps that were timed before the trace, unless a profiler slowed every one."""
        info = self.run.info
        if stated := info.timing:
            steps_us, sharing = np.array([stated.step_us]), stated.tensor * stated.pipeline
            copies = self.run.size // sharing
            return StepTimes("stated", steps_us, None, info.samples_per_step, copies, stated.tokens)
        timings = self.timings
        timed = "unprofiled" if self.run.traits.starts_with_the_window else "paused"
        warm = (timings["phase"] == "warmup") & (timings["step"] > 0)
        for basis, rows in ((timed, timings["phase"] == "timed"), ("warmup", warm)):
            if rows.any():
                counts, replicas = _means(timings[rows], "samples"), self.replica_of
                tokens = counted_once(_means(timings[rows], "tokens"), replicas)
                return StepTimes(
                    basis,
                    of_slowest_rank(timings[rows])["duration_ns"].to_numpy() / 1000,
                    counted_once(counts, replicas),
                    declared_once(info.samples_per_step, info.mode, counts, replicas),
                    len(set(replicas.values())) or None,
                    tokens * info.sequence_parts if tokens and info.sequence_parts else None,
                )
        return None

    @cached_property
    def replica_of(self) -> dict[int, int]:
        """Map ranks to replicas. In a store of format 1, only a note may tell of shared samples."""
        table, info = self.run.rank_table, self.run.info
        stored = table.get("replica", table["rank"])
        if NONE in stored or any(note.code == UNKNOWN_SHARING for note in info.notes):
            return {}
        alone = {rank: rank for rank in range(info.ranks or 0)}
        return alone | dict(zip(table["rank"].tolist(), stored.tolist(), strict=True))

    @property
    def unprofiled_us(self) -> float | None:
        """The mean step that the trace stands for."""
        times = self.times_of_window
        return float(times.steps_us.mean()) if times and times.basis == "unprofiled" else None

    @cached_property
    def with_and_without_profiler_us(self) -> tuple[float, float] | None:
        """The traced ranks' mean step. Loaders make steps come in bursts, so medians mislead."""
        timings = self.timings
        profiled, timed = (timings["phase"] == phase for phase in ("profiled", "timed"))
        timed &= timings["rank"].isin(timings["rank"][profiled])
        if not timings["duration_ns"][profiled].any() or not timed.any():
            return None
        steps_us = timings["duration_ns"] / 1000
        return float(steps_us[profiled].mean()), float(steps_us[timed].mean())


def _means(timings: pd.DataFrame, count: str) -> dict[int, float]:
    """Return the mean count of each rank that has one in every step."""
    counts = timings.groupby("rank")[count]
    means = counts.mean()[counts.min() != NONE]
    return dict(zip(means.index, means, strict=True))


def of_slowest_rank(timings: pd.DataFrame) -> pd.DataFrame:
    """Keep the timings of the rank with the longest mean step."""
    return timings[timings["rank"] == timings.groupby("rank")["duration_ns"].mean().idxmax()]
