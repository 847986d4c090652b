"""The events of chosen ranks and steps, on one clock and in rows that a viewer can draw."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.tables.arrivals import on_common_clock
from rankscope._analysis.tables.steps import step_bounds
from rankscope._base.wording import named_ranks, spans
from rankscope._pipeline.store.events import launches_of
from rankscope._pipeline.store.reader import Rank, Run
from rankscope._pipeline.store.schema import DEVICE_WORK, NONE, RUNTIME_CALLS, Array, Columns, Kind
from rankscope.errors import RankscopeError

_DRAWN = set(Kind) - {Kind.SYNC_RECORD, Kind.ALLOCATION, Kind.RELEASE}
STEPS_ROW = "steps"


@dataclass(frozen=True)
class Excerpt:
    """What is wanted of one rank."""

    rank: Rank
    clock: pd.DataFrame
    """Its row of the run's `ranks`."""
    traced_ns: Array
    marks: Columns
    steps: range | None
    zero_ns: int
    """On the common clock: the earliest start among the ranks that share it."""

    @property
    def host(self) -> str | None:
        host: str | None = self.clock["host"].iloc[0]
        return host

    @property
    def island(self) -> int:
        return int(self.clock["island"].iloc[0])


def excerpts(run: Run, ranks: Collection[int] | None, steps: range | None) -> list[Excerpt]:
    """None is all. Ranks that have none of the steps are left out."""
    clocks, marks = pd.DataFrame(run.table("ranks")), pd.DataFrame(run.table("steps"))
    traced = set(clocks["rank"][clocks["events"] > 0])
    if not traced:
        raise RankscopeError(
            f"{run.info.name} has no trace of a profiler. Record with --profiler torch or nsys."
        )
    if missing := set(ranks or ()) - traced:
        raise RankscopeError(
            f"{run.info.name} has no trace of {named_ranks(missing)}, "
            f"only of {named_ranks(traced)}."
        )
    marks = marks[marks["rank"].isin(ranks or traced)]
    found, earliest_ns = [], dict[int, int]()
    for rank in (rank for rank in run.ranks() if rank.number in (ranks or traced)):
        own, clock = marks[marks["rank"] == rank.number], clocks[clocks["rank"] == rank.number]
        starts_ns = traced_ns = _traced_ns(rank)
        if steps is not None:
            starts_ns = own["start_ns"].to_numpy()[_among(own["step"].to_numpy(), steps)]
        if len(starts_ns):
            island, start_ns = clock["island"].iloc[0], int(on_common_clock(starts_ns, clock).min())
            earliest_ns[island] = min(start_ns, earliest_ns.get(island, start_ns))
            columns = {name: own[name].to_numpy() for name in own.columns}
            found.append((rank, clock, traced_ns, columns))
    if not found:
        known = ", ".join(spans(marks["step"])) or "none"
        raise RankscopeError(f"{run.info.name} has no such step. Its profiled steps: {known}.")
    return [
        Excerpt(rank, clock, traced_ns, columns, steps, earliest_ns[clock["island"].iloc[0]])
        for rank, clock, traced_ns, columns in found
    ]


def _traced_ns(rank: Rank) -> Array:
    """The edges of its traces. Capture's own spans reach back to the start of the job."""
    parts = zip(rank.infos(), rank.bases_ns, strict=True)
    return np.array(
        [
            edge + base
            for part, base in parts
            for edge in (part.first_ns, part.last_ns)
            if part.header.is_trace and edge is not None
        ]
    )


def _among(numbers: Array, steps: range) -> Array:
    return np.asarray((numbers >= steps.start) & (numbers < steps.stop))


def slices(excerpt: Excerpt) -> pd.DataFrame:
    """Events by their start, and the steps as `steps` bounds them. Both are cut at the edges.

    `device` is `NONE` on the host. Within one `device`, `thread` and `lane`, any two slices are
    apart or nested. A runtime call shares its `launch` with the device work that it launched.
    """
    with excerpt.rank.events() as events:
        rows = events.load(_DRAWN, "name", "thread", "detail", "device", "correlation", "bytes")
        texts = {name: events.text(rows[name]) for name in ("name", "thread", "detail")}
    work, calls = (np.flatnonzero(np.isin(rows["kind"], k)) for k in (DEVICE_WORK, RUNTIME_CALLS))
    launch, device = np.full(len(rows), NONE), np.full(len(rows), NONE)
    launch[work] = np.append(calls, NONE)[launches_of(rows[work], rows[calls])]
    launchers = launch[launch != NONE]
    launch[launchers], device[work] = launchers, rows["device"][work].clip(min=0)
    table = pd.DataFrame(
        {name: rows[name] for name in ("start_ns", "end_ns", "kind", "bytes")}
        | {name: pd.Series(column, dtype=object) for name, column in texts.items()}
        | {"device": device, "launch": launch}
    )

    marks = excerpt.marks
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
        table[name] = on_common_clock(table[name].to_numpy(), excerpt.clock) - excerpt.zero_ns
    table = table.sort_values(["start_ns", "end_ns"], ascending=[True, False], ignore_index=True)
    return table.assign(lane=_lanes(table))


def row_name(thread: str, is_host: bool) -> str:
    """Readers name a thread `process/thread`, and a stream `device/stream`."""
    owner, _, own = thread.rpartition("/")
    return f"{'thread' if is_host else 'stream'} {own}" if owner else thread


def _cut(table: pd.DataFrame, start_ns: int, end_ns: int) -> pd.DataFrame:
    has_begun = (table["end_ns"] > start_ns) | (table["start_ns"] == start_ns)
    inside = table[has_begun & (table["start_ns"] < end_ns)]
    return inside.assign(
        start_ns=inside["start_ns"].clip(lower=start_ns), end_ns=inside["end_ns"].clip(upper=end_ns)
    )


def _lanes(table: pd.DataFrame) -> list[int]:
    """Each slice goes to the first lane of its thread in which it crosses no other."""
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
