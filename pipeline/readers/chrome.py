"""Reads a Chrome-format trace. What its events mean is up to the format's own reader."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

from rankscope._base.wording import counted
from rankscope._pipeline.readers.chrome_columns import ColumnBuilder, Interpreter
from rankscope._pipeline.readers.chrome_json import EventArray
from rankscope._pipeline.readers.stream import BLOCK_BYTES, Content, Unreadable
from rankscope._pipeline.store.handover import Batch
from rankscope._pipeline.store.schema import Note


@dataclass(frozen=True)
class Summary:
    """What is known of a trace once its last event has been read."""

    array: EventArray
    builder: ColumnBuilder
    checksum: int
    notes: list[Note]


def looks_like_json(head: bytes) -> bool:
    start = head.lstrip()
    return start[:1] == b"{" or (start[:1] == b"[" and start[1:].lstrip()[:1] in (b"{", b"]", b""))


def read_batches(path: Path, interpret: Interpreter) -> Generator[Batch, None, Summary]:
    content = Content(path, BLOCK_BYTES // 4)  # Small blocks are decoded within the CPU's cache.
    array, builder = EventArray(content), ColumnBuilder(interpret)
    yield from map(builder.convert, array)
    yield builder.finish()
    if not builder.kept:
        raise Unreadable(
            "holds no timed events: it is not a trace, or the profiler recorded nothing"
            if array.is_closed
            else "cut off before its first whole event; the job may have been killed while writing"
        )
    return Summary(array, builder, content.checksum, _notes(content, array, builder))


def _notes(content: Content, array: EventArray, builder: ColumnBuilder) -> list[Note]:
    notes = []
    if content.is_cut or array.ends_inside_event or not (array.is_closed or array.is_bare):
        message = f"the file is cut short: its {counted(builder.kept, 'whole event')} were kept"
        notes.append(Note("cut_short", message))
    elif not array.is_closed:
        notes.append(Note("repaired", "repaired: the list of events was never closed"))
    counts = (
        ("repaired", array.repaired + builder.repaired, "repaired {} of invalid JSON"),
        ("unreadable_events", array.unreadable, "left out {} damaged beyond repair"),
        ("bad_times", builder.bad_times, "left out {} with a zero start or an impossible time"),
        ("unpaired_events", builder.unpaired, "left out {} with only a beginning or an end"),
    )
    return notes + [
        Note(code, message.format(counted(count, "event")), count)
        for code, count, message in counts
        if count
    ]
