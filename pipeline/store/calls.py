"""Joins the events that one collective leaves on one rank into a `CommCall`.

With NCCL, nested host events (`c10d::*`, `record_param_comms`, `nccl:*`) enclose the launch of a
kernel. Which of them has the sizes depends on the PyTorch version. With gloo, a `c10d::*` call
queues work that a worker thread records as `gloo:*`. Nsight Systems also sees NCCL's own calls,
such as `ncclSend`, and MPI's, whose spans say all there is to know.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from rankscope._pipeline.store.events import Events, launches_of
from rankscope._pipeline.store.operations import (
    POINT_TO_POINT,
    UNKNOWN,
    UNNAMED,
    element_bytes,
    operation,
)
from rankscope._pipeline.store.roles import role_named
from rankscope._pipeline.store.schema import NONE, RUNTIME_CALLS, Array, CommCall, Kind

_OUTPUT_COMES_FIRST = ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")
_RUN_BY_GLOO_AS = {"reduce_scatter": "all_reduce"}
_NCCL_CALL = re.compile(r"nccl[A-Z]")
_ANY_OPERATION = re.compile(r"(void )?(ncclDevKernel_Generic|rcclGenericKernel|mscclKernel)")
# Until PyTorch 2.8 this range stays open for as long as the program keeps the batch's handle.
_BATCH = "nccl:coalesced"
_GROUPING = {"ncclGroupStart": 1, "ncclGroupEnd": -1}


@dataclass(frozen=True, slots=True)
class _Event:
    start_ns: int
    end_ns: int
    name: str
    thread: str
    detail_json: str | None

    @property
    def detail(self) -> dict[str, Any]:
        return _decoded(self.detail_json)


_Request = list[_Event]
"""Nested host events, outermost first, or the calls that NCCL launches as one."""


def find_calls(events: Events) -> list[CommCall]:
    """Return a part's collectives, sends and receives, in the order of their issue."""
    requests = _requests(_objects(events, _rows(events, Kind.COMM_CALL)))
    spans = _objects(events, _rows(events, Kind.COMM_SPAN))
    calls = [*_device_calls(events, requests), *_host_calls(spans, requests)]
    return sorted(calls, key=lambda call: (call.issue_ns, call.start_ns))


def _rows(events: Events, kind: Kind) -> Array:
    rows = events.load([kind], "name", "thread", "detail", "correlation")
    return rows[np.lexsort((-rows["end_ns"], rows["start_ns"]))]


def _objects(events: Events, rows: Array) -> list[_Event]:
    times = (rows[column].tolist() for column in ("start_ns", "end_ns"))
    texts = (events.text(rows[column]) for column in ("name", "thread", "detail"))
    return list(map(_Event, *times, *texts))


@lru_cache(maxsize=1024)
def _decoded(detail: str | None) -> dict[str, Any]:
    return msgspec.json.decode(detail, type=dict) if detail else {}


def _requests(host_events: list[_Event]) -> dict[str, list[_Request]]:
    by_thread: dict[str, list[_Request]] = defaultdict(list)
    open_groups: dict[str, int] = defaultdict(int)
    for event in host_events:
        requests, depth = by_thread[event.thread], open_groups[event.thread]
        outer = requests[-1][0] if requests else None
        if outer and (depth or (event.start_ns < outer.end_ns and outer.name != _BATCH)):
            requests[-1].append(event)
        else:
            requests.append([event])
        open_groups[event.thread] = max(0, depth + _GROUPING.get(event.name, 0))
    return by_thread


