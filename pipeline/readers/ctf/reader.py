"""Parses the lines of babeltrace2, and hands over a part for each process."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rankscope._base.wording import counted
from rankscope._pipeline.readers.ctf.folders import printed
from rankscope._pipeline.readers.ctf.host import Host, Loss
from rankscope._pipeline.readers.nsys.rows import Batches
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.text import cut_short, lines_of
from rankscope._pipeline.store.handover import Batch, Header
from rankscope._pipeline.store.schema import Kind, Note

MAX_EVENTS = 100_000_000

_EVENT = re.compile(
    r"\[(\d{1,10})\.(\d{9})\] (?:\(\+[\d.?]+\) )?(?:([^\s:]+)(?::[^{]*?\(\d+\))? )?([\w:]+): "
    r'\{ cpu_id = (\d{1,6})[^}]*\}(?:, \{((?:"(?:[^"\\]|\\.)*"|[^"{}])*)\}(?=, \{))?, \{(.*)\}\s*'
)
"""Time, host (with the process, if it has buffers of its own), name, core, contexts and fields."""
_ANY_EVENT = re.compile(rb"(?m)^\[[-\d:. ]{11,32}\] .{0,400}?: \{ cpu_id = \d")
_LOSS = re.compile(
    r"WARNING: Tracer (?:may have )?discarded .*?between \[(\d+)\.(\d{9})\] and \[(\d+)\.(\d{9})\]"
)


def recognises(head: bytes) -> bool:
    return _ANY_EVENT.search(head) is not None


def read(path: Path) -> Iterator[Batch | Header]:
    hosts: dict[str | None, Host] = defaultdict(Host)
    losses: list[Loss] = []
    content, checksum, broken = Content(path), 0, 0
    for count, line in enumerate(printed(path) if path.is_dir() else lines_of(content)):
        if count == MAX_EVENTS:
            raise Unreadable(f"more than the limit of {MAX_EVENTS:,} events; trace a shorter time")
        if event := _EVENT.fullmatch(line):
            seconds, ns, name, kind, core, contexts, fields = event.groups()
            checksum = zlib.crc32(ns.encode(), checksum)
            try:
                hosts[name].add(int(seconds + ns), kind, int(core), contexts, fields)
            except (KeyError, ValueError, OverflowError):
                broken += 1
        elif loss := _LOSS.search(line):
            losses.append(Loss(int(loss[1] + loss[2]), int(loss[3] + loss[4]), "/ust/" not in line))
        else:
            broken += line.startswith("[")
    if not hosts and not path.is_dir():
        raise Unreadable(
            "the text of babeltrace2, without a whole event that is timed in seconds; give the "
            "trace's folder, or the output of `babeltrace2 --clock-seconds FOLDER 2>&1`"
        )
    notes = [cut_short("every whole event is kept")] if broken or content.is_cut else []
    if losses:
        message = (
            f"LTTng lost events in {counted(len(losses), 'stretch', 'stretches')}, whose states "
            "and calls are left out; give `lttng enable-channel` a larger --subbuf-size"
        )
        notes.append(Note("lost_events", message, len(losses)))
    parts = 0
    lacks: list[Note] = []
    for name, host in hosts.items():
        processes, lacks = host.finish(losses)
        header = Header(format="ctf", is_trace=False, host=name, base_ns=host.first_ns)
        header = replace(header, checksum=checksum, notes=notes + lacks)
        for process in processes:
            batches, running_ns = Batches(0), 0
            for batch in batches.of(process.rows):
                columns = batch.columns
                running_ns += int(columns["duration_ns"][columns["kind"] == Kind.RUNNING].sum())
                yield batch
            if batches.kinds:
                parts += 1
                pid, program = str(process.inner_id), process.name
                yield replace(header, pid=pid, program=program, running_ns=running_ns or None)
    if not parts:
        raise Unreadable(
            lacks[0].message
            if lacks
            else "a CTF trace without LTTng's scheduling, system calls, disk requests or locks; "
            "enable sched_switch in the kernel, or lttng_ust_pthread:* in user space"
        )
