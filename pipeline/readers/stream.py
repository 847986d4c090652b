"""Read a file in blocks of UTF-8, however it was compressed, encoded or cut off."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

from rankscope._base.decoding import decoded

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

    code = "skipped"
    """Of its note. The report shows one note of each code."""


class Content:
    """The blocks of a file, to be iterated once. Bytes that are no text pass unchanged.

    Afterwards `is_cut` says whether gzip data, or text in UTF-16, broke off.
    """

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
                blocks = self._inflate(file) if compressed else plain
                for text in decoded(blocks, "surrogateescape"):
                    block = text.encode(errors="surrogateescape")
                    self.checksum = isal_zlib.crc32(block, self.checksum)
                    yield block
        except UnicodeDecodeError:
            self.is_cut = True
        except OSError as error:
            raise Unreadable(f"cannot be read: {error.strerror}") from error

    def _inflate(self, file: BinaryIO, is_measured: bool = False) -> Iterator[bytes]:
        """Inflate gzip data up to any cut. Corrupt data is refused, as any of it may be wrong."""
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
    """Return enough of the start of a file to recognise its format."""
    content, head = Content(path, HEAD_BYTES), b""
    for block in content:
        head += block
        if len(head) >= HEAD_BYTES:
            break
    if content.is_cut and not head:
        raise Unreadable("the file is cut off at its very start")
    return head


def _check_size(size: int, compressed_size: int | None = None) -> None:
    if size > MAX_BYTES:
        raise Unreadable(f"larger than the limit of {MAX_BYTES >> 30} GiB; profile fewer steps")
    if compressed_size and size > max(_EXPANSION_GRACE, MAX_EXPANSION * compressed_size):
        raise Unreadable(
            f"expands beyond the limit of {MAX_EXPANSION} times its size; "
            "if it is a real trace, decompress it first"
        )
