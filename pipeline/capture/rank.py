"""A process that has turned out to be a rank: its way through its windows, from step to step."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from . import (
    attachments,
    context,
    horovod_timeline,
    overtime,
    snapshots,
)
from .agreement import Agreement
from .board import Board
from .clock import on_gpu
from .early_stop import EarlyStop
from .foresight import foresee
from .identity import RankPlace
from .journal import Journal
from .profilers import PROFILERS
from .recorders import ProfileRecorder, Recorder
from .recording import beside_a_profile, has_timeline, is_traced, profile_for
from .report import Report
from .rivals import Rival
from .sampler import Sampler
from .settings import Settings
from .spans import Spans
from .steps import SOURCES, StepEnd
from .trials import Trials
from .whole import Whole
from .window import RankWindow

_RIVAL = "Steps under the script's own profiler were left out. Switch it off to get them."


class CapturedRank:
    def __init__(self, settings: Settings, place: RankPlace, spans: Spans, trials: Trials) -> None:
        self.place = place
        self.world_size: int | None = None
        self.window: RankWindow | None = None
        self._journal: Journal | None = None
        self._overtime: overtime.Overtime | None = None
        self._snapshots: snapshots.Snapshots | None = None
        self._later: CapturedRank | None = None
        """What captures a snapshot, while one is being taken."""
        self._of_window: dict[str, Any] | None = None
        """The parts of the record that a snapshot would overwrite."""
        self._was_open = self._has_foreseen = False
        self.whole: Whole | None = None
        self.profile: ProfileRecorder | None = None
        self.backward_passes = 0
        self.report = Report(Path(settings.out_dir), place.rank, self._measured)
        self._settings, self._spans, self._trials = settings, spans, trials
        self._profiler = PROFILERS[settings.profiler]
        self._sampler = Sampler()
        self.report.context = context.describe(None)
        self._device: Any = None
        self._early_stop = EarlyStop(settings, place.rank, self.report, self._board("probes"))

    def clear_earlier_attempt(self, keep_trace: bool) -> None:
        if not keep_trace:
            for name in self._profiler.parts:
                earlier = PROFILERS[name].file_name(self.place.rank)
                Path(self._settings.out_dir, earlier).unlink(missing_ok=True)
        for topic in (*SOURCES, "overtime", "probes"):
            self._board(topic).clear()
        for number in range(snapshots.MOST * self._settings.snapshots):
            snapshots.board_of(self._settings, self.place, number).clear()

    @property
    def profiles(self) -> list[ProfileRecorder]:
        later = self._later
        return [profile for profile in (self.profile, later and later.profile) if profile]

    def end_step(self, step: StepEnd, device: Any, may_open: bool, rival: Rival) -> None:
        if self.window is None or self.window.source != step.source:
            self._begin_window(step, device)
        window, journal = self.window, self._journal
        assert window
        assert journal
        self._device = journal.device = device
        # The step after the window may wait for another rank to save its trace.
        is_called = bool(self._snapshots and self._snapshots.is_called)
        journal.lap(step, self._was_open or rival.during_step or is_called)
        self._spans.choices.compilations.lap(window.count)
        if not window.closed:
            if not (self._has_foreseen or step.late or step.source == "module"):
                self._has_foreseen = True
                self.report.context["trainer"], journal.expected = foresee()
            window.wants_overtime = overtime.is_wanted(self._settings, journal)
            self._spans.pauses.lap()
            self._spans.feeds.step_ended(on_gpu(device))
        step = step._replace(prefetch_depth=max(step.prefetch_depth, self._spans.feeds.depth))
        closes = window.end_step(step, device, may_open, rival)
        self._was_open = closes or window.phase == "open"
        self.report.advance("closed" if closes else window.phase, window.count)
        if window.profiled[-1:] == [window.count - 1] and journal.last_pause:
            self.report.context["profiled_pause"] = journal.last_pause
        if closes:
            self._close(window, may_open)
            journal.resume()
        elif self._overtime and not step.late and self._overtime.is_over(journal):
            self._overtime = None
            self._stop(window, may_open)
        elif self._snapshots and not step.late:
            self._step_of_snapshot(step, rival)

    def _step_of_snapshot(self, step: StepEnd, rival: Rival) -> None:
        assert self._snapshots
        assert self._journal
        if self._later is None:
            if not (settings := self._snapshots.due(self._journal.steps, self._journal.recent_ns)):
                return
            self._of_window = self._facts_of_window()
            self._spans.reopen()
            self._spans.watch_collections()
            self._later = CapturedRank(settings, self.place, self._spans, self._trials)
            self._later.world_size = self.world_size
            self._was_open = True
        later = self._later
        later.end_step(step._replace(began=step.ended), self._device, True, rival)
        self._was_open |= later._was_open
        if later.window and later.window.closed:
            self._later = None
            later.finish("finished")
            self._journal.resume()

    def cut_window_short(self, reason: str) -> None:
        if self._later:
            self._later.cut_window_short(reason)
        if self.window and self.profile and self.profile.active:
            self.report.note(reason)
            self.window.drop_recorders()

    def tend(self) -> None:
        """Sample, poll and report progress, on the background thread, off the timed path."""
        self._sampler.tick()
        window = self.window
        if window is None:
            return
        if not window.closed and self.place.size > 1:
            window.agreement.poll()
        if (waiting := self._overtime) and self.place.size > 1:
            waiting.agreement.poll()
        if self._snapshots and not self._later:
            self._snapshots.poll()
        self.report.tend()

    def finish(self, outcome: str) -> None:
        """Write the last record: the script is over, or (`running`) goes on without capture."""
        window = self.window
        later, self._later = self._later, None
        try:
            if later:
                later.finish(outcome)
            if window and not window.closed:
                self.report.note(self._shortfall(window))
                if window.disturbed:
                    self.report.note(_RIVAL)
                if outcome == "crashed":
                    # First, as stopping a profiler waits for collectives that may never end.
                    self.report.outcome = outcome
                    self.report.write()
                window.close(None if outcome == "crashed" else self._device)
        finally:
            self._sampler.sample()
            self.report.outcome = outcome
            self.report.write()
            if self.place.size > 1 and (window or self.world_size):
                for source in (*SOURCES, "overtime"):
                    self._agreement(source).leave(ended=outcome != "running")
                if self._snapshots:
                    self._snapshots.leave()

    def _facts_of_window(self) -> dict[str, Any]:
        # Encoding thousands of spans would hold up a timed step.
        is_open = self.window and not self.window.closed
        return self._of_window or {
            "spans": [] if is_open else self._spans.rows(),
            "pauses": self._spans.pauses.columns(),
            "stacks": self._spans.choices.stacks.described,
            **self._spans.feeds.describe(),
        }

    def _measured(self) -> dict[str, Any]:
        window, whole, journal = self.window, self.whole, self._journal
        profile = whole.profile if whole else self.profile
        for reason in (profile.reason if profile else None, window.failure if window else None):
            if reason:
                self.report.note(reason)
        is_trace = profile and profile.saved and self._profiler.traces
        of_window = dict(self._facts_of_window())
        return {
            "world_size": self.world_size,
            "step_source": window.source if window else "whole" if whole else None,
            "steady": window.plan().steady if window else None,
            "steps": window.steps() if window else whole.steps() if whole else [],
            "trace": profile.target.name if profile and is_trace else None,
            "input_shape": window.input_shape if window else (),
            "gloo_threads": profile.gloo_threads if profile else [],
            "spans": of_window.pop("spans"),
            "context": {
                **self._spans.choices.describe(),
                **of_window,
                "changes_applied": sorted(self._trials.applied.copy()),
                "journal": journal and journal.describe(not self._settings.stop),
                "reads": self._spans.pauses.fetches.reads(),
                "backward_passes": self.backward_passes,
                "samples": self._sampler.columns(),
            },
        }

    def _begin_window(self, step: StepEnd, device: Any) -> None:
        if self.window:
            self.window.drop_recorders(keep=False)
            if self.window.closed:
                self._spans.reopen()
                self._spans.watch_collections()
        if self.profile and self.profile.saved:
            self.profile.discard()
        if later := self._later:
            later.finish("running")
        self._snapshots = self._later = self._of_window = None
        self.report.reasons.clear()
        self._has_foreseen = False
        self._spans.pauses.restart()
        self._journal, self._overtime = Journal(self._spans.pauses, self.place.rank, step), None
        self.report.context = context.describe(device)
        if on_gpu(device):
            self._sampler.watch_gpu(sys.modules["torch"].cuda.get_device_properties(device))
        recorders: list[Recorder] = []
        self.profile = None
        if is_traced(self._settings, self.place.rank):
            self.profile = profile_for(self._settings, self.place.rank)
            recorders = [self.profile, *beside_a_profile(self._settings, self._spans)]
        if has_timeline(self._settings, self.place.rank):
            recorders.append(horovod_timeline.HorovodTimeline(self._settings))
            self.report.note("Horovod's timeline kept one core busy, also during the timed steps.")
        self.window = RankWindow(self._settings, step, self._agreement(step.source), recorders)
        self.report.write()

    def _agreement(self, source: str) -> Agreement:
        return Agreement(self._board(source), self.place.rank == 0, self._settings.peer_timeout_s)

    def _board(self, source: str) -> Board:
        return Board(Path(self._settings.out_dir, ".sync", source), self.place)

    def _close(self, window: RankWindow, may_stop: bool) -> None:
        self._early_stop.hold(True)
        self.report.context |= attachments.describe(self._device)
        try:
            window.close(self._device)
        except Exception as error:  # A full disk loses the trace, but must not cost the stop.
            self.report.note(f"The trace could not be saved ({type(error).__name__}: {error}).")
        self._spans.close()
        self._sampler.sample()
        if window.missed:
            self.report.note("This rank learnt of the profiled window too late to trace it.")
        if window.disturbed:
            self.report.note(_RIVAL)
        if self._settings.stop and not (may_stop and window.plan().has_overtime):
            self._stop(window, may_stop)
            return
        if self._settings.stop:
            self._overtime = overtime.Overtime(
                self._agreement("overtime"), self._settings, window.count
            )
        elif self._settings.snapshots and self._journal:
            usual_ns = self._journal.recent_ns
            self._snapshots = snapshots.Snapshots(self._settings, self.place, usual_ns)
        self.report.write()
        self._early_stop.hold(False)

    def _stop(self, window: RankWindow, may_stop: bool) -> None:
        self._early_stop.hold(True)
        if may_stop:
            self._early_stop.take(window.agreement, self.profile, self._device)
        window.agreement.leave(ended=False)
        self.report.note("A rank made an optimizer inside the window, so the job was left to run.")
        self.report.write()
        self._early_stop.hold(False)

    def _shortfall(self, window: RankWindow) -> str:
        steps = f"{window.count} step{'s' * (window.count != 1)}"
        if window.held_back:
            return (
                f"No optimizer took a step, so {steps} of the model were timed but not profiled. "
                "If the script does not train, set step_source to module."
            )
        if window.phase == "open":
            return f"Capture ended after {steps}, inside the profiled window."
        return f"Capture ended after {steps}, before the profiled window."
