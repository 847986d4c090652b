"""Works out what spans the ranks of one run: its steps, its collectives and its clocks."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from rankscope.pipeline.store.clocks import Clock, align
from rankscope.pipeline.store.matching.collectives import Collective, match
from rankscope.pipeline.store.matching.groups import with_groups
from rankscope.pipeline.store.schema import (
    DEVICE_WORK,
    NONE,
    Call,
    Capture,
    Columns,
    Kind,
    Note,
    Part,
    RunInfo,
)
from rankscope.wording import named_ranks


@dataclass(frozen=True)
class Placed:
    """A part, where it lies now, and its place in a run."""

    file: Path
    group: str
    part: Part
    rank: int = 0
    base_ns: int = 0


@dataclass(frozen=True)
class RunPlan:
    info: RunInfo
    parts: list[Placed]


@dataclass(frozen=True)
class _Rank:
    number: int
    parts: list[Placed]

    @cached_property
    def traces(self) -> list[Placed]:
        return [placed for placed in self.parts if placed.part.header.is_trace]

    @cached_property
    def capture(self) -> Capture | None:
        return next(filter(None, (placed.part.header.capture for placed in self.parts)), None)

    def says(self, field: str) -> Any:
        """Capture's record overrides the trace's header."""
        headers = sorted((p.part.header for p in self.parts), key=lambda h: h.capture is None)
        return next(filter(None, (getattr(header, field) for header in headers)), None)

    def events(self, kinds: Iterable[Kind] = Kind) -> int:
        return sum(placed.part.kinds.get(kind, 0) for kind in kinds for placed in self.traces)

    @cached_property
    def steps(self) -> list[tuple[int, int, int, int]]:
        """Start, end, number and window. Capture knows which ranges are whole steps."""
        timings = self.capture.timings if self.capture else None
        whole = None if timings is None else {t.step for t in timings if t.phase == "profiled"}
        return sorted(
            (step.start_ns + placed.base_ns, step.end_ns + placed.base_ns, step.step, window)
            for window, placed in enumerate(self.parts)
            for step in placed.part.steps
            if whole is None or step.step in whole
        )

    def step_at(self, time_ns: int) -> int | None:
        at = bisect_right(self.steps, time_ns, key=lambda step: step[0]) - 1
        inside = at >= 0 and (time_ns <= self.steps[at][1] or self._is_followed(at))
        return self.steps[at][2] if inside else None

    def _is_followed(self, at: int) -> bool:
        _, _, number, window = self.steps[at]
        return at + 1 < len(self.steps) and self.steps[at + 1][2:] == (number + 1, window)


def describe(
    plan: RunPlan, calls: Mapping[tuple[Path, str], list[Call]]
) -> tuple[RunInfo, dict[str, Columns]]:
    """The run's info with all its notes, and its tables. `calls` has those of each part."""
    by_rank = defaultdict(list)
    for placed in plan.parts:
        by_rank[placed.rank].append(placed)
    ranks = [_Rank(number, parts) for number, parts in sorted(by_rank.items())]
    world_size = max((rank.says("world_size") or 0 for rank in ranks), default=0) or None
    if world_size is None and (plan.info.ranks or len(ranks) > 1):
        world_size = plan.info.ranks or ranks[-1].number + 1

    clock_of = _clock_numbers(ranks)
    own = {rank.number: _calls_of(rank, calls, world_size) for rank in ranks}
    collectives, notes = match({rank: c for rank, c in own.items() if c}, clock_of)
    clocks = align(collectives, clock_of, _middles(ranks, clock_of))
    gaps = [
        *_gaps(ranks, world_size, clocks, clock_of),
        *_doubts_on_samples(plan.info, ranks, collectives),
    ]
    notes = [*plan.info.notes, *gaps, *notes]
    info = replace(plan.info, ranks=plan.info.ranks or world_size, notes=notes)
    return info, {
        "ranks": _rank_table(ranks, world_size, clocks, clock_of),
        **_step_tables(ranks),
        **_collective_tables(collectives, clocks, clock_of),
    }


