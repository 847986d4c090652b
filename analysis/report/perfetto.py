"""A timeline in the Trace Event Format, which Perfetto opens."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count
from typing import Any, BinaryIO

import msgspec
import pandas as pd

from rankscope._analysis.model.timeline import STEPS_ROW, Excerpt, row_name, slices
from rankscope._base.outputs import EXPORT_START
from rankscope._pipeline.store.schema import NONE, Kind

Event = dict[str, Any]


def write(file: BinaryIO, excerpts: Iterable[Excerpt]) -> int:
    """Write the ranks, with only one in memory at a time. Return the number of slices."""
    file.write(EXPORT_START + b' 1, "displayTimeUnit": "ms", "traceEvents": [')
    numbers, separator, total = count(1), b"\n", 0
    for excerpt in excerpts:
        table = slices(excerpt)
        for device, own in table.groupby("device"):
            for event in _process(excerpt, own, device == NONE, numbers):
                file.write(separator + msgspec.json.encode(event))
                separator = b",\n"
        total += len(table)
    file.write(b"\n]}\n")
    return total


def _process(
    excerpt: Excerpt, table: pd.DataFrame, is_host: bool, numbers: Iterator[int]
) -> Iterator[Event]:
    """Yield the events of one host or GPU of a rank, as a process with a thread for each row."""
    # No thread gets its process's number, since Perfetto would call it the main one.
    pid = next(numbers)
    place = excerpt.rank.host or "host" if is_host else f"GPU {table['device'].iloc[0]}"
    yield _name("process_name", pid, pid, f"rank {excerpt.rank.number}, {place}")
    threads = table.groupby(["thread", "lane"], sort=False, dropna=False)
    for (thread, lane), own in sorted(threads, key=lambda pair: pair[0][0] != STEPS_ROW):
        tid = next(numbers)
        name = row_name(str(thread), is_host)
        yield _name("thread_name", pid, tid, f"{name}, overlapping" if lane else name)
        for event in _slices(own, excerpt.rank.number, is_host):
            yield event | {"pid": pid, "tid": tid}


def _name(what: str, pid: int, tid: int, name: str) -> Event:
    return {"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}}


def _slices(table: pd.DataFrame, rank: int, is_host: bool) -> Iterator[Event]:
    decoded = cache(msgspec.json.decode)
    categories = {kind: kind.name.lower() for kind in Kind}
    columns = ("name", "kind", "start_ns", "end_ns", "detail", "bytes", "launch")
    for name, kind, start_ns, end_ns, detail, size, launch in zip(
        *(table[column].tolist() for column in columns), strict=True
    ):
        event = {"ph": "X", "name": name or "", "cat": categories[kind]}
        event |= {"ts": start_ns / 1000, "dur": (end_ns - start_ns) / 1000}
        if args := (decoded(detail) if detail else {}) | ({} if size == NONE else {"bytes": size}):
            event["args"] = args
        if launch != NONE:
            event["bind_id"] = hex((rank + 1) << 32 | launch)
            event["flow_out" if is_host else "flow_in"] = True
        yield event
