"""What a rank noted beside perf's records, and how that completes the states of its threads."""

import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Annotated

import msgspec

from rankscope._pipeline.readers.nsys.rows import Meaning, Row, as_detail
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.switches import task_name
from rankscope._pipeline.store.schema import NONE, STATE_NAMES, Kind

_Time = Annotated[int, msgspec.Meta(ge=0, le=2**61)]


class Neighbour(msgspec.Struct, frozen=True):
    """A thread of another process that stayed on one core, and its share of that core's time."""

    thread: int
    name: str
    core: int
    share: float
    all_others: float
    """The share of all that ran there and is not the rank's."""


class Facts(msgspec.Struct, frozen=True):
    """Times are on perf's clock, which is the monotonic one."""

    host: str
    pid: int
    wall_ns: _Time
    """The lead of the rank's wall clock."""
    window_ns: tuple[_Time, _Time]
    queued_ns: dict[int, list[tuple[_Time, _Time]]] = {}
    """For each thread, times and the kernel's count of its waiting for a core until then."""
    neighbours: list[Neighbour] = []


def facts_in(text: str) -> Facts:
    try:
        return msgspec.json.decode(text, type=Facts)
    except msgspec.DecodeError as error:
        raise Unreadable(f"perf's records, whose first line is damaged: {error}") from error


def completed(rows: Iterable[Row], thread: int, facts: Facts) -> Iterator[Row]:
    """Yield a thread's states within the window, with the waits that perf cannot see."""
    first_ns, last_ns = facts.window_ns
    inside = [
        (max(start, first_ns), min(end, last_ns), meaning)
        for start, end, _, _, meaning in _with_waits(list(rows), facts.queued_ns.get(thread, []))
        if end > first_ns and start < last_ns
    ]
    waited_ns: Counter[Meaning] = Counter()
    for start, end, meaning in inside:
        waited_ns[meaning] += end - start if meaning.kind == Kind.WAITING_FOR_CORE else 0
    named = _with_holders(+waited_ns, facts)
    for start, end, meaning in inside:
        yield start, end, NONE, NONE, named.get(meaning, meaning)


def _with_waits(rows: list[Row], readings: list[tuple[int, int]]) -> Iterator[Row]:
    """Move the wait that follows a wake-up out of `blocked`.

    Between two readings, it is what the kernel counted beyond the waits after pre-emption. Each
    part of it ends as the thread gets its core, but how it divides among them is not known.
    """
    ends_ns = [row[1] for row in rows]
    waits_ns: dict[int, int] = {}
    for (first_ns, before_ns), (last_ns, after_ns) in pairwise(readings):
        ended = range(bisect_left(ends_ns, first_ns), min(bisect_left(ends_ns, last_ns), len(rows)))
        lengths_ns = {at: rows[at][1] - rows[at][0] for at in ended}
        seen_ns = sum(lengths_ns[at] for at in ended if rows[at][4].kind == Kind.WAITING_FOR_CORE)
        left_ns = max(after_ns - before_ns - seen_ns, 0)
        woken = sorted(
            (at for at in ended if _hides_a_wait(rows[at][4])), key=lengths_ns.__getitem__
        )
        for done, at in enumerate(woken):
            waits_ns[at] = min(lengths_ns[at], left_ns // (len(woken) - done))
            left_ns -= waits_ns[at]
    for at, (start, end, _, _, meaning) in enumerate(rows):
        if (wait_ns := waits_ns.get(at)) is None:
            yield rows[at]
            continue
        blocked, waiting = _halves(meaning, rows[min(at + 1, len(rows) - 1)][4])
        if wait_ns < end - start:
            yield start, end - wait_ns, NONE, NONE, blocked
        if wait_ns:
            yield end - wait_ns, end, NONE, NONE, waiting


def _hides_a_wait(meaning: Meaning) -> bool:
    return '"until_running"' in (meaning.detail or "")


@lru_cache(maxsize=1 << 10)
def _halves(blocked: Meaning, running: Meaning) -> tuple[Meaning, Meaning]:
    kind, detail = Kind.WAITING_FOR_CORE, _changed(running.detail, estimated=True)
    return (
        blocked._replace(detail=_changed(blocked.detail, until_running=None)),
        Meaning(kind, STATE_NAMES[kind], blocked.thread, detail=detail),
    )


def _with_holders(waited_ns: Counter[Meaning], facts: Facts) -> dict[Meaning, Meaning]:
    """Name the busiest neighbour on a core, if it took most of what the rank did not get there."""
    details = {meaning: json.loads(meaning.detail or "{}") for meaning in waited_ns}
    unnamed = {m: detail.get("core") for m, detail in details.items() if "holder" not in detail}
    of_core: Counter[int] = Counter()
    for meaning, core in unnamed.items():
        of_core[core] += waited_ns[meaning]
    window_ns = max(facts.window_ns[1] - facts.window_ns[0], 1)
    holders = {
        other.core: task_name(other.name, other.thread)
        for other in sorted(facts.neighbours, key=lambda other: other.share)
        if 2 * other.share > max(other.all_others, of_core[other.core] / window_ns)
    }
    return {
        meaning: meaning._replace(detail=_changed(meaning.detail, holder=holders[core]))
        for meaning, core in unnamed.items()
        if core in holders
    }


def _changed(detail: str | None, **facts: object) -> str | None:
    return as_detail(**json.loads(detail or "{}") | facts)
