"""Why each device stood idle. Its rows add up to `idle_us` of `device_time`."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.core.intervals import NEVER, Intervals, cover, during, span_of
from rankscope._analysis.model.derived import scan
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import rows_of_ranks, run_table
from rankscope._analysis.tables.device_time import device_time
from rankscope._analysis.trace.blocking_calls import QUEUE_DEPTH, Holdup, blocks_of, lost_lead
from rankscope._analysis.trace.launchers import Doing, System
from rankscope._analysis.trace.names import named
from rankscope._analysis.trace.operator_tree import rows_at
from rankscope._analysis.trace.origins import origins
from rankscope._analysis.trace.states import STATES, thread_ids
from rankscope._pipeline.store.context import CAPTURE_THREAD
from rankscope._pipeline.store.events import Events, launches_of
from rankscope._pipeline.store.schema import (
    DEVICE_WORK,
    NONE,
    RUNTIME_CALLS,
    STATE_NAMES,
    Array,
    Kind,
)

_SITE = ("call", "operator", "module", "place")
_DOING = ("state", "os_call", "holder")
SCHEMA = {
    "rank": "int64",
    "device": "int64",
    "cause": TEXT,
    **dict.fromkeys(("idle_us", "share", "span_share"), "float64"),
    **dict.fromkeys(_SITE, TEXT),
    "calls": "Int64",
    "blocked_us": "float64",
    "thread": "Int64",
    **dict.fromkeys(_DOING, TEXT),
}

UNEXPLAINED = ("lost_records", "unknown")
MOST_UNEXPLAINED = 0.15
"""With more of the trace unexplained, what keeps the GPU idle cannot be judged."""
LONG_PAUSE_NS = 1_000_000
"""No operator takes this long to launch, so the host was doing something else."""

_CAUSES = {
    Holdup.SYNC: "host_sync",
    Holdup.PAGEABLE: "pageable_copy",
    Holdup.ALLOCATION: "allocation",
}
_ELSEWHERE = {
    Kind.GARBAGE_COLLECTION: "garbage_collection",
    Kind.CHECKPOINT: "checkpoint_io",
    Kind.INPUT: "input_pipeline",
}
_STATES = {None: ""} | {short: STATE_NAMES[kind] for kind, short in STATES.items()}
_GRAPH_LAUNCH = re.compile("GraphLaunch")
_NEVER = np.iinfo(np.int64).max

_Row = dict[str, Any]


@dataclass(frozen=True)
class _Host:
    calls: Array
    block: Array
    lost_ns: Array
    """When launches were made whose work is not in the trace."""
    spans: Array
    is_captures: Array
    """For each span, whether capture saw it on the thread that takes the steps."""
    unmarked_fetches: Intervals
    threads: Array
    """For each call, the id of its thread."""
    system: System


@scan(lambda run: run.sample if run.has_device_work else [])
def _of_rank(trace: RankTrace) -> list[dict[str, Any]]:
    devices, blocking = _split(trace.events, trace.unmarked_fetches)
    sites = _by_site(trace, blocking) if len(blocking) else []
    rows = []
    for device, (span_ns, causes) in devices.items():
        own = [site for site in sites if site["device"] == device]
        own = [*causes, *own]
        total_ns = sum(row["idle_ns"] for row in own)
        rows += [
            row
            | {"device": device, "idle_us": row["idle_ns"] / 1000}
            | {"share": row["idle_ns"] / total_ns, "span_share": row["idle_ns"] / span_ns}
            for row in sorted(own, key=lambda row: -row["idle_ns"])
            if row["idle_ns"]
        ]
    return rows


@run_table(SCHEMA, _of_rank)
def idle(run: Run) -> Rows:
    return rows_of_ranks(_of_rank, run)


def idle_shares(run: Run) -> "pd.Series[float]":
    """Return each cause's share of the time of the GPUs that `idle` covers."""
    rows, devices = idle(run), device_time(run)
    span_us = devices["span_us"][devices["rank"].isin(rows["rank"])].sum()
    return rows.groupby("cause")["idle_us"].sum() / max(span_us, 1)


def launchers(rows: pd.DataFrame) -> pd.DataFrame:
    """Sum rows of `idle` by what the launching thread was doing, in words, the longest first."""
    known = rows.dropna(subset="thread")
    doing = [
        " ".join(filter(None, (_STATES[state], call and f"in {call}", by and f"behind {by}")))
        for state, call, by in known[list(_DOING)].itertuples(index=False)
    ]
    sums = known.assign(doing=doing).groupby("doing")["idle_us"].sum()
    return sums.sort_values(ascending=False).reset_index()