def _device_calls(events: Events, requests: dict[str, list[_Request]]) -> list[CommCall]:
    rows = _rows(events, Kind.COMM_KERNEL)
    if not len(rows):
        return []
    runtime = events.load(RUNTIME_CALLS, "thread", "correlation")
    launch_rows = launches_of(rows, runtime)
    launches = runtime[launch_rows[launch_rows != NONE]]
    launched = zip(launches["start_ns"].tolist(), events.text(launches["thread"]), strict=True)

    found: dict[int, tuple[int, list[_Event], _Request]] = {}
    launched_by: dict[int, str] = {}
    # A kernel whose launch is not in the trace was launched before the window, or its record was
    # lost: it keeps its place behind the kernel that ran before it.
    begun = (rows, runtime, events.load([Kind.STEP]))
    issue_ns = int(min(some["start_ns"].min(initial=2**62) for some in begun)) - 1
    for kernel, launch_row in zip(_objects(events, rows), launch_rows, strict=True):
        request: _Request = []
        if launch_row != NONE:
            issue_ns, thread = next(launched)
            request = _enclosing(requests.get(thread, []), issue_ns)
            launched_by[id(request or kernel)] = thread
        elif not len(runtime):
            issue_ns = kernel.start_ns
        found.setdefault(id(request or kernel), (issue_ns, [], request))[1].append(kernel)

    calls = [_call(*parts, on_device=True) for parts in found.values()]
    if not requests and all(
        _ANY_OPERATION.match(k.name) for _, own, _ in found.values() for k in own
    ):
        calls = [
            msgspec.structs.replace(call, op=UNNAMED) if call.op == UNKNOWN else call
            for call in calls
        ]
    calls = _with_groups_of_streams(calls, [kernels[0] for _, kernels, _ in found.values()])
    waiting = {
        thread: deque(r for r in own if id(r) not in found and _asks_for_a_message(r))
        for thread, own in requests.items()
    }
    split = []
    for key, call in sorted(zip(found, calls, strict=True), key=lambda pair: pair[1].issue_ns):
        queue, (issue_ns, kernels, _) = waiting.get(launched_by.get(key, "")), found[key]
        batch = []
        while call.op == "send_recv" and queue and queue[0][0].start_ns <= issue_ns:
            batch.append(_call(issue_ns, kernels, queue.popleft(), on_device=True, in_batch=True))
        # Without its peers, a batch says no more than its kernel does.
        split += batch if batch and all(part.peer is not None for part in batch) else [call]
    return split


def _asks_for_a_message(request: _Request) -> bool:
    """Tell a send or a receive. In a batch it launches nothing: one kernel follows them all."""
    names = (name for event in request for name in (event.name, str(event.detail.get("op"))))
    return any(operation(name) in POINT_TO_POINT for name in names)


def _enclosing(requests: list[_Request], time_ns: int) -> _Request:
    at = bisect_right(requests, time_ns, key=lambda request: request[0].start_ns) - 1
    inside = at >= 0 and any(time_ns <= event.end_ns for event in requests[at])
    return requests[at] if inside else []


def _with_groups_of_streams(calls: list[CommCall], kernels: list[_Event]) -> list[CommCall]:
    """Give an NCCL kernel without a request the only group that uses its stream."""
    users: dict[str, dict[str | None, CommCall]] = defaultdict(dict)
    for call, kernel in zip(calls, kernels, strict=True):
        if call.group is not None:
            users[kernel.thread][call.group] = call
    for at, (call, kernel) in enumerate(zip(calls, kernels, strict=True)):
        if call.group is None and "ccl" in kernel.name and len(users[kernel.thread]) == 1:
            (known,) = users[kernel.thread].values()
            calls[at] = msgspec.structs.replace(
                call, group=known.group, members=known.members, group_size=known.group_size
            )
    return calls


def _host_calls(spans: list[_Event], requests: dict[str, list[_Request]]) -> Iterator[CommCall]:
    """Give each span the oldest waiting call of its op and size. Workers start in any order."""
    waiting: dict[str, deque[_Request]] = defaultdict(deque)
    plain = [r for thread in requests.values() for r in thread if r[-1].name.startswith("c10d::")]
    for request in sorted(plain, key=lambda request: request[0].start_ns):
        op = operation(request[0].name)
        waiting[_RUN_BY_GLOO_AS.get(op, op)].append(request)
    for span in spans:
        op = operation(span.name)
        queue = waiting[_RUN_BY_GLOO_AS.get(op, op)]
        request = [] if span.detail.keys() & {"tag", "library"} else _take(queue, span)
        issue_ns = request[0].start_ns if request else span.start_ns
        yield _call(issue_ns, [span], request, on_device=False)


def _take(queue: deque[_Request], span: _Event) -> _Request:
    elements = _input(span)[0]
    for at, request in enumerate(queue):
        if request[0].start_ns > span.start_ns:
            break
        asked = _input(request[0])[0]
        if elements is None or asked is None or elements == asked:
            del queue[at]
            return request
    return []


