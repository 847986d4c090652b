"""Splits each profiled step of each rank into six parts that add up to it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import frame
from rankscope._analysis.core.intervals import NEVER, Intervals, cover, during
from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.trace.launch_links import step_bounds
from rankscope._analysis.trace.messages import blocking_spans
from rankscope._pipeline.store.context import CAPTURE_THREAD
from rankscope._pipeline.store.events import Events
from rankscope._pipeline.store.schema import (
    DEVICE_WORK,
    RUNTIME_CALLS,
    Array,
    Columns,
    Kind,
    is_among,
)

if TYPE_CHECKING:
    from rankscope._analysis.model.run import Run

PARTS = ("compute_us", "wait_us", "transfer_us", "copy_us", "input_us", "host_us")
SCHEMA = {"rank": "int64", "step": "int64"} | dict.fromkeys(("step_us", *PARTS), "float64")


@scan(
    lambda run: [rank for rank in run.ranks if rank.has_steps],
    given=lambda run, rank: run.collectives.waiting(rank.number),
)
def _lengths(trace: RankTrace, waiting: Intervals) -> Columns:
    starts, ends, parts = split(trace, waiting)
    lengths = {name: part.length_within(starts, ends) / 1000 for name, part in parts.items()}
    return trace.rank.marks | {"step_us": (ends - starts) / 1000} | lengths


@per_run(_lengths)
def step_parts(run: Run) -> pd.DataFrame:
    return frame(SCHEMA, _lengths(run).values())


def split(trace: RankTrace, waiting: Intervals) -> tuple[Array, Array, dict[str, Intervals]]:
    """Return the starts and ends of the rank's steps, and the instants of each of `PARTS`."""
    rows = trace.events.load((*DEVICE_WORK, *RUNTIME_CALLS, Kind.INPUT), "correlation")
    work = rows[is_among(rows["kind"], DEVICE_WORK)]
    compute = during(work, Kind.KERNEL) if len(work) else _computing_on_cpu(trace.events)
    starts, ends = step_bounds(trace.rank.marks, work, rows[is_among(rows["kind"], RUNTIME_CALLS)])
    communicating = during(rows, Kind.COMM_KERNEL) | during(blocking_spans(trace.events))
    claims = (
        compute,
        waiting & communicating,
        communicating,
        during(work, Kind.COPY, Kind.MEMSET),
        during(rows, Kind.INPUT) | trace.unmarked_fetches,
        cover(starts, ends),
    )
    parts, left = {}, claims[-1]
    for name, claim in zip(PARTS, claims, strict=True):
        parts[name] = left & claim
        left -= claim
    return starts, ends, parts


def _computing_on_cpu(events: Events) -> Intervals:
    """Return when operators run, but not while their thread loads data or communicates."""
    elsewhere = (Kind.INPUT, Kind.COMM_CALL, Kind.COMM_SPAN)
    host = events.load((Kind.OPERATOR, *elsewhere), "thread")
    computing = NEVER
    for thread in np.unique(host["thread"]):
        own = host[host["thread"] == thread]
        computing |= during(own, Kind.OPERATOR) - during(own, *elsewhere)
    return computing - during(host[events.text(host["thread"]) == CAPTURE_THREAD], Kind.INPUT)
