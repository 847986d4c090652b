"""NVTX ranges: PyTorch's operators, NCCL's and MPI's calls, and the user's own."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from rankscope._pipeline.readers.chrome_columns import EventSite
from rankscope._pipeline.readers.kineto_kinds import interpret
from rankscope._pipeline.readers.nsys import mpi
from rankscope._pipeline.readers.nsys.database import NO_TIME, Database, thread_name
from rankscope._pipeline.readers.nsys.marks import NVTX, Marks
from rankscope._pipeline.readers.nsys.rows import Meaning, Row, as_detail
from rankscope._pipeline.store.schema import NONE, Kind

RANGES = "eventType IN (59, 60, 70, 71)"
"""Push and pop, start and end, and the same from an NVTXT file."""

_CAPTURE_RANGE = "rankscope"
# As torch.autograd.profiler.emit_nvtx writes it, after the name. Each piece may be absent.
_SUFFIX = re.compile(
    r", (?=(?:stashed )?seq ?=|op_id = |sizes = )"
    r"(?:(?:stashed )?seq ?= ?(-?[0-9]{1,15})(?:, )?)?(?:op_id = [0-9]+(?:, )?)?"
    r"(?:sizes = (\[[][0-9, -]*\]))?"
)
_NCCL_CALL = re.compile(r"nccl[A-Z]\w+")
_MPI_CALL = re.compile(r"MPI_[A-Z][a-z_]+")
_INPUT = re.compile(
    r"(.*\.)?\w*DataLoaderIter\.__next__"
    r"|data[ _-]?load(er|ing)?|(load|get|fetch|next)[ _-](data|batch)",
    re.IGNORECASE,
)
_SEQUENCED = (Kind.OPERATOR, Kind.WRAPPER, Kind.BACKWARD)
_SIZED = (Kind.OPERATOR, Kind.COMM_CALL, Kind.COMM_SPAN)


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
    def meaning(
        name: str, thread: int, domain: int, is_torch: bool, has_seq: bool, sizes: str | None
    ) -> Meaning:
        kind = _kind(name, marks.domains.get(domain), is_torch, has_seq)
        if kind == Kind.COMM_SPAN and traces_mpi and name.startswith("mpi:"):
            kind = Kind.COMM_CALL  # The MPI call inside it is the collective.
        shapes = _shapes(sizes) if kind in _SIZED else None
        detail = as_detail(shapes=shapes, **marks.facts_of(name, shapes))
        return Meaning(kind, name, thread_name(thread), NONE, detail)

    names = "start end text textId globalTid domainId jsonText jsonTextId eventType"
    for row in database.select(NVTX, names, owner, RANGES):
        start, end, text, text_id, thread, domain, payload, payload_id, _ = row
        text = text or database.string(text_id) or "unnamed range"
        if end == NO_TIME or start >= unconverted_ns:
            counts["unclosed"] += text != _CAPTURE_RANGE
            continue
        sequence = NONE
        if suffix := _SUFFIX.search(text):
            sequence = max(NONE, int(suffix[1] or NONE))
            found = meaning(text[: suffix.start()], thread, domain, True, sequence >= 0, suffix[2])
        elif text == _CAPTURE_RANGE:
            continue
        else:
            found = meaning(text, thread, domain, text.startswith("aten::"), False, None)
        if found.kind == Kind.COMM_CALL and not suffix:
            if text.startswith("MPI_") and not has_mpi_tables:
                yield from mpi.span_of_range(start, end, found)
            elif text.startswith("nccl") and (payload := payload or database.string(payload_id)):
                found = found._replace(detail=_nccl_detail(text, payload, communicators))
        elif found.kind == Kind.STEP and any(start <= at <= end for at in marks.unfinished_ns):
            continue
        yield start, end, sequence if found.kind in _SEQUENCED else NONE, NONE, found


def window_start_ns(database: Database, owner: int) -> int:
    """Return when the first profiled step starts, if capture ran nsys.

    Capture starts nsys a step early. That step holds the ranks' waits for their nsys.
    """
    where = f"{RANGES} AND (text = '{_CAPTURE_RANGE}' OR text GLOB 'ProfilerStep#*')"
    found = list(database.select(NVTX, "start text eventType", owner, where))
    steps_ns = [start for start, text, _ in found if text != _CAPTURE_RANGE]
    return min(steps_ns) if 0 < len(steps_ns) < len(found) else NO_TIME


def _kind(name: str, domain: str | None, is_torch: bool, has_seq: bool) -> Kind:
    if not is_torch:
        if _NCCL_CALL.fullmatch(name) and domain in ("NCCL", None):
            return Kind.COMM_CALL
        if _MPI_CALL.fullmatch(name) and domain == "MPI":
            return Kind.COMM_CALL
        # These two are from `nsys profile --pytorch=functions-trace`.
        if domain == "PyTorch" and name.endswith(".step"):
            return Kind.OPTIMIZER
        if domain == "PyTorch" and name.rpartition(".")[2] == "backward":
            return Kind.BACKWARD
    meaning = interpret(
        EventSite("cpu_op" if is_torch else "user_annotation", name, 0, 0, "", False)
    )
    kind = meaning.kind if meaning else Kind.ANNOTATION
    # `record_function` writes the same suffix as an operator, but never a sequence number.
    if kind == Kind.WRAPPER and not has_seq and "autograd::" not in name:
        kind = Kind.ANNOTATION
    return Kind.INPUT if kind == Kind.ANNOTATION and _INPUT.fullmatch(name) else kind


def _shapes(sizes: str | None) -> Any:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(sizes) if sizes else None
    return None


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
