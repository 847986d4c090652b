"""Works out what spans the ranks of one run: its steps, its collectives and its clocks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import astuple, replace

from rankscope._pipeline.store.clocks import Clock, align
from rankscope._pipeline.store.collectives.groups import with_groups
from rankscope._pipeline.store.collectives.match import Collective, match
from rankscope._pipeline.store.gaps import gaps
from rankscope._pipeline.store.operations import SYNCHRONISING
from rankscope._pipeline.store.plans import RankParts, RunPlan, ranks_of
from rankscope._pipeline.store.probes import refine_clocks
from rankscope._pipeline.store.roles import stated_groups
from rankscope._pipeline.store.samples import doubts_on_samples, sharing_in
from rankscope._pipeline.store.schema import (
    DEVICE_WORK,
    NONE,
    Columns,
    CommCall,
    Note,
    RunInfo,
)
from rankscope._pipeline.store.stalls.states import RankState
from rankscope._pipeline.store.stalls.verdict import judge
from rankscope._pipeline.store.stalls.wording import in_brief


def describe(
    plan: RunPlan, calls: Mapping[tuple[Path, str], list[CommCall]]
) -> tuple[RunInfo, dict[str, Columns]]:
    """Return a run's info with all its notes, and its tables. `calls` has those of each part."""
    ranks = ranks_of(plan)
    world_size = max((rank.says("world_size") or 0 for rank in ranks), default=0) or None
    # Profiles are often taken of a few ranks only, so the highest says nothing of the job's size.
    has_several_traces = len(ranks) > 1 and any(rank.traces for rank in ranks)
    if world_size is None and (plan.info.ranks or has_several_traces):
        world_size = plan.info.ranks or ranks[-1].number + 1

    own = {rank.number: _calls_of(rank, calls, world_size) for rank in ranks}
    clock_of, collectives, notes = _matched(own, _clock_numbers(ranks), world_size)
    middles, captures = _middles(ranks, clock_of), {rank.number: rank.capture for rank in ranks}
    clocks = refine_clocks(align(collectives, clock_of, middles), captures, middles)
    sharing = sharing_in(ranks, world_size, collectives)
    missing = [
        *gaps(ranks, world_size, clocks, clock_of),
        *doubts_on_samples(plan.info, ranks, sharing),
    ]
    notes = [*plan.info.notes, *missing, *notes]
    size = plan.info.ranks or world_size
    if plan.info.cause == "world_size" and size and world_size:
        size = max(size, world_size)  # It started ranks of its own, and they are what was measured.
    facts = {rank.number: rank.context for rank in ranks if rank.capture}
    listed = [group for rank in ranks for group in rank.says("groups") or []]
    info = replace(
        _with_output(plan),
        ranks=size,
        notes=notes,
        groups=stated_groups(facts, listed, own, size or len(ranks)),
        schedule=next(filter(None, (context.schedule for context in facts.values())), None),
        sequence_parts=sharing.sequence_parts,
    )
    return _with_stall(info, ranks), {
        "ranks": _rank_table(ranks, world_size, clocks, clock_of)
        | _columns([(sharing.replicas.get(rank.number),) for rank in ranks], replica=int),
        **_step_tables(ranks),
        **_collective_tables(collectives, clocks, clock_of),
    }


def _with_output(plan: RunPlan) -> RunInfo:
    """Add the size and kinds of the profiler's output, without capture's own records."""
    parts = [placed.part for placed in plan.parts if not placed.part.header.capture]
    size = sum(source.size for source in {part.source for part in parts})
    kinds = sorted({kind for part in parts for kind in part.kinds})
    return replace(plan.info, output_bytes=plan.info.output_bytes or size, kinds=kinds)


def _with_stall(info: RunInfo, ranks: list[RankParts]) -> RunInfo:
    """Add what dumps of the flight recorder say."""
    states = [
        RankState(rank=rank.number, host=rank.says("host"), flight=flight)
        for rank in ranks
        if (flight := rank.says("flight"))
    ]
    if info.stall or not (states and (stall := judge(states, info.ranks or states[-1].rank + 1))):
        return info
    return replace(info, state="failed", cause="hang", reason=in_brief(stall), stall=stall)