def _clock_numbers(ranks: list[_Rank]) -> dict[int, int]:
    """A clock has the number of its lowest rank."""
    lowest: dict[object, int] = {}
    numbers = {}
    for rank in ranks:
        # A trace that counts from its own start shares no clock, even on one host.
        relative = any(p.part.header.format == "chrome" and not p.base_ns for p in rank.traces)
        host = None if relative else rank.says("host")
        numbers[rank.number] = lowest.setdefault(host or rank.number, rank.number)
    return numbers


def _middles(ranks: list[_Rank], clock_of: Mapping[int, int]) -> dict[int, int]:
    middles: dict[int, int] = defaultdict(int)
    for rank in reversed(ranks):
        edges = [
            edge + placed.base_ns
            for placed in rank.traces
            for edge in (placed.part.first_ns, placed.part.last_ns)
            if edge is not None
        ]
        if edges:
            middles[clock_of[rank.number]] = (min(edges) + max(edges)) // 2
    return middles


def _calls_of(
    rank: _Rank, calls: Mapping[tuple[Path, str], list[Call]], world_size: int | None
) -> list[Call]:
    own = [
        replace(
            call,
            issue_ns=call.issue_ns + placed.base_ns,
            start_ns=call.start_ns + placed.base_ns,
            end_ns=call.end_ns + placed.base_ns,
            step=rank.step_at(call.issue_ns + placed.base_ns),
        )
        for placed in rank.parts
        for call in calls[placed.file, placed.group]
    ]
    own.sort(key=lambda call: call.issue_ns)
    threads = rank.capture.gloo_threads if rank.capture else []
    return with_groups(own, rank.number, world_size, rank.says("groups") or [], threads)


def _gaps(
    ranks: list[_Rank],
    world_size: int | None,
    clocks: Mapping[int, Clock],
    clock_of: Mapping[int, int],
) -> Iterator[Note]:
    for rank in ranks:
        for placed in rank.parts:
            for note in placed.part.header.notes:
                yield replace(note, file=placed.part.source.path, rank=rank.number)
    traced = [rank for rank in ranks if rank.traces]
    if ranks and (missing := set(range(world_size or 0)) - {rank.number for rank in ranks}):
        verb = "is" if len(missing) == 1 else "are"
        message = f"{named_ranks(missing)} {verb} missing, of {world_size:,}"
        yield Note("missing_ranks", message, len(missing))
    if traced and (untraced := [r.number for r in ranks if r.capture and not r.traces]):
        yield Note("untraced_ranks", f"no trace of {named_ranks(untraced)}", len(untraced))
    islands = {rank.number: clocks[clock_of[rank.number]].island for rank in traced}
    if apart := [rank for rank, island in islands.items() if island != min(islands.values())]:
        message = (
            f"nothing to align the clock of {named_ranks(apart)} on: "
            f"no synchronising collective links it with rank {traced[0].number}"
        )
        yield Note("unaligned_clocks", message, len(apart))
    if blind := [r.number for r in traced if r.events([Kind.LAUNCH]) and not r.events(DEVICE_WORK)]:
        message = f"no GPU work was recorded on {named_ranks(blind)}, so steps are not broken down"
        yield Note("no_device_work", message, len(blind))
    if traced and not any(rank.steps for rank in traced):
        message = (
            "the traces mark no whole step: call the profiler's step(), or use `rankscope run`"
        )
        yield Note("no_steps", message, level="info")


