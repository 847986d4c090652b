"""Stretches of time that the profiler cannot see, on the wall clock that its traces use."""

from __future__ import annotations

import functools
import gc
import io
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any

from .choices import Choices
from .feeds import Feeds
from .pauses import Pauses

MOST_SPANS = 2000
SHORTEST_COLLECTION_NS = 100_000
SAVERS = {
    "numpy": ("save", "savez", "savez_compressed"),
    "pickle": ("dump",),
    "safetensors.torch": ("save_file",),
    "torch": ("save",),
    "torch.distributed.checkpoint": ("save",),
    "lightning.fabric.fabric": ("Fabric.save",),
    "lightning.pytorch.trainer.trainer": ("Trainer.save_checkpoint",),
    "pytorch_lightning.trainer.trainer": ("Trainer.save_checkpoint",),
    "transformers.trainer": ("Trainer._save_checkpoint",),
}
"""The functions that write checkpoints, by module. Trainers also gather state and copy files."""
SAVE_EVENT = "rankscope.save"
"""An audit event, since some of them open their files in C++, which raises none."""


class Spans:
    """Keeps the latest of each kind until the window closes, so the window's own are kept."""

    def __init__(self) -> None:
        self.pauses, self.choices = Pauses(), Choices()
        self.feeds = Feeds(self.pauses)
        self.collectives: list[dict[str, Any]] = []
        self._collections: deque[dict[str, Any]] = deque(maxlen=MOST_SPANS)
        self._checkpoints: deque[dict[str, Any]] = deque(maxlen=MOST_SPANS)
        self._collecting_since = 0
        self._open = True

    def rows(self) -> list[dict[str, Any]]:
        latest = self._collections, self._checkpoints, self.feeds.spans
        return [*self.collectives, *(span for spans in latest for span in spans.copy())]

    def close(self) -> None:
        self._open = False
        self.feeds.close()
        if self.on_collection in gc.callbacks:
            gc.callbacks.remove(self.on_collection)

    def reopen(self) -> None:
        self._open = True
        self.collectives.clear()
        self._collections.clear()
        self._checkpoints.clear()
        self.feeds.spans.clear()

    def watch_collections(self) -> None:
        if self.on_collection not in gc.callbacks:
            gc.callbacks.append(self.on_collection)

    def watch_checkpoints(self, module: Any) -> None:
        for function in SAVERS[module.__name__]:
            self._watch_saver(module, function)

    def _watch_saver(self, module: Any, path: str) -> None:
        kind, _, function = path.rpartition(".")
        owner = getattr(module, kind, None) if kind else module
        if (save := getattr(owner, function, None)) is None:
            return
        name = path if kind else f"{module.__name__}.{function}"

        @functools.wraps(save)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            sys.audit(SAVE_EVENT)
            start_ns, began = time.time_ns(), (time.perf_counter_ns(), self.pauses.total_ns)
            try:
                return save(*args, **kwargs)
            finally:
                if not _into_memory(args):
                    if self._open:
                        self._keep_outermost(_span("checkpoint", name, start_ns))
                    self.pauses.add("checkpoint_ns", *began)
                    with suppress(Exception):
                        self.choices.saved_from(name)

        # pickle insists on finding a function where it says that it was defined.
        if not kind:
            setattr(sys.modules[save.__module__], save.__name__, wrapper)
        setattr(owner, function, wrapper)

    def _keep_outermost(self, span: dict[str, Any]) -> None:
        with suppress(IndexError):
            while self._checkpoints[-1]["start_ns"] >= span["start_ns"]:
                self._checkpoints.pop()
        self._checkpoints.append(span)

    def on_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._collecting_since = time.time_ns()
            return
        # It stops every thread. Written out, since torch.compile would trace a call from here.
        length_ns = max(0, time.time_ns() - self._collecting_since) if self._collecting_since else 0
        self.pauses.counters["gc_ns"] += length_ns
        self.pauses.total_ns += length_ns
        if length_ns >= SHORTEST_COLLECTION_NS:
            name = f"generation {info['generation']}"
            self._collections.append(_span("gc", name, self._collecting_since))


def _into_memory(arguments: tuple[Any, ...]) -> bool:
    """Return whether a save goes into a BytesIO, as when an object collective pickles a tensor."""
    return any(isinstance(argument, io.BytesIO) for argument in arguments[:2])


def _span(kind: str, name: str, start_ns: int) -> dict[str, Any]:
    return {"kind": kind, "name": name, "start_ns": start_ns, "end_ns": time.time_ns()}
