"""The steps after the window, in which the ranks wait for a pause to recur before they stop."""

from __future__ import annotations

import time

from .agreement import Agreement
from .journal import Journal
from .pace import StepPlan
from .settings import Settings

MOST_STEPS = 2000


def is_wanted(settings: Settings, journal: Journal) -> bool:
    has_time = settings.stop and settings.overtime_s > 0
    return has_time and journal.awaits_a_pause(settings.overtime_s, journal.steps + MOST_STEPS)


class Overtime:
    def __init__(self, agreement: Agreement, settings: Settings, first_step: int) -> None:
        self.agreement = agreement
        self._deadline = time.monotonic() + settings.overtime_s
        self._last_step = first_step + MOST_STEPS

    def is_over(self, journal: Journal) -> bool:
        """Return whether the ranks stop before this step. They agree on it as on the window."""
        next_step, left_s = journal.steps, self._deadline - time.monotonic()
        awaits_a_pause = journal.awaits_a_pause(left_s, self._last_step)
        has_room = next_step < self._last_step and left_s > 0
        # A rank that does not evaluate awaits nothing, and must not cut the first rank short.
        is_done = not has_room or (self.agreement.leads and not awaits_a_pause)
        last = self.agreement.opening(next_step, StepPlan(0, next_step, None) if is_done else None)
        return last is not None and next_step >= last
