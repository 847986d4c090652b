"""Learns which call ends a step, where a step takes several calls."""

from __future__ import annotations

from typing import NamedTuple

PATIENCE = 16
"""After this many rounds of work without the closing call, the loop has changed its shape."""


class Verdict(NamedTuple):
    ended_before: bool
    """The previous call turns out to have ended the first step."""
    ends: bool


class Cycle:
    """Learns the closing call from the first step, which is over when its first caller is back.

    So two optimizers, a GAN's alternating updates and ZeRO-3's call per sub-group make one step.
    """

    def __init__(self) -> None:
        self._closer: tuple[int, int] | None = None
        self._last: tuple[int, int] | None = None
        self._seen: set[int] = set()
        self._calls: dict[int, int] = {}
        self._rounds = 0

    @property
    def learning(self) -> bool:
        return self._closer is None and self._last is not None

    def feed(self, caller: int, after_work: bool) -> Verdict:
        """Take in a call, and say whether a step ends."""
        # `after_work`: the model ran since the last call. Horovod steps once before it has.
        if after_work:
            self._calls.clear()
            self._rounds += 1
        elif not self._rounds:
            return Verdict(False, False)
        self._calls[caller] = self._calls.get(caller, 0) + 1
        call = (caller, self._calls[caller])

        ended_before = False
        if self._closer is not None:
            if self._rounds > PATIENCE:
                self._closer = call
        elif after_work and (caller in self._seen or self._rounds > PATIENCE):
            self._closer, self._rounds, ended_before = self._last, 1, True
        else:
            self._seen.add(caller)
            self._last = call

        if call == self._closer:
            self._rounds = 0
        return Verdict(ended_before, call == self._closer)
