"""Reads an export, one rank after another."""

import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from rankscope._base.wording import counted
from rankscope._pipeline.readers.nsys import cuda, mpi, nvtx, system
from rankscope._pipeline.readers.nsys.communicators import Communicators
from rankscope._pipeline.readers.nsys.database import ID_BITS, Database, pid_of
from rankscope._pipeline.readers.nsys.files import REPORT, SQLITE, database_of
from rankscope._pipeline.readers.nsys.marks import marks_by_owner
from rankscope._pipeline.readers.nsys.processes import TABLES, Process, find_ranks
from rankscope._pipeline.readers.nsys.rows import Batches, Row
from rankscope._pipeline.readers.nsys.session import Session, devices_of, losses, session_of
from rankscope._pipeline.readers.ranges import Marks
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.handover import Batch, Header, Hotspots
from rankscope._pipeline.store.schema import DEVICE_WORK, NONE, Kind, Note

_CORRELATION_BITS = 40
_NO_EVENTS = (
    "an export of Nsight Systems without events: no CUDA work, NVTX range, MPI call, "
    "system call or CPU sample was recorded; check nsys's --trace and its capture range"
)


def recognises(head: bytes) -> bool:
    return head.startswith((SQLITE, REPORT))


def read(path: Path) -> Iterator[Batch | Hotspots | Header]:
    with database_of(path) as database:
        _check_origin(database)
        shares = [share for table in TABLES for share in database.shares(table).values()]
        if not shares:
            raise Unreadable(_NO_EVENTS)
        first_ns = min((share.first_ns for share in shares if share.first_ns), default=0)
        session, marks = session_of(database, first_ns), marks_by_owner(database)
        processes, notes = find_ranks(database, session, marks, path)
        notes += losses(database)
        found = False
        for process in processes:
            own = marks.get(process.owner, Marks())
            for item in _read_rank(database, session, process, own, Batches(first_ns), notes):
                found |= len(item.columns["kind"]) > 0 if isinstance(item, Batch) else False
                found |= isinstance(item, Hotspots)
                yield item
            notes = []
        if not found:
            raise Unreadable(_NO_EVENTS)


def _check_origin(database: Database) -> None:
    if "StringTable" in database.tables and cuda.RUNTIME in database.tables:
        raise Unreadable("a database of nvprof, which is not read; record with Nsight Systems")
    if "StringIds" not in database.tables and database.tables.isdisjoint(TABLES):
        raise Unreadable(
            "an SQLite database, but no export of Nsight Systems: it has none of its tables"
        )


def _read_rank(
    database: Database,
    session: Session,
    process: Process,
    marks: Marks,
    batches: Batches,
    notes: list[Note],
) -> Iterator[Batch | Hotspots | Header]:
    owner, counts = process.owner, Counter[str]()
    mpi_ranks = database.select("MPI_RANKS", "globalTid rank")
    mpi_rank = next((rank for thread, rank in mpi_ranks if thread >> ID_BITS == owner), None)
    communicators = Communicators(database, mpi_rank, session.shift_ns)
    since_ns = nvtx.window_start_ns(database, owner)
    rows = chain(
        cuda.rows(database, owner),
        _work_of_helpers(database, process),
        nvtx.rows(database, owner, marks, session.unconverted_ns, counts),
        mpi.rows(database, owner, communicators, counts),
        system.os_calls(database, owner),
    )
    yield from batches.of(row for row in rows if row[0] >= since_ns)
    if hotspots := system.hotspots(database, owner, since_ns, notes):
        yield hotspots
    identity = (session.start_ns, session.host, owner)
    yield Header(
        format="nsys",
        is_trace=bool(batches.kinds) or not hotspots,
        rank=process.rank,
        world_size=marks.world_size or communicators.world_size or process.world_size,
        host=session.host,
        pid=str(pid_of(owner)),
        base_ns=session.base_ns,
        # A report and all its exports are one recording.
        checksum=zlib.crc32(ascii(identity).encode()) if session.start_ns else None,
        groups=marks.groups,
        devices=devices_of(database, owner),
        notes=[*notes, *_notes(database, process, batches, counts)],
    )


def _work_of_helpers(database: Database, process: Process) -> Iterator[Row]:
    """Yield the helpers' rows with new correlation ids, since each process counts from 1."""
    for number, helper in enumerate(process.helpers, start=1):
        for start, end, correlation, size, meaning in cuda.rows(database, helper):
            is_linked = 0 <= correlation < 1 << _CORRELATION_BITS
            moved = correlation + (number << _CORRELATION_BITS) if is_linked else NONE
            yield start, end, moved, size, meaning


def _notes(
    database: Database, process: Process, batches: Batches, counts: Counter[str]
) -> Iterator[Note]:
    if count := batches.bad_times:
        yield Note("bad_times", f"left out {counted(count, 'event')} with impossible times", count)
    if count := counts["unclosed"]:
        message = f"left out {counted(count, 'range')} still open when the recording ended"
        yield Note("unclosed_ranges", message, count, level="info")
    if count := counts["maybe_in_place"]:
        message = (
            f"the bytes and bandwidth of {counted(count, 'MPI collective')} are unknown, because "
            "nsys does not say whether they used MPI_IN_PLACE"
        )
        yield Note("unknown_bytes", message, count, level="info")
    if graphs := database.shares(cuda.GRAPHS).get(process.owner):
        message = (
            f"{counted(graphs.rows, 'run')} of CUDA graphs recorded without their kernels: gaps "
            "and communication inside them count as compute; use nsys's --cuda-graph-trace=node"
        )
        yield Note("whole_graphs", message, graphs.rows)
    if count := len(process.helpers):
        helpers = counted(count, "helper process", "helper processes")
        yield Note("helper_work", f"includes the GPU work of {helpers}", count, level="info")
    if batches.kinds and batches.kinds.isdisjoint((Kind.OPERATOR, *DEVICE_WORK)):
        message = (
            "neither GPU work nor PyTorch's operators were recorded, "
            "so computing cannot be told from other time on the host"
        )
        yield Note("no_operators", message, level="info")
