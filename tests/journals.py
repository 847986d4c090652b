"""Whole jobs, whose steps are played to capture's journal by an imagined clock."""

import time
from unittest.mock import patch

from rankscope._pipeline.capture import journal
from rankscope._pipeline.capture.clock import Mark
from rankscope._pipeline.capture.pauses import Pauses
from rankscope._pipeline.capture.steps import StepEnd

GB = 10**9
PROFILED = range(22, 28)


def played(
    steps,
    ms=100,
    calls=0,
    save_ms=0,
    held=GB,
    batch=8,
    on_gpu=0,
    startup_s=4,
    rank=0,
    is_whole=True,
    is_rollout=False,
    expected=None,
):
    """Each of `ms` to `on_gpu` is a number, or a function of the step."""

    def at(given):
        return given(step) if callable(given) else given

    now_ns, pauses, step = startup_s * GB, Pauses(), 0
    stand_ins = {
        "MARKS": {"started": 0, "imported": 3 * GB},
        "private_bytes": lambda: at(held),
        "memory_limit_bytes": lambda: 16 * GB,
        "gpu_bytes": lambda _: at(on_gpu),
        "gpu_limit_bytes": lambda _: 30 * GB,
        "queued_ns": lambda: 0,
    }
    with patch.multiple(journal, **stand_ins):
        began = Mark(now_ns)
        book = journal.Journal(pauses, rank, StepEnd("optimizer", began, began, 1))
        book.expected = expected or {}
        for step in range(steps):
            now_ns += round(1e6 * (at(ms) * (3 if step in PROFILED else 1) + at(save_ms)))
            pauses.counters["checkpoint_ns"] += round(1e6 * at(save_ms))
            ended = StepEnd("optimizer", began, Mark(now_ns), at(batch), idle_calls=at(calls))
            book.lap(
                ended._replace(idle_place="validate (train.py:9)", is_rollout=is_rollout),
                step in PROFILED,
            )
        with patch.object(time, "perf_counter_ns", lambda: now_ns):
            return {"journal": book.describe(is_whole)}
