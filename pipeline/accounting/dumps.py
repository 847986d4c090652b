"""Read saved output of sacct."""

import gzip
import io
import re
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from isal import igzip, isal_zlib

from rankscope._base.decoding import decoded
from rankscope._base.wording import printable
from rankscope._pipeline.accounting.attempts import Collector
from rankscope._pipeline.accounting.header import MOST_LINES_ABOVE, find_layout
from rankscope._pipeline.accounting.json_dump import JsonRows
from rankscope._pipeline.accounting.rows import DumpRows
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.text import MAX_LINE_BYTES, lines_of
from rankscope._pipeline.store.accounting import Accounting
from rankscope.errors import RankscopeError

MAX_LINES = 10_000_000
MAX_BYTES = 4 << 30
MAX_REPEATS = 200_000
"""The limit on lines in blocks that hold each line over `_MOST_COPIES` times on average."""

_File = io.BufferedReader | io.BufferedRandom
_GZIP = b"\x1f\x8b"
_JSON = re.compile(r'\s*(\[\s*)?(\{\s*["}]|\]|\{\s*\Z)')
_MOST_COPIES = 100
_BLOCK_BYTES = 2 * MAX_LINE_BYTES
_SAMPLE_BYTES = _BLOCK_BYTES // 50
_LONG_LINE = f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"


def read_dumps(
    paths: Sequence[Path], columns: Sequence[str] = (), *, discreet: bool = False
) -> Accounting:
    """Read dumps into one accounting. The path `-` is the standard input.

    `columns` are those of dumps that have no header. If `discreet`, messages give a dump's number
    in place of its path, and quote none of its cells.
    """
    collector = Collector(discreet=discreet)
    for number, path in enumerate(paths, 1):
        _add(collector, path, f"dump {number}" if discreet else str(path), columns)
    return collector.finish()


def _add(collector: Collector, path: Path, name: str, columns: Sequence[str]) -> None:
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            assert isinstance(file, io.BufferedReader)
            if _is_json(file):
                collector.add(name, JsonRows(decoded(_blocks(file))))
                return
            with _within_limits(file, columns) as checked:
                collector.add(name, _rows(lines_in(checked), columns))
    except Unreadable as error:
        raise RankscopeError(printable(f"{name}: {error}")) from error
    except (gzip.BadGzipFile, EOFError, isal_zlib.error, UnicodeError) as error:  # type: ignore[misc]
        raise RankscopeError(f"{name}: cut short or corrupt. Copy it again.") from error
    except OSError as error:
        raise RankscopeError(f"{name}: {error.strerror}. Give the output of sacct.") from error


def _is_json(file: io.BufferedReader) -> bool:
    head = file.peek()
    if head.startswith(_GZIP):
        head = isal_zlib.decompressobj(isal_zlib.MAX_WBITS | 16).decompress(head, _SAMPLE_BYTES)
    return bool(_JSON.match("".join(decoded([head]))))


def _rows(lines: Iterator[str], columns: Sequence[str]) -> DumpRows:
    head = list(islice(lines, MOST_LINES_ABOVE))
    layout, above = find_layout(head, columns)
    return DumpRows(chain(head[above:], lines), layout, above)


@contextmanager
def _within_limits(file: io.BufferedReader, columns: Sequence[str]) -> Iterator[_File]:
    """Measure a dump, which is far quicker than parsing it. Yield it, or a copy of a pipe."""
    if file.seekable():
        start = file.tell()
        deque(_measured(_inflated(file), columns), maxlen=0)
        file.seek(start)
        yield file
        return
    with tempfile.TemporaryFile(prefix="rankscope-") as copy:
        for block in _measured(_inflated(file), columns):
            try:
                copy.write(igzip.compress(block))
                copy.flush()
            except OSError as error:
                raise Unreadable(
                    f"cannot be copied: {error.strerror}. Set TMPDIR to another disk"
                ) from error
        copy.seek(0)
        yield copy


def _measured(file: io.BufferedIOBase, columns: Sequence[str]) -> Iterator[bytes]:
    size = lines = repeats = 0
    while block := file.read(_BLOCK_BYTES):
        if not size:  # What is no dump at all is refused here.
            _rows(lines_in(io.BufferedReader(io.BytesIO(block))), columns)
        own = max(int(np.count_nonzero(np.frombuffer(block, np.uint8) == end)) for end in b"\n\r")
        size, lines = size + len(block), lines + own
        # The start of a block nearly always has enough distinct lines to clear all of it.
        parts = (block[:_SAMPLE_BYTES], block)
        repeats += own * all(own > _MOST_COPIES * len(set(part.splitlines())) for part in parts)
        if not own and len(block) == _BLOCK_BYTES:
            raise Unreadable(_LONG_LINE)
        if repeats > MAX_REPEATS:
            raise Unreadable(
                f"repeats a few lines more than the limit of {MAX_REPEATS:,} times. Make it again"
            )
        if size > MAX_BYTES or lines > MAX_LINES:
            raise Unreadable(
                f"longer than the limit of {MAX_LINES:,} lines or {MAX_BYTES >> 30} GiB. "
                "Split it, and give each part with a --sacct of its own"
            )
        yield block


def _inflated(file: _File) -> _File | gzip.GzipFile:
    is_gzip = file.peek(2).startswith(_GZIP)
    return igzip.IGzipFile(fileobj=file) if is_gzip else file  # type: ignore[no-untyped-call]


def _blocks(file: _File) -> Iterator[bytes]:
    return iter(partial(_inflated(file).read, _BLOCK_BYTES), b"")


def lines_in(file: _File) -> Iterator[str]:
    """Yield the lines of a dump. Bytes that are no text stay, because fixed widths count them."""
    return lines_of(_blocks(file), "surrogateescape")
