"""The record that capture keeps for each rank, beside its trace, as `rankN.record.json`."""

from typing import Any, Literal

import msgspec


class Step(msgspec.Struct, frozen=True):
    step: int
    """Counted from 0. In the trace, a profiled step is the range `ProfilerStep#<step>`."""
    phase: Literal["warmup", "timed", "transition", "profiled"]
    """`transition` steps are disturbed by the profiler's start or end, and count for nothing."""
    duration_ns: int
    samples: int | None = None
    """What reached the model on this rank; None where that could not be measured."""


class RankRecord(msgspec.Struct, frozen=True, kw_only=True):
    rankscope_rank_record: int
    """The format's version, 1. It is the first key, by which the file is recognised."""
    rank: int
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
    context: dict[str, Any] = {}
    """Versions, affinity, allow-listed variables and samplers' series. Stored as it is."""
