"""Split a text file into lines."""

import re
from collections.abc import Iterable, Iterator
from io import IncrementalNewlineDecoder

from rankscope._base.decoding import decoded
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.store.schema import Note

MAX_LINE_BYTES = 1 << 20
MAX_REPORT_LINES = 2_000_000
MAX_REPORT_BYTES = 256 << 20

_TASK_LABEL = re.compile(r" *(\d+): ")


def lines_of(blocks: Iterable[bytes], errors: str = "replace") -> Iterator[str]:
    """Yield the lines of a text in bounded memory, without their line ends of whichever kind."""
    newlines, rest = IncrementalNewlineDecoder(None, translate=True), ""
    for text in decoded(blocks, errors):
        *lines, rest = (rest + newlines.decode(text)).split("\n")
        if max(map(len, [*lines, rest])) > MAX_LINE_BYTES:
            raise Unreadable(f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
        yield from lines
    if rest:
        yield rest


def lines_by_task(content: Content) -> dict[int | None, list[str]]:
    """Return each task's lines. `srun --label` mixes them, with the task's number before each."""
    tasks: dict[int | None, list[str]] = {}
    size = 0
    for count, line in enumerate(lines_of(content)):
        if count == MAX_REPORT_LINES or (size := size + len(line)) > MAX_REPORT_BYTES:
            raise Unreadable(
                f"longer than the limit of {MAX_REPORT_LINES:,} lines or "
                f"{MAX_REPORT_BYTES >> 20} MiB; save the report in a file of its own"
            )
        label = _TASK_LABEL.match(line, 0, 10)
        tasks.setdefault(label and int(label[1]), []).append(line[label.end() if label else 0 :])
    return tasks


def cut_short(what_is_kept: str) -> Note:
    return Note("cut_short", f"the file is cut short or damaged: {what_is_kept}")
