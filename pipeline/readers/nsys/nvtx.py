"""NVTX ranges: PyTorch's operators, NCCL's and MPI's calls, and the user's own."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

import msgspec

from rankscope._pipeline.readers.nsys import mpi
from rankscope._pipeline.readers.nsys.database import NO_TIME, Database, thread_name
from rankscope._pipeline.readers.nsys.marks import NVTX
from rankscope._pipeline.readers.nsys.rows import Meaning, Row, as_detail
from rankscope._pipeline.readers.ranges import (
    CAPTURE_RANGE,
    SEQUENCED,
    Marks,
    Range,
    kind_and_facts,
    parsed,
)
from rankscope._pipeline.store.schema import NONE, Kind

RANGES = "eventType IN (59, 60, 70, 71)"
"""Push and pop, start and end, and the same from an NVTXT file."""


class _NcclPayload(msgspec.Struct):
    communicator: int | None = msgspec.field(name="NCCL communicator ID", default=None)
    bytes: int | None = msgspec.field(name="Message size [bytes]", default=None)
    peer: int | None = msgspec.field(name="Peer rank", default=None)
    size: int | None = msgspec.field(name="No. of ranks", default=None)
    rank: int | None = msgspec.field(name="Rank", default=None)


def rows(
    database: Database, owner: int, marks: Marks, unconverted_ns: int, counts: Counter[str]
) -> Iterator[Row]:
    has_mpi_tables = any(owner in database.shares(table) for table in mpi.TABLES)
    traces_mpi = has_mpi_tables or "MPI" in marks.domains.values()
    communicators: dict[int | None, _NcclPayload] = {}

    @lru_cache(maxsize=1 << 15)
    def meaning(found: Range, thread: int, domain: int) -> Meaning:
        kind, facts = kind_and_facts(found, marks.domains.get(domain), marks)
        if kind == Kind.COMM_SPAN and traces_mpi and found.name.startswith("mpi:"):
            kind = Kind.COMM_CALL  # The MPI call inside it is the collective.
        return Meaning(kind, found.name, thread_name(thread), NONE, as_detail(**facts))

    names = "start end text textId globalTid domainId jsonText jsonTextId eventType"
    for row in database.select(NVTX, names, owner, RANGES):
        start, end, text, text_id, thread, domain, payload, payload_id, _ = row
        text = text or database.string(text_id) or "unnamed range"
        if end == NO_TIME or start >= unconverted_ns:
            counts["unclosed"] += text != CAPTURE_RANGE
            continue
        if text == CAPTURE_RANGE:
            continue
        named, sequence = parsed(text)
        found = meaning(named, thread, domain)
        if found.kind == Kind.COMM_CALL and not named.is_torch:
            if text.startswith("MPI_") and not has_mpi_tables:
                yield from mpi.span_of_range(start, end, found)
            elif text.startswith("nccl") and (payload := payload or database.string(payload_id)):
                found = found._replace(detail=_nccl_detail(text, payload, communicators))
        elif found.kind == Kind.STEP and marks.cut_short(start, end):
            continue
        yield start, end, sequence if found.kind in SEQUENCED else NONE, NONE, found


def window_start_ns(database: Database, owner: int) -> int:
    """Return when the first profiled step starts, if capture ran nsys.

    Capture starts nsys a step early. That step holds the ranks' waits for their nsys.
    """
    where = f"{RANGES} AND (text = '{CAPTURE_RANGE}' OR text GLOB 'ProfilerStep#*')"
    found = list(database.select(NVTX, "start text eventType", owner, where))
    steps_ns = [start for start, text, _ in found if text != CAPTURE_RANGE]
    return min(steps_ns) if 0 < len(steps_ns) < len(found) else NO_TIME


def _nccl_detail(name: str, text: str, known: dict[int | None, _NcclPayload]) -> str | None:
    """Return an NCCL call's detail. `known` keeps sizes, which only a group's creation gives."""
    try:
        payload = msgspec.json.decode(text, type=_NcclPayload, strict=False)
    except (msgspec.DecodeError, RecursionError):
        return None
    if payload.size and payload.communicator is not None and name.startswith("ncclCommInit"):
        known[payload.communicator] = payload
    made, size = known.get(payload.communicator, _NcclPayload()), payload.bytes
    if name in ("ncclReduceScatter", "ncclAlltoAll", "ncclScatter"):
        # NCCL gives the piece for one rank.
        size = size * made.size if size is not None and made.size else None
    return as_detail(
        bytes=size,
        group=None if payload.communicator is None else f"nccl {payload.communicator:x}",
        group_size=made.size,
        group_rank=made.rank,
        peer=payload.peer,
    )
