"""What one rank recorded during the steps that are replayed."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from rankscope._analysis.core.intervals import Intervals, during
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.trace.fetches import UNMARKED
from rankscope._analysis.trace.launch_links import launch_times
from rankscope._analysis.trace.messages import blocked_since_ns
from rankscope._pipeline.store.context import CAPTURE_THREAD
from rankscope._pipeline.store.events import Events, launches_of
from rankscope._pipeline.store.schema import DEVICE_WORK, NONE, RUNTIME_CALLS, Array, Kind, is_among

FROM_CAPTURE = (Kind.GARBAGE_COLLECTION, Kind.CHECKPOINT)
HOST_KINDS = (
    *(Kind.ANNOTATION, Kind.STEP, Kind.INPUT, Kind.OPTIMIZER, *FROM_CAPTURE),
    *(Kind.OPERATOR, Kind.WRAPPER, Kind.BACKWARD, Kind.COMM_CALL),
)
_ON_THE_HOST = (*HOST_KINDS, Kind.COMM_SPAN, Kind.SYNC_RECORD)
_FOR_THE_DEVICE = (*RUNTIME_CALLS, *DEVICE_WORK)
KINDS = (*_ON_THE_HOST, *_FOR_THE_DEVICE)

_COLUMNS = ("name", "thread", "correlation", "detail")
# How far a device may run behind its host: this long, and as long again as the steps take.
_MOST_BACKLOG_NS = 1_000_000_000
_MOST_OVERLAP_OF_TURNS = 0.1


@dataclass(frozen=True)
class Records:
    """One rank's events, each array sorted by start. Their `name` and `thread` index `texts`."""

    start_ns: int
    end_ns: int
    texts: Array
    host: Array
    """The events of the threads that take turns at running the program."""
    calls: Array
    """Runtime calls of all threads, and `in_program` for each."""
    in_program: Array
    work: Array
    """The work launched during the steps. For each, `call_of` has a row of `calls` or `NONE`."""
    call_of: Array
    launched_ns: Array
    backlog: Array
    """The work that was launched before the steps, and finished after they began."""
    spans: Array
    """Collectives that ran on the host, each asked for at its `issued_ns`."""
    issued_ns: Array
    blocked_ns: Array
    """For each span, when the program began to wait for it, if its record shows that."""
    details: dict[int, Any]
    """The details of synchronisation records and of requests for host collectives, by code."""
    sync_records: Array
    python: Array
    """The times of modules and of Python functions, in any order."""

    @property
    def has_device(self) -> bool:
        return len(self.work) + len(self.backlog) > 0


def read_records(trace: RankTrace, start_ns: int, end_ns: int) -> Records:
    events, fetches = trace.events, trace.unmarked_fetches
    reach_ns = 2 * end_ns - start_ns + _MOST_BACKLOG_NS
    everything = np.concatenate(
        [
            events.load(_ON_THE_HOST, *_COLUMNS, since_ns=start_ns, before_ns=end_ns),
            events.load(_FOR_THE_DEVICE, *_COLUMNS, since_ns=start_ns, before_ns=reach_ns),
        ]
    )
    everything = everything[np.lexsort((-everything["end_ns"], everything["start_ns"]))]
    blocked_ns = blocked_since_ns(events, everything[everything["kind"] == Kind.COMM_SPAN])
    texts = _recode(events, everything)

    def of(*kinds: Kind, until_ns: int = end_ns) -> Array:
        return everything[is_among(everything["kind"], kinds) & (everything["start_ns"] < until_ns)]

    work = of(*DEVICE_WORK, until_ns=reach_ns)
    launched_ns = launch_times(work, of(*RUNTIME_CALLS, until_ns=reach_ns))
    inside = (launched_ns >= start_ns) & (launched_ns < end_ns)
    host, calls, spans = of(*HOST_KINDS), of(*RUNTIME_CALLS), of(Kind.COMM_SPAN)
    issued_ns = _issue_times(events, spans)
    threads = _program_threads(host, calls)
    is_captures = is_among(host["kind"], FROM_CAPTURE) | (texts == CAPTURE_THREAD)[host["thread"]]
    host = host[np.isin(host["thread"], threads) | is_captures]
    if len(fetches.starts):
        host, texts = _with_fetches(host, texts, fetches, threads[0], start_ns, end_ns)
    described = [of(Kind.SYNC_RECORD), *([of(Kind.COMM_CALL)] if len(spans) else [])]
    codes = np.setdiff1d(np.concatenate(described)["detail"], [NONE])
    return Records(
        start_ns=start_ns,
        end_ns=end_ns,
        texts=texts,
        host=host,
        calls=calls,
        in_program=np.isin(calls["thread"], threads),
        work=work[inside],
        call_of=launches_of(work[inside], calls),
        launched_ns=launched_ns[inside],
        backlog=work[launched_ns < start_ns],
        spans=spans,
        issued_ns=issued_ns,
        blocked_ns=blocked_ns,
        details=dict(
            zip(codes.tolist(), map(msgspec.json.decode, events.text(codes)), strict=True)
        ),
        sync_records=described[0],
        python=events.load((Kind.MODULE, Kind.PYTHON), since_ns=start_ns, before_ns=end_ns),
    )