def _doubts_on_samples(
    info: RunInfo, ranks: list[_Rank], collectives: list[Collective]
) -> Iterator[Note]:
    counts = [
        [t.samples for t in rank.capture.timings if t.phase == "timed" and t.samples]
        for rank in ranks
        if rank.capture
    ]
    if len(counts) != info.ranks or not all(counts):
        return
    measured = sum(map(max, counts))
    if info.samples_per_step not in (None, measured):
        message = (
            f"the campaign declares {info.samples_per_step:,} samples per step, which scaling "
            f"uses, but {measured:,} were seen to reach the model"
        )
        yield Note("samples_differ", message)
    in_subgroups = (
        c.op in ("send", "recv", "send_recv") or 1 < (c.size or 0) < len(counts)
        for c in collectives
    )
    if info.samples_per_step is None and any(in_subgroups):
        message = (
            "some ranks communicate apart from the others: if they share a batch, as in tensor or "
            "pipeline parallelism, samples are counted more than once; declare the batch size"
        )
        yield Note("samples_shared", message)


def _columns(rows: Sequence[tuple[Any, ...]], **dtypes: type) -> Columns:
    """None becomes `NONE` in a column of integers."""
    return {
        name: np.array(
            [NONE if row[at] is None and dtype is int else row[at] for row in rows], dtype
        )
        for at, (name, dtype) in enumerate(dtypes.items())
    }


def _rank_table(
    ranks: list[_Rank],
    world_size: int | None,
    clocks: Mapping[int, Clock],
    clock_of: Mapping[int, int],
) -> Columns:
    rows = []
    for rank in ranks:
        clock, capture = clocks[clock_of[rank.number]], rank.capture
        sources = [capture and capture.step_source, *(p.part.step_source for p in rank.traces)]
        devices = {str(device.get("name") or "") for device in rank.says("devices") or []}
        rows.append(
            (
                *(rank.number, rank.says("host"), world_size, ", ".join(sorted(devices)) or None),
                *(rank.events(), rank.events(DEVICE_WORK), rank.events([Kind.LAUNCH])),
                next(filter(None, sources), None),
                *(capture and capture.steady, capture and capture.reason),
                *(clock_of[rank.number], clock.island, clock.offset_ns, clock.pivot_ns),
                *(clock.drift, clock.error_ns),
            )
        )
    return _columns(
        rows,
        **{"rank": int, "host": object, "world_size": int, "device_name": object},
        **{"events": int, "device_events": int, "launches": int},
        **{"step_source": object, "steady": int, "reason": object},
        **{"clock": int, "island": int, "offset_ns": int, "pivot_ns": int},
        **{"drift": float, "error_ns": int},
    )


def _step_tables(ranks: list[_Rank]) -> dict[str, Columns]:
    marks = [(rank.number, *step) for rank in ranks for step in rank.steps]
    timings = [
        (rank.number, timing.step, timing.phase, timing.duration_ns, timing.samples)
        for rank in ranks
        for timing in (rank.capture.timings if rank.capture else [])
    ]
    return {
        "steps": _columns(marks, rank=int, start_ns=int, end_ns=int, step=int, window=int),
        "timings": _columns(
            timings, rank=int, step=int, phase=object, duration_ns=int, samples=int
        ),
    }


def _collective_tables(
    collectives: list[Collective], clocks: Mapping[int, Clock], clock_of: Mapping[int, int]
) -> dict[str, Columns]:
    def issued_ns(collective: Collective) -> int:
        rank = min(collective.calls)
        return clocks[clock_of[rank]].corrected(collective.calls[rank].issue_ns)

    counts: dict[str | None, int] = defaultdict(int)
    rows, calls = [], []
    for at, collective in enumerate(sorted(collectives, key=issued_ns)):
        group, step = collective.group, collective.calls[min(collective.calls)].step
        rows.append(
            (
                step,
                group,
                counts[group],
                collective.op,
                collective.bytes,
                collective.size,
                collective.basis,
            )
        )
        counts[group] += 1
        calls += [(at, rank, c.start_ns, c.end_ns) for rank, c in sorted(collective.calls.items())]
    return {
        "collectives": _columns(
            rows,
            step=int,
            group=object,
            seq=int,
            op=object,
            bytes=int,
            group_size=int,
            match=object,
        ),
        "calls": _columns(calls, collective=int, rank=int, start_ns=int, end_ns=int),
    }
