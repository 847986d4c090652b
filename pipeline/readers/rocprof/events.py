"""Turns a recording into the store's events, under the names that Kineto gives the same records."""

import re
import zlib
from bisect import bisect_right
from collections.abc import Iterator

from rankscope._base.wording import counted, printable
from rankscope._pipeline.readers import ranges
from rankscope._pipeline.readers.kernel_names import is_communication, is_launch
from rankscope._pipeline.readers.nsys.rows import Batches, Meaning, Row, as_detail
from rankscope._pipeline.readers.rocprof.recording import Call, Copy, Kernel, Recording, What
from rankscope._pipeline.store.handover import Batch, Header
from rankscope._pipeline.store.operations import UNKNOWN, operation
from rankscope._pipeline.store.schema import NONE, ROCPROF, Kind, Note

_DIRECTION = re.compile(r"(HOST|DEVICE)_TO_(HOST|DEVICE)")
_CAPTURE = re.compile(r"hipStream(Begin|End)Capture")
_GROUPING = ("ncclGroupStart", "ncclGroupEnd")
_LATE_NS = 2**61


def part_of(recording: Recording) -> Iterator[Batch | Header]:
    meanings = [_meaning(what, recording) for what in recording.codes]
    batches, marks = Batches(_LATE_NS), recording.marks
    yield from batches.of(_rows(recording, meanings))
    used = {meaning.device for meaning in meanings}
    notes = list(recording.notes)
    if count := batches.bad_times:
        message = f"left out {counted(count, 'event')} with impossible times"
        notes.append(Note("bad_times", message, count))
    # The formats of one recording hold its records in different orders.
    digest = len(recording), sum(start + 3 * end for start, end, *_ in recording)
    yield Header(
        format=ROCPROF,
        rank=marks.rank,
        world_size=marks.world_size,
        host=printable(recording.host) if recording.host else None,
        pid=None if recording.pid is None else str(recording.pid),
        checksum=zlib.crc32(ascii(digest).encode()),
        groups=marks.groups,
        devices=[gpu for number, gpu in sorted(recording.gpus.items()) if number in used],
        notes=notes,
    )


def _rows(recording: Recording, meanings: list[Meaning]) -> Iterator[Row]:
    is_window = [_is_named(meaning, ranges.CAPTURE_RANGE) for meaning in meanings]
    since_ns = _window_start_ns(recording, meanings, is_window)
    captures = _captures(recording, meanings)
    # Without a trace of HIP, a kernel has the id of the RCCL call that launched it.
    of_kernels = {row[2] for row in recording if meanings[row[-1]].kind == Kind.COMM_KERNEL}
    has_kernels = any(isinstance(what, Kernel) for what in recording.codes)
    for start, end, correlation, size, sequence, code in recording:
        meaning = meanings[code]
        if start < since_ns or is_window[code]:
            continue
        if meaning.kind == Kind.STEP and recording.marks.cut_short(start, end):
            continue
        if meaning.kind == Kind.LAUNCH and (bisect_right(captures, start) % 2 or not has_kernels):
            meaning = meaning._replace(kind=Kind.RUNTIME)
        elif meaning.kind in ranges.SEQUENCED:
            correlation = sequence
        elif meaning.kind == Kind.COMM_CALL:
            if correlation != NONE and correlation in of_kernels:
                yield start, end, correlation, NONE, meaning._replace(kind=Kind.LAUNCH)
            correlation = NONE
        yield start, end, correlation, size, meaning


def _is_named(meaning: Meaning, name: str) -> bool:
    return meaning.kind == Kind.ANNOTATION and meaning.name == name


def _window_start_ns(recording: Recording, meanings: list[Meaning], is_window: list[bool]) -> int:
    """Return when the first profiled step starts, if capture steered the tool."""
    if not any(is_window):
        return 0
    # An earlier window is one that capture gave up.
    opened_ns = max(row[0] for row in recording if is_window[row[-1]])
    steps_ns = (row[0] for row in recording if meanings[row[-1]].kind == Kind.STEP)
    return min((start for start in steps_ns if start >= opened_ns), default=opened_ns)


def _captures(recording: Recording, meanings: list[Meaning]) -> list[int]:
    """Return when capturing into graphs begins and ends, in turn. Such launches run nothing."""
    steps = {
        code: 1 if found[1] == "Begin" else -1
        for code, meaning in enumerate(meanings)
        if meaning.kind == Kind.RUNTIME and (found := _CAPTURE.match(meaning.name))
    }
    calls = ((row[0], steps[row[-1]]) for row in recording if row[-1] in steps)
    return ranges.edges_of_nested(sorted(calls)) if steps else []


def _meaning(what: What, recording: Recording) -> Meaning:
    if isinstance(what, Kernel):
        return _kernel(what)
    if isinstance(what, Copy):
        return _copy(what)
    thread = f"{recording.pid or 0}/{what.thread}"
    if isinstance(what, Call):
        return Meaning(_kind_of_call(what.name), what.name, thread)
    kind, facts = ranges.kind_and_facts(what.range, None, recording.marks)
    return Meaning(kind, what.range.name, thread, NONE, as_detail(**facts))


def _kernel(kernel: Kernel) -> Meaning:
    name = kernel.name.removesuffix(" [clone .kd]").removesuffix(".kd") or "unnamed kernel"
    is_known = min(kernel.workgroup + kernel.grid, default=0) > 0
    sizes = zip(kernel.grid, kernel.workgroup, strict=True)
    detail = as_detail(
        grid=[-(-items // group) for items, group in sizes] if is_known else None,
        block=kernel.workgroup if is_known else None,
    )
    kind = Kind.COMM_KERNEL if is_communication(name) else Kind.KERNEL
    return Meaning(kind, name, f"{kernel.gpu}/{kernel.stream}", kernel.gpu, detail)


def _copy(copy: Copy) -> Meaning:
    ends = (
        [end.title() for end in found.groups()]
        if (found := _DIRECTION.search(copy.direction))
        else []
    )
    name = f"Memcpy {ends[0][0]}to{ends[1][0]} ({ends[0]} -> {ends[1]})" if ends else "Memcpy"
    gpu = max(0, copy.gpus[ends[:1] == ["Host"]])
    return Meaning(Kind.COPY, name, f"{gpu}/{copy.stream}", gpu)


def _kind_of_call(name: str) -> Kind:
    if not name.startswith(("nccl", "msccl")):
        return Kind.LAUNCH if is_launch(name) else Kind.RUNTIME
    # The others set up communicators, or poll them for errors.
    return Kind.COMM_CALL if name in _GROUPING or operation(name) != UNKNOWN else Kind.OTHER
