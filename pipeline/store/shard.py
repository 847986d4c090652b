"""A shard holds what was read from one file: one part for each process in it."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import h5py
import msgspec
import numpy as np

from rankscope import atomic
from rankscope.pipeline.store import hdf
from rankscope.pipeline.store.calls import find_calls
from rankscope.pipeline.store.events import Events
from rankscope.pipeline.store.marks import find_steps
from rankscope.pipeline.store.schema import (
    DEVICE_WORK,
    EVENT_COLUMNS,
    NONE,
    Batch,
    Header,
    Kind,
    Note,
    Part,
    SourceFile,
)
from rankscope.wording import counted


def write_shard(target: Path, source: SourceFile, content: Iterable[Batch | Header]) -> None:
    with atomic.replacing(target, durable=False) as draft, hdf.open_file(draft, "w") as file:
        parts = file.create_group("parts")
        writer = None
        for item in content:
            writer = writer or _PartWriter(parts.create_group(str(len(parts))))
            if isinstance(item, Batch):
                writer.append(item)
            else:
                writer.close(source, item)
                writer = None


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
        self._launches = [np.empty(0, np.int64)]
        self._launched = [np.empty(0, np.int64)]

    def append(self, batch: Batch) -> None:
        self._strings.append(batch.new_strings)
        for name, writer in self._columns.items():
            writer.append(batch.columns[name])
        kind, start = batch.columns["kind"], batch.columns["start_ns"]
        if len(kind):
            self._kinds.update({k: n for k, n in enumerate(np.bincount(kind).tolist()) if n})
            self._edges_ns += [int(start.min()), int((start + batch.columns["duration_ns"]).max())]
            self._launches.append(batch.columns["correlation"][kind == Kind.LAUNCH])
            self._launched.append(batch.columns["correlation"][np.isin(kind, DEVICE_WORK)])

    def close(self, source: SourceFile, header: Header) -> None:
        self._strings.close()
        for writer in self._columns.values():
            writer.close()
        events = Events([self._group], [0])
        step_source, steps = find_steps(events)
        communicates = self._kinds[Kind.COMM_KERNEL] or self._kinds[Kind.COMM_SPAN]
        hdf.write_document(self._group, "calls", find_calls(events) if communicates else [])
        part = Part(
            source=source,
            header=msgspec.structs.replace(header, notes=header.notes + self._lost_kernels()),
            kinds=dict(self._kinds),
            first_ns=min(self._edges_ns, default=None),
            last_ns=max(self._edges_ns, default=None),
            step_source=step_source,
            steps=steps,
        )
        hdf.write_document(self._group, "info", part)

    def _lost_kernels(self) -> list[Note]:
        launches = np.concatenate(self._launches)
        lost = int(
            np.isin(launches[launches != NONE], np.concatenate(self._launched), invert=True).sum()
        )
        message = (
            f"{counted(lost, 'launch', 'launches')} without a kernel: the profiler lost records, "
            "so idle time is overstated"
        )
        return [Note("lost_kernels", message, lost)] if lost else []
