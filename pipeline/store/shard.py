"""Writes what was read from one file into a shard, with one part for each process in it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import h5py
import msgspec
import numpy as np

from rankscope._base import atomic
from rankscope._pipeline.store import hdf
from rankscope._pipeline.store.calls import find_calls
from rankscope._pipeline.store.events import Events
from rankscope._pipeline.store.handover import Batch, CostProfile, Header, Hotspots, Joined
from rankscope._pipeline.store.holes import without_spoilt_steps
from rankscope._pipeline.store.hotspots import write_hotspots
from rankscope._pipeline.store.marks import find_steps
from rankscope._pipeline.store.parts import Part, SourceFile
from rankscope._pipeline.store.repairs import repaired_work
from rankscope._pipeline.store.schema import (
    DEVICE_WORK,
    EVENT_COLUMNS,
    NONE,
    Array,
    Kind,
    Note,
    is_among,
)

Content = Iterable[Batch | Hotspots | Header | Joined]


def write_shard(target: Path, source: SourceFile, content: Content) -> dict[str, Part]:
    """Write what a reader yields, and return the parts by the names of their groups."""
    parts: dict[str, Part] = {}
    with atomic.replacing(target, durable=False) as draft, hdf.open_file(draft, "w") as file:
        file.create_group("parts")
        _write_parts(file, source, content, parts)
    return parts


def _write_parts(
    file: h5py.File, source: SourceFile, content: Content, parts: dict[str, Part]
) -> None:
    writer = None
    for item in content:
        name = f"parts/{len(parts)}"
        writer = writer or _PartWriter(file.create_group(name))
        if isinstance(item, Batch):
            writer.append(item)
        elif isinstance(item, Hotspots):
            writer.keep(item)
        elif isinstance(item, Joined):
            file.move(name, f"joined {len(parts)}")
            _write_parts(file, source, _by_rank(writer.finish(), item), parts)
            writer = None
        else:
            parts[name], writer = writer.close(source, item), None


def _by_rank(written: dict[str, hdf.Column], joined: Joined) -> Iterator[Batch | Header]:
    """Yield the written events again, one rank after another."""
    strings = hdf.decode_strings(written["strings/utf8"], written["strings/lengths"][:])
    rank_of_code = np.array([joined.rank_of_thread.get(text, NONE) for text in strings], np.int32)
    ranks = rank_of_code[written["events/thread"][:]]
    known = np.flatnonzero(ranks != NONE)
    ranks = np.repeat(ranks[known], np.diff(known[1:], prepend=0, append=len(ranks)))
    for rank, header in joined.headers.items():
        new_strings = strings
        for first in range(0, len(ranks), hdf.CHUNK_ROWS):
            rows = slice(first, first + hdf.CHUNK_ROWS)
            if (own := ranks[rows] == rank).any():
                columns = {name: written[f"events/{name}"][rows][own] for name in EVENT_COLUMNS}
                yield Batch(columns, new_strings)
                new_strings = []
        yield header


class _PartWriter:
    def __init__(self, group: h5py.Group) -> None:
        self._group = group
        table = group.create_group("events")
        self._columns = {
            name: hdf.ColumnWriter(table, name, dtype) for name, dtype in EVENT_COLUMNS.items()
        }
        self._strings = hdf.StringsWriter(group.create_group("strings"))
        self._kinds: Counter[int] = Counter()
        self._edges_ns: list[int] = []
        self._launches = [np.empty((2, 0), np.int64)]
        self._launched = [np.empty(0, np.int64)]
        self._profile: CostProfile | None = None

    def keep(self, hotspots: Hotspots) -> None:
        write_hotspots(self._group, hotspots)
        self._profile = hotspots.profile

    def append(self, batch: Batch) -> None:
        self._strings.append(batch.new_strings)
        for name, writer in self._columns.items():
            writer.append(batch.columns[name])
        kind, start = batch.columns["kind"], batch.columns["start_ns"]
        if len(kind):
            self._kinds.update({k: n for k, n in enumerate(np.bincount(kind).tolist()) if n})
            if (on_host := ~is_among(kind, DEVICE_WORK)).any():
                end = start + batch.columns["duration_ns"]
                self._edges_ns += [int(start[on_host].min()), int(end[on_host].max())]
            ids, launches = batch.columns["correlation"], kind == Kind.LAUNCH
            self._launches.append(np.stack([ids[launches], start[launches]]))
            self._launched.append(ids[~on_host])

    def finish(self) -> dict[str, hdf.Column]:
        """End the columns, and return them by their paths."""
        written = {f"events/{name}": writer.close() for name, writer in self._columns.items()}
        written["strings/utf8"], written["strings/lengths"] = self._strings.close()
        return written

    def close(self, source: SourceFile, header: Header) -> Part:
        written = self.finish()
        events = Events([self._group], [0], {(0, path): own for path, own in written.items()})
        repairs = self._repair(events, written) if any(map(self._kinds.get, DEVICE_WORK)) else []
        step_source, steps = find_steps(events, header.is_cut)
        lost_ns, work_ns = self._lost_and_found(events, header.is_cut)
        steps, notes = without_spoilt_steps(steps, lost_ns, work_ns, header.is_cut)
        communicates = self._kinds[Kind.COMM_KERNEL] or self._kinds[Kind.COMM_SPAN]
        hdf.write_document(self._group, "calls", find_calls(events) if communicates else [])
        part = Part(
            source=source,
            header=msgspec.structs.replace(header, notes=header.notes + repairs + notes),
            kinds=dict(self._kinds),
            first_ns=min(self._edges_ns, default=None),
            last_ns=max(self._edges_ns, default=None),
            step_source=step_source,
            steps=steps,
            profile=self._profile,
        )
        hdf.write_document(self._group, "info", part)
        return part

    def _repair(self, events: Events, written: dict[str, hdf.Column]) -> list[Note]:
        """Overwrite the times of device work where they cannot be true, and note its edges."""
        work, notes = repaired_work(events)
        self._edges_ns += [int(work["start_ns"].min()), int(work["end_ns"].max())]
        if notes:
            rows = is_among(written["events/kind"][:], DEVICE_WORK)
            times = {"start_ns": work["start_ns"], "duration_ns": work["end_ns"] - work["start_ns"]}
            for name, values in times.items():
                column = written[f"events/{name}"][:]
                column[rows] = values
                self._group[f"events/{name}"][:] = column
        return notes

    def _lost_and_found(self, events: Events, is_cut: bool) -> tuple[Array, Array]:
        """Return the times of the launches that have no kernel, and of the work that is there."""
        ids, times_ns = np.concatenate(self._launches, axis=1)
        lost = (ids != NONE) & ~np.isin(ids, np.concatenate(self._launched))
        if is_cut and not len(ids):
            return times_ns, events.load([Kind.OPERATOR, *DEVICE_WORK])["start_ns"]
        return times_ns[lost], times_ns[~lost]
