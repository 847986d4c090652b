"""What a rank tells of itself while it runs, and how often: its record and its sign of progress."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .record import RecordFile

REPORT_EVERY_S = 3.0
_LONGEST_SILENCE_S = 60.0
"""After the window, the record is written ever less often, but at least this often."""


class Report:
    def __init__(self, out_dir: Path, rank: int, measured: Callable[[], dict[str, Any]]) -> None:
        """`measured` gives the record's fields, apart from its outcome and its reason."""
        self.file = RecordFile(out_dir, rank)
        self.outcome = "running"
        self.reasons: list[str] = []
        self.context: dict[str, Any] = {}
        self.is_busy = False
        """The rank is at work on our account, so its progress shows without steps."""
        self._progress, self._measured = out_dir / f".rank{rank}.progress", measured
        self._writing = threading.RLock()
        self._latest: tuple[str | None, int] = (None, 0)
        self._written: tuple[str | None, int] = self._latest
        self._written_at = self._closed_at = 0.0
        self._shown_steps, self._shown_at = 0, float("-inf")

    def note(self, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons.append(reason)

    def advance(self, phase: str, steps: int) -> None:
        if phase == "closed" != self._latest[0]:
            self._closed_at = time.monotonic()
        self._latest = phase, steps

    def write(self) -> None:
        with self._writing:
            self._written, self._written_at = self._latest, time.monotonic()
            fields = self._measured()
            fields["context"] = {**self.context, **fields["context"]}
            reason = " ".join(self.reasons) or None
            self.file.write({"outcome": self.outcome, "reason": reason, **fields})

    def tend(self) -> None:
        """Show progress and write the record, where either is due."""
        (phase, steps), now = self._latest, time.monotonic()
        is_due = now - self._shown_at >= REPORT_EVERY_S
        is_news = is_due and (steps != self._shown_steps or self.is_busy)
        if is_news:
            self._shown_steps, self._shown_at = steps, now
            self._progress.touch()
        if phase == "closed":
            interval_s = min(max((now - self._closed_at) / 4, REPORT_EVERY_S), _LONGEST_SILENCE_S)
            is_news = steps != self._written[1] and now - self._written_at >= interval_s
        if is_news or phase != self._written[0]:
            self.write()
