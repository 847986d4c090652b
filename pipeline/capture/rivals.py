"""A torch profiler of the script's own, which slows its steps and cannot run beside ours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .imports import call_before


class Rival(NamedTuple):
    """Whether a profiler of the script's own was on."""

    during_step: bool
    now: bool


class RivalWatch:
    def __init__(self, excludes_ours: bool) -> None:
        self._excludes_ours = excludes_ours
        self._is_on = self._was_on = False

    @property
    def blocks(self) -> bool:
        return self._is_on and self._excludes_ours

    def switch(self, on: bool) -> None:
        self._is_on = on
        self._was_on = self._was_on or on

    def end_step(self) -> Rival:
        rival = Rival(during_step=self._was_on, now=self.blocks)
        self._was_on = self._is_on
        return rival


def watch_profilers(torch: Any, switched: Callable[[bool], None]) -> None:
    """Report each switch of a torch profiler. All kinds, NVTX too, go through these functions."""
    profiler = torch.autograd.profiler
    call_before(profiler, "_prepare_profiler", lambda *_, **__: switched(True))
    call_before(profiler, "_enable_profiler", lambda *_, **__: switched(True))
    call_before(profiler, "_disable_profiler", lambda *_, **__: switched(False))
