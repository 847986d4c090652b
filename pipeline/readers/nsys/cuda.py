"""CUPTI's tables, under the names and details that Kineto gives the same records."""

import heapq
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache

from rankscope._pipeline.readers.kernel_names import is_communication, is_launch
from rankscope._pipeline.readers.nsys.database import ID_BITS, Database, thread_name
from rankscope._pipeline.readers.nsys.rows import Meaning, Row, as_detail
from rankscope._pipeline.readers.ranges import edges_of_nested
from rankscope._pipeline.store.schema import NONE, Kind

KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
COPIES = "CUPTI_ACTIVITY_KIND_MEMCPY"
MEMSETS = "CUPTI_ACTIVITY_KIND_MEMSET"
RUNTIME = "CUPTI_ACTIVITY_KIND_RUNTIME"
SYNCS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"
DEVICE_TABLES = (KERNELS, GRAPHS, COPIES, MEMSETS)

# The numbers of ENUM_CUDA_MEMCPY_OPER, ENUM_CUDA_MEM_KIND and ENUM_CUPTI_SYNC_TYPE, which old
# exports lack. 11 to 13 are migrations of unified memory.
_DIRECTIONS = dict(
    enumerate(
        (
            *("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"),
            *("HtoD", "DtoH", "DtoD"),
        ),
        start=1,
    )
)
_MIGRATIONS = (11, 12, 13)
_MEMORY = dict(
    enumerate(
        ("Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static")
    )
)
_SYNCS = {1: "Event Sync", 2: "Stream Wait Event", 3: "Stream Sync", 4: "Context Sync"}
_NO_ID = 2**32 - 1
_BACKTRACE_CLASS = 67
"""A second row of a runtime call, which only carries its backtrace."""
_API_VERSION = re.compile(r"_v\d{4,5}$")
_CAPTURE = re.compile(r"cu(?:da)?Stream(Begin|End)Capture")
_MOST_EVENTS_REMEMBERED = 1 << 17

_remembered = lru_cache(maxsize=1 << 14)


def rows(database: Database, owner: int) -> Iterator[Row]:
    for source in (_kernels, _graphs, _copies, _memsets, _runtime_calls, _syncs):
        yield from source(database, owner)


def _on_device(kind: Kind, name: str, device: int, stream: int, detail: str | None) -> Meaning:
    return Meaning(kind, name, f"{device}/{stream}", max(device, 0), detail)


def _kernels(database: Database, owner: int) -> Iterator[Row]:
    @_remembered
    def meaning(facts: tuple[int, ...]) -> Meaning:
        device, stream, *names = facts[:5]
        grid, block, (registers, static, dynamic) = facts[5:8], facts[8:11], facts[11:]
        name = next(filter(None, map(database.string, names)), "unnamed kernel")
        detail = as_detail(
            grid=None if NONE in grid else grid,
            block=None if NONE in block else block,
            registers=registers,
            shared_bytes=None if NONE in (static, dynamic) else static + dynamic,
        )
        kind = Kind.COMM_KERNEL if is_communication(name) else Kind.KERNEL
        return _on_device(kind, name, device, stream, detail)

    names = """start end correlationId deviceId streamId demangledName shortName mangledName
        gridX gridY gridZ blockX blockY blockZ
        registersPerThread staticSharedMemory dynamicSharedMemory"""
    for row in database.select(KERNELS, names, owner):
        yield row[0], row[1], row[2], NONE, meaning(row[3:])


def _graphs(database: Database, owner: int) -> Iterator[Row]:
    """Yield graphs as kernels. By default nsys records a graph as one stretch of time."""
    names = "start end correlationId deviceId streamId graphId"
    for start, end, correlation, device, stream, graph in database.select(GRAPHS, names, owner):
        meaning = _on_device(Kind.KERNEL, f"CUDA graph {graph}", device, stream, None)
        yield start, end, correlation, NONE, meaning


