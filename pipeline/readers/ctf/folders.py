"""Finds the traces of an LTTng session, and has babeltrace2 print them."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from rankscope._base.wording import printable
from rankscope._pipeline.readers.stream import BLOCK_BYTES, Unreadable
from rankscope._pipeline.readers.text import lines_of

MAX_BYTES = 2 << 30

_METADATA = (b"\x57\x1d\xd1\x75", b"\x75\xd1\x1d\x57", b"/* CTF 1.", b"\x1e{")
MAGICS = (*_METADATA[:3], b"\xc1\x1f\xfc\xc1", b"\xc1\xfc\x1f\xc1")
"""The starts of a trace's metadata and of its streams, in both byte orders."""
_LAYOUT = ("kernel", "ust", "archives")
"""A session's folders for each tracer, and for the chunks of one that was rotated."""
_OPTIONS = ("--clock-seconds", "--no-delta", "--color=never", "--stream-intersection")
"""In a snapshot, each core's records start at another time. Only the common stretch is whole."""


def traces_in(folder: Path) -> list[Path]:
    """Return the folder if it is a trace, or its folders of traces if it is a session."""
    if _is_metadata(folder / "metadata"):
        return [folder]
    inside = (folder / name for name in _LAYOUT)
    return [own for own in inside if any(map(_is_metadata, own.glob("**/metadata")))]


def _is_metadata(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(16).startswith(_METADATA)
    return False


def printed(folder: Path) -> Iterator[str]:
    """Yield a line for each event, and then babeltrace2's warnings."""
    traces = [trace.absolute() for trace in traces_in(folder)]
    if sum(file.lstat().st_size for trace in traces for file in trace.rglob("*")) > MAX_BYTES:
        raise Unreadable(
            f"an LTTng trace past the limit of {MAX_BYTES >> 30} GiB; "
            "trace a shorter time, or fewer system calls"
        )
    if (babeltrace := shutil.which("babeltrace2")) is None:
        raise Unreadable(
            "an LTTng trace, which only babeltrace2 can open, and babeltrace2 is not on PATH; "
            "load it, or run `babeltrace2 --clock-seconds FOLDER > trace.txt 2>&1` where it is "
            "and give that file"
        )
    command, pipe = [babeltrace, *_OPTIONS, *map(str, traces)], subprocess.PIPE
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=errors) as run:
            assert run.stdout
            yield from lines_of(iter(partial(run.stdout.read, BLOCK_BYTES), b""))
        errors.seek(0)
        said = errors.read().decode(errors="replace")
    if run.returncode:
        # It lists a chain of causes, of which the last is the first.
        cause = re.split(r"(?m)^(?:CAUSED BY|ERROR:).*$", said)[-1]
        raise Unreadable(
            f"babeltrace2 failed ({' '.join(printable(cause).split())[:300]}); the trace is "
            "damaged, was copied before `lttng destroy`, or needs a newer babeltrace2"
        )
    yield from said.splitlines()
