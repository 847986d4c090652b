"""MPI's tables. Each call is an event, and each collective or message also a span.

The span of a non-blocking call lasts until the wait or test that completes it.
"""

import heapq
import re
from collections import Counter, deque
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from rankscope._pipeline.readers.nsys.communicators import Communicators
from rankscope._pipeline.readers.nsys.database import NO_TIME, Database, thread_name
from rankscope._pipeline.readers.nsys.rows import Meaning, Row, as_detail
from rankscope._pipeline.store.operations import POINT_TO_POINT, UNKNOWN, operation
from rankscope._pipeline.store.schema import NONE, Kind

TABLES = COLLECTIVES, MESSAGES, WAITS, OTHERS = (
    "MPI_COLLECTIVES_EVENTS",
    "MPI_P2P_EVENTS",
    "MPI_START_WAIT_EVENTS",
    "MPI_OTHER_EVENTS",
)

_NON_BLOCKING = re.compile(r"MPI_I[a-z]|.*_init$")
_MOST_OPEN_REQUESTS = 1 << 16


class _Call(NamedTuple):
    start: int
    end: int
    thread: int
    name_id: int
    handle: int
    size: int
    received: int
    tag: int
    peer: int
    request: int
    table: str


_COLUMNS = "start end globalTid textId commHandle size recvSize tag remoteRank requestHandle"


def rows(
    database: Database, owner: int, communicators: Communicators, counts: Counter[str]
) -> Iterator[Row]:
    def calls(table: str) -> Iterator[_Call]:
        for row in database.select(table, _COLUMNS, owner, order="start, [end]"):
            yield _Call._make((*row, table))

    spans, previous = _Spans(communicators, counts), None
    for call in heapq.merge(*map(calls, TABLES), key=lambda call: call.start):
        if call.end == NO_TIME:
            counts["unclosed"] += 1
            continue
        name = database.string(call.name_id) or "MPI call"
        if call.end < call.start and name.startswith("MPI_Sendrecv"):
            call = call._replace(end=call.start)  # `nsys export --ts-normalize` misses this end.
        # A wait has one row for each of its requests.
        if call.table != WAITS or call[:4] != previous:
            meaning = Meaning(Kind.COMM_CALL, name, thread_name(call.thread))
            yield call.start, call.end, NONE, NONE, meaning
        previous = call[:4]
        yield from spans.after(call, name)


def span_of_range(start: int, end: int, call: Meaning) -> Iterator[Row]:
    """Yield the span of an MPI call that old versions record as a bare NVTX range."""
    if operation(call.name) != UNKNOWN and not _NON_BLOCKING.match(call.name):
        yield _span(start, end, call.name, call.thread, {})


def _span(start: int, end: int, name: str, thread: str, facts: dict[str, Any]) -> Row:
    name, detail = f"mpi:{name.removeprefix('MPI_')}", as_detail(library="mpi", **facts)
    return start, end, NONE, NONE, Meaning(Kind.COMM_SPAN, name, thread, NONE, detail)


