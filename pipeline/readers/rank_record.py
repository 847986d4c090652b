"""The record that capture keeps for each rank, beside its trace, as `rankN.record.json`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.strings import StringTable
from rankscope._pipeline.store.context import CAPTURE_THREAD, convert_context
from rankscope._pipeline.store.handover import Batch, Capture, Header, StepTiming
from rankscope._pipeline.store.schema import EVENT_COLUMNS, HOROVOD_GROUP, NONE, Kind, Note

RECORD_VERSION = 1

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_KINDS = {
    "collective": Kind.COMM_SPAN,
    "gc": Kind.GARBAGE_COLLECTION,
    "checkpoint": Kind.CHECKPOINT,
    "input": Kind.INPUT,
}


class Step(msgspec.Struct, frozen=True):
    step: int
    """Counted from 0. In the trace, a profiled step is the range `ProfilerStep#<step>`."""
    phase: Literal["warmup", "timed", "transition", "profiled"]
    """`transition` steps are disturbed by the profiler's start or end, and count for nothing."""
    duration_ns: int
    samples: int | None = None
    """What reached the model on this rank; None where that could not be measured."""
    tokens: _Count | None = None
    """The same in tokens, for a language model."""


class Span(msgspec.Struct, frozen=True):
    """A stretch of wall-clock time that the profiler cannot see, such as a garbage collection."""

    kind: Literal["collective", "gc", "checkpoint", "input"]
    name: str
    start_ns: _Count
    end_ns: _Count
    op: str | None = None
    bytes: _Count | None = None
    process_set: int = 0
    """Horovod's number for the ranks that take part; 0 is all of them."""


class RankRecord(msgspec.Struct, frozen=True, kw_only=True):
    rankscope_rank_record: int
    """The format's version, 1. It is the first key, by which the file is recognised."""
    rank: _Count
    world_size: int | None = None
    """What the program really got from torch.distributed, Horovod or MPI."""
    host: str
    pid: int
    outcome: Literal["running", "stopped", "finished", "crashed"]
    """`running` also remains when the process was killed."""
    reason: str | None = None
    """A sentence on why there is less than was asked for, such as an early end of the script."""
    step_source: Literal["optimizer", "module", "marker", "whole"] | None = None
    steady: bool | None = None
    """Whether step time settled during the warm-up; None if the warm-up had a fixed length."""
    steps: list[Step] = []
    trace: str | None = None
    """The trace's file name, once it is whole."""
    input_shape: list[_Count] = []
    """Of the model's input, where samples were counted from its first dimension alone."""
    spans: list[Span] = []
    gloo_threads: list[int] = []
    """The ids of gloo's workers: two for each process group, in the order of the groups."""
    context: dict[str, Any] = {}
    """Versions, affinity, allow-listed variables and samplers' series. Stored as it is."""


def recognises(head: bytes) -> bool:
    return b'"rankscope_rank_record"' in head[:64]


def read(path: Path) -> Iterator[Batch | Header]:
    try:
        record = msgspec.json.decode(b"".join(Content(path)), type=RankRecord)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Unreadable(f"a damaged rank record: {error}") from error
    if record.rankscope_rank_record > RECORD_VERSION:
        raise Unreadable("a rank record of a newer rankscope; upgrade to read it")
    yield _batch([span for span in record.spans if span.end_ns >= span.start_ns])
    yield Header(
        format="rank_record",
        is_trace=False,
        rank=record.rank,
        world_size=record.world_size,
        host=record.host,
        pid=str(record.pid),
        base_ns=0,
        notes=[
            Note("unfit_context", f"left out `{name}` of the rank's record, whose type is wrong")
            for name in convert_context(record.context)[1]
        ],
        capture=Capture(
            step_source=record.step_source,
            steady=record.steady,
            reason=record.reason,
            trace=record.trace,
            timings=[StepTiming(*msgspec.structs.astuple(step)) for step in record.steps],
            input_shape=record.input_shape,
            gloo_threads=record.gloo_threads,
            context=msgspec.Raw(msgspec.json.encode(record.context)),
        ),
    )


def _batch(spans: list[Span]) -> Batch:
    strings = StringTable()
    columns = {name: np.full(len(spans), NONE, dtype) for name, dtype in EVENT_COLUMNS.items()}
    columns["thread"][:] = strings.code(CAPTURE_THREAD)
    for row, span in enumerate(spans):
        name = span.name
        if span.kind == "collective":
            name = f"horovod:{span.op}"
            group = f"{HOROVOD_GROUP}/{span.process_set}" if span.process_set else HOROVOD_GROUP
            detail = {"group": group, "tag": span.name, "bytes": span.bytes}
            columns["detail"][row] = strings.code(msgspec.json.encode(detail).decode())
        columns["kind"][row], columns["name"][row] = _KINDS[span.kind], strings.code(name)
        columns["start_ns"][row] = span.start_ns
        columns["duration_ns"][row] = span.end_ns - span.start_ns
    return Batch(columns, strings.take_new())
