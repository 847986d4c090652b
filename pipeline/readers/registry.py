"""The formats that rankscope reads."""

from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import ModuleType

from rankscope._base.outputs import EXPORT_START
from rankscope._pipeline.readers import ctf, gprof, litert, nccl_tests, unread, vtune
from rankscope._pipeline.readers.stream import HEAD_BYTES, Content, Unreadable, head_of
from rankscope._pipeline.store.handover import Batch, Header, Hotspots, Joined

_NAMES = (
    "rank_record",
    "flight_recorder",
    "rocprof",
    "nsys",
    "horovod_timeline",
    "cprofile",
    "kineto",
    "ctf",
    "callgrind",
    "litert",
    "perf",
    "nccl_tests",
    "gprof",
    "vtune",
    "timings",
    "folded",
)
READERS = [import_module(f"{__package__}.{name}") for name in _NAMES]
"""Modules with `recognises(head)` and `read(path)`. The first that recognises a file reads it."""


_ALSO_IN_LOGS = (litert, nccl_tests, gprof, vtune)
_SEARCHED_BLOCKS = 64
_LONGEST_SIGN = 1024

_OTHER_CONTENT = {
    (b"PK\x03\x04",): (
        "a zip archive, a workbook or a PyTorch checkpoint; "
        "unpack an archive first, and save a workbook as CSV"
    ),
    (b"gmon",): (
        "gprof's raw samples, which name no function; "
        "run `gprof -b PROGRAM gmon.out > gprof.txt` and give that report"
    ),
    (
        b"BZh",
        b"\xfd7zXZ",
        b"\x28\xb5\x2f\xfd",
    ): "compressed, but not with gzip; decompress it first",
    ctf.MAGICS: "one file of an LTTng trace; give the trace's whole folder",
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the file with `git lfs pull`",
    (b"\x89HDF",): "an HDF5 file, which is read only if it is a store and is named as a source",
}
_PRINTOUTS = {
    b"ncalls  tottime  percall  cumtime": (
        "the table that cProfile prints, which is rounded and has no callers; "
        "save the profile with `python -m cProfile -o FILE`"
    ),
    b"Profile data file '": "the text of callgrind_annotate; give the callgrind.out file itself",
}


def read(path: Path) -> Iterator[Batch | Hotspots | Header | Joined]:
    """Read a file of any format, or raise `Unreadable`, at once or while yielding."""
    if path.is_dir():
        return ctf.read(path)
    head = head_of(path)
    if head.startswith(EXPORT_START):
        raise Unreadable("made by `rankscope export`, for Perfetto; give the traces themselves")
    unread.refuse_if_known(path, head)
    if reader := reader_for(head) or _reader_for_log(path, head):
        content: Iterator[Batch | Hotspots | Header | Joined] = reader.read(path)
        return content
    if not head.strip(b" \t\r\n\0"):
        raise Unreadable("the file is empty; the job may have been killed before it was written")
    if path.suffix == ".qdstrm":
        raise Unreadable(
            "the raw stream of Nsight Systems, which was never made into a report; "
            "run `QdstrmImporter -i FILE` from the same version of Nsight Systems"
        )
    if head[257:262] == b"ustar":
        raise Unreadable("a tar archive; unpack it first")
    known = [what for starts, what in _OTHER_CONTENT.items() if head.startswith(starts)]
    known += [what for sign, what in _PRINTOUTS.items() if sign in head]
    raise Unreadable(known[0] if known else "not a trace in a format that rankscope reads")


def is_export(path: Path) -> bool:
    try:
        return path.is_file() and head_of(path).startswith(EXPORT_START)
    except Unreadable:
        return False


def reader_for(head: bytes) -> ModuleType | None:
    return next((reader for reader in READERS if reader.recognises(head)), None)


def _reader_for_log(path: Path, head: bytes) -> ModuleType | None:
    """Find the reader of a report that follows a program's own output."""
    if b"\0" in head or len(head) < HEAD_BYTES:
        return None
    before = b""
    for block in islice(Content(path), _SEARCHED_BLOCKS):
        for reader in _ALSO_IN_LOGS:
            if reader.recognises(before + block):
                return reader
        before = block[-_LONGEST_SIGN:]
    return None
