"""What each piece of device work waits for: its launch, its stream, and other streams."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rankscope._analysis.core.intervals import during
from rankscope._analysis.replay.records import Records
from rankscope._analysis.trace.names import named
from rankscope._pipeline.store.schema import NONE, Array, Kind

# A longer gap is a wait of unknown cause. It is left out, and shows as the replay's error.
LONGEST_LATENCY_NS = 100_000
"""The launch delay above which Holistic Trace Analysis sees an outlier."""

_WAITS_FOR_EVENT = re.compile("StreamWaitEvent")


@dataclass(frozen=True)
class Streams:
    """The backlog, and then the work that the steps launched."""

    records: Records

    @cached_property
    def work(self) -> Array:
        return np.concatenate([self.records.backlog, self.records.work])

    @cached_property
    def call_of(self) -> Array:
        return np.append(np.full(len(self.records.backlog), NONE), self.records.call_of)

    @cached_property
    def launched_ns(self) -> Array:
        """When the host handed each piece over, in the course of a call that may launch many."""
        # A call that copies may wait for its copy, and so hands it over at once.
        records, rows = self.records, self.records.call_of
        times = records.launched_ns.copy()
        late = (rows != NONE) & (records.work["kind"] != Kind.COPY)
        handed = np.minimum(records.calls["end_ns"][rows[late]], records.work["start_ns"][late])
        times[late] = np.maximum(times[late], handed)
        times = times.clip(max=records.end_ns)
        return np.append(np.full(len(records.backlog), records.start_ns - 1), times)

    @cached_property
    def rows(self) -> dict[int, Array]:
        """The rows of each stream's work, in the order in which they ran."""
        order = np.lexsort((self.work["start_ns"], self.work["thread"]))
        streams, first = np.unique(self.work["thread"][order], return_index=True)
        return dict(zip(streams.tolist(), np.split(order, first[1:]), strict=False))

    @cached_property
    def previous(self) -> Array:
        previous = np.full(len(self.work), NONE)
        for rows in self.rows.values():
            previous[rows[1:]] = rows[:-1]
        # A send and a receive that were batched may be written as two kernels, side by side.
        work, before = self.work, self.work[previous]
        is_beside = (previous != NONE) & (
            2 * work["start_ns"] < before["start_ns"] + before["end_ns"]
        )
        is_beside &= (work["kind"] == Kind.COMM_KERNEL) & (before["kind"] == Kind.COMM_KERNEL)
        previous[is_beside] = previous[previous[is_beside]]
        return previous

    @cached_property
    def _reached_ns(self) -> dict[int, tuple[Array, Array]]:
        times = (self.launched_ns, self.work["end_ns"])
        return {
            stream: (np.maximum.accumulate(times[0][rows]), np.maximum.accumulate(times[1][rows]))
            for stream, rows in self.rows.items()
        }

    def latest(self, stream: int, launched_by_ns: Any, done_by_ns: Any) -> Any:
        """Find the stream's last work that was launched, and done, by those times, or `NONE`."""
        launched, done = self._reached_ns[stream]
        count = np.minimum(
            np.searchsorted(launched, launched_by_ns, "right"),
            np.searchsorted(done, done_by_ns, "right"),
        )
        return np.where(count > 0, self.rows[stream][count - 1], NONE)

    def first_after(self, stream: int, time_ns: int) -> int:
        at = np.searchsorted(self._reached_ns[stream][0], time_ns, "right")
        return int(self.rows[stream][at]) if at < len(self.rows[stream]) else NONE

    def calls_named(self, pattern: re.Pattern[str]) -> Array:
        return named(self.records.texts.take, self.records.calls, pattern)

    @cached_property
    def recorded(self) -> dict[int, tuple[int | None, int | None, int]]:
        """The recorded synchronisations, by the row of their call."""
        # Each has the stream that waits, the awaited one, and when the event was recorded on that.
        records, calls = self.records, self.records.calls
        if not len(records.sync_records):
            return {}
        row_of = {correlation: row for row, correlation in enumerate(calls["correlation"].tolist())}
        codes = {records.texts[code].rpartition("/")[2]: code for code in self.rows}
        found = {}
        for record in records.sync_records:
            detail = records.details.get(record["detail"], {})
            own, other = (codes.get(str(detail.get(key))) for key in ("stream", "wait_on_stream"))
            if (row := row_of.get(record["correlation"])) is not None:
                marked = row_of.get(detail["record"]) if type(detail.get("record")) is int else None
                if marked is not None:
                    found[row] = (own, other, int(calls["start_ns"][marked]))
                elif own is not None and "Stream Sync" in records.texts[record["name"]]:
                    found[row] = (None, own, int(calls["start_ns"][row]))
        return found


