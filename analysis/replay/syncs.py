"""Where the program waits for its device."""

import re

import numpy as np

from rankscope.analysis.intervals import cover
from rankscope.analysis.replay.program import Needs
from rankscope.analysis.replay.streams import Streams
from rankscope.pipeline.store.schema import NONE, Array, Kind

# Freeing device memory waits for the whole device (CUDA Runtime API, "API synchronization behavior"
# and the C++ Programming Guide, "Implicit Synchronization").
_FOR_DEVICE = re.compile(r"(Device|Ctx|Thread)Synchronize|^(cuda|hip|cuMem)Free(Host)?(_v\d+)?$")
_FOR_STREAM = re.compile("StreamSynchronize")
_SYNCHRONISES = re.compile("Synchronize")
_ASYNCHRONOUS = re.compile("Async|Graph")
_THROUGH_THE_HOST = re.compile("Pageable")

# The device's timestamps are converted to the host's clock, and can be this far off.
_SKEW_NS = 20_000
_LONGEST_WAKING_NS = 200_000
# The driver queues about a thousand launches, and then makes the next one wait.
_FULL_QUEUE, _SLOW_CALL_NS = 500, 50_000


def device_waits(streams: Streams) -> Needs:
    """`rows` are those of `streams.work`."""
    records = streams.records
    calls, work = records.calls, streams.work
    found = [_for_copies(streams), _for_streams(streams), _as_recorded(streams)]
    waiters, rows = np.concatenate(found, axis=1)
    real = (rows != NONE) & records.in_program[waiters]
    waiters, rows = waiters[real], rows[real]

    resumed = calls["start_ns"].copy()
    np.maximum.at(resumed, waiters, work["end_ns"][rows])
    # A call that does nothing but wait is never host work, even if its cause was not found.
    only_waits = streams.calls_named(_SYNCHRONISES) & records.in_program
    unexplained = only_waits & (calls["end_ns"] - resumed > _LONGEST_WAKING_NS)
    resumed = np.where(unexplained, calls["end_ns"], np.minimum(resumed, calls["end_ns"]))
    # What goes on past the last step is not needed by it.
    within = resumed[waiters] <= records.end_ns
    return Needs(resumed[waiters][within], rows[within], cover(calls["start_ns"], resumed))


def _for_copies(streams: Streams) -> Array:
    """A copy blocks unless it is asynchronous and its host memory is pinned."""
    records = streams.records
    rows = np.flatnonzero((streams.work["kind"] == Kind.COPY) & (streams.call_of != NONE))
    waiters, copies = streams.call_of[rows], streams.work[rows]
    calls = records.calls[waiters]
    staged = np.array([bool(_THROUGH_THE_HOST.search(n)) for n in records.texts[copies["name"]]])
    took_ns = calls["end_ns"] - calls["start_ns"]
    may_block = ~streams.calls_named(_ASYNCHRONOUS)[waiters] | staged.astype(bool)
    may_block |= (took_ns > _SLOW_CALL_NS) & (copies["start_ns"] > calls["start_ns"] + took_ns // 2)
    # From pageable memory, the call returns once the last piece is staged.
    did = (copies["start_ns"] <= calls["end_ns"]) & (
        copies["end_ns"] <= calls["end_ns"] + np.maximum(_SKEW_NS, took_ns // 5)
    )
    return np.array([waiters[may_block & did], rows[may_block & did]])


def _for_streams(streams: Streams) -> Array:
    """Without a record, a call waits for what ended during it. One for a stream also waits for
    the stream of the last launch, and one for the device for all of them."""
    calls, work = streams.records.calls, streams.work
    for_device, for_stream = streams.calls_named(_FOR_DEVICE), streams.calls_named(_FOR_STREAM)
    queued = np.searchsorted(np.sort(streams.launched_ns), calls["start_ns"]) - np.searchsorted(
        np.sort(work["end_ns"]), calls["start_ns"]
    )
    held_up = (queued >= _FULL_QUEUE) & (calls["end_ns"] - calls["start_ns"] > _SLOW_CALL_NS)
    unknown = streams.calls_named(_SYNCHRONISES) | for_device | held_up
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
    calls, synchronises = streams.records.calls, streams.calls_named(_SYNCHRONISES)
    pairs = [
        (row, streams.latest(stream, marked_ns, calls["end_ns"][row] + _SKEW_NS))
        for row, (_, stream, marked_ns) in streams.recorded.items()
        if synchronises[row] and stream is not None
    ]
    return np.array(pairs, np.int64).reshape(-1, 2).T
