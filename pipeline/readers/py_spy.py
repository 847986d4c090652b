"""The stacks of one process, as `py-spy dump --json` gives them."""

from collections.abc import Sequence

import msgspec

from rankscope._pipeline.capture import waits
from rankscope._pipeline.store.stalls.frames import stack_of
from rankscope._pipeline.store.stalls.states import RankState


class _Frame(msgspec.Struct, frozen=True):
    filename: str
    line: int
    name: str


class Thread(msgspec.Struct, frozen=True):
    pid: int
    frames: list[_Frame]
    thread_id: int = 0
    os_thread_id: int | None = None
    owns_gil: bool = False

    @property
    def lines(self) -> list[waits.Line]:
        return [(f.filename, f.line, f.name.rpartition(".")[2]) for f in self.frames]


def threads_in(text: bytes) -> list[Thread]:
    """Return the threads, or none if py-spy failed."""
    try:
        return msgspec.json.decode(text, type=list[Thread])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return []


def training_lines(threads: Sequence[Thread], holder_first: bool) -> list[waits.Line]:
    """Return the stack of the main thread, or with `holder_first` of the one that has the GIL."""
    # Without a pause py-spy may not learn the system's ids, but it lists the main thread last.
    ordered = sorted(
        threads, key=lambda one: (holder_first and one.owns_gil, one.os_thread_id == one.pid)
    )
    *others, own = [thread.lines for thread in ordered] or [[]]
    return waits.of_training(own, others)


def state_of(rank: int, host: str, threads: Sequence[Thread], holds_gil: bool) -> RankState:
    lines = training_lines(threads, holds_gil)
    return RankState(
        rank=rank,
        host=host,
        stack=stack_of(lines),
        waits=waits.is_waiting(lines),
        sign="gil" if holds_gil else None,
    )
