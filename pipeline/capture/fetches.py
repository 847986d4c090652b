"""How long a DataLoader's workers fetch, and what its first fetches read. Workers add theirs up."""

from __future__ import annotations

import _thread
import builtins
import io
import mmap
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from .cores import queued_ns

_READS = ("fetches", "fetch_ns", "blocked_ns", "bytes", "opens", "files")
_OF_WORKERS = ("workers_ns", "workers_cpu_ns")
_SUMS = (*_READS, *_OF_WORKERS)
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


class Fetches:
    def __init__(self) -> None:
        self._owner, self._sums = 0, memoryview(bytearray(8 * len(_SUMS))).cast("q")
        self._has_fetched = 0

    def expect_workers(self) -> None:
        """Share the sums with the workers that are forked from now on."""
        if self._owner != os.getpid():
            shared = mmap.mmap(-1, 8 * len(_SUMS) * _SLOTS)
            self._owner, self._sums = os.getpid(), memoryview(shared).cast("q")

    def watched(self, worker: int | None, fetch: Callable[[], Any]) -> Any:
        """Fetch a batch, in a worker or else on the training's own thread."""
        start = (0 if worker is None else worker + 1) * len(_SUMS) % len(self._sums)
        # The first fetch of a process imports, so its reads are left out.
        is_first, self._has_fetched = self._has_fetched != os.getpid(), os.getpid()
        is_wanted = not is_first and self._sums[start] < _MOST_FETCHES
        began, cpu_began = time.perf_counter_ns(), time.process_time_ns()
        with self._counting_reads(start) if is_wanted else nullcontext():
            batch = fetch()
        if worker is not None:
            grown = time.perf_counter_ns() - began, time.process_time_ns() - cpu_began
            self._add(start + len(_READS), grown)
        return batch

    def reads(self) -> dict[str, int]:
        return self._totals(_READS)

    def of_workers(self) -> dict[str, int]:
        return self._totals(_OF_WORKERS)

    @contextmanager
    def _counting_reads(self, start: int) -> Iterator[None]:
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
        self._add(start, grown)

    def _add(self, start: int, amounts: tuple[int, ...]) -> None:
        for at, amount in enumerate(amounts, start):
            self._sums[at] += amount

    def _totals(self, names: tuple[str, ...]) -> dict[str, int]:
        return {name: sum(self._sums[_SUMS.index(name) :: len(_SUMS)]) for name in names}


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
