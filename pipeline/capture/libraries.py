"""Puts capture's hooks into each library, as the program imports it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Protocol

from . import attachments, horovod_timeline, journal, lightning_sizes, worlds
from .feeds import QUEUES
from .guard import Guard
from .identity import RankPlace
from .imports import after_import
from .rivals import watch_profilers
from .settings import Settings
from .spans import SAVERS, Spans
from .steps import StepFinder
from .torch_hooks import TorchHooks
from .trials import Trials


class Listener(Protocol):
    """What the hooks report to."""

    def current_finder(self) -> StepFinder: ...
    def torch_imported(self) -> None: ...
    def joined(self, world: RankPlace, through_mpi: bool = False) -> None: ...
    def profiler_switched(self, on: bool) -> None: ...
    def trial_raised(self) -> None: ...


class Libraries:
    def __init__(self, settings: Settings, guard: Guard, listener: Listener) -> None:
        self.hooks: TorchHooks | None = None
        self.spans = Spans()
        self.trials = Trials(settings.changes, guard.around(listener.trial_raised))
        self._settings, self._guard, self._listener = settings, guard, listener

    @property
    def has_optimizer(self) -> bool:
        return bool(self.hooks and self.hooks.has_optimizer)

    @property
    def has_steps(self) -> bool:
        return self.has_optimizer or bool(self.hooks and self.hooks.has_model)

    def watch(self) -> None:
        actions: dict[str, Callable[[Any], None]] = {
            **dict.fromkeys(SAVERS.keys() - {"torch"}, self.spans.watch_checkpoints),
            **dict.fromkeys(lightning_sizes.MODULES, lightning_sizes.install),
            **dict.fromkeys(QUEUES, self.spans.feeds.watch_queues),
            "torch": self._torch,
            "torch._dynamo": self._dynamo,
            "horovod.torch": self._horovod,
            "mpi4py.MPI": self._mpi,
        }
        after_import({name: self._guard.around(action) for name, action in actions.items()})

    def _torch(self, torch: Any) -> None:
        guard, listener = self._guard, self._listener
        journal.reached("imported")
        self.trials.torch_imported(torch)
        self.hooks = TorchHooks(
            torch, listener.current_finder, guard, self.spans, self.trials.model_found
        )
        if self._settings.changes:
            self.hooks.on_error = listener.trial_raised
        self.hooks.install()
        watch_profilers(torch, guard.around(listener.profiler_switched))
        attachments.watch_nccl(torch)
        worlds.watch_torch(torch, guard.around(listener.joined))
        self.spans.watch_checkpoints(torch)
        if dynamo := sys.modules.get("torch._dynamo"):
            self._dynamo(dynamo)
        listener.torch_imported()

    def _dynamo(self, dynamo: Any) -> None:
        if self.hooks:
            self.hooks.hide_from(dynamo, Spans.on_collection)

    def _horovod(self, horovod: Any) -> None:
        self.trials.horovod_imported(horovod)
        worlds.watch_horovod(horovod, self._guard.around(self._listener.joined))
        if self._settings.horovod_timeline:
            horovod_timeline.enable()

    def _mpi(self, mpi: Any) -> None:
        worlds.watch_mpi(mpi, lambda world: self._guard(self._listener.joined, world, True))
