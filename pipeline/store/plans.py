"""Lists the parts that make up a run, and each of its ranks."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from rankscope._pipeline.store.context import Context, context_of
from rankscope._pipeline.store.handover import Capture
from rankscope._pipeline.store.parts import Part
from rankscope._pipeline.store.schema import DEVICE_WORK, Kind, RunInfo


@dataclass(frozen=True)
class Placed:
    """A part, where it lies now, and its place in a run."""

    file: Path
    group: str
    part: Part
    rank: int = 0
    base_ns: int = 0


@dataclass(frozen=True)
class RunPlan:
    info: RunInfo
    parts: list[Placed]


class RankStep(NamedTuple):
    """A step on the rank's own clock. `window` changes with each part, and at each break."""

    start_ns: int
    end_ns: int
    number: int
    window: int


@dataclass(frozen=True)
class RankParts:
    number: int
    parts: list[Placed]
    job_uses_gpus: bool

    @cached_property
    def traces(self) -> list[Placed]:
        return [placed for placed in self.parts if placed.part.header.is_trace]

    @cached_property
    def capture(self) -> Capture | None:
        return next(filter(None, (placed.part.header.capture for placed in self.parts)), None)

    @cached_property
    def context(self) -> Context:
        return context_of(self.capture)

    @property
    def has_hotspots(self) -> bool:
        return any(placed.part.profile for placed in self.parts)

    def says(self, field: str) -> Any:
        """Return a field of the rank's headers. Capture's record overrides the trace."""
        headers = sorted((p.part.header for p in self.parts), key=lambda h: h.capture is None)
        return next(filter(None, (getattr(header, field) for header in headers)), None)

    def events(self, kinds: Iterable[Kind] = Kind) -> int:
        return sum(placed.part.count(kinds) for placed in self.traces)

    @cached_property
    def steps(self) -> list[RankStep]:
        """The rank's whole steps in order. Capture, if it ran, knows which ranges are whole.

        A step begins where the one before it ends, since a loader often runs between two ranges.
        """
        timings = self.capture.timings if self.capture else None
        whole = None if timings is None else {t.step for t in timings if t.phase == "profiled"}
        steps: list[RankStep] = []
        breaks = 0
        for part, placed in enumerate(self.parts):
            for mark in [] if self.lacks_gpu_work(placed) else placed.part.steps:
                breaks += mark.is_after_a_break
                start_ns, end_ns = mark.start_ns + placed.base_ns, mark.end_ns + placed.base_ns
                if steps and (steps[-1].number + 1, steps[-1].window) == (mark.step, part + breaks):
                    start_ns = min(start_ns, steps[-1].end_ns)
                if whole is None or mark.step in whole:
                    steps.append(RankStep(start_ns, end_ns, mark.step, part + breaks))
        return sorted(steps)

    def lacks_gpu_work(self, placed: Placed) -> bool:
        """Return whether a GPU job's trace has no GPU work, and would pass for a CPU's."""
        part = placed.part
        was_on_gpu = self.job_uses_gpus or (part.header.is_cut and bool(part.header.devices))
        return was_on_gpu and not part.count(DEVICE_WORK)

    def step_at(self, time_ns: int) -> int | None:
        at = bisect_right(self.steps, time_ns, key=lambda step: step.start_ns) - 1
        return self.steps[at].number if at >= 0 and time_ns <= self.steps[at].end_ns else None


def ranks_of(plan: RunPlan) -> list[RankParts]:
    by_rank = defaultdict(list)
    for placed in plan.parts:
        by_rank[placed.rank].append(placed)
    uses_gpus = any(placed.part.count((Kind.LAUNCH, *DEVICE_WORK)) for placed in plan.parts)
    return [RankParts(number, parts, uses_gpus) for number, parts in sorted(by_rank.items())]