def _call(
    issue_ns: int, work: list[_Event], request: _Request, *, on_device: bool, in_batch: bool = False
) -> CommCall:
    of_nccl = [event for event in request if _NCCL_CALL.match(event.name)]
    request = [event for event in request if not _NCCL_CALL.match(event.name)]
    facts, nccl_op = _facts_of_nccl(of_nccl)
    for event in request if in_batch else (*request, work[0]):
        if event.detail.get("op") != "wait":
            facts |= event.detail
    names = [str(facts.get("op", "")), *(event.name for event in request), nccl_op, work[0].name]
    names.sort(key=lambda name: name in (_BATCH, "coalesced"))  # A batch may hold any operation.
    op = next((op for op in map(operation, names) if op != UNKNOWN), UNKNOWN)
    size = element_bytes(str(facts.get("dtype")))
    sizes = [_count(facts.get("bytes")), _times(_count(facts.get("elements")), size)]
    sizes += (_times(*_input(event)) for event in (work[0], *reversed(request)))
    on_worker = not on_device and work[0].name.startswith("gloo:") and op not in POINT_TO_POINT
    return CommCall(
        op=op,
        issue_ns=issue_ns,
        start_ns=work[0].start_ns,
        end_ns=max(event.end_ns for event in work),
        on_device=on_device,
        payload=next((size for size in sizes if size is not None), None),
        group=_text(facts.get("group")),
        members=_text(facts.get("members")),
        group_size=_count(facts.get("group_size")) or None,
        role=role_named(str(facts.get("description"))),
        seq=_count(facts.get("seq")),
        tag=_text(facts.get("tag")),
        peer=_peer(op, facts, request, on_device),
        group_rank=_count(facts.get("group_rank")),
        thread=_count(work[0].thread.rpartition("/")[2]) if on_worker else None,
    )


def _facts_of_nccl(calls: list[_Event]) -> tuple[dict[str, Any], str]:
    """Return the facts that the calls of one launch share, with their bytes, and their op."""
    calls = [call for call in calls if operation(call.name) != UNKNOWN]
    if not calls:
        return {}, ""
    ops = {operation(call.name) for call in calls}
    facts = {k: v for k, v in calls[0].detail.items() if all(c.detail.get(k) == v for c in calls)}
    sizes = [c.detail.get("bytes") for c in calls if len(ops) == 1 or operation(c.name) != "recv"]
    facts["bytes"] = None if None in sizes else sum(filter(None, sizes))
    if "group_rank" not in facts or len(calls) > 1:
        facts.pop("peer", None)  # It is numbered within the communicator.
    if ops <= POINT_TO_POINT and len(calls) > 1:
        return facts, "send_recv"
    return facts, ops.pop() if len(ops) == 1 else ""


def _peer(op: str, facts: dict[str, Any], request: _Request, on_device: bool) -> int | None:
    if op not in POINT_TO_POINT:
        return None
    if "peer" in facts:
        return _count(facts["peer"])
    if on_device or not request:
        return _count(facts.get("destination" if op == "send" else "source"))
    # c10d::send and c10d::recv_ take (tensors, group, peer, tag).
    values = request[0].detail.get("values")
    return _count(values[2]) if isinstance(values, list) and len(values) == 4 else None


def _input(event: _Event) -> tuple[int | None, int | None]:
    """Return the count and the size of the elements that go into a collective."""
    shapes, dtypes = event.detail.get("shapes"), event.detail.get("dtypes")
    at = int(event.name.startswith("c10d::") and operation(event.name) in _OUTPUT_COMES_FIRST)
    try:
        shape = shapes[at]  # type: ignore[index]
        size = element_bytes(dtypes[at]) if dtypes else None
        if shape and isinstance(shape[0], list):
            return _count(sum(map(math.prod, shape))), size
        # An empty shape is a scalar tensor, or an argument that is no tensor.
        return (_count(math.prod(shape)) if shape or size else None), size
    except (TypeError, LookupError, AttributeError):
        return None, None


def _times(count: int | None, size: int | None) -> int | None:
    return None if count is None or size is None else _count(count * size)


def _count(value: object) -> int | None:
    text = str(value)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 16 else None


def _text(value: object) -> str | None:
    return None if value is None or value == "" else str(value)
