"""Decides when step time is steady, and when enough steps have been timed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .settings import Settings

# The first steps allocate and compile, and DDP rebuilds its buckets in the second.
ALWAYS_WARMUP = 2
BLOCK = 3
STEADY_WITHIN = 0.05
MOST_WARMUP = 20
MOST_DRAINING = 64
FEWEST_TIMED, FEWEST_TIMED_IF_SLOW, MOST_TIMED = 15, 5, 30
TARGET_ERROR = 0.02
PHASE_BUDGET_NS = 60 * 10**9


class StepPlan(NamedTuple):
    """Steps `timed_from` up to, but not including, `timed_until` are timed."""

    timed_from: int
    timed_until: int
    steady: bool | None
    has_overtime: bool = False
    """The ranks go on after the window, until a pause has recurred."""


class Pacer:
    def __init__(self, settings: Settings) -> None:
        self._timed_steps = settings.timed_steps
        self.timed_from = settings.warmup_steps
        self.steady: bool | None = None if settings.warmup_steps is not None else False

    def plan(self, durations_ns: Sequence[int], prefetch_depth: int = 0) -> StepPlan | None:
        """Return the plan once enough steps are timed. Call it after each step until then."""
        count = len(durations_ns)
        if self.timed_from is None:
            # Batches fetched during the slow first step hide a slow loader, evenly. A loader at
            # half the model's speed takes twice their number of steps to run dry.
            drained = min(2 * prefetch_depth, MOST_DRAINING)
            if count - BLOCK >= drained and is_steady(durations_ns):
                self.timed_from, self.steady = count - BLOCK, True
            elif count >= MOST_WARMUP + drained or _spent(durations_ns[ALWAYS_WARMUP:], 2 * BLOCK):
                self.timed_from = count
            else:
                return None
        if self._timed_steps is not None:
            until = self.timed_from + self._timed_steps
            return StepPlan(self.timed_from, until, self.steady) if count >= until else None
        if is_enough(durations_ns[self.timed_from :]):
            return StepPlan(self.timed_from, count, self.steady)
        return None


def fixed_plan(settings: Settings) -> StepPlan | None:
    if settings.warmup_steps is None or settings.timed_steps is None:
        return None
    return StepPlan(settings.warmup_steps, settings.warmup_steps + settings.timed_steps, None)


def plan_for_short_run(settings: Settings, durations_ns: Sequence[int]) -> StepPlan:
    """Return a plan from the number of steps alone, so that ranks agree without a word."""
    count = len(durations_ns)
    if settings.warmup_steps is not None:
        return StepPlan(settings.warmup_steps, count, None)
    timed_from = max(ALWAYS_WARMUP, count // 2)
    return StepPlan(timed_from, count, is_steady(durations_ns[: timed_from + BLOCK]))


def is_steady(durations_ns: Sequence[int]) -> bool:
    """Return whether the last two blocks of steps take about the same time."""
    # Two-sided, because steps also slow down, once a loader's prefetched batches are used up.
    if len(durations_ns) < ALWAYS_WARMUP + 2 * BLOCK:
        return False
    earlier = sorted(durations_ns[-2 * BLOCK : -BLOCK])[BLOCK // 2]
    later = sorted(durations_ns[-BLOCK:])[BLOCK // 2]
    return abs(earlier - later) <= STEADY_WITHIN * later


def is_enough(timed_ns: Sequence[int]) -> bool:
    count = len(timed_ns)
    if count >= MOST_TIMED or _spent(timed_ns, FEWEST_TIMED_IF_SLOW):
        return True
    if count < FEWEST_TIMED:
        return False
    mean = sum(timed_ns) / count
    variance = sum((duration - mean) ** 2 for duration in timed_ns) / (count - 1)
    return variance / count <= (TARGET_ERROR * mean) ** 2


def _spent(durations_ns: Sequence[int], fewest: int) -> bool:
    return len(durations_ns) >= fewest and sum(durations_ns) >= PHASE_BUDGET_NS
