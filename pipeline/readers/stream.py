"""A file's content in blocks of UTF-8, however it was compressed, encoded or cut off."""

import codecs
from collections import deque
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

BLOCK_BYTES = 1 << 20
HEAD_BYTES = 1 << 16

MAX_BYTES = 256 << 30
MAX_EXPANSION = 200
"""Real traces expand 10 to 40 times. This is checked once `_EXPANSION_GRACE` is passed."""
_EXPANSION_GRACE = 256 << 20

_GZIP = b"\x1f\x8b"
_GZIP_WINDOW_BITS = 31


class Unreadable(Exception):
    """The file holds nothing usable. The message gives the cause, without the file's name."""


class Content:
    """Iterate it once. Afterwards `is_cut` says that gzip data broke off."""

    def __init__(self, path: Path, block_bytes: int = BLOCK_BYTES) -> None:
        self._path, self._block_bytes = path, block_bytes
        self.is_cut = False
        self.checksum = 0

    def __iter__(self) -> Iterator[bytes]:
        try:
            with self._path.open("rb") as file:
                _check_size(self._path.stat().st_size)
                compressed = file.read(2) == _GZIP
                file.seek(0)
                plain = iter(lambda: file.read(self._block_bytes), b"")
                for block in _as_utf8(self._inflate(file) if compressed else plain):
                    self.checksum = isal_zlib.crc32(block, self.checksum)
                    yield block
        except OSError as error:
            raise Unreadable(f"cannot be read: {error.strerror}") from error

    def _inflate(self, file: BinaryIO, is_measured: bool = False) -> Iterator[bytes]:
        """Keeps all that precedes a cut. Corrupt data is refused: any of it may be wrong."""
        inflater, pending, total = isal_zlib.decompressobj(_GZIP_WINDOW_BITS), b"", 0
        while True:
            pending = pending or file.read(self._block_bytes // 16)
            try:
                block = inflater.decompress(pending, self._block_bytes)
            except isal_zlib.error:  # type: ignore[misc]
                raise Unreadable("the gzip data is corrupt; copy the file again") from None
            total += len(block)
            used = file.tell() - len(
                inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            )
            _check_size(total, used)
            if not is_measured and total >= max(BLOCK_BYTES, MAX_EXPANSION * used):
                # Parsing as far as the limit could take minutes, and inflating takes a moment.
                is_measured = True
                with self._path.open("rb") as again:
                    deque(Content(self._path)._inflate(again, is_measured), maxlen=0)
            if block:
                yield block
            if inflater.eof:
                pending = inflater.unused_data + file.read(2)
                if not pending.startswith(_GZIP):
                    return
                inflater = isal_zlib.decompressobj(_GZIP_WINDOW_BITS)
            elif not pending and not block:
                self.is_cut = True
                return
            else:
                pending = inflater.unconsumed_tail


def head_of(path: Path) -> bytes:
    """Enough of the start of a file to recognise its format."""
    content, head = Content(path, HEAD_BYTES), b""
    for block in content:
        head += block
        if len(head) >= HEAD_BYTES:
            break
    if content.is_cut and not head:
        raise Unreadable("the gzip data is cut off at its very start")
    return head


def _check_size(size: int, compressed_size: int | None = None) -> None:
    if size > MAX_BYTES:
        raise Unreadable(f"larger than the limit of {MAX_BYTES >> 30} GiB; profile fewer steps")
    if compressed_size and size > max(_EXPANSION_GRACE, MAX_EXPANSION * compressed_size):
        raise Unreadable(
            f"expands beyond the limit of {MAX_EXPANSION} times its size; "
            "if it is a real trace, decompress it first"
        )


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(blocks, b"")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoder = codecs.getincrementaldecoder("utf-16")(errors="replace")
        return (decoder.decode(block).encode() for block in chain([first], blocks))
    return chain([first.removeprefix(codecs.BOM_UTF8)], blocks)
