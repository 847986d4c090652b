"""Each profiled step of each rank, split into six parts that add up to it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.intervals import Intervals, cover, during
from rankscope._analysis.tables.arrivals import arrivals
from rankscope._analysis.tables.frames import TEXT, frame, map_ranks, once_per_store
from rankscope._base.engine import Engine
from rankscope._pipeline.store.events import Events, launches_of
from rankscope._pipeline.store.reader import Rank, Run, Store
from rankscope._pipeline.store.schema import DEVICE_WORK, NONE, RUNTIME_CALLS, Array, Columns, Kind

PARTS = ("compute_us", "wait_us", "transfer_us", "copy_us", "input_us", "host_us")
SCHEMA = {"run": TEXT, "rank": "int64", "step": "int64"} | dict.fromkeys(
    ("step_us", *PARTS), "float64"
)

_NEVER = np.iinfo(np.int64).min


@dataclass(frozen=True)
class RankSteps:
    """What one rank's steps need besides its events."""

    run: str
    rank: Rank
    marks: Columns
    waiting: Intervals


@once_per_store
def steps(store: Store, engine: Engine) -> pd.DataFrame:
    jobs = [job for run in store.runs for job in steps_of_ranks(run)]
    results = map_ranks(store, engine, _of_rank, jobs)
    return frame(
        SCHEMA,
        (
            {"run": job.run, "rank": job.rank.number} | columns
            for job, columns in zip(jobs, results, strict=True)
        ),
    )


def steps_of_ranks(run: Run) -> list[RankSteps]:
    marks, calls = run.table("steps"), arrivals(run)
    start, end = calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy()
    last_arrival = np.minimum(start + calls["early_ns"].to_numpy(), end)
    own_marks = pd.Series(marks["rank"]).groupby(marks["rank"]).indices
    own_calls = calls.groupby("rank").indices
    jobs = []
    for rank in run.ranks():
        if rank.number in own_marks:
            own = {name: column[own_marks[rank.number]] for name, column in marks.items()}
            rows = own_calls.get(rank.number, np.empty(0, int))
            jobs.append(RankSteps(run.info.name, rank, own, cover(start[rows], last_arrival[rows])))
    return jobs


def _of_rank(job: RankSteps) -> Columns:
    starts, ends, parts = split(job)
    lengths = {name: part.length_within(starts, ends) / 1000 for name, part in parts.items()}
    return {"step": job.marks["step"], "step_us": (ends - starts) / 1000} | lengths


def split(job: RankSteps) -> tuple[Array, Array, dict[str, Intervals]]:
    """The starts and ends of its steps, and the instants that go to each of `PARTS`."""
    with job.rank.events() as events:
        rows = events.load(
            (*DEVICE_WORK, *RUNTIME_CALLS, Kind.INPUT, Kind.COMM_SPAN), "correlation"
        )
        work = rows[np.isin(rows["kind"], DEVICE_WORK)]
        compute = during(work, Kind.KERNEL) if len(work) else _computing_on_cpu(events)
    starts, ends = step_bounds(job.marks, work, rows[np.isin(rows["kind"], RUNTIME_CALLS)])
    communicating = during(rows, Kind.COMM_KERNEL, Kind.COMM_SPAN)
    claims = (
        compute,
        job.waiting & communicating,
        communicating,
        during(work, Kind.COPY, Kind.MEMSET),
        during(rows, Kind.INPUT),
        cover(starts, ends),
    )
    parts, left = {}, claims[-1]
    for name, claim in zip(PARTS, claims, strict=True):
        parts[name] = left & claim
        left -= claim
    return starts, ends, parts


def _computing_on_cpu(events: Events) -> Intervals:
    """Operators, but not while their own thread is loading data or communicating."""
    elsewhere = (Kind.INPUT, Kind.COMM_CALL, Kind.COMM_SPAN)
    host = events.load((Kind.OPERATOR, *elsewhere), "thread")
    computing = during(host[:0])
    for thread in np.unique(host["thread"]):
        own = host[host["thread"] == thread]
        computing |= during(own, Kind.OPERATOR) - during(own, *elsewhere)
    return computing


def step_bounds(marks: Columns, work: Array, runtime_calls: Array) -> tuple[Array, Array]:
    """A step lasts until the device has done what the host launched up to the step's end."""
    launched_ns = launch_times(work, runtime_calls)
    order = np.argsort(launched_ns, kind="stable")
    finished_ns = np.append(_NEVER, np.maximum.accumulate(work["end_ns"][order]))

    def caught_up(host_ns: Array) -> Array:
        device_ns = finished_ns[np.searchsorted(launched_ns[order], host_ns)]
        return np.maximum(host_ns, device_ns)  # type: ignore[no-any-return]

    follows = (np.diff(marks["step"]) == 1) & (np.diff(marks["window"]) == 0)
    ends = np.maximum.accumulate(caught_up(marks["end_ns"]))
    starts = caught_up(marks["start_ns"])
    starts[1:] = np.where(follows, ends[:-1], np.maximum(starts[1:], ends[:-1]))
    return starts, ends


def launch_times(work: Array, runtime_calls: Array) -> Array:
    """Correlation ids rise with time, which places work whose launch is not in the trace."""
    rows = launches_of(work, runtime_calls)
    # With nothing to go by, work belongs to the step that it starts in.
    times: Array = work["start_ns"].copy()
    times[rows != NONE] = runtime_calls["start_ns"][rows[rows != NONE]]
    for window in np.unique(work["window"]):
        calls = runtime_calls[
            (runtime_calls["window"] == window) & (runtime_calls["correlation"] != NONE)
        ]
        unlinked = (work["window"] == window) & (rows == NONE) & (work["correlation"] > 0)
        if len(calls) and unlinked.any():
            calls = np.sort(calls, order="correlation")
            before = np.searchsorted(calls["correlation"], work["correlation"][unlinked]) - 1
            times[unlinked] = np.where(before < 0, _NEVER, calls["start_ns"][before])
    return times