def lacks_launches(rows: pd.DataFrame) -> bool:
    """Tell whether no pause in a run's rows of `idle` is known to end with a launch."""
    return set(rows["cause"]) == {"unknown"}


def _split(
    events: Events, fetches: Intervals
) -> tuple[dict[int, tuple[int, list[_Row]]], pd.DataFrame]:
    """Split each device's span of idle time by cause, with the blocking calls' time apart."""
    work = events.load(DEVICE_WORK, "device", "correlation", "name")
    calls = events.load(RUNTIME_CALLS, "correlation", "thread", "name")
    launch = launches_of(work, calls)
    copies = work["kind"] == Kind.COPY
    launches = (calls["kind"] == Kind.LAUNCH) | named(events.text, calls, _GRAPH_LAUNCH)
    # By id and not by row: the driver's call inside a runtime call has the same id.
    lost = calls[launches & (calls["correlation"] != NONE)]
    spans = events.load((*_ELSEWHERE, Kind.COMM_SPAN), "thread")
    host = _Host(
        calls,
        blocks_of(events.text, calls, work[copies], launch[copies]),
        lost["start_ns"][launches_of(lost, work) == NONE],
        spans,
        events.text(spans["thread"]) == CAPTURE_THREAD,
        fetches,
        thread_ids(events, calls["thread"]),
        System(events),
    )
    devices, blocking = {}, []
    for device in np.unique(work["device"]).tolist():
        own = work["device"] == device
        causes, charged = _of_device(work[own], launch[own], host)
        devices[device] = span_of(work[own]).length, causes
        blocking += [charged.assign(device=device)] if charged["idle_ns"].any() else []
    return devices, pd.concat(blocking or [pd.DataFrame()], ignore_index=True)


def _of_device(work: Array, launch: Array, host: _Host) -> tuple[list[_Row], pd.DataFrame]:
    gaps = span_of(work) - during(work)
    ended_by = _launches_ending(gaps, work, launch)
    is_lost = _may_hold_lost_work(work, launch, host).length_within(gaps.starts, gaps.ends) > 0
    is_known = ~is_lost & (ended_by != NONE)
    starts, ends = gaps.starts[is_known], gaps.ends[is_known]
    submitted = host.calls["end_ns"][ended_by[is_known]].clip(starts, ends)
    lengths = gaps.ends - gaps.starts
    # No launch takes that long to arrive: the trace lacks what held the device, or its stream.
    waits, is_held = ends - submitted, ends - submitted > LONG_PAUSE_NS
    unexplained = {
        "lost_records": int(lengths[is_lost].sum()),
        "unknown": int(lengths[~is_lost & ~is_known].sum() + waits[is_held].sum()),
        "queued": int(waits[~is_held].sum()),
    }
    starved = cover(starts, submitted)
    is_long = submitted - starts > LONG_PAUSE_NS
    pauses = cover(starts[is_long], submitted[is_long])

    # A thread that only prefetches may wait as it likes.
    kernel_calls = launch[(work["kind"] == Kind.KERNEL) & (launch != NONE)]
    feeding = np.unique(host.calls["thread"][kernel_calls])
    holds_up = host.is_captures | np.isin(host.spans["thread"], feeding)
    spans = host.spans[(host.spans["kind"] != Kind.INPUT) | holds_up]
    launchers = host.threads[ended_by[is_known]]
    doings = host.system.doings(starts, submitted, launchers, host.threads[kernel_calls])
    left = starved
    for doing in doings:
        left -= doing.during if doing.state == "waiting" else NEVER
    causes, starved = {"no_core": starved - left}, left
    for kind, cause in _ELSEWHERE.items():
        left = starved - during(spans, kind)
        left = left - host.unmarked_fetches if kind == Kind.INPUT else left
        causes[cause], starved = starved - left, left
    rows = np.flatnonzero((host.block != Holdup.NOT) & np.isin(host.calls["thread"], feeding))
    # Most of a collective may be a wait for another rank, which no lead would shorten.
    busy = during(work[work["kind"] != Kind.COMM_KERNEL])
    charged, starved = _charge(rows, host, starved, busy, np.unique(launch[launch != NONE]))
    paused = starved & pauses
    causes["host_communication"] = paused & during(spans, Kind.COMM_SPAN)
    causes["host_work"] = paused - causes["host_communication"]
    causes["launch_bound"] = starved - paused
    found = [{"cause": cause, "idle_ns": ns} for cause, ns in unexplained.items()]
    return [*found, *_by_doing(causes, doings)], charged


