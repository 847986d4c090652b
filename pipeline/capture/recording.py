"""Chooses what records a rank's profiled steps."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from . import horovod_timeline
from .horovod_hooks import HorovodCalls
from .modules import ModuleRanges
from .profilers import PROFILERS
from .recorders import WORK_VARIABLE, ProfileRecorder, Recorder
from .settings import Settings
from .spans import Spans


def is_traced(settings: Settings, rank: int) -> bool:
    profiler = PROFILERS[settings.profiler]
    if profiler.tool:
        return WORK_VARIABLE in os.environ
    if profiler.attached and WORK_VARIABLE in os.environ:
        return False  # It was taken for a program without Python, and is under the tool already.
    usable = not profiler.uses_torch or "torch" in sys.modules
    return profiler.profile is not None and usable and settings.traces(rank)


def profile_for(settings: Settings, rank: int) -> ProfileRecorder:
    profiler = PROFILERS[settings.profiler]
    assert profiler.profile is not None
    return profiler.profile(settings, Path(settings.out_dir, profiler.file_name(rank)))


def beside_a_profile(settings: Settings, spans: Spans) -> list[Recorder]:
    """Return the recorders that add to a trace what the profiler leaves out."""
    profiler, recorders = PROFILERS[settings.profiler], list[Recorder]()
    # Python stacks name the modules already.
    has_stacks = settings.with_stack and profiler.uses_torch
    if profiler.traces and settings.modules and not has_stacks:
        recorders.append(ModuleRanges())
    if profiler.traces and not has_stacks:
        recorders.append(spans.choices.stacks)
    if profiler.traces and "horovod.torch" in sys.modules:
        recorders.append(HorovodCalls(spans))
    return recorders


def has_timeline(settings: Settings, rank: int) -> bool:
    return settings.horovod_timeline and rank == 0 and horovod_timeline.is_ours()
