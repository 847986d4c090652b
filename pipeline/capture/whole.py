"""A script without steps, as one long step."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from .kineto import Kineto
from .sampler import resident_bytes
from .settings import Settings

# The profiler holds its events in memory, and needs several times as much to export them.
MOST_GROWTH_BYTES = 256 << 20
_GRACE_S = 2.0


class Whole:
    def __init__(self, settings: Settings) -> None:
        self.kineto: Kineto | None = None
        self.reason: str | None = None
        self._limit_s = settings.whole_limit_s
        self._began_ns = time.perf_counter_ns()
        self._duration_ns: int | None = None
        self._baseline_bytes: int | None = None
        self._interruption: Any = None

    def begin(self, kineto: Kineto | None) -> None:
        self.abandon()
        self.kineto, self._duration_ns = kineto, None
        if kineto:
            kineto.prepare(None, any_gpu=True)
            kineto.begin_step(0)
        self._began_ns, self._baseline_bytes = time.perf_counter_ns(), None
        self._interruption = self.reason = None

    def abandon(self) -> None:
        if self.kineto:
            self.kineto.finish(keep=False)
            if self.kineto.saved:
                self.kineto.target.unlink()
            self.kineto = self.reason = None

    def end(self) -> None:
        if self._duration_ns is None:
            self._duration_ns = time.perf_counter_ns() - self._began_ns
            if self.kineto:
                self.kineto.end_step()
                self.kineto.finish(keep=True)

    def cut_short(self) -> None:
        if self.kineto and self.kineto.active and not self.kineto.calling:
            elapsed_s = (time.perf_counter_ns() - self._began_ns) / 1e9
            self.reason = (
                f"The script has no steps, and only its first {elapsed_s:.1f} s were profiled, "
                "to bound the profiler's memory."
            )
            self.end()

    def enforce_limits(self, cut_short: Callable[[], None]) -> None:
        """From the background thread. Only the thread that started the profiler can stop it."""
        if not (self.kineto and self.kineto.active) or self._interruption:
            return
        elapsed_s = (time.perf_counter_ns() - self._began_ns) / 1e9
        # Memory that grows at the very start is the script's own data.
        if elapsed_s < _GRACE_S or self._baseline_bytes is None:
            self._baseline_bytes = resident_bytes()
        grown = resident_bytes() - self._baseline_bytes > MOST_GROWTH_BYTES
        if grown or elapsed_s > self._limit_s:
            self._interruption = _call_on_main_thread(cut_short)

    def steps(self) -> list[dict[str, Any]]:
        phase = "profiled" if self.kineto else "timed"
        return [{"step": 0, "phase": phase, "duration_ns": self._duration_ns, "samples": None}]


def _call_on_main_thread(function: Callable[[], None]) -> Any:
    """Unlike a signal, this interrupts no system call. The result must be kept alive."""
    ctypes = sys.modules["ctypes"]

    def pending(_: Any) -> int:
        function()
        return 0

    callback = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(pending)
    return callback if ctypes.pythonapi.Py_AddPendingCall(callback, None) == 0 else None
