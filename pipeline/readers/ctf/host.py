"""Follows the threads of one host through the events of LTTng's two tracers."""

import re
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import NamedTuple

from rankscope._pipeline.readers.ctf.tasks import Tasks
from rankscope._pipeline.readers.nsys.rows import Meaning, Row
from rankscope._pipeline.readers.switches import Switches
from rankscope._pipeline.store.schema import NONE, Kind, Note

_FIELD = re.compile(
    r'(\w+) = (?:"((?:[^"\\]|\\.)*)"|(?:\([^:]*: container = |\[[^{"]*?\] = (?=\d+ \]))?([-\w]+))'
)
"""Text, or a number. Of an enumeration it takes the number, and of a list the last."""
_SYSTEM_CALL = re.compile(r"(?:compat_)?syscall_(entry|exit)_(\w+)")
_MOVES_BYTES = re.compile(r"p?(?:read|write)(?:64|v2?)?|recv(?:from|msg)|send(?:to|msg|file\d*)")
_LOCK = "pthread_mutex_lock"
_LOCK_EVENTS = (f"lttng_ust_pthread:{_LOCK}_req", f"lttng_ust_pthread:{_LOCK}_acq")
_WAKE_UPS = ("sched_waking", "sched_wakeup", "sched_wakeup_new")
_ASLEEP = 0xFF
"""Bits of `prev_state`. Linux marks pre-emption by a higher one, which differs by version."""
_DEAD = (16, 32, 64)
_DISK_REQUESTS = {1: "disk write", 4: "disk read"}
"""By LTTng's flags in `rwbs`."""
_KINDS = {_LOCK: Kind.LOCK_WAIT} | dict.fromkeys(_DISK_REQUESTS.values(), Kind.DISK_REQUEST)
_TRACER = ("lttng", "lttng-sessiond", "lttng-consumerd", "lttng-relayd", "lttng-runas")
"""These may hold a rank's core, but are no ranks."""
_MOST_MISSED = 0.01
"""Of the switches. `lttng track` hides every switch away from a process that is not tracked."""


class Loss(NamedTuple):
    """A stretch of the wall clock in which a tracer discarded some events."""

    start_ns: int
    end_ns: int
    is_of_kernel: bool


class Process(NamedTuple):
    inner_id: int
    name: str | None
    rows: Iterator[Row]


class _Edge(NamedTuple):
    """The start or end of a system call, or the start of a disk request."""

    ns: int
    name: str
    is_exit: bool
    size: int


@dataclass
class _Core:
    since_ns: int
    thread: int | None = None
    edges: list[_Edge] = field(default_factory=list)
    """Events name no thread by default. The next switch tells whose they were."""


class _Stretches:
    def __init__(self, stretches: list[tuple[int, int]]) -> None:
        ordered = sorted(stretches)
        self._starts = [start for start, _ in ordered]
        self._ends = list(accumulate((end for _, end in ordered), max))

    def meets(self, start: int, end: int) -> bool:
        before = bisect_left(self._starts, end)
        return before > 0 and self._ends[before - 1] > start


