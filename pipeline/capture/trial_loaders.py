"""A trial's changes to the script's DataLoaders."""

from __future__ import annotations

import functools
import sys
from contextlib import suppress
from typing import Any

_SLOW_STEPS = 3
"""The first steps allocate and tune, which gives a loader time to run ahead."""
_HELD_BACK = "_rankscope_prefetch_factor"


class LoaderTrial:
    def __init__(self, wanted: dict[str, Any], applied: set[str]) -> None:
        self.steps = 0
        self._wanted, self._applied = wanted, applied
        self._ran_out_in: int | None = None
        self._changed: dict[int, set[str]] = {}
        """The arguments, by dataset, since frameworks build a loader anew around the same one."""

    @property
    def ends_epoch(self) -> bool:
        """Whether the latest batch was its loader's last. A script may fetch it a step ahead."""
        return self._ran_out_in is not None and self.steps - self._ran_out_in <= 1

    def choose(self, given: dict[str, Any]) -> dict[str, Any]:
        wanted, workers = self._wanted, given["num_workers"]
        # Every worker would yield all of a stream that was not written to be shared out.
        is_stream = isinstance(given["dataset"], sys.modules["torch"].utils.data.IterableDataset)
        if "num_workers" in wanted and (is_stream or workers >= wanted["num_workers"]):
            return {}
        if not wanted.get("num_workers", workers):
            wanted = {name: value for name, value in wanted.items() if name == "pin_memory"}
        chosen = {name: value for name, value in wanted.items() if value > (given[name] or 0)}
        if chosen:
            self._changed.setdefault(id(given["dataset"]), set()).update(chosen)
        return chosen

    def install(self, torch: Any) -> None:
        loader, iterator = (
            torch.utils.data.DataLoader,
            torch.utils.data.dataloader._BaseDataLoaderIter,
        )
        loader.__iter__ = self._wrap_start(loader.__iter__)
        iterator.__next__ = self._wrap_fetch(iterator.__next__)

    def _wrap_start(self, start: Any) -> Any:
        """Keep a loader's queue short until the first steps are over."""
        # A longer one would fill in those, and make a slow loader look fast for a short run.

        @functools.wraps(start)
        def wrapper(loader: Any) -> Any:
            changed = self._changed.get(id(loader.dataset), set())
            lengthens = changed & {"num_workers", "prefetch_factor"} and loader.num_workers
            holds_back = lengthens and self.steps < _SLOW_STEPS
            iterator = _with_short_queue(start, loader) if holds_back else start(loader)
            # Without a GPU, torch only warns that it pins nothing.
            if changed - (set() if getattr(iterator, "_pin_memory", False) else {"pin_memory"}):
                self._applied.add("loader")
            return iterator

        return wrapper

    def _wrap_fetch(self, fetch: Any) -> Any:
        @functools.wraps(fetch)
        def wrapper(iterator: Any) -> Any:
            if self.steps >= _SLOW_STEPS and (factor := vars(iterator).pop(_HELD_BACK, None)):
                iterator._prefetch_factor = factor
                for _ in range((factor - 1) * iterator._num_workers):
                    iterator._try_put_index()
            return fetch(iterator)

        return wrapper

    def watch_epochs(self, torch: Any) -> None:
        """Keep `ends_epoch` up to date, by asking for the loader's length at every batch."""
        owner = torch.utils.data.dataloader._BaseDataLoaderIter
        fetch = owner.__next__

        @functools.wraps(fetch)
        def wrapper(iterator: Any) -> Any:
            batch = fetch(iterator)
            self._ran_out_in = self.steps if _has_run_out(iterator) else None
            return batch

        owner.__next__ = wrapper


def _has_run_out(iterator: Any) -> bool:
    with suppress(Exception):  # Streams and many samplers have no length.
        return bool(iterator._num_yielded == len(iterator))
    return False


def _with_short_queue(start: Any, loader: Any) -> Any:
    factor, loader.prefetch_factor = loader.prefetch_factor, 1
    try:
        iterator = start(loader)
    finally:
        loader.prefetch_factor = factor
    vars(iterator)[_HELD_BACK] = factor
    return iterator