def _matched(
    calls: Mapping[int, list[CommCall]], clock_of: dict[int, int], world_size: int | None
) -> tuple[dict[int, int], list[Collective], list[Note]]:
    """Match collectives, and split clocks if need be: cloned containers share only a host name."""
    calls = {rank: own for rank, own in calls.items() if own}
    collectives, notes = match(calls, clock_of, world_size)
    if len(set(clock_of.values())) < len(clock_of) and _unlinked(collectives):
        apart = {rank: rank for rank in clock_of}
        again, other_notes = match(calls, apart, world_size)
        if len(_unlinked(again)) < len(_unlinked(collectives)):
            message = "ranks name the same host, but their clocks differ and are aligned one by one"
            return apart, again, [Note("host_clocks_differ", message), *other_notes]
    return clock_of, collectives, notes


def _unlinked(collectives: list[Collective]) -> set[int]:
    """Return the ranks that synchronised with others, but were never matched with any."""
    some = [c for c in collectives if c.op in SYNCHRONISING and (c.size or 0) > 1]
    linked = {rank for c in some if len(c.calls) > 1 for rank in c.calls}
    return {rank for c in some for rank in c.calls} - linked


def _clock_numbers(ranks: list[RankParts]) -> dict[int, int]:
    """Map each rank to its clock, which has the number of its lowest rank."""
    lowest: dict[object, int] = {}
    numbers = {}
    for rank in ranks:
        # A trace that counts from its own start shares no clock, even on one host.
        relative = any(p.part.header.format == "chrome" and not p.base_ns for p in rank.traces)
        host = None if relative else rank.says("host")
        numbers[rank.number] = lowest.setdefault(host or rank.number, rank.number)
    return numbers


def _middles(ranks: list[RankParts], clock_of: Mapping[int, int]) -> dict[int, int]:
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
    rank: RankParts, calls: Mapping[tuple[Path, str], list[CommCall]], world_size: int | None
) -> list[CommCall]:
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
    groups = rank.says("groups") or []
    return with_groups(own, rank.number, world_size, groups, threads, rank.context.peers)


def _columns(rows: Sequence[tuple[Any, ...]], **dtypes: type) -> Columns:
    """Turn rows into columns. None becomes `NONE` in a column of integers."""
    return {
        name: np.array(
            [NONE if row[at] is None and dtype is int else row[at] for row in rows], dtype
        )
        for at, (name, dtype) in enumerate(dtypes.items())
    }


def _rank_table(
    ranks: list[RankParts],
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
                *(rank.events(), rank.events(DEVICE_WORK), rank.has_hotspots),
                next(filter(None, sources), None),
                *(capture and capture.steady, capture and capture.reason),
                next(iter(capture.input_shape[1:]), None) if capture else None,
                *(clock_of[rank.number], clock.island, clock.offset_ns, clock.pivot_ns),
                *(clock.drift, clock.error_ns),
            )
        )
    return _columns(
        rows,
        **{"rank": int, "host": object, "world_size": int, "device_name": object},
        **{"events": int, "device_events": int, "has_hotspots": int},
        **{"step_source": object, "steady": int, "reason": object, "second_dimension": int},
        **{"clock": int, "island": int, "offset_ns": int, "pivot_ns": int},
        **{"drift": float, "error_ns": int},
    )


def _step_tables(ranks: list[RankParts]) -> dict[str, Columns]:
    marks = [(rank.number, *step) for rank in ranks for step in rank.steps]
    timings = [
        (rank.number, *astuple(timing))
        for rank in ranks
        for timing in (rank.capture.timings if rank.capture else [])
    ]
    return {
        "steps": _columns(marks, rank=int, start_ns=int, end_ns=int, step=int, window=int),
        "timings": _columns(
            timings, rank=int, step=int, phase=object, duration_ns=int, samples=int, tokens=int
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
                next(filter(None, (call.members for call in collective.calls.values())), None),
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
            members=object,
        ),
        "calls": _columns(calls, collective=int, rank=int, start_ns=int, end_ns=int),
    }