def _by_doing(causes: dict[str, Intervals], doings: list[Doing]) -> Iterator[_Row]:
    """Divide each cause's time by what the operating system saw the launching thread do."""
    for cause, gaps in causes.items():
        known_ns: Counter[tuple[Any, ...]] = Counter()
        for doing in doings:
            key = (doing.thread, doing.state, doing.os_call, doing.holder)
            known_ns[key] += (gaps & doing.during).length
        for key, idle_ns in known_ns.items():
            yield dict(zip(("thread", *_DOING), key, strict=True), cause=cause, idle_ns=idle_ns)
        yield {"cause": cause, "idle_ns": gaps.length - known_ns.total()}


def _launches_ending(gaps: Intervals, work: Array, launch: Array) -> Array:
    order = np.argsort(work["start_ns"], kind="stable")
    return launch.take(order[np.searchsorted(work["start_ns"][order], gaps.ends)])


def _may_hold_lost_work(work: Array, launch: Array, host: _Host) -> Intervals:
    """Return when lost kernels may have run: after their launch, between their neighbours."""
    launched_ns = host.calls["start_ns"][launch[launch != NONE]]
    order = np.argsort(launched_ns, kind="stable")
    began_ns = np.concatenate([[-_NEVER], work["start_ns"][launch != NONE][order], [_NEVER]])
    after = np.searchsorted(launched_ns[order], host.lost_ns) + 1
    # On different streams the two may have run in either order.
    earlier = np.minimum(began_ns[after - 1], began_ns[after])
    later = np.maximum(began_ns[after - 1], began_ns[after])
    last_ns = work["end_ns"].max()
    return cover(np.maximum(host.lost_ns, earlier), np.minimum(later, last_ns))


def _charge(
    rows: Array, host: _Host, starved: Intervals, busy: Intervals, launches: Array
) -> tuple[pd.DataFrame, Intervals]:
    """Return the idle time that each blocking call answers for, and what is left."""
    rows = rows[np.argsort(host.calls["start_ns"][rows], kind="stable")]
    calls, block = host.calls[rows], host.block[rows]
    # Where calls overlap, as the driver's does inside the runtime's, the first has the time.
    ends = np.maximum.accumulate(calls["end_ns"])
    starts = np.maximum(calls["start_ns"], np.append(calls["start_ns"][:1], ends[:-1]))
    idle_ns = starved.length_within(starts, ends)
    starved -= cover(starts, ends)
    leads_ns = busy.length_within(starts, ends)
    lapses_ns = _lapses(calls, host.calls[launches])
    owners, first, last = lost_lead(starved, ends, leads_ns, lapses_ns)
    np.add.at(idle_ns, owners, starved.length_within(first, last))
    charged = pd.DataFrame(
        {name: calls[name] for name in ("name", "thread", "start_ns")}
        | {"block": block, "idle_ns": idle_ns, "blocked_us": (ends - starts) / 1000}
    )
    return charged, starved - cover(first, last)


def _lapses(calls: Array, launches: Array) -> Array:
    """Return when the launch queue would have been full, or the profiling window was over."""
    lapses_ns: Array = calls["end_ns"].copy()
    for window in np.intersect1d(calls["window"], launches["window"]):
        own = calls["window"] == window
        times_ns = np.sort(launches["end_ns"][launches["window"] == window])
        full = np.searchsorted(times_ns, calls["end_ns"][own]) + QUEUE_DEPTH
        lapses_ns[own] = times_ns[full.clip(max=len(times_ns) - 1)]
    return lapses_ns


def _by_site(trace: RankTrace, blocking: pd.DataFrame) -> list[dict[Any, Any]]:
    tree, events = trace.tree, trace.events
    rows = rows_at(tree, blocking["thread"].to_numpy(), blocking["start_ns"].to_numpy())
    found = [(at.operator, at.module, at.place and str(at.place)) for at in origins(tree, rows)]
    sites = blocking.assign(
        **dict(zip(_SITE[1:], np.array(found, object).reshape(-1, 3).T, strict=True)),
        call=events.text(blocking["name"].to_numpy()),
        cause=blocking["block"].map(_CAUSES),
    )
    totals = sites.groupby(["device", "cause", *_SITE], dropna=False).agg(
        idle_ns=("idle_ns", "sum"), calls=("idle_ns", "size"), blocked_us=("blocked_us", "sum")
    )
    return totals.reset_index().to_dict("records")
