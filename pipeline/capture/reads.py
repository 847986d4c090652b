"""What a DataLoader's first fetches read, and how long they are blocked. Workers add theirs up."""

from __future__ import annotations

import _thread
import builtins
import io
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .pauses import queued_ns

_SUMS = ("fetches", "fetch_ns", "blocked_ns", "bytes", "opens", "files")
_SLOTS = 65
"""One for each worker, and one for the training's own thread."""
_MOST_FETCHES, _MOST_OPENS = 64, 100_000


class _CountedOpen:
    """Stands in for `open`. Unlike a function, it is not bound if a class keeps it."""

    def __init__(self, original: Any) -> None:
        self.original, self.count, self._thread = original, 0, _thread.get_ident()
        self.names: set[int] = set()

    def __call__(self, file: Any, *args: Any, **kwargs: Any) -> Any:
        if _thread.get_ident() == self._thread and self.count < _MOST_OPENS:
            self.count += 1
            if isinstance(file, (str, bytes, os.PathLike)):
                self.names.add(hash(os.fspath(file)))
        return self.original(file, *args, **kwargs)


class Reads:
    def __init__(self) -> None:
        self._owner, self._sums = 0, memoryview(bytearray(8 * len(_SUMS))).cast("q")
        self._has_fetched = 0

    def expect_workers(self) -> None:
        if self._owner != os.getpid():
            shared = mmap.mmap(-1, 8 * len(_SUMS) * _SLOTS)
            self._owner, self._sums = os.getpid(), memoryview(shared).cast("q")

    def is_wanted(self, slot: int) -> bool:
        """Return whether to watch this fetch. The first of a process imports, so it is left out."""
        is_first, self._has_fetched = self._has_fetched != os.getpid(), os.getpid()
        return not is_first and self._sums[self._start(slot)] < _MOST_FETCHES

    @contextmanager
    def watching(self, slot: int) -> Iterator[None]:
        counted = _CountedOpen(builtins.open)
        modules = [module for module in (builtins, io) if module.open is counted.original]
        before = _clocks()
        for module in modules:
            vars(module)["open"] = counted
        try:
            yield
        finally:
            for module in (module for module in modules if module.open is counted):
                vars(module)["open"] = counted.original
        wall_ns, busy_ns, size = (now - then for now, then in zip(_clocks(), before))
        grown = (1, wall_ns, max(wall_ns - busy_ns, 0), size, counted.count, len(counted.names))
        for at, amount in enumerate(grown, self._start(slot)):
            self._sums[at] += amount

    def describe(self) -> dict[str, int]:
        return {name: sum(self._sums[at :: len(_SUMS)]) for at, name in enumerate(_SUMS)}

    def _start(self, slot: int) -> int:
        return slot * len(_SUMS) % len(self._sums)


def _clocks() -> tuple[int, int, int]:
    """Return the time, the part of it in which this thread ran or could have, and its reads."""
    size = 0
    with suppress(OSError, ValueError, IndexError):
        file = os.open("/proc/thread-self/io", os.O_RDONLY)
        try:
            size = int(os.read(file, 100).split()[1])
        finally:
            os.close(file)
    return time.perf_counter_ns(), time.thread_time_ns() + queued_ns(), size
