"""The events of chosen ranks and steps, on one clock and in rows that a viewer can draw."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import trace_of
from rankscope._analysis.model.run import Run
from rankscope._analysis.trace.launch_links import step_bounds
from rankscope._base.wording import named_ranks, spans
from rankscope._pipeline.store.events import launches_of
from rankscope._pipeline.store.schema import (
    DEVICE_WORK,
    NONE,
    RUNTIME_CALLS,
    SYSTEM,
    THREAD_STATES,
    Array,
    Kind,
    is_among,
)
from rankscope.errors import RankscopeError

_DRAWN = set(Kind) - {Kind.SYNC_RECORD, Kind.ALLOCATION, Kind.RELEASE}
STEPS_ROW = "steps"
_OF_STATES = ", state"


@dataclass(frozen=True)
class Excerpt:
    """What is wanted of one rank."""

    run: Run
    rank: Rank
    traced_ns: Array
    steps: range | None
    zero_ns: int
    """The earliest start among the ranks that share its clock, on the common clock."""


def excerpts(run: Run, ranks: Collection[int] | None, steps: range | None) -> list[Excerpt]:
    """Choose ranks and steps, where None is all. Ranks that have none of the steps are left out."""
    traced = {r.number for r in run.ranks if r.has_trace}
    traced |= {r.number for r in run.with_kinds(SYSTEM)}
    if not traced:
        raise RankscopeError(
            f"{run.name} has no trace of a profiler. Record with --profiler torch or nsys."
        )
    if missing := set(ranks or ()) - traced:
        raise RankscopeError(
            f"{run.name} has no trace of {named_ranks(missing)}, only of {named_ranks(traced)}."
        )
    wanted = [run.rank(number) for number in sorted(set(ranks or traced))]
    found, earliest_ns = [], dict[int, int]()
    for rank in wanted:
        starts_ns = traced_ns = rank.traced_ns
        if steps is not None:
            starts_ns = rank.marks["start_ns"][_among(rank.marks["step"], steps)]
        if len(starts_ns):
            start_ns = int(run.on_common_clock(starts_ns, rank.number).min())
            earliest_ns[rank.island] = min(start_ns, earliest_ns.get(rank.island, start_ns))
            found.append((rank, traced_ns))
    if not found:
        known = ", ".join(spans(step for rank in wanted for step in rank.marks["step"])) or "none"
        raise RankscopeError(f"{run.name} has no such step. Its profiled steps: {known}.")
    return [Excerpt(run, rank, traced, steps, earliest_ns[rank.island]) for rank, traced in found]


def _among(numbers: Array, steps: range) -> Array:
    return np.asarray((numbers >= steps.start) & (numbers < steps.stop))


def slices(excerpt: Excerpt) -> pd.DataFrame:
    """List the events by their start, and the steps as `steps` bounds them, cut at the edges.

    `device` is `NONE` on the host. Within one `device`, `thread` and `lane`, any two slices are
    apart or nested. A runtime call shares its `launch` with the device work that it launched.
    """
    with trace_of(excerpt.rank) as trace:
        events = trace.events
        rows = events.load(_DRAWN, "name", "thread", "detail", "device", "correlation", "bytes")
        texts = {name: events.text(rows[name]) for name in ("name", "thread", "detail")}
    texts["thread"][is_among(rows["kind"], THREAD_STATES)] += _OF_STATES
    work, calls = (np.flatnonzero(is_among(rows["kind"], k)) for k in (DEVICE_WORK, RUNTIME_CALLS))
    launch, device = np.full(len(rows), NONE), np.full(len(rows), NONE)
    launch[work] = np.append(calls, NONE)[launches_of(rows[work], rows[calls])]
    launchers = launch[launch != NONE]
    launch[launchers], device[work] = launchers, rows["device"][work].clip(min=0)
    table = pd.DataFrame(
        {name: rows[name] for name in ("start_ns", "end_ns", "kind", "bytes")}
        | {name: pd.Series(column, dtype=object) for name, column in texts.items()}
        | {"device": device, "launch": launch}
    )

    marks = excerpt.rank.marks
    table = _cut(table, excerpt.traced_ns.min(), excerpt.traced_ns.max() + 1)
    if len(marks["step"]):
        starts, ends = step_bounds(marks, rows[work], rows[calls])
        steps = pd.DataFrame({"start_ns": starts, "end_ns": ends, "kind": int(Kind.STEP)}).assign(
            name=[f"step {number}" for number in marks["step"]],
            thread=STEPS_ROW,
            detail=None,
            **dict.fromkeys(("bytes", "device", "launch"), NONE),
        )
        if excerpt.steps is not None:
            wanted = _among(marks["step"], excerpt.steps)
            steps = steps[wanted]
            table = _cut(table, marks["start_ns"][wanted].min(), ends[wanted].max())
        table = pd.concat([steps, table])

    for name in ("start_ns", "end_ns"):
        common_ns = excerpt.run.on_common_clock(table[name].to_numpy(), excerpt.rank.number)
        table[name] = common_ns - excerpt.zero_ns
    table = table.sort_values(["start_ns", "end_ns"], ascending=[True, False], ignore_index=True)
    return table.assign(lane=_lanes(table))


def row_name(thread: str, is_host: bool) -> str:
    """Name a viewer's row after a reader's `process/thread` or `device/stream`."""
    owner, _, own = thread.rpartition("/")
    return f"{'thread' if is_host else 'stream'} {own}" if owner else thread


def _cut(table: pd.DataFrame, start_ns: int, end_ns: int) -> pd.DataFrame:
    has_begun = (table["end_ns"] > start_ns) | (table["start_ns"] == start_ns)
    inside = table[has_begun & (table["start_ns"] < end_ns)]
    return inside.assign(
        start_ns=inside["start_ns"].clip(lower=start_ns), end_ns=inside["end_ns"].clip(upper=end_ns)
    )


def _lanes(table: pd.DataFrame) -> list[int]:
    """Put each slice in the first lane of its thread in which it crosses no other."""
    open_ends: dict[tuple[int, str, int], list[int]] = defaultdict(list)
    lanes = []
    for start, end, device, thread in zip(
        *(table[name].tolist() for name in ("start_ns", "end_ns", "device", "thread")), strict=True
    ):
        lane = 0
        while True:
            ends = open_ends[device, thread, lane]
            while ends and ends[-1] <= start:
                ends.pop()
            if not ends or end <= ends[-1]:
                break
            lane += 1
        ends.append(end)
        lanes.append(lane)
    return lanes