class Host:
    """Takes events in the order of their times. Its own times count from `first_ns`."""

    def __init__(self) -> None:
        self.first_ns = self._last_ns = 0
        self._switches, self._tasks = Switches(), Tasks()
        self._cores: dict[int, _Core] = {}
        self._calls: dict[int, dict[str, array[int]]] = defaultdict(
            lambda: defaultdict(lambda: array("q"))
        )
        """The start, end and bytes of each thread's calls, one after another."""
        self._entries: dict[int, _Edge] = {}
        self._locks: dict[tuple[int, str], int] = {}
        self._requests: dict[tuple[str, str], dict[int, _Edge]] = {}
        """Those under way, by disk and sector, and then by thread."""
        self._switch_count = self._without_thread = 0
        self._missed: list[tuple[int, int]] = []
        """Turns on a core that began with one thread and ended with another."""

    def add(self, wall_ns: int, name: str, core: int, contexts: str | None, fields: str) -> None:
        self.first_ns = self.first_ns or wall_ns
        ns = self._last_ns = wall_ns - self.first_ns
        context = _fields(contexts) if contexts else {}
        if name in _LOCK_EVENTS:
            self._lock(ns, name, core, context, _fields(fields)["mutex"])
        if ":" in name:  # Of user space.
            return
        own = self._cores.get(core) or self._cores.setdefault(core, _Core(ns))
        if thread := int(context.get("tid", 0)):
            self._tasks.identify(thread, context)
            self._switches.seen_running(ns, thread, core)
        if call := _SYSTEM_CALL.fullmatch(name):
            is_exit = call[1] == "exit"
            has_size = is_exit and _MOVES_BYTES.fullmatch(call[2])
            size = int(_fields(fields)["ret"]) if has_size else NONE
            own.edges.append(_Edge(ns, call[2], is_exit, size))
            if thread:
                self._take_edges(own, thread)
        elif name == "sched_switch":
            self._switch(ns, core, _fields(fields), context)
        elif name in _WAKE_UPS:  # Its `target_cpu` may be chosen anew before the thread runs.
            self._switches.woken(ns, int(_fields(fields)["tid"]))
        elif name in ("block_rq_issue", "block_rq_complete"):
            self._request(ns, name, _fields(fields))
        elif name == "sched_process_fork":
            self._tasks.forked(_fields(fields))
        elif name in ("lttng_statedump_process_state", "lttng_statedump_process_pid_ns"):
            self._tasks.listed(_fields(fields))

    def finish(self, losses: list[Loss]) -> tuple[list[Process], list[Note]]:
        """Return the processes, and notes on what the trace lacks."""
        for core in self._cores.values():
            if core.thread is not None:
                self._take_edges(core, core.thread)
        kernel, user = (
            [(a - self.first_ns, b - self.first_ns) for a, b, of in losses if of == is_of_kernel]
            for is_of_kernel in (True, False)
        )
        lost = _Stretches(kernel)
        doubtful = [turn for turn in self._missed if lost.meets(*turn)]
        has_states = len(self._missed) - len(doubtful) <= _MOST_MISSED * self._switch_count
        gaps = _Stretches(kernel + doubtful), _Stretches(user)
        threads = defaultdict(list)
        for thread in sorted({*self._switches.threads(), *self._calls} - {0}):
            if not self._tasks[thread].is_of_kernel:
                threads[self._tasks[thread].process or thread].append(thread)
        processes = []
        for process, own in threads.items():
            inner = next(filter(None, (self._tasks[t].inner_process for t in own)), process)
            name = self._switches.names.get(process, self._tasks[process].name)
            if name not in _TRACER:
                rows = [self._rows(inner, thread, has_states, *gaps) for thread in own]
                processes.append(Process(inner, name, chain.from_iterable(rows)))
        return processes, list(self._notes(has_states))

    def _notes(self, has_states: bool) -> Iterator[Note]:
        if not has_states:
            yield Note(
                "missing_switches",
                "the trace lacks many switches, so the states of threads are unknown; record "
                "without `lttng track`, and keep babeltrace2's warnings with its text",
            )
        if count := self._without_thread + sum(len(core.edges) for core in self._cores.values()):
            yield Note(
                "calls_without_thread",
                "calls that name no thread are left out; record with `lttng add-context "
                "--userspace -t vpid -t vtid` and `lttng add-context --kernel -t pid -t tid`",
                count,
            )
        if not any(task.process for task in self._tasks.values()) and self._tasks:
            yield Note(
                "threads_without_process",
                "the trace names no thread's process, so each thread counts as a process; enable "
                "the events lttng_statedump_process_state and sched_process_fork",
            )

    def _rows(
        self, process: int, thread: int, has_states: bool, kernel: _Stretches, user: _Stretches
    ) -> Iterator[Row]:
        label = f"{process}/{self._tasks[thread].inner_thread or thread}"
        if has_states:
            for start, end, _, _, meaning in self._switches.rows(process, thread, self._last_ns):
                if not kernel.meets(start, end):
                    yield start, end, NONE, NONE, meaning._replace(thread=label)
        for name, calls in self._calls[thread].items():
            kind = _KINDS.get(name, Kind.SYSTEM_CALL)
            meaning = Meaning(kind, name, "disk" if kind == Kind.DISK_REQUEST else label)
            lost = user if kind == Kind.LOCK_WAIT else kernel
            for start, end, size in zip(calls[::3], calls[1::3], calls[2::3], strict=True):
                if not lost.meets(start, end):
                    yield start, end, NONE, size, meaning

    def _switch(self, ns: int, core: int, fields: dict[str, str], context: dict[str, str]) -> None:
        own, switches = self._cores[core], self._switches
        old, new, state = (int(fields[key]) for key in ("prev_tid", "next_tid", "prev_state"))
        switches.names |= {old: fields["prev_comm"], new: fields["next_comm"]}
        self._tasks.identify(old, context)
        self._switch_count += 1
        if own.thread is None:
            switches.seen_running(own.since_ns, old, core)
        elif own.thread != old:
            self._missed.append((own.since_ns, ns))
        self._take_edges(own, old)
        if state in _DEAD:
            switches.ended(ns, old, core)
        else:
            switches.switched_out(ns, old, core, is_runnable=not state & _ASLEEP)
        switches.switched_in(ns, new, core)
        own.thread, own.since_ns = new, ns

    def _take_edges(self, core: _Core, thread: int) -> None:
        for edge in core.edges:
            if not edge.is_exit:
                self._entries[thread] = edge
            elif (entry := self._entries.pop(thread, None)) and entry.name == edge.name:
                self._calls[thread][edge.name].extend((entry.ns, edge.ns, edge.size))
        core.edges.clear()

    def _lock(self, ns: int, name: str, core: int, context: dict[str, str], mutex: str) -> None:
        on_core = self._cores[core].thread if core in self._cores else None
        if (thread := self._tasks.of_user_event(context, on_core)) is None:
            self._without_thread += 1
        elif name.endswith("req"):
            self._locks[thread, mutex] = ns
        elif (start_ns := self._locks.pop((thread, mutex), None)) is not None:
            self._calls[thread][_LOCK].extend((start_ns, ns, NONE))

    def _request(self, ns: int, name: str, fields: dict[str, str]) -> None:
        place = fields["dev"], fields["sector"]
        if name == "block_rq_issue":
            for flag, kind in _DISK_REQUESTS.items():
                if int(fields["rwbs"]) & flag:
                    request = _Edge(ns, kind, False, int(fields["bytes"]))
                    self._requests.setdefault(place, {})[int(fields["tid"])] = request
        elif waiting := self._requests.pop(place, None):
            request = waiting.pop(thread := next(iter(waiting)))
            self._calls[thread][request.name].extend((request.ns, ns, request.size))
            if waiting:
                self._requests[place] = waiting


def _fields(text: str) -> dict[str, str]:
    return {key: quoted or plain for key, quoted, plain in _FIELD.findall(text)}
