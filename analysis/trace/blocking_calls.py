"""The runtime calls that hold up the host, and the idle time that each leaves on the device."""

import re
from enum import IntEnum

import numpy as np

from rankscope._analysis.core.intervals import Intervals
from rankscope._analysis.trace.names import Texts, named
from rankscope._pipeline.store.schema import NONE, Array

QUEUE_DEPTH = 1024
"""Our assumption of how many launches a host can be ahead before the driver makes it wait."""

# Nsight Systems appends a version or the per-thread stream's suffix to some names.
SYNCHRONISES = re.compile(r"^(cuda|cu|hip)(Device|Stream|Event|Ctx|Thread)Synchronize")
WAITS_FOR_STREAM = re.compile("StreamSynchronize")
# Freeing device memory waits for the whole device (CUDA Runtime API, "API synchronization behavior"
# and the C++ Programming Guide, "Implicit Synchronization").
WAITS_FOR_DEVICE = re.compile(
    r"(Device|Ctx|Thread)Synchronize|^(cuda|hip|cuMem)Free(Host)?(_v\d+)?$"
)
_COPIES_AT_ONCE = re.compile(r"^(cuda|cu|hip)Memcpy(?!\w*Async)")
_ALLOCATES = re.compile(r"^(cuda|cu|hip)(Malloc|MemAlloc|(Mem)?Host(Alloc|Malloc|Register))")
_FREES = re.compile(r"^(cuda|cu|hip)(Mem|Host)?Free(Host)?(_|$)")
_FROM_PAGEABLE = re.compile(r"Pageable -> Device")
_TO_PAGEABLE = re.compile(r"Device -> Pageable")
_AT_ONCE_NS = 50_000


class Holdup(IntEnum):
    NOT = 0
    SYNC = 1
    PAGEABLE = 2
    ALLOCATION = 3


def blocks_of(text: Texts, calls: Array, copies: Array, copy_calls: Array) -> Array:
    """Give a `Holdup` to each runtime call. `copy_calls` are the rows that started the `copies`."""
    block = np.full(len(calls), Holdup.NOT, np.int8)
    block[named(text, calls, SYNCHRONISES) | named(text, calls, _COPIES_AT_ONCE)] = Holdup.SYNC
    block[named(text, calls, _ALLOCATES) | named(text, calls, _FREES)] = Holdup.ALLOCATION
    # A copy to pageable memory returns only when it is done, even if its name says Async.
    for pattern, kind in ((_TO_PAGEABLE, Holdup.SYNC), (_FROM_PAGEABLE, Holdup.PAGEABLE)):
        block[copy_calls[named(text, copies, pattern) & (copy_calls != NONE)]] = kind
    # PyTorch ends a blocking copy by synchronising its stream.
    order = np.lexsort((calls["start_ns"], calls["thread"]))
    copy, after = order[:-1], order[1:]
    follows = (block[copy] == Holdup.PAGEABLE) & (calls["thread"][copy] == calls["thread"][after])
    copy, after = copy[follows], after[follows]
    at_once = calls["start_ns"][after] - calls["end_ns"][copy] < _AT_ONCE_NS
    block[after[at_once & named(text, calls[after], WAITS_FOR_STREAM)]] = Holdup.PAGEABLE
    return block


def lost_lead(
    starved: Intervals, returns_ns: Array, leads_ns: Array, lapses_ns: Array
) -> tuple[Array, Array, Array]:
    """Share out the starved time that follows blocking calls, as stretches and their calls."""
    # Had a call not waited, the host would have been that far ahead, and as much starved time would
    # not have happened. Calls come in the order of their return, and the latest answers first.
    before = np.append(0, np.cumsum(starved.ends - starved.starts))

    def starved_until(times_ns: Array) -> list[int]:
        origin = np.full(len(times_ns), np.iinfo(np.int64).min)
        amounts: list[int] = starved.length_within(origin, times_ns).tolist()
        return amounts

    # The loop counts in starved time, not in the clock's.
    returns, lapses = [*starved_until(returns_ns), int(before[-1])], starved_until(lapses_ns)
    left, waiting, found = leads_ns.tolist(), [], []
    for latest in range(len(left)):
        waiting.append(latest)
        at, until = returns[latest : latest + 2]
        while waiting and at < until:
            call = waiting[-1]
            taken = max(0, min(left[call], min(until, lapses[call]) - at))
            if taken:
                found.append((call, at, at + taken))
                at, left[call] = at + taken, left[call] - taken
            if at < until:
                waiting.pop()
    calls, first, last = np.array(found, np.int64).reshape(-1, 3).T
    opens, closes = np.searchsorted(before, first, "right") - 1, np.searchsorted(before, last) - 1
    return (
        calls,
        starved.starts[opens] + first - before[opens],
        starved.starts[closes] + last - before[closes],
    )
