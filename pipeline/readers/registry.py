"""The formats that rankscope reads."""

from collections.abc import Iterator
from pathlib import Path

from rankscope.pipeline.readers import horovod_timeline, kineto, rank_record
from rankscope.pipeline.readers.stream import Unreadable, head_of
from rankscope.pipeline.store.schema import Batch, Header, Hotspots

READERS = (rank_record, horovod_timeline, kineto)
"""Modules with `recognises(head)` and `read(path)`. The first that recognises a file reads it."""

_OTHER_CONTENT = {
    (b"PK\x03\x04",): "a zip archive or a PyTorch checkpoint; unpack an archive first",
    (
        b"BZh",
        b"\xfd7zXZ",
        b"\x28\xb5\x2f\xfd",
    ): "compressed, but not with gzip; decompress it first",
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the file with `git lfs pull`",
    (b"\x89HDF",): "an HDF5 file, which is read only if it is a store and is named as a source",
}


def read(path: Path) -> Iterator[Batch | Hotspots | Header]:
    """Raises `Unreadable`, at once or while yielding, if the file holds nothing usable."""
    head = head_of(path)
    for reader in READERS:
        if reader.recognises(head):
            content: Iterator[Batch | Hotspots | Header] = reader.read(path)
            return content
    if not head.strip(b" \t\r\n\0"):
        raise Unreadable("the file is empty; the job may have been killed before it was written")
    if head[257:262] == b"ustar":
        raise Unreadable("a tar archive; unpack it first")
    known = (what for starts, what in _OTHER_CONTENT.items() if head.startswith(starts))
    raise Unreadable(next(known, "not a trace in a format that rankscope reads"))
