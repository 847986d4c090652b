"""What holds up each step, profiled or not. A trace of five steps misses the rarer pauses."""

from __future__ import annotations

import _thread
import time

from .cores import queued_ns
from .fetches import Fetches

MOST_STEPS = 10_000
_COUNTERS = ("input_ns", "loader_start_ns", "gc_ns", "checkpoint_ns")


class Pauses:
    """Counters of the thread that takes the steps. Their growth in each step is kept."""

    def __init__(self) -> None:
        self.counters = dict.fromkeys(_COUNTERS, 0)
        self.total_ns = 0
        self.sampled_input_ns = 0
        """Input from no DataLoader. Another thread adds to it, so it is kept apart."""
        self._thread = _thread.get_ident()
        self._laps: list[dict[str, int]] = []
        self.fetches = Fetches()

    def add(self, counter: str, began_ns: int, total_then_ns: int) -> None:
        """Count a pause that ends now, less those inside it, such as a collection in a fetch."""
        if _thread.get_ident() == self._thread:
            own_ns = max(0, time.perf_counter_ns() - began_ns - (self.total_ns - total_then_ns))
            self.counters[counter] += own_ns
            self.total_ns += own_ns

    def lap(self) -> None:
        self._thread = _thread.get_ident()
        if len(self._laps) < MOST_STEPS:
            self._laps.append(
                {
                    **self.counters,
                    "input_ns": self.counters["input_ns"] + self.sampled_input_ns,
                    "cpu_ns": time.thread_time_ns(),
                    "process_cpu_ns": time.process_time_ns(),
                    "queued_ns": queued_ns(),
                    **self.fetches.of_workers(),
                }
            )

    def restart(self) -> None:
        self._laps = []

    def columns(self) -> dict[str, list[int]]:
        """Return each counter by step. The first step has no known beginning, and gets zeros."""
        laps = list(self._laps)
        return {
            name: [0, *(after[name] - before[name] for before, after in zip(laps, laps[1:]))]
            for name in (laps[0] if laps else ())
        }