def _with_fetches(
    host: Array, texts: Array, fetches: Intervals, thread: int, start_ns: int, end_ns: int
) -> tuple[Array, Array]:
    """Add the waits for input that the trace does not mark, as if it did."""
    inside = (fetches.ends > start_ns) & (fetches.starts < end_ns)
    added = np.full(inside.sum(), NONE, host.dtype)
    added["start_ns"], added["end_ns"] = fetches.starts[inside], fetches.ends[inside]
    added["kind"], added["name"], added["thread"] = Kind.INPUT, len(texts), thread
    host = np.concatenate([host, added])
    return host[np.lexsort((-host["end_ns"], host["start_ns"]))], np.append(texts, UNMARKED)


def _recode(events: Events, rows: Array) -> Array:
    """Give equal texts equal codes, since a string may have several codes in the store."""
    codes, at = np.unique(np.append(rows["name"], rows["thread"]), return_inverse=True)
    numbers: dict[str, int] = {}
    new = np.array([numbers.setdefault(t or "", len(numbers)) for t in events.text(codes)], int)
    rows["name"], rows["thread"] = np.split(new[at], 2)
    return np.array(list(numbers), object)


def _issue_times(events: Events, spans: Array) -> Array:
    issued = events.issue_times_ns() if len(spans) else {}
    return np.array([issued.get(start, start) for start in spans["start_ns"].tolist()], np.int64)


def _program_threads(host: Array, calls: Array) -> list[int]:
    """Find the thread of the steps, and those to which it hands over, as to autograd's.

    Threads that work at the same time as it, such as those that pin memory, are not among them.
    Without operators, autograd's thread is known only by its launches.
    """
    busy = np.concatenate([host[host["kind"] == Kind.OPERATOR], calls])
    marked = host[is_among(host["kind"], (Kind.STEP, Kind.OPTIMIZER))]
    evidence = next((some for some in (marked, busy, host) if len(some)), None)
    if evidence is None:
        return []
    main = int(np.bincount(evidence["thread"]).argmax())
    threads = {main, *host["thread"][host["kind"] == Kind.BACKWARD].tolist()}
    taken = during(busy[np.isin(busy["thread"], list(threads))])
    others = host["thread"][host["kind"] == Kind.WRAPPER]
    if not (host["kind"] == Kind.OPERATOR).any():
        others = calls["thread"][calls["kind"] == Kind.LAUNCH]
    for thread in np.unique(others).tolist():
        own = during(busy[busy["thread"] == thread])
        if (own & taken).length <= _MOST_OVERLAP_OF_TURNS * min(own.length, taken.length):
            threads.add(thread)
    return sorted(threads)
