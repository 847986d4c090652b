"""A torch profiler of the script's own, which slows its steps and cannot run beside ours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class Rival(NamedTuple):
    """Whether a profiler of the script's own was on."""

    during_step: bool
    now: bool


class RivalWatch:
    def __init__(self, own_profiler: str) -> None:
        self._excludes_ours = own_profiler == "torch"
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

    def announce(name: str, on: bool) -> None:
        original = getattr(torch.autograd.profiler, name)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            switched(on)
            return original(*args, **kwargs)

        setattr(torch.autograd.profiler, name, wrapper)

    announce("_prepare_profiler", True)
    announce("_enable_profiler", True)
    announce("_disable_profiler", False)
