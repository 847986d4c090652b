"""Turns decoded Chrome events into the store's columns.

Events repeat: a few thousand combinations of phase, category, name and thread, here called sites,
make up millions of events. Each site is interpreted once.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import count, islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from rankscope._pipeline.readers.chrome_arguments import DECODERS, MEMORY, METADATA, ArgumentDecoder
from rankscope._pipeline.readers.chrome_json import NO_ARGS, Event
from rankscope._pipeline.readers.chrome_values import (
    floats,
    integer,
    integers,
    memory_columns,
    nanoseconds,
)
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.strings import StringTable
from rankscope._pipeline.store.handover import Batch
from rankscope._pipeline.store.schema import (
    EVENT_COLUMNS,
    MAX_RANKS,
    NONE,
    Array,
    Columns,
    Kind,
    is_among,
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


class EventSite(NamedTuple):
    """The fields that the repeats of an event share."""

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


class _Memo:
    """Remembers a row of `width` numbers for each key."""

    def __init__(self, width: int) -> None:
        self.places: dict[Any, int] = defaultdict(count().__next__)
        """Looking a key up gives it a place. Its row is then due in `rows`."""
        self.rows = array("i")
        self._width = width

    def new_keys(self) -> list[Any]:
        return list(islice(self.places, len(self.rows) // self._width, None))

    def rows_at(self, places: list[int]) -> Array:
        table = np.frombuffer(self.rows, np.intc).reshape(-1, self._width)
        return table.take(integers(places), axis=0)


class ColumnBuilder:
    def __init__(self, interpret: Interpreter) -> None:
        self._interpret = interpret
        self._strings = StringTable()
        self.processes: dict[int | str, str] = {}
        self.stated_ranks: dict[int | str, int | None] = {}
        """The `rank` in the arguments of each pid's first event."""
        self._open: dict[tuple[int | str, int | str], list[Event]] = defaultdict(list)
        self._at_zero: list[Event] = []
        self._forget()
        self.earliest_us, self._latest_us = math.inf, 0.0
        self.epoch_us: int | None = None
        self.pid: str | None = None
        self.kept = self.bad_times = self.unpaired = self.repaired = 0

    def convert(self, events: list[Event]) -> Batch:
        if self._strings.forget_if_full() or len(self._sites.places) > 1 << 17:
            self._forget()
        sites = self._look_up(events)
        if (ends := np.flatnonzero(sites[:, 0] == _BEGIN_OR_END)).size:
            paired = self._pair([events[row] for row in ends])
            events, sites = events + paired, np.concatenate([sites, self._look_up(paired)])
        if max(self._strings.lasting, len(self._open), len(self.processes)) > MAX_THREADS:
            raise Unreadable(f"has more than the limit of {MAX_THREADS:,} threads")
        start, duration = floats([e.ts for e in events]), floats([e.dur for e in events])
        duration = np.where(sites[:, 0] == Kind.ALLOCATION, 0, duration)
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
        return self._batch(events, rows, sites.take(rows, axis=0), start[rows], duration[rows])

    def finish(self) -> Batch:
        """Return those events at time 0 that are no fault of the profiler."""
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
        self._sites = _Memo(width=4)
        self._details = {decoder: _Memo(width=1) for decoder in DECODERS.values()}

    def _look_up(self, events: list[Event]) -> Array:
        """Return the kind, name, thread and device of each event."""
        known = self._sites.places
        places = [known[e.ph, e.cat, e.name, e.pid, e.tid] for e in events]
        new = self._sites.new_keys()
        if any(site[0] == "M" for site in new):
            self._read_metadata([event for event in events if event.ph == "M"])
        self._read_ranks(events, places, new)
        for site in new:
            self._sites.rows.extend(self._meaning(*site))
        return self._sites.rows_at(places)

    def _read_ranks(self, events: list[Event], places: list[int], new_sites: list[Any]) -> None:
        row = 0
        for site in new_sites:  # They are in the order of their first events.
            if site[0] == "X" and site[3] not in self.stated_ranks:
                row = places.index(self._sites.places[site], row)
                (args,), _ = METADATA.decode([events[row].args])
                is_rank = type(args.rank) is int and 0 <= args.rank < MAX_RANKS
                self.stated_ranks[site[3]] = args.rank if is_rank else None

    def _read_metadata(self, events: list[Event]) -> None:
        records = self._decode(METADATA, events, range(len(events)))
        for event, args in zip(events, records, strict=True):
            if event.name == "process_name" and args.name is not None:
                self.processes[event.pid] = str(args.name)
            if args.epoch_us is not None:
                self.epoch_us = integer(args.epoch_us)

    def _decode(
        self, decoder: ArgumentDecoder, events: list[Event], rows: Iterable[int]
    ) -> list[Any]:
        records, repaired = decoder.decode([events[row].args for row in rows])
        self.repaired += repaired
        return records

    def _meaning(
        self, phase: str, category: str, name: str, pid: int | str, tid: int | str
    ) -> tuple[int, int, int, int]:
        if phase in ("B", "E"):
            return _BEGIN_OR_END, NONE, NONE, NONE
        is_instant = (phase, name) in _INSTANTS
        site = EventSite(category, name, pid, tid, self.processes.get(pid, ""), is_instant)
        if not (phase == "X" or is_instant) or (meaning := self._interpret(site)) is None:
            return _SKIPPED, NONE, NONE, NONE
        if self.pid is None and meaning.kind in (Kind.OPERATOR, Kind.STEP, Kind.LAUNCH):
            self.pid = str(pid)
        thread = self._strings.code(meaning.thread, lasting=True)
        return meaning.kind, self._strings.code(meaning.name), thread, meaning.device

    def _pair(self, events: list[Event]) -> list[Event]:
        """Close, with each end, its thread's innermost open event or that of its name."""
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
                begin.args = event.args.copy() if begin.args is NO_ARGS else begin.args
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
        self._add_arguments(columns, events, rows)
        self.kept += len(rows)
        return Batch(columns, self._strings.take_new())

    def _add_arguments(self, columns: Columns, events: list[Event], rows: Array) -> None:
        kind = columns["kind"]
        for kinds, decoder in DECODERS.items():
            if not len(chosen := np.flatnonzero(is_among(kind, kinds))):
                continue
            records = self._decode(decoder, events, rows[chosen].tolist())
            for name in decoder.values:
                values = integers(list(map(attrgetter(name), records)))
                if name == "device":
                    values = np.where(values >= 0, values, columns[name][chosen])
                columns[name][chosen] = values
            if decoder.details:
                columns["detail"][chosen] = self._detail_codes(decoder, records)
        if len(chosen := np.flatnonzero(kind == Kind.ALLOCATION)):
            records = self._decode(MEMORY, events, rows[chosen].tolist())
            start_ns = columns["start_ns"][chosen]
            for name, values in memory_columns(records, start_ns, self._strings).items():
                columns[name][chosen] = values

    def _detail_codes(self, decoder: ArgumentDecoder, records: list[Any]) -> Array:
        memo = self._details[decoder]
        places = list(map(memo.places.__getitem__, decoder.packed_details(records)))
        for text in map(decoder.detail_json, memo.new_keys()):
            memo.rows.append(self._strings.code(text) if text else NONE)
        return memo.rows_at(places)[:, 0]


def _detached(event: Event) -> Event:
    """Copy an event's arguments, which keep alive their whole stretch of the file."""
    event.args = event.args.copy()
    return event