def across_streams(streams: Streams) -> tuple[Array, Array]:
    """Find the sources and targets of waits between streams. A source ends before its target."""
    work, calls = streams.work, streams.records.calls
    pairs = [np.empty((2, 0), np.int64)]
    waits = streams.calls_named(_WAITS_FOR_EVENT)
    for row, (own, other, marked_ns) in streams.recorded.items():
        target = NONE if own is None else streams.first_after(own, calls["start_ns"][row])
        if waits[row] and other is not None and target != NONE:
            source = streams.latest(other, marked_ns, work["start_ns"][target])
            pairs.append(np.array([[source], [target]]))
        waits[row] = False

    # Without a record, the next launch is taken to wait for all that it can have waited for. A
    # collective always does: PyTorch makes it follow the stream that produced its input.
    order = np.argsort(streams.launched_ns, kind="stable")
    times = calls["start_ns"][waits & ~_after_own_collective(streams)]
    following = np.searchsorted(streams.launched_ns[order], times, "right")
    sure = np.unique(order[following[following < len(order)]])
    if not streams.recorded:
        sure = np.union1d(sure, np.flatnonzero(work["kind"] == Kind.COMM_KERNEL))
    # Inside a CUDA graph there are no calls, but work that starts late and just as other work ends.
    free_ns = np.where(streams.previous == NONE, 0, work["end_ns"][streams.previous])
    known_ns = np.maximum(free_ns, streams.launched_ns)
    sources, targets = np.concatenate(pairs, axis=1)
    np.maximum.at(known_ns, targets, np.where(sources == NONE, 0, work["end_ns"][sources]))
    held = np.flatnonzero(work["start_ns"] - known_ns > LONGEST_LATENCY_NS // 5)
    for stream in streams.rows:
        for targets in (sure, held):
            begun = work["start_ns"][targets]
            sources = streams.latest(stream, streams.launched_ns[targets], begun)
            if targets is held:
                ended = work["end_ns"][sources]
                sources[(ended <= known_ns[held]) | (begun - ended > LONGEST_LATENCY_NS)] = NONE
            pairs.append(np.array([sources, targets]))
    sources, targets = np.unique(np.concatenate(pairs, axis=1), axis=1)
    real = (sources != NONE) & (work["thread"][sources] != work["thread"][targets])
    real &= targets >= len(streams.records.backlog)
    return sources[real], targets[real]


def _after_own_collective(streams: Streams) -> Array:
    """Tell which calls a request makes after its launch. They concern a stream of its own."""
    requests = during(streams.records.host, Kind.COMM_CALL)
    times = streams.records.calls["start_ns"]
    if not len(requests.starts):
        return np.zeros(len(times), bool)
    around = (np.searchsorted(requests.starts, times, "right") - 1).clip(min=0)
    launches = np.sort(streams.launched_ns[streams.work["kind"] == Kind.COMM_KERNEL])
    launched = np.searchsorted(launches, times, "right")
    is_after = launched > np.searchsorted(launches, requests.starts[around])
    return np.asarray(is_after & (times < requests.ends[around]))


def latencies(targets: Array, slack_ns: Array, sort: Array, most_ns: Array) -> Array:
    """Return how long after its source each edge's target can start.

    The edge that was met last keeps its measured latency, up to `most_ns`. The others never
    showed theirs, and get the median of their `sort`.
    """
    slack_ns = slack_ns.clip(min=0)
    least = np.full(targets.max(initial=0) + 1, np.iinfo(np.int64).max)
    np.minimum.at(least, targets, slack_ns)
    binds = slack_ns == least[targets]
    usual = np.zeros(len(targets))
    for one in np.unique(sort):
        if len(seen := slack_ns[binds & (sort == one) & (slack_ns <= most_ns)]):
            usual[sort == one] = np.median(seen)
    return np.where(binds & (slack_ns <= most_ns), slack_ns, np.minimum(slack_ns, usual))
