"""A process that has turned out to be a rank: its window, its record and its early stop."""

from __future__ import annotations

import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import context, horovod_timeline, probes, stop
from .agreement import Agreement
from .board import Board
from .clock import on_gpu
from .horovod_hooks import Collectives
from .identity import Place
from .kineto import Kineto
from .record import RecordFile
from .sampler import Sampler
from .settings import Settings
from .spans import Spans
from .steps import SOURCES, StepEnd
from .whole import Whole
from .window import Recorder, Rival, Window

REPORT_EVERY_S = 3.0
_RIVAL = "Steps under the script's own profiler were left out. Switch it off to get them."


def is_traced(settings: Settings, rank: int) -> bool:
    chosen = settings.traced_ranks is None or rank in settings.traced_ranks
    return chosen and settings.profiler == "torch" and "torch" in sys.modules


def kineto_for(settings: Settings, rank: int) -> Kineto:
    return Kineto(settings, Path(settings.out_dir, f"rank{rank}.trace.json.gz"))


class Rank:
    def __init__(self, settings: Settings, place: Place, spans: Spans) -> None:
        self.place = place
        self.world_size: int | None = None
        self.window: Window | None = None
        self.whole: Whole | None = None
        self.kineto: Kineto | None = None
        self.outcome = "running"
        self.file = RecordFile(Path(settings.out_dir), place.rank)
        self._settings, self._spans = settings, spans
        self._sampler = Sampler()
        self._context = context.describe(None)
        self._reasons: list[str] = []
        self._device: Any = None
        self._writing = threading.RLock()
        self._written_phase: str | None = None
        self._reported_count, self._reported_at = 0, float("-inf")

    def clear_earlier_attempt(self, keep_trace: bool) -> None:
        if not keep_trace:
            kineto_for(self._settings, self.place.rank).target.unlink(missing_ok=True)
        for source in SOURCES:
            self._board(source).clear()

    def note(self, reason: str) -> None:
        if reason not in self._reasons:
            self._reasons.append(reason)

    def end_step(self, step: StepEnd, device: Any, may_open: bool, rival: Rival) -> None:
        if self.window is None or self.window.source != step.source:
            self._begin_window(step, device)
        window = self.window
        assert window is not None
        self._device = device
        if window.end_step(step, device, may_open, rival):
            self._close(window, may_open)

    def cut_window_short(self, reason: str) -> None:
        if self.window and self.kineto and self.kineto.active:
            self.note(reason)
            self.window.drop_recorders()

    def tend(self) -> None:
        """From the background thread, which keeps the file system off the timed path."""
        self._sampler.tick()
        window = self.window
        if window is None:
            return
        if not window.closed and self.place.size > 1:
            window.agreement.poll()
        due = time.monotonic() - self._reported_at >= REPORT_EVERY_S
        advanced = due and window.count != self._reported_count
        if advanced:
            self._reported_count, self._reported_at = window.count, time.monotonic()
            Path(self._settings.out_dir, f".rank{self.place.rank}.progress").touch()
        if window.phase != self._written_phase or (advanced and not window.closed):
            self.write()

    def finish(self, outcome: str) -> None:
        """The script is over, or (`running`) goes on without capture."""
        window = self.window
        try:
            if window and not window.closed:
                self.note(self._shortfall(window))
                if window.disturbed:
                    self.note(_RIVAL)
                window.close(self._device)
        finally:
            self._sampler.sample()
            self.outcome = outcome
            self.write()
            if self.place.size > 1 and (window or self.world_size):
                for source in SOURCES:
                    self._agreement(source).leave(ended=outcome != "running")

    def write(self) -> None:
        with self._writing:
            window, whole = self.window, self.whole
            self._written_phase = window.phase if window else None
            kineto = whole.kineto if whole else self.kineto
            self.file.write(
                {
                    "world_size": self.world_size,
                    "outcome": self.outcome,
                    "reason": " ".join(self._reasons) or None,
                    "step_source": window.source if window else "whole" if whole else None,
                    "steady": window.plan().steady if window else None,
                    "steps": window.steps() if window else whole.steps() if whole else [],
                    "trace": kineto.target.name if kineto and kineto.saved else None,
                    "input_shape": window.input_shape if window else (),
                    "gloo_threads": kineto.gloo_threads if kineto else [],
                    # Encoding thousands of spans would hold up a timed step.
                    "spans": [] if window and not window.closed else self._spans.rows(),
                    "context": {**self._context, "samples": self._sampler.columns()},
                }
            )

    def _begin_window(self, step: StepEnd, device: Any) -> None:
        if self.window:
            self.window.drop_recorders(keep=False)
        if self.kineto and self.kineto.saved:
            self.kineto.target.unlink()
        self._reasons.clear()
        self._context = context.describe(device)
        if on_gpu(device):
            self._sampler.watch_gpu(sys.modules["torch"].cuda.get_device_properties(device))
        recorders: list[Recorder] = []
        self.kineto = None
        if is_traced(self._settings, self.place.rank):
            self.kineto = kineto_for(self._settings, self.place.rank)
            recorders.append(self.kineto)
            if "horovod.torch" in sys.modules:
                recorders.append(Collectives(self._spans))
        if self._settings.horovod_timeline and self.place.rank == 0 and horovod_timeline.is_ours():
            recorders.append(horovod_timeline.Timeline(self._settings))
            self.note("Horovod's timeline kept one core busy, also during the timed steps.")
        self.window = Window(self._settings, step, self._agreement(step.source), recorders)
        self.write()

    def _agreement(self, source: str) -> Agreement:
        return Agreement(self._board(source), self.place.rank == 0, self._settings.peer_timeout_s)

    def _board(self, source: str) -> Board:
        return Board(Path(self._settings.out_dir, ".sync", source), self.place)

    def _close(self, window: Window, may_stop: bool) -> None:
        try:
            window.close(self._device)
        except Exception as error:  # A full disk loses the trace, but must not cost the stop.
            self.note(f"The trace could not be saved ({type(error).__name__}: {error}).")
        self._spans.close()
        self._sampler.sample()
        if window.missed:
            self.note("This rank learnt of the profiled window too late to trace it.")
        if window.disturbed:
            self.note(_RIVAL)
        if self._settings.stop:
            if may_stop and not window.overran:
                self._stop_together(window.agreement)
            window.agreement.leave(ended=False)
            self.note("Not every rank reached the end of the window, so the job was left to run.")
        self.write()

    def _stop_together(self, agreement: Agreement) -> None:
        """Returns only if the others do not stop."""
        out_dir = Path(self._settings.out_dir)
        # In advance, since the first rank to leave may take the others with it.
        self.outcome = "stopped"
        self.write()
        stop.expect_stop(out_dir)
        if agreement.all_stop():
            with suppress(Exception):
                self._context |= probes.run(self._settings, self._device, self._board("probes"))
                self.write()
            stop.exit_now(out_dir)
        self.outcome = "running"

    def _shortfall(self, window: Window) -> str:
        steps = f"{window.count} step{'s' * (window.count != 1)}"
        if window.held_back:
            return (
                f"No optimizer took a step, so {steps} of the model were timed but not profiled. "
                "If the script does not train, set step_source to module."
            )
        if window.phase == "open":
            return f"Capture ended after {steps}, inside the profiled window."
        return f"Capture ended after {steps}, before the profiled window."
