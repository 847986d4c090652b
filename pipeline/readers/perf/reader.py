"""Reads a recording into one part for each process, or a single one if it is known as a rank's."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from rankscope._base.wording import counted
from rankscope._pipeline.capture.profilers.perf import FACTS
from rankscope._pipeline.readers.file_names import rank_in_name
from rankscope._pipeline.readers.nsys.rows import Batches, Row
from rankscope._pipeline.readers.perf import data
from rankscope._pipeline.readers.perf.facts import Facts, completed, facts_in
from rankscope._pipeline.readers.perf.samples import Samples, plain_event
from rankscope._pipeline.readers.perf.scheduling import Scheduling
from rankscope._pipeline.readers.perf.syntax import (
    FIELDS_AFTER,
    Frame,
    Record,
    frame_in,
    own_frame,
    record_in,
)
from rankscope._pipeline.readers.stream import Content, Unreadable, head_of
from rankscope._pipeline.readers.text import cut_short, lines_of
from rankscope._pipeline.store.handover import Batch, Header, Hotspots
from rankscope._pipeline.store.schema import Note

MOST_PROCESSES = 256
_WORKS = 0.05
_DEEPEST = 10_000
_WHOLE_FILE = 0
"""Stands for the process where the text names only threads."""
_EPOCH_NS = 10**18
_TIME = re.compile(r"\d\.\d{6,9}: ")
_HOST = re.compile(r"# hostname : (\S+)")
_REFERENCE = re.compile(
    r"# reference time: .* = ([0-9]{1,10})\.([0-9]{6}) \(TOD\) = ([0-9]{1,10})\.([0-9]{9}) "
)
_SOURCE_LINE = re.compile(r"  (?:\S.*:[0-9?]+|\S+\[[0-9a-f]+\])(?: \(inlined\))?|\|[0-9]+ .*")
_SIGNS = re.compile(
    rb"^# captured on *: |^[ \t]*[0-9a-f]{1,16} .* \((?:/.*|\[.*\]|inlined)\)\r?$"
    rb"|^\t {1,15}[0-9a-f]{1,15} \S|^\t[0-9a-f]{16} \S"
    rb"|^.{0,100}\d\.\d{6}(?:\d{3})?: +(?:PERF_RECORD_"
    rb"|(?:\d+ +)?[\w/=,.-]+:[\w:]*(?: +[0-9a-f]+ | *\r?$)"
    rb"|(?:\d+ +)?sched:sched_|(?:\d+ +)?[0-9a-f]{4,16} \S)"
    rb"|^ .{15}.{0,60} {2}[0-9a-f]{4,16} .* \((?:/.*|\[.*\])\)\r?$",
    re.MULTILINE,
)
_SIGN_BYTES = 400
_NO_ARRIVALS = (
    "sched:sched_switch does not show when threads get a core; record it with -a, "
    "or use --switch-events"
)


def recognises(head: bytes) -> bool:
    if head.startswith((*data.MAGIC, FACTS.encode())):
        return True
    # A log may quote a stack too, but does not begin with it.
    lines = head.splitlines()
    first = [line for line in lines if line.strip() and not line.startswith(b"#")][:20]
    signs = sum(
        bool(_SIGNS.search(line[:_SIGN_BYTES] + line[_SIGN_BYTES:][-99:])) for line in first
    )
    return 3 * signs >= len(first) > 0 or any(map(_SIGNS.match, lines[1:2] * (not first)))


def read(path: Path) -> Iterator[Batch | Hotspots | Header]:
    recording = _Recording(is_a_rank=rank_in_name(path.name) is not None)
    content = Content(path)
    if head_of(path).startswith(data.MAGIC):
        with data.text_of(path) as text:
            recording.take(lines_of(content := Content(text)))
    else:
        recording.take(lines_of(content))
    yield from recording.parts(content)


class _Recording:
    def __init__(self, is_a_rank: bool) -> None:
        self._is_a_rank = is_a_rank
        self._samples, self._scheduling = Samples(), Scheduling()
        self._facts: Facts | None = None
        self._host: str | None = None
        self._base_ns: int | None = None
        self._samples_of_pid: Counter[int] = Counter()
        self._records: Counter[int] = Counter()
        self._comms: dict[int, str] = {}
        self._damaged = 0
        self._has_modules = False

    def take(self, lines: Iterable[str]) -> None:
        record: Record | None = None
        frames: list[Frame] = []
        for line in lines:
            if not (text := line.strip()):
                self._end(record, frames)
                record, frames = None, []
            elif line[0] == "\t" or (record and _is_a_caller(record, text)):
                if (frame := self._frame(text)) and len(frames) < _DEEPEST:
                    frames.append(frame)
            elif line[0] == "#" and not _TIME.search(line, 0, 100):
                self._comment(line)
            elif not (_SOURCE_LINE.fullmatch(line) or FIELDS_AFTER.match(text)):
                self._end(record, frames)
                record, frames = record_in(text), []
                self._damaged += record is None
        self._end(record, frames)

    def _frame(self, text: str) -> Frame | None:
        frame = _frame_in(text)
        if frame is None or (self._has_modules and not frame.module and not _has_offset(text)):
            self._damaged += 1
            return frame and frame._replace(symbol=None)
        self._has_modules |= frame.module not in (None, "inlined")
        return frame

    def _comment(self, line: str) -> None:
        if line.startswith(FACTS):
            self._facts = facts_in(line.removeprefix(FACTS))
            self._host, self._base_ns = self._facts.host, self._facts.wall_ns
        elif found := _HOST.fullmatch(line):
            self._host = found[1]
        elif found := _REFERENCE.match(line):
            self._base_ns = int(f"{found[1]}{found[2]}000") - int(found[3] + found[4])

    def _end(self, record: Record | None, frames: list[Frame]) -> None:
        if record is None:
            if frames and not self._records.keys() - {_WHOLE_FILE}:  # As under `-F ip,sym`.
                self._end(Record("", None, None, -1, None, None, None, ""), frames)
            return
        pid = record.pid
        if pid is not None and pid > 0:
            self._samples_of_pid[pid] += not record.rest.startswith("PERF_RECORD_")
        self._scheduling.take(record, _WHOLE_FILE if pid is None else pid)
        if self._base_ns is None and (record.ns or 0) > _EPOCH_NS:
            self._base_ns = 0
        if pid is not None and pid <= 0:  # An idle core, or a thread that has ended.
            return
        process = _WHOLE_FILE if pid is None or self._is_whole else pid
        self._records[process] += 1
        if pid == record.tid or process not in self._comms:
            self._comms[process] = record.comm
        if record.rest.startswith("PERF_RECORD_") or (record.event or "").startswith("sched:"):
            return
        if (
            self._facts
            and not self._facts.window_ns[0] <= (record.ns or 0) < self._facts.window_ns[1]
        ):
            return
        is_tracepoint = ":" in plain_event(record.event)
        if not (frames or is_tracepoint) and _frame_in(place := own_frame(record.rest)):
            frames = list(filter(None, [self._frame(place)]))
        if frames or (record.event and not is_tracepoint):
            self._samples.add(record, process, frames)

    @property
    def _is_whole(self) -> bool:
        return self._is_a_rank or self._facts is not None

    def parts(self, content: Content) -> Iterator[Batch | Hotspots | Header]:
        totals, has_switches = self._samples.totals(), self._scheduling.has_switches
        threads = defaultdict(list)
        for thread, pid in sorted(self._scheduling.process_of.items()) if has_switches else []:
            threads[_WHOLE_FILE if self._is_whole else pid].append(thread)
        processes = sorted(
            totals.keys() | threads.keys(), key=lambda p: (-totals.get(p, 0), -self._records[p], p)
        )
        notes, is_empty = list(self._notes(content, len(processes))), True
        for process in processes[:MOST_PROCESSES]:
            batches = Batches(0)
            yield from batches.of(row for thread in threads[process] for row in self._rows(thread))
            if hotspots := self._samples.hotspots(process):
                yield hotspots
            if hotspots or batches.kinds or batches.bad_times:
                own = self._facts.pid if self._facts else process or self._program()
                yield Header(
                    format="perf",
                    is_trace=False,
                    host=self._host,
                    pid=str(own) if own else None,
                    program=self._comms.get(process) or None,
                    base_ns=self._base_ns,
                    checksum=self._samples.checksum or content.checksum,
                    notes=notes,
                )
                notes, is_empty = [], False
        if is_empty and self._scheduling.lacks_arrivals:
            raise Unreadable(f"perf's records, in which {_NO_ARRIVALS}")
        if is_empty:
            raise Unreadable(
                "perf's records without a sample or a context switch; record for longer, and "
                "keep `ip` and `sym` among the fields of `perf script`"
            )

    def _program(self) -> int | None:
        """Return the first process that does real work, unlike a shell that only starts it."""
        least = max(self._samples_of_pid.values(), default=0) * _WORKS
        return next((pid for pid, count in self._samples_of_pid.items() if count >= least), None)

    def _rows(self, thread: int) -> Iterator[Row]:
        facts, pid = self._facts, self._scheduling.process_of[thread]
        rows = self._scheduling.rows(pid, thread, facts.window_ns[1] if facts else None)
        return completed(rows, thread, facts) if facts else rows

    def _notes(self, content: Content, processes: int) -> Iterator[Note]:
        if content.is_cut or self._damaged:
            yield cut_short(f"{counted(max(self._damaged, 1), 'line')} left out")
        if losses := self._scheduling.losses:
            message = (
                f"perf lost records {counted(losses, 'time')}, so samples and states have gaps: "
                "give it larger buffers with -m, or a lower rate with -F"
            )
            yield Note("lost_samples", message, losses)
        if self._scheduling.lacks_arrivals:
            yield Note("partial_switches", f"no thread has states, since {_NO_ARRIVALS}")
        others = sorted(self._samples.counts.keys() - {self._samples.event})
        if others and self._samples.event:
            message = f"hotspots count {self._samples.event}, and not {', '.join(others[:5])}"
            yield Note("other_events", message, len(others), level="info")
        if processes > MOST_PROCESSES:
            message = f"only the busiest {MOST_PROCESSES} of its {processes:,} processes are read"
            yield Note("many_processes", message, processes - MOST_PROCESSES)


_frame_in = lru_cache(maxsize=1 << 16)(frame_in)


def _has_offset(text: str) -> bool:
    """Tell a whole symbol without its module, as inlined ones are printed beside source lines."""
    return re.search(r"\+0x[0-9a-f]+$", text) is not None


def _is_a_caller(record: Record, text: str) -> bool:
    """Tell a frame that has lost its tab from the next sample, if that has no stack."""
    return (
        not _frame_in(record.rest)
        and bool(_frame_in(text))
        and not record_in(text, may_be_bare=False)
    )
