"""Horovod's collectives, which run on a thread of its own that torch.profiler cannot see."""

from __future__ import annotations

import _thread
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .recorders import Recorder
from .spans import Spans

# Horovod's own cycle is 1 ms, so completions are not known more finely anyway.
_POLL_S = 0.001
_MOST_COLLECTIVES = 200_000
_OPS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "broadcast": "broadcast",
    "alltoall": "all_to_all",
    "reducescatter": "reduce_scatter",
    "barrier": "barrier",
}
_ENQUEUE = re.compile(rf"horovod_torch_(?:grouped_)?({'|'.join(_OPS)})")


class HorovodCalls(Recorder):
    """Stands in for Horovod's extension module, and only while the window is open."""

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._ops: Any = sys.modules["horovod.torch.mpi_ops"]
        self._library = self._ops.mpi_lib
        self._pending: dict[int, dict[str, Any]] = {}
        self._done: list[dict[str, Any]] = []

    def begin_step(self, step: int) -> None:
        if self._ops.mpi_lib is not self:
            self._ops.mpi_lib = self
            _thread.start_new_thread(self._watch, ())

    def finish(self, keep: bool) -> None:
        self._ops.mpi_lib = self._library
        if keep:
            self._spans.collectives = sorted(self._done, key=lambda span: span["start_ns"])

    def horovod_torch_wait_and_clear(self, handle: int) -> None:
        self._library.horovod_torch_wait_and_clear(handle)
        self._complete(handle, time.time_ns())

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._library, name)
        if match := _ENQUEUE.match(name):
            attribute = self._watched(attribute, _OPS[match[1]])
        setattr(self, name, attribute)
        return attribute

    def _watched(self, enqueue: Callable[..., int], op: str) -> Callable[..., int]:
        def wrapper(*arguments: Any) -> int:
            start_ns = time.time_ns()
            handle = enqueue(*arguments)
            with suppress(Exception):
                if len(self._done) < _MOST_COLLECTIVES:
                    self._pending[handle] = {**_describe(op, arguments), "start_ns": start_ns}
            return handle

        return wrapper

    def _watch(self) -> None:
        """Poll for completions, which the script asks for only after its backward pass."""
        while self._ops.mpi_lib is self:
            for handle in list(self._pending):
                with suppress(Exception):  # The script cleared it in the meantime.
                    if self._library.horovod_torch_poll(handle):
                        self._complete(handle, time.time_ns())
            time.sleep(_POLL_S)

    def _complete(self, handle: int, end_ns: int) -> None:
        if span := self._pending.pop(handle, None):
            self._done.append({**span, "end_ns": end_ns})


def _describe(op: str, arguments: tuple[Any, ...]) -> dict[str, Any]:
    """Describe a call, whose input comes first, its name as bytes and its process set last."""
    inputs = [] if op == "barrier" else arguments[0]
    tensors = inputs if isinstance(inputs, (list, tuple)) else [inputs]
    name = next((value.decode() for value in arguments if isinstance(value, bytes)), "")
    return {
        "kind": "collective",
        "name": name or f"{op}.noname",
        "op": op,
        "bytes": sum(tensor.numel() * tensor.element_size() for tensor in tensors),
        "process_set": arguments[-1],
    }
