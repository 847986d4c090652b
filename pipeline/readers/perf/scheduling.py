"""Takes what perf's records say of the scheduler."""

import re
from collections.abc import Iterator

from rankscope._pipeline.readers.nsys.rows import Row
from rankscope._pipeline.readers.perf.syntax import Record
from rankscope._pipeline.readers.switches import Switches
from rankscope._pipeline.store.schema import NONE

_ID = "([0-9]{1,9})"
# As the kernel prints them, and as libtraceevent's plug-in does.
_SWITCH = (
    re.compile(
        rf"prev_comm=(.{{0,64}}) prev_pid={_ID} prev_prio=\S+ prev_state=(\S+) "
        rf"==> next_comm=(.{{0,64}}) next_pid={_ID} "
    ),
    re.compile(rf"(.{{0,64}}):{_ID} \[-?\d+\] (\S+) ==> (.{{0,64}}):{_ID} \["),
)
_WAKE_UP = (
    re.compile(rf"comm=(.{{0,64}}) pid={_ID} .*target_cpu={_ID}"),
    re.compile(rf"(.{{0,64}}):{_ID} \[-?\d+\].* CPU:{_ID}"),
)
_WAKE_UPS = ("sched:sched_waking", "sched:sched_wakeup", "sched:sched_wakeup_new")
_EXIT = re.compile(rf"PERF_RECORD_EXIT\({_ID}:{_ID}\)")
_MOST_MISSED = 0.25


class Scheduling:
    def __init__(self) -> None:
        self.switches = Switches()
        self.process_of: dict[int, int] = {}
        """Of each thread that has a record of its own."""
        self.losses = 0
        self._on_core: dict[int, int] = {}
        self._tracepoints = self._unannounced = 0
        self._seen_ns: dict[int, int] = {}
        self._core_seen_ns: dict[int, int] = {}
        self._last_ns = 0
        self._has_own_records = self._shows_ends = False

    @property
    def lacks_arrivals(self) -> bool:
        """Tell tracepoints of some tasks only. A switch belongs to the task that leaves."""
        return not self._has_own_records and self._unannounced > _MOST_MISSED * self._tracepoints

    @property
    def has_switches(self) -> bool:
        return self._has_own_records or (self._tracepoints > 0 and not self.lacks_arrivals)

    def take(self, record: Record, process: int) -> None:
        ns, thread, core, rest = record.ns, record.tid, record.core, record.rest
        if not record.event and rest.startswith("PERF_RECORD_LOST"):
            self.losses += 1
            self.switches.lost(self._core_seen_ns.get(core, self._last_ns))
            return
        if not ns or thread is None:  # What perf found on attaching has the time 0.
            return
        if thread > 0:
            self.process_of[thread], self._seen_ns[thread] = process, ns
            if record.comm and not record.comm.startswith(":"):
                self.switches.names[thread] = record.comm
        self._core_seen_ns[core] = self._last_ns = max(ns, self._last_ns)
        if record.event == "sched:sched_switch":
            self._tracepoint(ns, core, rest)
        elif record.event in _WAKE_UPS:
            if found := _first(_WAKE_UP, rest):
                self.switches.woken(ns, int(found[2]), int(found[3]), waker=max(thread, NONE))
        elif thread >= 0 and (record.event or not rest.startswith("PERF_RECORD_")):
            self.switches.seen_running(ns, thread, core)
        elif thread >= 0:
            self._own_record(ns, thread, core, rest)

    def _own_record(self, ns: int, thread: int, core: int, text: str) -> None:
        name, *words = text.split(None, 3)
        if name.startswith("PERF_RECORD_SWITCH") and words[:1] in (["IN"], ["OUT"]):
            self._has_own_records = True
            if words[0] == "IN":
                self.switches.switched_in(ns, thread, core)
            else:
                self.switches.switched_out(ns, thread, core, is_runnable=words[1:2] == ["preempt"])
        elif found := _EXIT.match(text):
            self.switches.ended(ns, int(found[2]), core)
        self._shows_ends |= name.startswith("PERF_RECORD_COMM")

    def _tracepoint(self, ns: int, core: int, text: str) -> None:
        if not (found := _first(_SWITCH, text)):
            return
        old, new, state = int(found[2]), int(found[5]), found[3]
        self.switches.names |= {old: found[1], new: found[4]}
        self._tracepoints += 1
        self._unannounced += self._on_core.get(core, old) != old and core != NONE
        self._on_core[core] = new
        if self._has_own_records:  # They report the same switches.
            return
        if state in ("X", "Z", "x"):
            self.switches.ended(ns, old, core)
        else:
            self.switches.switched_out(ns, old, core, is_runnable=state.startswith("R"))
        self.switches.switched_in(ns, new, core)

    def rows(self, process: int, thread: int, until_ns: int | None) -> Iterator[Row]:
        """Yield a thread's states. Where its end would not show, it runs only while it is seen."""
        until_ns = until_ns or self._last_ns
        if self.switches.is_running(thread) and not self._shows_ends:
            until_ns = min(until_ns, self._seen_ns[thread])
        return self.switches.rows(process, thread, until_ns)


def _first(patterns: tuple[re.Pattern[str], ...], text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.match(text) for pattern in patterns)), None)
