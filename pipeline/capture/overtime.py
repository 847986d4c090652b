"""The steps after the window, in which the ranks wait for a pause to recur before they stop."""

from __future__ import annotations

import time

from .agreement import Agreement
from .pace import StepPlan
from .settings import Settings

MOST_STEPS = 2000


class Overtime:
    def __init__(self, agreement: Agreement, settings: Settings, first_step: int) -> None:
        self.agreement = agreement
        self._deadline = time.monotonic() + settings.overtime_s
        self._last_step = first_step + MOST_STEPS

    def is_over(self, next_step: int, awaits_a_pause: bool) -> bool:
        """Return whether the ranks stop before this step. They agree on it as on the window."""
        has_room = next_step < self._last_step and time.monotonic() < self._deadline
        # A rank that does not evaluate awaits nothing, and must not cut the first rank short.
        is_done = not has_room or (self.agreement.leads and not awaits_a_pause)
        last = self.agreement.opening(next_step, StepPlan(0, next_step, None) if is_done else None)
        return last is not None and next_step >= last
