"""Where the program waits for its device."""

import numpy as np
import pandas as pd

from rankscope._analysis.core.intervals import cover, during
from rankscope._analysis.replay.program import Needs
from rankscope._analysis.replay.streams import Streams
from rankscope._analysis.replay.waits import SHORTEST_WAIT_NS, are_waits
from rankscope._analysis.trace.blocking_calls import (
    QUEUE_DEPTH,
    SYNCHRONISES,
    WAITS_FOR_DEVICE,
    WAITS_FOR_STREAM,
    Holdup,
    blocks_of,
)
from rankscope._pipeline.store.schema import NONE, Array, Kind

# The device's timestamps are converted to the host's clock, and can be this far off.
_SKEW_NS = 20_000
_LONGEST_WAKING_NS = 200_000
# Work that was launched before the profiler started is in the queue, but not in the trace.
_SEEN_OF_A_FULL_QUEUE, _SLOW_CALL_NS = QUEUE_DEPTH // 2, 50_000


def device_waits(streams: Streams, outline: pd.DataFrame) -> Needs:
    """Find where the program waits for its device. `rows` are those of `streams.work`."""
    records = streams.records
    calls, work = records.calls, streams.work
    found = [_for_copies(streams), _for_streams(streams), _as_recorded(streams)]
    waiters, rows = np.concatenate(found, axis=1)
    real = (rows != NONE) & records.in_program[waiters]
    waiters, rows = waiters[real], rows[real]
    if len(work) and not len(waiters) and not streams.calls_named(SYNCHRONISES).any():
        return _unrecorded(streams, outline)

    resumed = calls["start_ns"].copy()
    np.maximum.at(resumed, waiters, work["end_ns"][rows])
    # A call that does nothing but wait is never host work, even if its cause was not found.
    only_waits = streams.calls_named(SYNCHRONISES) & records.in_program
    unexplained = only_waits & (calls["end_ns"] - resumed > _LONGEST_WAKING_NS)
    resumed = np.where(unexplained, calls["end_ns"], np.minimum(resumed, calls["end_ns"]))
    # What goes on past the last step is not needed by it.
    within = resumed[waiters] <= records.end_ns
    return Needs(resumed[waiters][within], rows[within], cover(calls["start_ns"], resumed))


def _for_copies(streams: Streams) -> Array:
    """Find the calls that wait for a copy, as all do unless it is asynchronous and pinned."""
    records = streams.records
    rows = np.flatnonzero((streams.work["kind"] == Kind.COPY) & (streams.call_of != NONE))
    waiters, copies = streams.call_of[rows], streams.work[rows]
    calls = records.calls[waiters]
    took_ns = calls["end_ns"] - calls["start_ns"]
    may_block = blocks_of(records.texts.take, records.calls, copies, waiters)[waiters] != Holdup.NOT
    may_block |= (took_ns > _SLOW_CALL_NS) & (copies["start_ns"] > calls["start_ns"] + took_ns // 2)
    # From pageable memory, the call returns once the last piece is staged.
    did = (copies["start_ns"] <= calls["end_ns"]) & (
        copies["end_ns"] <= calls["end_ns"] + np.maximum(_SKEW_NS, took_ns // 5)
    )
    return np.array([waiters[may_block & did], rows[may_block & did]])


def _for_streams(streams: Streams) -> Array:
    """Take a call without a record to wait for the work that ended during it."""
    # One for a stream also waits for that of the last launch, and one for the device for all.
    calls, work = streams.records.calls, streams.work
    for_device, for_stream = (
        streams.calls_named(WAITS_FOR_DEVICE),
        streams.calls_named(WAITS_FOR_STREAM),
    )
    queued = np.searchsorted(np.sort(streams.launched_ns), calls["start_ns"]) - np.searchsorted(
        np.sort(work["end_ns"]), calls["start_ns"]
    )
    held_up = (queued >= _SEEN_OF_A_FULL_QUEUE) & (
        calls["end_ns"] - calls["start_ns"] > _SLOW_CALL_NS
    )
    unknown = streams.calls_named(SYNCHRONISES) | for_device | held_up
    unknown[list(streams.recorded)] = False
    waiters = np.flatnonzero(unknown)
    if not len(waiters) or not len(work):
        return np.empty((2, 0), np.int64)

    starts, ends = calls["start_ns"][waiters], calls["end_ns"][waiters]
    done_by = ends + np.where(held_up[waiters], 0, _SKEW_NS)
    latest = np.array([streams.latest(stream, starts, done_by) for stream in streams.rows])
    never = np.iinfo(np.int64).min
    ended = np.where(latest == NONE, never, work["end_ns"][latest])
    launched = np.where(latest == NONE, never, streams.launched_ns[latest])
    awaited = (
        for_device[waiters]
        | (for_stream[waiters] & (launched == launched.max(axis=0)))
        | ((ended == ended.max(axis=0)) & (ended > starts))
    )
    return np.array([waiters[np.nonzero(awaited)[1]], latest[awaited]])


def _as_recorded(streams: Streams) -> Array:
    calls, synchronises = streams.records.calls, streams.calls_named(SYNCHRONISES)
    pairs = [
        (row, streams.latest(stream, marked_ns, calls["end_ns"][row] + _SKEW_NS))
        for row, (_, stream, marked_ns) in streams.recorded.items()
        if synchronises[row] and stream is not None
    ]
    return np.array(pairs, np.int64).reshape(-1, 2).T


def _unrecorded(streams: Streams, outline: pd.DataFrame) -> Needs:
    """Infer the waits of a trace that lacks its synchronising calls."""
    # The program waited where it did nothing until the device had run dry, and went on just after.
    records, work = streams.records, streams.work
    idle = outline[(outline["activity"] == "host") & (outline["kind"] != Kind.OPERATOR)]
    calls = during(records.calls)
    edges = np.unique(np.concatenate([outline["start_ns"], calls.starts, calls.ends]))
    edges = np.append(edges[(edges >= records.start_ns) & (edges < records.end_ns)], records.end_ns)
    starts, ends = edges[:-1], edges[1:]
    free = cover(idle["start_ns"].to_numpy(), idle["end_ns"].to_numpy()) - calls
    latest = np.array([streams.latest(s, starts, np.iinfo(np.int64).max) for s in streams.rows])
    dry_ns = np.where(latest == NONE, records.start_ns, work["end_ns"][latest]).max(axis=0)
    chosen = (free.length_within(starts, ends) >= SHORTEST_WAIT_NS) & (dry_ns > starts)

    latest, dry_ns = latest[:, chosen], dry_ns[chosen]
    gaps = outline.iloc[np.searchsorted(outline["start_ns"], starts[chosen], "right") - 1]
    gaps = gaps.assign(start_ns=starts[chosen], end_ns=ends[chosen]).reset_index(drop=True)
    by_gap = pd.DataFrame(
        {"since_ns": gaps["start_ns"], "until_ns": gaps["end_ns"].clip(upper=dry_ns)}
    )
    by_gap = by_gap[dry_ns <= gaps["end_ns"] + _SKEW_NS]
    by_gap = by_gap[are_waits(gaps, by_gap, during(work[:0]))]
    rows, until_ns = latest[:, by_gap.index], by_gap["until_ns"].to_numpy()
    times_ns = np.broadcast_to(until_ns, rows.shape)[rows != NONE]
    return Needs(times_ns, rows[rows != NONE], cover(by_gap["since_ns"].to_numpy(), until_ns))
