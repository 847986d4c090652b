"""Turns decoded Chrome events into the store's columns.

Events repeat: a few thousand combinations of phase, category, name and thread, here called sites,
make up millions of events. Each site is interpreted once.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rankscope._pipeline.readers.chrome_events import (
    COLLECTIVE_DETAIL,
    KERNEL_DETAIL,
    NO_ARGS,
    OPERATOR_DETAIL,
    STREAM_DETAIL,
    Args,
    Event,
)
from rankscope._pipeline.readers.chrome_values import (
    floats,
    integer,
    integers,
    memory_columns,
    nanoseconds,
)
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.strings import StringTable
from rankscope._pipeline.store.schema import (
    DEVICE_WORK,
    EVENT_COLUMNS,
    NONE,
    RUNTIME_CALLS,
    Array,
    Batch,
    Kind,
)

MAX_THREADS = 200_000
MAX_OPEN_EVENTS = 200_000

_LATEST_US = 4e15
"""The year 2096. The sum of two such times in nanoseconds still fits 64 bits."""
_REAL_TIME_US = (1e4, 1e6)
"""Zero is no real time if all else starts this late; in between, if ten spans later."""
_REAL_TIME_OF_ANY_TRACE_US = 86_400e6
_MOST_HELD_BACK = 1 << 16
_SKIPPED, _BEGIN_OR_END = -1, -2
_INSTANTS = (("i", "[memory]"), ("I", "[memory]"))
_DETAILS = (
    ((Kind.OPERATOR,), OPERATOR_DETAIL),
    ((Kind.KERNEL,), KERNEL_DETAIL),
    ((Kind.SYNC_RECORD,), STREAM_DETAIL),
    ((Kind.COMM_CALL, Kind.COMM_SPAN, Kind.COMM_KERNEL), COLLECTIVE_DETAIL),
)


class EventSite(NamedTuple):
    category: str
    name: str
    pid: int | str
    tid: int | str
    process: str
    """The name that metadata gave the pid, if any."""
    is_instant: bool
    """Of the events without a duration, only those of PyTorch's allocators are interpreted."""


class SiteMeaning(NamedTuple):
    kind: Kind
    name: str
    thread: str
    device: int = NONE
    """Used where the event's own arguments name none."""


Interpreter = Callable[[EventSite], SiteMeaning | None]


class _Codes(dict[Any, int]):
    """Numbers keys as they first appear."""

    def __init__(self) -> None:
        self.new: list[Any] = []

    def __missing__(self, key: Any) -> int:
        self.new.append(key)
        return self.setdefault(key, len(self))


