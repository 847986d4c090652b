"""Read the pstats files of Python's cProfile and profile modules."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from rankscope._base.wording import counted
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.tally import Tally
from rankscope._pipeline.readers.text import cut_short
from rankscope._pipeline.readers.unmarshal import Damaged, Pairs, Unmarshaller
from rankscope._pipeline.store.handover import Header, Hotspots
from rankscope._pipeline.store.schema import NONE

MAX_BYTES = 32 << 20

_START = re.compile(rb"[{\xfb](?:[)\xa9]\x03|[(\xa8]\x03\0\0\0|0\Z)")
"""A dictionary that is empty, or whose first key is a tuple of three."""
_PYTHON_2_START = re.compile(rb"{\(\x03\0\0\0[st]")
"""Only Python 2 writes a file's name as a string of bytes."""
_BUILT_IN = ("~", "")
_MOST_CALLS = 2**53
_LEAST_BYTES_OF_AN_ARC = 10


def recognises(head: bytes) -> bool:
    return _START.match(head) is not None


def read(path: Path) -> Iterator[Hotspots | Header]:
    content, data = Content(path), bytearray()
    for block in content:
        data += block
        if len(data) > MAX_BYTES:
            raise Unreadable(f"a pstats file larger than the limit of {MAX_BYTES >> 20} MiB")
    if _PYTHON_2_START.match(data):
        raise Unreadable("a pstats file of Python 2, which is not read. Profile with Python 3")
    tally, whole, arcs, is_damaged = Tally(), 0, 0, False
    try:
        for key, entry in Unmarshaller(bytes(data)).pairs():
            arcs += _add(tally, key, entry)
            whole += 1
            # References can repeat one long list of callers for every function.
            if arcs * _LEAST_BYTES_OF_AN_ARC > len(data):
                raise Damaged
    except Damaged:
        is_damaged = True
    if not whole:
        raise Unreadable(
            "a pstats file that is cut off or damaged before its first function"
            if is_damaged
            else "a pstats file without any function: the profiler was never enabled"
        )
    yield tally.finish("s", unlisted=None if is_damaged else 0)
    notes = [cut_short(f"kept {counted(whole, 'function')}")] if is_damaged else []
    yield Header(format="cprofile", is_trace=False, checksum=content.checksum, notes=notes)


def _add(tally: Tally, key: object, entry: object) -> int:
    """Add a function and its callers to the tally, and return the number of callers."""
    match entry:
        case (_, calls, own, inclusive, Pairs() as callers):
            costs = _seconds(own), _seconds(inclusive), _count(calls)
        case _:
            raise Damaged
    arcs = [(_identity(caller), _arc(counts)) for caller, counts in callers]
    function = tally.function(*_identity(key))
    tally.add(function, *costs)
    for caller, arc in arcs:
        tally.add_arc(tally.function(*caller), function, *arc)
    return len(arcs)


def _arc(counts: object) -> tuple[int, float]:
    match counts:
        # All calls come first here, but second in a function's own entry.
        case (calls, _, _, inclusive):
            return _count(calls), _seconds(inclusive)
        case _:  # The profile module only counts.
            return _count(counts), math.nan


def _identity(key: object) -> tuple[str, None, str | None, int]:
    match key:
        case (str(file), int(line), str(name)) if abs(line) < 2**31:
            return (name, None, None, NONE) if file in _BUILT_IN else (name, None, file, line)
        case _:
            raise Damaged


def _count(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value <= _MOST_CALLS:
        raise Damaged
    return value


def _seconds(value: object) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise Damaged
    return value
