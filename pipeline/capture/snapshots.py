"""Decides when a recorded job profiles another window: on request, or when it has become slower."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from .agreement import Agreement
from .board import Board
from .identity import RankPlace
from .pace import StepPlan
from .settings import Settings

FOLDER = "snapshots"
"""Beside the ranks' folder. It has a folder for each window, named after its first step."""
REQUEST = ".snapshot"
MOST, MOST_UNASKED = 10, 3
_SLOWER, _LEAST_SLOWER_NS = 1.25, 2 * 10**6
_STEPS, _SECONDS = 10, 3.0
"""A drop in speed must last both this long."""


class Snapshots:
    def __init__(self, settings: Settings, place: RankPlace, usual_ns: float) -> None:
        self._settings, self._place, self._usual_ns = settings, place, usual_ns
        self._request = Path(settings.out_dir, REQUEST)
        # The ranks look at a shared folder for as long as the job runs, so they do it seldom.
        self._interval_s = max(1.0, place.size / 100)
        self._taken, self._is_asked, self._polled_at = 0, False, 0.0
        self._slow_since: tuple[int, float] | None = None
        self._agreement = self._next_agreement()

    def poll(self) -> None:
        """Look for a request, or for the first rank's call. The background thread does this."""
        if self._taken < MOST and time.monotonic() - self._polled_at >= self._interval_s:
            self._polled_at = time.monotonic()
            if self._place.rank:
                self._agreement.poll()
            elif self._request.exists():
                self._is_asked = True

    @property
    def is_called(self) -> bool:
        """Whether a window is about to open, for which the ranks wait until all have heard."""
        return self._agreement.plan is not None

    def due(self, next_step: int, recent_ns: float) -> Settings | None:
        """Return the settings of a window, if all ranks begin one with this step."""
        is_wanted = not self._place.rank and (self._is_asked or self._is_slow(next_step, recent_ns))
        proposal = StepPlan(0, next_step, None) if is_wanted and self._taken < MOST else None
        first = self._agreement.opening(next_step, proposal)
        if first is None or next_step < first:
            return None
        if self._is_asked:
            self._request.unlink(missing_ok=True)
        self._taken, self._is_asked, self._slow_since = self._taken + 1, False, None
        self._usual_ns, self._agreement = 0, self._next_agreement()
        if next_step > first:
            return None
        folder = Path(self._settings.out_dir).parent / FOLDER / str(first)
        folder.mkdir(parents=True, exist_ok=True)
        brief = replace(self._settings, warmup_steps=1, timed_steps=4)
        return replace(brief, out_dir=str(folder), snapshots=False)

    def leave(self) -> None:
        self._agreement.leave(ended=True)

    def _is_slow(self, step: int, recent_ns: float) -> bool:
        self._usual_ns = self._usual_ns or recent_ns
        is_slower = recent_ns > max(_SLOWER * self._usual_ns, self._usual_ns + _LEAST_SLOWER_NS)
        if not is_slower or self._taken >= MOST_UNASKED:
            self._slow_since = None
            return False
        first, began = self._slow_since = self._slow_since or (step, time.monotonic())
        return step - first >= _STEPS and time.monotonic() - began >= _SECONDS

    def _next_agreement(self) -> Agreement:
        board = board_of(self._settings, self._place, self._taken)
        return Agreement(board, not self._place.rank, 5 + 3 * self._interval_s)


def board_of(settings: Settings, place: RankPlace, number: int) -> Board:
    return Board(Path(settings.out_dir, ".sync", f"snapshot{number}"), place)
