"""How the ranks come to profile the same steps, and to stop together.

1. Rank 0 publishes a plan once it has timed enough steps.
2. Each rank bids the step that it will start next, and holds there. A background thread makes
   the bid, because the training thread may be inside a collective with a rank that holds.
3. The highest bid opens the window. No rank is past it, however slow the file system.
"""

from __future__ import annotations

import threading
import time

from .board import Board
from .pacing import Plan

# Rank 0 may have no steps, as a parameter server does not.
_LEADER_GRACE_S = 60.0
_BID_TIMEOUT_S = 60.0


class Agreement:
    def __init__(self, board: Board, leads: bool, timeout_s: float) -> None:
        self.plan: Plan | None = None
        self._board, self._leads, self._timeout_s = board, leads, timeout_s
        self._lock = threading.Lock()
        self._next_step = 0
        self._bid: int | None = None
        self._ready_since: float | None = None

    def poll(self) -> None:
        """From the background thread."""
        if self._bid is None and (plan := self._board.decision("plan")):
            self._accept(Plan(*plan), ahead=1)

    def opening(self, next_step: int, proposal: Plan | None) -> int | None:
        """Between two steps: the step that opens the window, once that is agreed."""
        with self._lock:
            self._next_step = next_step
        if proposal and self._bid is None and self._may_propose():
            self._accept(Plan(*self._board.decide("plan", proposal)), ahead=0)
        if self._bid is None or next_step < self._bid:
            return None
        opens: int = self._board.settle(
            "open", lambda bids, _: max([next_step, *bids]), min(_BID_TIMEOUT_S, self._timeout_s)
        )
        return opens

    def all_stop(self) -> bool:
        """True only if every rank waits here or has ended, so that none sees its peers vanish."""
        self._board.post("stop")
        return bool(self._board.settle("stop", lambda _, complete: complete, self._timeout_s))

    def leave(self, ended: bool) -> None:
        """Spare the others a wait for this rank. If it trains on, they must too."""
        self._board.post("open")
        if ended:
            self._board.post("stop")
        else:
            self._board.decide("stop", False)

    def _may_propose(self) -> bool:
        self._ready_since = self._ready_since or time.monotonic()
        return self._leads or time.monotonic() - self._ready_since > _LEADER_GRACE_S

    def _accept(self, plan: Plan, ahead: int) -> None:
        with self._lock:
            if self._bid is not None:
                return
            self.plan = plan
            self._bid = max(self._next_step + ahead, plan.timed_until)
        self._board.post("open", self._bid)
