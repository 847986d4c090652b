"""The lines of a text report."""

import re
from collections.abc import Iterator

from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.store.schema import Note

MAX_LINE_BYTES = 1 << 20
MAX_REPORT_LINES = 2_000_000
MAX_REPORT_BYTES = 256 << 20

_TASK_LABEL = re.compile(r" *(\d+): ")


def lines_of(content: Content) -> Iterator[str]:
    """With any kind of line end, in bounded memory."""
    rest = b""
    for block in content:
        data = rest + block
        # A final carriage return may be half of a line end.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        rest = data[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise Unreadable(f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
        yield from (line.decode(errors="replace") for line in data[:end].splitlines())
    yield from (line.decode(errors="replace") for line in rest.splitlines())


def lines_by_task(content: Content) -> dict[int | None, list[str]]:
    """`srun --label` mixes the output of its tasks, with the task's number before each line."""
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