def _copies(database: Database, owner: int) -> Iterator[Row]:
    @_remembered
    def meaning(device: int, stream: int, way: int, *ends: int) -> Meaning:
        kinds = ["Managed" if way in _MIGRATIONS else _MEMORY.get(end, "Unknown") for end in ends]
        name = f"Memcpy {_DIRECTIONS.get(way, 'Unknown')} ({' -> '.join(kinds)})"
        return _on_device(Kind.COPY, name, device, stream, None)

    names = "start end correlationId bytes deviceId streamId copyKind srcKind dstKind"
    for row in database.select(COPIES, names, owner):
        yield row[0], row[1], row[2], row[3], meaning(*row[4:])


def _memsets(database: Database, owner: int) -> Iterator[Row]:
    names = "start end correlationId bytes deviceId streamId memKind"
    for row in database.select(MEMSETS, names, owner):
        name = f"Memset ({_MEMORY.get(row[6], 'Unknown')})"
        yield row[0], row[1], row[2], row[3], _on_device(Kind.MEMSET, name, row[4], row[5], None)


def _runtime_calls(database: Database, owner: int) -> Iterator[Row]:
    """Yield the calls of CUDA. A launch that fails or is captured needs no kernel."""

    @_remembered
    def meaning(thread: int, name_id: int, runs: bool) -> Meaning:
        name = _API_VERSION.sub("", database.string(name_id) or "unnamed call")
        kind = Kind.LAUNCH if runs and is_launch(name) else Kind.RUNTIME
        return Meaning(kind, name, thread_name(thread))

    captures = _captures(database, owner)
    names = "start end correlationId globalTid nameId returnValue eventClass"
    calls = database.select(RUNTIME, names, owner, f"eventClass != {_BACKTRACE_CLASS}")
    for start, end, correlation, thread, name_id, error, _ in calls:
        is_captured = bool(captures) and bisect_right(captures, start) % 2 == 1
        yield (
            start,
            end,
            correlation,
            NONE,
            meaning(thread, name_id, error <= 0 and not is_captured),
        )


def _captures(database: Database, owner: int) -> list[int]:
    """Return the times at which capturing into graphs begins and ends, in turn."""
    if owner not in database.shares(RUNTIME):
        return []
    named = database.select("StringIds", "id value", where="value GLOB 'cu*Stream*Capture*'")
    begins = {
        number: found[1] == "Begin" for number, text in named if (found := _CAPTURE.match(text))
    }
    if not begins:
        return []
    where = f"nameId IN ({', '.join(map(str, begins))})"
    calls = database.select(RUNTIME, "start nameId", owner, where, "start")
    return edges_of_nested((start, 1 if begins[name_id] else -1) for start, name_id in calls)


def _syncs(database: Database, owner: int) -> Iterator[Row]:
    """Yield synchronisations, each with the latest record of its event by correlation id."""
    records = database.select(
        "CUPTI_ACTIVITY_KIND_CUDA_EVENT",
        "correlationId eventId streamId globalPid",
        where=f"globalPid >> {ID_BITS} = {owner:d}",
        order="correlationId",
    )
    names = "correlationId eventId streamId start end deviceId syncType"
    waits = database.select(SYNCS, names, owner, order="correlationId")
    latest: dict[int, tuple[int, int]] = {}
    for correlation, event, stream, *rest in heapq.merge(records, waits, key=lambda row: row[0]):
        if len(rest) == 1:
            if len(latest) > _MOST_EVENTS_REMEMBERED:
                latest = dict(list(latest.items())[_MOST_EVENTS_REMEMBERED // 2 :])
            latest.pop(event, None)
            latest[event] = (correlation, stream)
            continue
        start, end, device, sync_type = rest
        event, stream = (NONE if number == _NO_ID else number for number in (event, stream))
        record, other = latest.get(event, (NONE, NONE))
        detail = as_detail(stream=stream, wait_on_stream=other, record=record, event=event)
        name = _SYNCS.get(sync_type, "Unknown Sync")
        yield (
            start,
            end,
            correlation,
            NONE,
            _on_device(Kind.SYNC_RECORD, name, device, stream, detail),
        )
