"""The changes that `verify` tries, made from outside the script. No other run has any.

Each overrides what the script asks for. `applied` lists those that found something to change.
"""

from __future__ import annotations

import functools
import gc
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any


class Trials:
    def __init__(self, changes: dict[str, Any]) -> None:
        self.applied: set[str] = set()
        self._changes = changes
        self._cores = sorted(os.sched_getaffinity(0)) if "bind" in changes else []
        self._steps = self._passes = 0
        for name in changes.get("unset", ()):
            if os.environ.pop(name, None) is not None:
                self.applied.add("unset")

    def torch_imported(self, torch: Any) -> None:
        changes, ddp = self._changes, torch.nn.parallel.DistributedDataParallel
        if "loader" in changes:
            self._override("loader", torch.utils.data.DataLoader, self._for_loader)
        if "ddp" in changes:
            self._override("ddp", ddp, lambda _: changes["ddp"])
        if "fused_optimizer" in changes:
            for kind in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
                self._override("fused_optimizer", kind, lambda _: {"fused": True, "foreach": None})
        if "accumulation" in changes:
            ddp.forward = self._syncing_once(torch, ddp.forward, changes["accumulation"])
        if "threads" in changes:
            set_threads = torch.set_num_threads
            torch.set_num_threads = lambda _: set_threads(changes["threads"])
            set_threads(changes["threads"])
            self.applied.add("threads")

    def model_found(self, torch: Any, model: Any) -> None:
        """Before its first call."""
        changes = self._changes
        if "tf32" in changes:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
            self.applied.add("tf32")
        if "autocast" in changes:
            _cast(torch, model, getattr(torch, changes["autocast"]))
            self.applied.add("autocast")
        if "compress" in changes and isinstance(model, torch.nn.parallel.DistributedDataParallel):
            from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

            model.register_comm_hook(model.process_group, default_hooks.fp16_compress_hook)
            self.applied.add("compress")
        if "compile" in changes:
            model.compile()
            self.applied.add("compile")

    def step_ended(self) -> None:
        self._steps, self._passes = self._steps + 1, 0
        changes = self._changes
        if "no_anomaly_detection" in changes and sys.modules["torch"].is_anomaly_enabled():
            sys.modules["torch"].set_anomaly_enabled(False)
            self.applied.add("no_anomaly_detection")
        if self._steps > 1:
            return
        if "gc_threshold" in changes:
            gc.collect()
            gc.freeze()
            gc.set_threshold(changes["gc_threshold"])
            self.applied.add("gc_threshold")
        if "bind" in changes:
            self._bind(int(os.environ["LOCAL_RANK"]), changes["bind"])

    def _override(self, change: str, kind: Any, choose: Callable[[Any], dict[str, Any]]) -> None:
        """Replaces arguments of a constructor, whether given by name or by position."""
        original = kind.__init__
        signature = inspect.signature(original)

        @functools.wraps(original)
        def construct(*args: Any, **kwargs: Any) -> None:
            call = signature.bind(*args, **kwargs)
            chosen = choose(call.arguments)
            if chosen and chosen.keys() <= signature.parameters.keys():
                call.arguments.update(chosen)
                self.applied.add(change)
            original(*call.args, **call.kwargs)

        kind.__init__ = construct

    def _for_loader(self, given: dict[str, Any]) -> dict[str, Any]:
        wanted, workers = dict(self._changes["loader"]), given.get("num_workers", 0)
        # Every worker would yield all of a stream that was not written to be shared out.
        if isinstance(given["dataset"], sys.modules["torch"].utils.data.IterableDataset):
            wanted.pop("num_workers", None)
        if not wanted.get("num_workers", workers):
            wanted = {name: value for name, value in wanted.items() if name == "pin_memory"}
        return wanted

    def _syncing_once(self, torch: Any, forward: Any, micro_batches: int) -> Any:
        """DDP decides in the forward pass whether the backward pass will reduce."""

        @functools.wraps(forward)
        def wrapper(model: Any, *args: Any, **kwargs: Any) -> Any:
            self._passes += torch.is_grad_enabled()
            # The first steps end late, since capture learns from them what ends a step.
            skips = self._steps > 1 and self._passes < micro_batches
            self.applied.add("accumulation")
            with model.no_sync() if skips else nullcontext():
                return forward(model, *args, **kwargs)

        return wrapper

    def _bind(self, local_rank: int, ranks: int) -> None:
        """To this rank's share of the cores that the job was given."""
        share = len(self._cores) // ranks
        own = self._cores[local_rank * share : (local_rank + 1) * share]
        for task in Path("/proc/self/task").iterdir() if own else ():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(task.name), own)
                self.applied.add("bind")


def _cast(torch: Any, model: Any, dtype: Any) -> None:
    """On the class, since a function on the model itself would go into its checkpoints."""
    forward, device = type(model).forward, next(model.parameters()).device.type

    def widened(value: Any) -> Any:
        return value.float() if getattr(value, "dtype", None) == dtype else value

    @functools.wraps(forward)
    def wrapper(module: Any, *args: Any, **kwargs: Any) -> Any:
        if module is not model:
            return forward(module, *args, **kwargs)
        with torch.autocast(device, dtype):
            return torch.utils._pytree.tree_map(widened, forward(module, *args, **kwargs))

    type(model).forward = wrapper