class _Spans:
    def __init__(self, communicators: Communicators, counts: Counter[str]) -> None:
        self._communicators, self._counts = communicators, counts
        self._open: dict[int, deque[tuple[int, str, dict[str, Any]]]] = {}
        self._persistent: dict[int, tuple[_Call, str]] = {}
        self._sending: dict[int, _Call] = {}
        self._numbers: Counter[tuple[object, ...]] = Counter()
        self._saw_init = False
        self._uncounted: set[str | None] = set()
        """Groups with a receive of an unknown sender. None: with one of an unknown group."""

    def after(self, call: _Call, name: str) -> Iterator[Row]:
        """Yield the spans that end with this call."""
        thread = thread_name(call.thread)
        span = partial(_span, call.start, call.end, name, thread)
        if call.table == OTHERS:
            self._saw_init |= name in ("MPI_Init", "MPI_Init_thread")
        elif call.table == WAITS and name.startswith("MPI_Start"):
            if made := self._persistent.get(call.request):
                self._begin(call.start, *made)
        elif call.table == WAITS:
            if waiting := self._open.get(call.request):
                begun = waiting.popleft()
                if not waiting:
                    del self._open[call.request]
                # On a lane of their own: they overlap the thread's other events without nesting.
                yield _span(begun[0], call.end, begun[1], f"{thread} requests", begun[2])
        elif call.table == MESSAGES and operation(name) == UNKNOWN:
            return  # A probe moves nothing.
        elif name.startswith("MPI_Isendrecv"):
            self._saw_init = False  # It goes uncounted, which would shift later counts.
        elif name.endswith("_init"):
            self._persistent[call.request] = (call, name)
        elif _NON_BLOCKING.match(name):
            self._begin(call.start, call, name)
        elif not name.startswith("MPI_Sendrecv"):
            yield span(self._facts(call, operation(name)))
        elif call.start == call.end and call.thread not in self._sending:
            self._sending[call.thread] = call
        else:
            # The send has a row of no length before the receive's, unless the two are alike.
            for half, op in ((self._sending.pop(call.thread, call), "send"), (call, "recv")):
                if half.peer != NONE:
                    yield span(self._facts(half, op))

    def _begin(self, start: int, call: _Call, name: str) -> None:
        op = operation(name)
        # What a receive asks for is only the room in its buffer.
        facts = self._facts(call._replace(size=NONE) if op == "recv" else call, op)
        if len(self._open) >= _MOST_OPEN_REQUESTS:
            del self._open[next(iter(self._open))]
        # MPICH gives one handle to all requests that are complete at once.
        self._open.setdefault(call.request, deque(maxlen=_MOST_OPEN_REQUESTS)).append(
            (start, name, facts)
        )

    def _facts(self, call: _Call, op: str) -> dict[str, Any]:
        """Describe a call. Counted from MPI_Init, its number is the same on its peers."""
        group = self._communicators.at(call.handle, call.start)
        facts: dict[str, Any] = {"op": op, "group": group.name, "group_size": group.size}
        channel: tuple[object, ...] = (group.name,)
        is_counted = self._saw_init and group.name is not None
        if op in POINT_TO_POINT:
            if op == "recv" and (min(call.peer, call.tag) < 0 or group.name is None):
                self._uncounted.add(group.name)
            is_counted &= op == "send" or self._uncounted.isdisjoint((group.name, None))
            channel += (op, call.peer, call.tag)
            facts |= {"bytes": call.size, "group_rank": group.rank}
            if min(call.peer, call.tag) >= 0:
                facts |= {"peer": call.peer, "tag": f"tag {call.tag}"}
        else:
            facts["bytes"] = self._payload(call, op, group.size)
        if is_counted:
            facts["seq"] = self._numbers[channel]
            self._numbers[channel] += 1
        return facts

    def _payload(self, call: _Call, op: str, ranks: int | None) -> int | None:
        """Return the bytes that this rank put in, which nsys counts once for each receiver.

        With MPI_IN_PLACE it leaves the rank itself out, and does not say so. Where either may be
        meant, the number is unknown. Seen in 2024.1 and 2026.1.
        """
        if op == "broadcast":
            return call.received
        if op in ("reduce", "gather", "scatter", "reduce_scatter"):
            return call.size
        if op not in ("all_reduce", "all_gather", "all_to_all") or call.size < 0:
            return None
        if not ranks or ranks < 2:
            return None
        if op == "all_to_all":
            may_be_in_place = call.size == call.received and call.size % (ranks - 1) == 0
            fitting = {call.size, call.size * ranks // (ranks - may_be_in_place)}
        else:
            fitting = {call.size // n for n in (ranks, ranks - 1) if call.size % n == 0}
        self._counts["maybe_in_place"] += len(fitting) > 1
        return fitting.pop() if len(fitting) == 1 else None
