"""A script without steps, as one long step."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from . import cupti, script, worlds
from .memory import resident_bytes
from .profilers import PROFILERS
from .recorders import ProfileRecorder, not_started
from .settings import Settings

# The profiler holds its events in memory, and needs several times as much to export them.
MOST_GROWTH_BYTES = 256 << 20
_GRACE_S = 2.0


class Whole:
    def __init__(self, settings: Settings) -> None:
        self.profile: ProfileRecorder | None = None
        self.reason: str | None = None
        self._profiler = PROFILERS[settings.profiler]
        self._settings = settings
        self._began_ns = time.perf_counter_ns()
        self._duration_ns: int | None = None
        self._baseline_bytes: int | None = None
        self._interruption: Any = None
        self._ended = False

    def is_expected(self, has_steps: bool) -> bool:
        """Return whether to profile from now on, since that cannot be done in hindsight."""
        settings = self._settings
        if settings.native:
            return False
        if settings.step_source != "auto" or has_steps:
            return settings.step_source == "whole" and not worlds.is_launcher()
        # A tool records once, and that must not be spent on a script that runs before the training.
        if self._profiler.tool and not settings.sole_script:
            return False
        # On a GPU, a wrong guess would leave a tracer slowing the timed steps.
        is_costly = self._profiler.traces and cupti.gpu_in_sight()
        if "torch" not in sys.modules:
            return script.is_plain(beyond_doubt=is_costly)
        # cProfile leaves nothing behind when it is given up at the first step.
        if self._profiler.name == "cprofile":
            return not (script.names_cprofile() or worlds.is_launcher())
        return not is_costly and script.looks_stepless()

    def begin(self, profile: ProfileRecorder | None) -> None:
        self.abandon()
        self.profile, self._duration_ns, self._ended = profile, None, False
        self._interruption = self.reason = None
        try:
            if profile:
                profile.prepare_whole()
                profile.begin_step(0)
        except OSError as error:
            self.abandon()
            self.reason = not_started(error)
        self._began_ns, self._baseline_bytes = time.perf_counter_ns(), None

    def abandon(self) -> None:
        if self.profile:
            self.profile.finish(keep=False)
            if self.profile.saved:
                self.profile.discard()
            self.profile = self.reason = None

    def pause(self) -> None:
        if self._duration_ns is None:
            self._duration_ns = time.perf_counter_ns() - self._began_ns
            if self.profile:
                self.profile.pause()

    def end(self) -> None:
        self.pause()
        if self.profile and not self._ended:
            self._ended = True
            self.profile.end_step()
            self.profile.finish(keep=True)

    def cut_short(self) -> None:
        if self.profile and self.profile.active and not self.profile.calling:
            elapsed_s = (time.perf_counter_ns() - self._began_ns) / 1e9
            self.reason = (
                f"The script has no steps, and only its first {elapsed_s:.1f} s were profiled, "
                "to bound the profiler's memory."
            )
            self.profile.job_runs_on = True
            self.end()

    def enforce_limits(self, cut_short: Callable[[], None]) -> None:
        """Have the main thread end a profile that is too long or large: only its starter can."""
        if not (self.profile and self.profile.active) or self._interruption:
            return
        if not self._profiler.traces:
            return
        elapsed_s = (time.perf_counter_ns() - self._began_ns) / 1e9
        # Memory that grows at the very start is the script's own data.
        if elapsed_s < _GRACE_S or self._baseline_bytes is None:
            self._baseline_bytes = resident_bytes()
        grown = resident_bytes() - self._baseline_bytes > MOST_GROWTH_BYTES
        if grown or elapsed_s > self._settings.whole_limit_s:
            self._interruption = _call_on_main_thread(cut_short)

    def steps(self) -> list[dict[str, Any]]:
        # Under the others, a rank without a profile waits for ranks that have one.
        is_light = self._profiler.name == "none" or self._profiler.uses_torch
        unprofiled = "timed" if is_light else "transition"
        phase = "profiled" if self.profile else unprofiled
        return [{"step": 0, "phase": phase, "duration_ns": self._duration_ns, "samples": None}]


def _call_on_main_thread(function: Callable[[], None]) -> Any:
    """Queue a call, which unlike a signal interrupts no system call. Keep the result alive."""
    import ctypes

    def pending(_: Any) -> int:
        function()
        return 0

    callback = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(pending)
    return callback if ctypes.pythonapi.Py_AddPendingCall(callback, None) == 0 else None
