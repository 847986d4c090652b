"""One rank's way through warm-up, timed steps and the profiled window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .agreement import Agreement
from .clock import Stopwatch, mark, synchronize
from .pace import Pacer, StepPlan, fixed_plan, plan_for_short_run
from .profilers import PROFILERS
from .recorders import Recorder, not_started
from .rivals import Rival
from .settings import Settings
from .steps import StepEnd

# Only the second step shows where the first one ended.
_EARLIEST_OPENING = 2
_MOST_STEPS = 10_000


class RankWindow:
    def __init__(
        self,
        settings: Settings,
        first: StepEnd,
        agreement: Agreement,
        recorders: Sequence[Recorder],
    ) -> None:
        self.source = first.source
        self.input_shape = first.input_shape
        self.agreement = agreement
        self.count = 0
        """Steps so far, which is also the number of the one in progress."""
        self.closed = False
        self.missed = False
        """This rank learnt of the window when it had passed its start."""
        self.held_back = False
        self.wants_overtime = False
        self.failure: str | None = None
        self._disturbed: set[int] = set()
        self.profiled: list[int] = []
        self._settings = settings
        self._recorders = list(recorders)
        self._stopwatch = Stopwatch(first.began)
        self._counts: list[dict[str, int | None]] = []
        self._pacer = Pacer(settings)
        self._fixed = self._proposal = fixed_plan(settings)
        self._opens: int | None = None
        self._prepared = self._recording = False

    @property
    def phase(self) -> str:
        if self._opens is not None:
            return "closed" if self.closed else "open"
        return "warmup" if self.count < (self._pacer.timed_from or self.count + 1) else "timed"

    @property
    def disturbed(self) -> bool:
        """Whether the script's own profiler was on after the warm-up."""
        return max(self._disturbed, default=-1) >= self.plan().timed_from

    def end_step(self, step: StepEnd, device: Any, may_open: bool, rival: Rival) -> bool:
        """Count a step, and return whether it closes the window."""
        self.count += 1
        if self.closed:
            return False
        if self._recording:
            for recorder in self._recorders:
                recorder.end_step()
            self.profiled.append(self.count - 1)
        if self.count <= _MOST_STEPS or may_open:
            self._counts.append({"samples": step.samples, "tokens": step.tokens})
            self._stopwatch.lap(step.ended)
            if rival.during_step:
                self._disturbed.add(self.count - 1)
        self.held_back = not may_open
        if self._opens is None and may_open and not step.late:
            self._opens = self._opening(step.prefetch_depth)
            self.missed = self._opens is not None and self._opens < self.count
        return self._opens is not None and self._advance(self._opens, device, rival)

    def drop_recorders(self, keep: bool = True) -> None:
        """Stop recording, with the steps that are complete. Steps are still counted."""
        recorders, self._recorders = self._recorders, []
        prepared, self._prepared, self._recording = self._prepared, False, False
        failures = []
        for recorder in reversed(recorders) if prepared else []:
            try:
                recorder.finish(keep and bool(self.profiled))
            except Exception as error:  # A profiler left running crashes torch at exit.
                failures.append(error)
        if failures:
            raise failures[0]

    def close(self, device: Any) -> None:
        self.closed = True
        try:
            synchronize(device)
            self._stopwatch.collect()
        finally:
            self.drop_recorders()

    def plan(self) -> StepPlan:
        agreed = self._fixed or self.agreement.plan
        return agreed or plan_for_short_run(self._settings, self._stopwatch.durations_ns)

    def steps(self) -> list[dict[str, Any]]:
        plan = self.plan()
        measured = zip(list(self._stopwatch.durations_ns), list(self._counts))
        return [
            {"step": step, "phase": self._label(step, plan), "duration_ns": ns, **counts}
            for step, (ns, counts) in enumerate(measured)
        ]

    def _label(self, step: int, plan: StepPlan) -> str:
        if PROFILERS[self._settings.profiler].slows_every_step:
            return "profiled" if step in self.profiled else "transition"
        if step < plan.timed_from:
            return "warmup"
        if step < plan.timed_until and step not in self._disturbed:
            return "timed"
        return "profiled" if step in self.profiled else "transition"

    def _opening(self, prefetch_depth: int) -> int | None:
        if self._fixed:
            opens = max(_EARLIEST_OPENING, self._fixed.timed_until)
            return opens if self.count >= opens else None
        self._proposal = self._proposal or self._pacer.plan(
            self._stopwatch.durations_ns, prefetch_depth
        )
        proposal = self._proposal and self._proposal._replace(has_overtime=self.wants_overtime)
        return self.agreement.opening(self.count, proposal)

    def _advance(self, opens: int, device: Any, rival: Rival) -> bool:
        """Return whether the window closes, or else record. Step `opens` absorbs the set-up."""
        profiled_steps = 0 if self._settings.profiler == "none" else self._settings.profiled_steps
        closes = opens + 1 + profiled_steps if profiled_steps else opens
        if self.count >= closes:
            for recorder in self._recorders:
                recorder.job_runs_on = not self._settings.stop or self.plan().has_overtime
            return True
        try:
            self._record(opens, device, rival)
        except OSError as error:
            self.failure = not_started(error)
            self.drop_recorders(keep=False)
        return False

    def _record(self, opens: int, device: Any, rival: Rival) -> None:
        if self.count == opens and not rival.now:
            self._prepared = True
            for recorder in self._recorders:
                recorder.prepare(device)
        elif self._prepared and self._recorders:
            first, self._recording = not self._recording, True
            if first:
                synchronize(device)
            for recorder in self._recorders:
                recorder.begin_step(self.count)
            if first:
                self._stopwatch.restart(mark(device))