class ColumnBuilder:
    def __init__(self, interpret: Interpreter) -> None:
        self._interpret = interpret
        self._strings = StringTable()
        self._processes: dict[int | str, str] = {}
        self._open: dict[tuple[int | str, int | str], list[Event]] = defaultdict(list)
        self._at_zero: list[Event] = []
        self._forget()
        self.earliest_us, self._latest_us = math.inf, 0.0
        self.epoch_us: int | None = None
        self.pid: str | None = None
        self.kept = self.bad_times = self.unpaired = 0

    def convert(self, events: list[Event]) -> Batch:
        if self._strings.forget_if_full() or len(self._sites) > 1 << 17:
            self._forget()
        sites = self._look_up(events)
        if (ends := np.flatnonzero(sites[:, 0] == _BEGIN_OR_END)).size:
            paired = self._pair([events[row] for row in ends])
            events, sites = events + paired, np.concatenate([sites, self._look_up(paired)])
        if max(self._strings.lasting, len(self._open), len(self._processes)) > MAX_THREADS:
            raise Unreadable(f"has more than the limit of {MAX_THREADS:,} threads")
        start, duration = floats([e.ts for e in events]), floats([e.dur for e in events])
        duration[sites[:, 0] == Kind.ALLOCATION] = 0
        wanted = sites[:, 0] >= 0
        sound = (np.abs(start) < _LATEST_US) & (duration >= 0) & (duration < _LATEST_US)
        self.bad_times += int((wanted & ~sound).sum())
        # Whether 0 is a real time shows only when the others are known.
        at_zero = np.flatnonzero(wanted & sound & (start == 0))
        room = _MOST_HELD_BACK - len(self._at_zero)
        self._at_zero += [_detached(events[row]) for row in at_zero[:room]]
        self.bad_times += len(at_zero[room:])
        rows = np.flatnonzero(wanted & sound & (start != 0))
        self.earliest_us = start[rows].min(initial=self.earliest_us)
        self._latest_us = (start + duration)[rows].max(initial=self._latest_us)
        return self._batch(events, rows, sites[rows], start[rows], duration[rows])

    def finish(self) -> Batch:
        """The events at time 0 that are not faults of the profiler."""
        self.unpaired += sum(map(len, self._open.values()))
        events = self._at_zero
        sites = self._look_up(events)
        # Outside PyTorch, a trace in relative time may open with one long event.
        far_us = np.clip(10 * (self._latest_us - self.earliest_us), *_REAL_TIME_US)
        limit = np.where(sites[:, 0] == Kind.OTHER, _REAL_TIME_OF_ANY_TRACE_US, far_us)
        rows = np.flatnonzero((self.earliest_us < limit) | math.isinf(self.earliest_us))
        self.bad_times += len(events) - len(rows)
        duration = np.nan_to_num(floats([e.dur for e in events])[rows])
        return self._batch(events, rows, sites[rows], np.zeros(len(rows)), duration)

    def _forget(self) -> None:
        self._sites, self._meanings = _Codes(), array("i")
        self._details: dict[Sequence[str], tuple[_Codes, array[int]]] = {
            fields: (_Codes(), array("i")) for _, fields in _DETAILS
        }

    def _look_up(self, events: list[Event]) -> Array:
        """Kind, name, thread and device of each event."""
        sites = self._sites
        codes = [sites[e.ph, e.cat, e.name, e.pid, e.tid] for e in events]
        if any(phase == "M" for phase, *_ in sites.new):
            self._read_metadata(events)
        for site in sites.new:
            self._meanings.extend(self._meaning(*site))
        sites.new.clear()
        return np.frombuffer(self._meanings, np.intc).reshape(-1, 4)[integers(codes)]

    def _read_metadata(self, events: list[Event]) -> None:
        for event in events:
            if event.ph == "M" and event.args is not None:
                if event.name == "process_name":
                    self._processes[event.pid] = str(event.args.name)
                if event.args.epoch_us is not None:
                    self.epoch_us = integer(event.args.epoch_us)

    def _meaning(
        self, phase: str, category: str, name: str, pid: int | str, tid: int | str
    ) -> tuple[int, int, int, int]:
        if phase in ("B", "E"):
            return _BEGIN_OR_END, NONE, NONE, NONE
        is_instant = (phase, name) in _INSTANTS
        site = EventSite(category, name, pid, tid, self._processes.get(pid, ""), is_instant)
        if not (phase == "X" or is_instant) or (meaning := self._interpret(site)) is None:
            return _SKIPPED, NONE, NONE, NONE
        if self.pid is None and meaning.kind in (Kind.OPERATOR, Kind.STEP, Kind.LAUNCH):
            self.pid = str(pid)
        thread = self._strings.code(meaning.thread, lasting=True)
        return meaning.kind, self._strings.code(meaning.name), thread, meaning.device

    def _pair(self, events: list[Event]) -> list[Event]:
        """An end closes the innermost open event of its thread, or that of its name."""
        timed = [event for event in events if math.isfinite(event.ts)]
        self.bad_times += len(events) - len(timed)
        whole = []
        for event in sorted(timed, key=attrgetter("ts")):
            stack = self._open[event.pid, event.tid]
            if event.ph == "B":
                stack.append(_detached(event))
            elif stack:
                if event.name and any(begin.name == event.name for begin in reversed(stack)):
                    while stack[-1].name != event.name:
                        stack.pop()
                        self.unpaired += 1
                begin = stack.pop()
                begin.ph, begin.dur = "X", float(event.ts - begin.ts)
                begin.args = begin.args or event.args
                whole.append(begin)
            else:
                self.unpaired += 1
        if sum(map(len, self._open.values())) > MAX_OPEN_EVENTS:
            raise Unreadable(
                f"more than the limit of {MAX_OPEN_EVENTS:,} events begin and never end"
            )
        return whole

    def _batch(
        self, events: list[Event], rows: Array, sites: Array, start: Array, duration: Array
    ) -> Batch:
        columns = {name: np.full(len(rows), NONE, dtype) for name, dtype in EVENT_COLUMNS.items()}
        for at, name in enumerate(("kind", "name", "thread", "device")):
            columns[name][:] = sites[:, at]
        if events and isinstance(events[0].ts, Decimal):
            columns["start_ns"][:] = [round(events[row].ts * 1000) for row in rows.tolist()]
        else:
            columns["start_ns"] = nanoseconds(start)
        columns["duration_ns"] = nanoseconds(duration)

        def args_of(kinds: Sequence[Kind]) -> tuple[Array, list[Args]]:
            is_wanted = np.zeros(max(Kind) + 1, bool)
            is_wanted[list(kinds)] = True
            chosen = np.flatnonzero(is_wanted[sites[:, 0]])
            return chosen, [events[row].args or NO_ARGS for row in rows[chosen].tolist()]

        chosen, args = args_of((*RUNTIME_CALLS, *DEVICE_WORK, Kind.SYNC_RECORD))
        columns["correlation"][chosen] = integers([a.correlation for a in args])
        chosen, args = args_of((Kind.OPERATOR, Kind.WRAPPER, Kind.BACKWARD))
        columns["correlation"][chosen] = integers([a.sequence for a in args])
        chosen, args = args_of((*DEVICE_WORK, Kind.SYNC_RECORD))
        device = integers([a.device for a in args])
        columns["device"][chosen] = np.where(device >= 0, device, columns["device"][chosen])
        chosen, args = args_of((Kind.COPY, Kind.MEMSET))
        columns["bytes"][chosen] = integers([a.bytes for a in args])
        for kinds, fields in _DETAILS:
            chosen, args = args_of(kinds)
            columns["detail"][chosen] = self._detail_codes(args, fields)
        chosen, args = args_of((Kind.ALLOCATION,))
        if args:
            start_ns = columns["start_ns"][chosen]
            for name, values in memory_columns(args, start_ns, self._strings).items():
                columns[name][chosen] = values
        self.kept += len(rows)
        return Batch(columns, self._strings.take_new())

    def _detail_codes(self, args: list[Args], fields: Sequence[str]) -> Array:
        seen, string_codes = self._details[fields]
        # JSON never holds a NUL, so it can part the values.
        codes = list(map(seen.__getitem__, map(b"\0".join, map(attrgetter(*fields), args))))
        for joined in seen.new:
            pairs = zip(fields, joined.decode(errors="replace").split("\0"), strict=True)
            text = ",".join(f'"{key.removeprefix("old_")}":{raw}' for key, raw in pairs if raw)
            compact = msgspec.json.format(f"{{{text}}}", indent=-1)
            string_codes.append(self._strings.code(compact) if text else NONE)
        seen.new.clear()
        return np.frombuffer(string_codes, np.intc)[integers(codes)]


def _detached(event: Event) -> Event:
    """Raw arguments keep alive the whole stretch of the file that they were decoded from."""
    if event.args is not None:
        for name in COLLECTIVE_DETAIL + STREAM_DETAIL:
            setattr(event.args, name, getattr(event.args, name).copy())
    return event
