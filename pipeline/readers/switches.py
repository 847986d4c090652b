"""Turns a scheduler's records, of whichever tool, into the states of each thread."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

from rankscope._pipeline.readers.nsys.rows import Meaning, Row, as_detail
from rankscope._pipeline.store.schema import NONE, STATE_NAMES, Kind

_IDLE = 0
"""The thread id under which Linux reports a core that has nothing to do."""
_UNKNOWN = NONE
_WOKEN = 0
"""Stands for `WAITING_FOR_CORE` where a wake-up began it."""
_FIELDS = 4
_MOST_TURNS = 256
"""Of the tasks on a core that are looked at for one wait."""


class Switches:
    """Takes records in the order of their times. Threads are given by their ids."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        """The names of the tasks. A reader fills in those that it knows."""
        self._changes: dict[int, array[int]] = defaultdict(lambda: array("q"))
        """Each thread's time, new state, core and waker, one change after another."""
        self._turns_ns: dict[int, array[int]] = defaultdict(lambda: array("q"))
        self._turns: dict[int, array[int]] = defaultdict(lambda: array("q"))
        """The thread that each core had from those times on."""
        self._ended: set[int] = set()

    def threads(self) -> list[int]:
        return sorted(self._changes.keys() - {_IDLE})

    def is_running(self, thread: int) -> bool:
        return self._state(thread) == Kind.RUNNING

    def switched_in(self, ns: int, thread: int, core: int = NONE) -> None:
        self._ended.discard(thread)
        self._change(ns, thread, Kind.RUNNING, core)
        self._turn(ns, core, thread)

    def switched_out(self, ns: int, thread: int, core: int = NONE, *, is_runnable: bool) -> None:
        """Note that a thread left its core. It `is_runnable` if it was pre-empted, or yielded."""
        # After its end, a thread still leaves its core once.
        if thread not in self._ended:
            self._change(ns, thread, Kind.WAITING_FOR_CORE if is_runnable else Kind.BLOCKED, core)
        self._turn(ns, core, _UNKNOWN)

    def woken(self, ns: int, thread: int, core: int = NONE, waker: int = NONE) -> None:
        """Note a wake-up. Linux also reports those of a thread that had not yet left its core."""
        if self._state(thread) in (Kind.BLOCKED, _UNKNOWN):
            self._change(ns, thread, _WOKEN, core, waker)

    def seen_running(self, ns: int, thread: int, core: int = NONE) -> None:
        """Note any other sign that a thread has a core, which tells its state before a switch."""
        if self._state(thread) == _UNKNOWN and thread not in self._ended:
            self.switched_in(ns, thread, core)

    def ended(self, ns: int, thread: int, core: int = NONE) -> None:
        self._ended.add(thread)
        self._change(ns, thread, _UNKNOWN, core)
        self._turn(ns, core, _UNKNOWN)

    def lost(self, ns: int) -> None:
        """Note that records are missing after `ns`. No state is known until the next switch."""
        for thread, changes in self._changes.items():
            if self._state(thread) != _UNKNOWN:
                self._change(max(ns, changes[-_FIELDS]), thread, _UNKNOWN)
        for core, turns_ns in self._turns_ns.items():
            self._turn(max(ns, turns_ns[-1]), core, _UNKNOWN)

    def rows(self, process: int, thread: int, until_ns: int) -> Iterator[Row]:
        """Yield a thread's states, from its first record. The last one ends at `until_ns`."""

        @lru_cache(maxsize=1 << 10)
        def meaning(kind: Kind, core: int, other: int, until_running: bool) -> Meaning:
            detail = as_detail(
                core=core,
                task=self.names.get(thread),
                **{"waker" if kind == Kind.BLOCKED else "holder": self._task(other)},
                until_running=until_running or None,
            )
            return Meaning(kind, STATE_NAMES[kind], f"{process}/{thread}", detail=detail)

        changes = self._changes.get(thread, array("q")) + array("q", (until_ns, NONE, NONE, NONE))
        for at in range(0, len(changes) - _FIELDS, _FIELDS):
            start, state, core, _, end, then, next_core, waker = changes[at : at + 2 * _FIELDS]
            had_core = then in (Kind.WAITING_FOR_CORE, Kind.BLOCKED)
            # Two switches in the same direction: the one between them was lost.
            is_sound = then == _UNKNOWN or (state == Kind.RUNNING) == had_core
            if state == _UNKNOWN or end <= start or not is_sound:
                continue
            if state == Kind.RUNNING:
                own = meaning(Kind.RUNNING, core, NONE, False)
            elif state == Kind.BLOCKED:
                own = meaning(Kind.BLOCKED, NONE, waker, then == Kind.RUNNING)
            else:
                core = next_core if core == NONE else core
                own = meaning(Kind.WAITING_FOR_CORE, core, self._holder(core, start, end), False)
            yield start, end, NONE, NONE, own

    def _state(self, thread: int) -> int:
        changes = self._changes.get(thread)
        return changes[1 - _FIELDS] if changes else _UNKNOWN

    def _change(
        self, ns: int, thread: int, state: int, core: int = NONE, waker: int = NONE
    ) -> None:
        if thread != _IDLE:
            self._changes[thread].extend((ns, state, core, waker))

    def _turn(self, ns: int, core: int, thread: int) -> None:
        if core != NONE:
            self._turns_ns[core].append(ns)
            self._turns[core].append(thread)

    def _holder(self, core: int, start_ns: int, end_ns: int) -> int:
        """Return the thread that had a core longest, unless unknown ones had it longer."""
        if core not in self._turns:
            return NONE
        times_ns, held = self._turns_ns[core], Counter[int]()
        first, after = bisect_right(times_ns, start_ns), bisect_left(times_ns, end_ns)
        thread = self._turns[core][first - 1] if first else _UNKNOWN
        for at in range(first, min(after, first + _MOST_TURNS)):
            held[thread] += times_ns[at] - start_ns
            start_ns, thread = times_ns[at], self._turns[core][at]
        held[thread] += end_ns - start_ns if after <= first + _MOST_TURNS else 0
        return held.most_common(1)[0][0]

    def _task(self, thread: int) -> str | None:
        if thread in (NONE, _IDLE):
            return None
        return task_name(self.names.get(thread, "thread"), thread)


def task_name(name: str, thread: int) -> str:
    return f"{name} ({thread})"
