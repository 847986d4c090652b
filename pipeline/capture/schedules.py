"""What /proc tells anybody of the scheduler, and perf does not without root."""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import processes
from .cores import queued_ns

_LONGEST_LOOK_S = 0.5
_LEAST_SHARE = 0.05


def family() -> list[int]:
    """Return this process and its descendants, such as a loader's workers."""
    children, found = processes.children_by_parent(), [os.getpid()]
    for pid in found:
        found += [child for child, known in children.get(pid, {}).items() if not known.is_still]
    return found


def _listed(folder: str) -> list[int]:
    with suppress(OSError):
        return [int(name) for name in os.listdir(folder) if name.isdecimal()]  # noqa: PTH208
    return []


def threads_of(pids: Iterable[int]) -> Iterator[tuple[int, int]]:
    return ((pid, thread) for pid in pids for thread in _listed(f"/proc/{pid}/task"))


class Queues:
    """Readings of the kernel's count of each thread's time in line for a core."""

    def __init__(self) -> None:
        self.readings: dict[int, list[tuple[int, int]]] = {}
        """By thread: the monotonic clock, and the count."""

    def read(self, threads: Iterable[tuple[int, int]], new_since_ns: int | None = None) -> None:
        """Take a reading. With `new_since_ns`, a thread without an earlier one began after that."""
        for pid, thread in threads:
            # The count grows as a thread gets its core, which would spoil a reading in between.
            for _ in range(10):
                count_ns, now_ns = queued_ns(f"{pid}/task/{thread}"), time.monotonic_ns()
                if count_ns == queued_ns(f"{pid}/task/{thread}"):
                    start = [] if new_since_ns is None else [(new_since_ns, 0)]
                    self.readings.setdefault(thread, start).append((now_ns, count_ns))
                    break


class Neighbours:
    """Finds the threads of other processes that keep a core busy."""

    def __init__(self, own: Collection[int]) -> None:
        self._own, self._began_s = own, time.monotonic()
        self._first_of_cores, self._first = _busy_ticks(), _look()

    def busy(self) -> list[dict[str, Any]]:
        """List those that were on the same core at first and now, with their share of it."""
        ticks = (time.monotonic() - self._began_s) * os.sysconf("SC_CLK_TCK")
        of_others = _busy_ticks() - self._first_of_cores
        found = []
        for (pid, thread), last in _look().items():
            first = self._first.get((pid, thread), last)
            used = last.cpu_ticks - first.cpu_ticks
            if pid in self._own:
                of_others[last.core] -= used
            elif first.core == last.core and used >= _LEAST_SHARE * ticks:
                found.append((thread, last, used))
        return [
            {
                **{"thread": thread, "name": last.name, "core": last.core},
                **{"share": used / ticks, "all_others": of_others[last.core] / ticks},
            }
            for thread, last, used in found
        ]


def _busy_ticks() -> Counter[int]:
    """Return each core's time in programs and in the kernel."""
    with suppress(OSError):
        cores = re.findall(r"^cpu(\d+) (\d+) (\d+) (\d+)", Path("/proc/stat").read_text(), re.M)
        return Counter({int(core): sum(map(int, ticks)) for core, *ticks in cores})
    return Counter()


def _look() -> dict[tuple[int, int], processes.Status]:
    found, deadline = {}, time.thread_time() + _LONGEST_LOOK_S
    # Last first, since the kernel's own many threads have the lowest ids.
    for pid, thread in threads_of(_listed("/proc")[::-1]):
        if time.thread_time() > deadline:
            break
        if known := processes.status(pid, thread):
            found[pid, thread] = known
    return found
