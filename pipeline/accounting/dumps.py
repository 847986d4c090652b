"""Saved output of sacct."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from rankscope._base.wording import printable
from rankscope._pipeline.accounting import layouts
from rankscope._pipeline.accounting.attempts import Accounting, Collector
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.text import MAX_LINE_BYTES
from rankscope.errors import RankscopeError


def read_dumps(paths: Sequence[Path], columns: Sequence[str] = ()) -> Accounting:
    """`-` is the standard input. `columns` are those of dumps that have no header."""
    collector = Collector()
    for path in paths:
        try:
            with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
                assert isinstance(file, io.BufferedReader)
                collector.add(str(path), layouts.blocks(lines_in(file), columns))
        except Unreadable as error:
            raise RankscopeError(printable(f"{path}: {error}")) from error
        except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeError) as error:
            raise RankscopeError(f"{path}: cut short or corrupt. Copy it again.") from error
        except OSError as error:
            raise RankscopeError(f"{path}: {error.strerror}. Give the output of sacct.") from error
    return collector.finish()


def lines_in(file: io.BufferedReader) -> Iterator[str]:
    """Bytes that are no UTF-8 are kept as surrogates, because fixed widths count them."""
    plain = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    is_wide = plain.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = io.TextIOWrapper(plain, "utf-16" if is_wide else "utf-8-sig", "surrogateescape")
    while line := text.readline(MAX_LINE_BYTES):
        if len(line) == MAX_LINE_BYTES:
            raise Unreadable(f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
        yield line.removesuffix("\n")
