"""How the ranks come to profile the same steps, and to stop together.

1. Rank 0 publishes a plan once it has timed enough steps.
2. Each rank bids the step that it will start next, and holds there. A background thread makes
   the bid, because the training thread may be inside a collective with a rank that holds.
3. The highest bid opens the window. No rank is past it, however slow the file system.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from .board import Board
from .pace import StepPlan

# Rank 0 may have no steps, as a parameter server does not.
_LEADER_GRACE_S = 60.0
_BID_TIMEOUT_S = 60.0
_SILENT_TIMEOUT_S = 30.0
STAGES = ("saved", "frozen")


class Agreement:
    def __init__(self, board: Board, leads: bool, timeout_s: float) -> None:
        self.plan: StepPlan | None = None
        self._board, self.leads, self._timeout_s = board, leads, timeout_s
        self._lock = threading.Lock()
        self._next_step = 0
        self._bid: int | None = None
        self._ready_since: float | None = None

    def poll(self) -> None:
        """Bid for the window once a plan is published. The background thread calls this."""
        if self._bid is None and (plan := self._board.decision("plan")):
            self._accept(StepPlan(*plan), ahead=1)

    def opening(self, next_step: int, proposal: StepPlan | None) -> int | None:
        """Return the step that opens the window, once that is agreed. Call it between two steps."""
        with self._lock:
            self._next_step = next_step
        if proposal and self._bid is None and self._may_propose():
            self._accept(StepPlan(*self._board.decide("plan", proposal)), ahead=0)
        if self._bid is None or next_step < self._bid:
            return None
        opens: int = self._board.settle(
            "open", lambda bids, _: max([next_step, *bids]), min(_BID_TIMEOUT_S, self._timeout_s)
        )
        return opens

    def absent_at_stop(self) -> list[int] | None:
        """Return the ranks that neither stopped in time nor ended. None if one has to train on."""
        self._board.post("stop")
        # With a fixed window nobody bids. Else a rank without a bid is not on its way here.
        has_silent_rank = self._bid is not None and self._board.absent("open")
        timeout_s = min(_SILENT_TIMEOUT_S, self._timeout_s) if has_silent_rank else self._timeout_s
        absent: list[int] | None = self._board.settle(
            "stop", lambda *_: self._board.absent("stop"), timeout_s
        )
        return absent

    def meet(self, stage: str, timeout_s: float, absent: list[int]) -> None:
        """Wait until the other ranks that stop have reached one of `STAGES`."""
        with suppress(OSError):
            self._board.meet(stage, timeout_s, without=absent)

    def leave(self, ended: bool) -> None:
        """Spare the others a wait for this rank. If it trains on, they must too."""
        self._board.post("open")
        if ended:
            for topic in ("stop", *STAGES):
                self._board.post(topic)
        else:
            self._board.decide("stop", None)

    def _may_propose(self) -> bool:
        self._ready_since = self._ready_since or time.monotonic()
        return self.leads or time.monotonic() - self._ready_since > _LEADER_GRACE_S

    def _accept(self, plan: StepPlan, ahead: int) -> None:
        with self._lock:
            if self._bid is not None:
                return
            self.plan = plan
            self._bid = max(self._next_step + ahead, plan.timed_until)
        self._board.post("open", self._bid)
