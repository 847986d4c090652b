"""The changes that `verify` tries, made from outside the script. No other run has any.

Each overrides what the script asks for. `applied` lists those that found something to change,
and that still held at the end of the latest step.
"""

from __future__ import annotations

import functools
import gc
import inspect
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any

from .attachments import near_cores
from .choices import uncompiled
from .clock import on_gpu
from .cores import own_cpus, share_of
from .steps import StepEnd
from .torchscript import is_scripted
from .trial_loaders import LoaderTrial

_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")

Choose = Callable[[dict[str, Any]], dict[str, Any]]
"""From the arguments of a call, those to replace."""


class Trials:
    def __init__(self, changes: dict[str, Any], on_error: Callable[[], None] = lambda: None):
        """Keep the changes, and `on_error` to call when one may have caused an exception."""
        self.applied: set[str] = set()
        self._changes, self._on_error = changes, on_error
        self._cpus = own_cpus() if "bind" in changes else []
        self._holds: dict[str, Callable[[], bool]] = {}
        """The tests of changes that may come to nothing, or that the script may undo."""
        self._fused: weakref.WeakSet[Any] = weakref.WeakSet()
        self._loaders = LoaderTrial(changes.get("loader", {}), self.applied)
        self._has_stepped = False
        self._graphs = 0
        self._passes: Counter[int] = Counter()
        self._unreduced: set[int] = set()
        self._cast_models: set[int] = set()
        self._cast_classes: set[type] = set()
        self._syncs_once: bool | None = None
        """None until a step has had the expected micro-batches; False once one has ended early."""

    def torch_imported(self, torch: Any) -> None:
        changes, ddp = self._changes, torch.nn.parallel.DistributedDataParallel
        if "loader" in changes:
            self._override(None, torch.utils.data.DataLoader, "__init__", self._loaders.choose)
            self._loaders.install(torch)
        if "ddp" in changes:
            self._override("ddp", ddp, "__init__", lambda _: changes["ddp"])
        if "fused_optimizer" in changes:
            for kind in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
                self._override("fused_optimizer", kind, "__init__", self._fuse)
        if "dynamic_shapes" in changes:
            self._override("dynamic_shapes", torch, "compile", lambda _: {"dynamic": True})
        if "accumulation" in changes:
            self._loaders.watch_epochs(torch)
            ddp.forward = self._syncing_once(torch, ddp.forward)
        if "threads" in changes:
            torch.set_num_threads = self._fewer_threads(torch.set_num_threads)
            torch.set_num_threads(torch.get_num_threads())
        if "no_anomaly_detection" in changes:
            torch.set_anomaly_enabled = self._refuse_anomaly_detection

    def horovod_imported(self, horovod: Any) -> None:
        if "compress" in self._changes:
            half = {"compression": horovod.Compression.fp16}
            self._override("compress", horovod, "DistributedOptimizer", lambda _: half)

    def model_found(self, torch: Any, model: Any) -> None:
        """Apply the changes to a model, before its first call."""
        for name, apply in (
            ("tf32", self._allow_tf32),
            ("autocast", self._cast),
            ("compress", _compress),
            ("compile", self._compile),
            ("near_cores", self._bind_near_gpu),
        ):
            if name in self._changes:
                self._attempt(name, apply, torch, model)

    def step_ended(self, step: StepEnd) -> None:
        changes = self._changes
        self._loaders.steps += 1
        # Until the optimizer has shown itself twice, calls of the model pass for steps.
        if "accumulation" in changes and step.source != "module" and not step.late:
            self._check_micro_batches()
        self._passes.clear()
        for name, holds in self._holds.items():
            self.applied.discard(name)
            self._attempt(name, holds)
        if self._has_stepped:
            return
        self._has_stepped = True
        for name, apply in (("variables", _are_set), ("gc", _quieten_gc), ("bind", self._bind)):
            if name in changes:
                self._attempt(name, apply, changes[name])

    def _attempt(self, name: str, apply: Callable[..., bool], *arguments: Any) -> None:
        """Apply a change. A fault must not end capture, as nothing would then stop the training."""
        try:
            if apply(*arguments):
                self.applied.add(name)
        except Exception as error:
            sys.stderr.write(f"rankscope: the change `{name}` could not be made: {error!r}\n")

    def _override(self, name: str | None, owner: Any, attribute: str, choose: Choose) -> None:
        """Replaces arguments of a function, whether given by name or by position."""
        original = getattr(owner, attribute)
        signature = inspect.signature(original)
        defaults = {key: parameter.default for key, parameter in signature.parameters.items()}

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            given = {**defaults, **call.arguments}
            chosen = choose(given)
            if not chosen.keys() <= given.keys() or all(given[k] == chosen[k] for k in chosen):
                return original(*args, **kwargs)
            call.arguments.update(chosen)
            self.applied.update([name] if name else [])
            try:
                return original(*call.args, **call.kwargs)
            except Exception:
                self._on_error()
                raise

        setattr(owner, attribute, wrapper)

    def _fewer_threads(self, set_threads: Callable[[int], None]) -> Callable[[int], None]:
        """Cap the threads, but never give more than was asked for: a loader's worker sets 1."""

        def wrapper(asked: int) -> None:
            if asked > self._changes["threads"]:
                self.applied.add("threads")
            set_threads(min(asked, self._changes["threads"]))

        return wrapper

    def _refuse_anomaly_detection(self, enabled: bool, *_: Any, **__: Any) -> None:
        if enabled:
            self.applied.add("no_anomaly_detection")

    def _syncing_once(self, torch: Any, forward: Any) -> Any:
        """Reduce only in a step's last micro-batch, which DDP decides in the forward pass."""

        @functools.wraps(forward)
        def wrapper(model: Any, *args: Any, **kwargs: Any) -> Any:
            if not torch.is_grad_enabled():
                return forward(model, *args, **kwargs)
            self._passes[id(model)] += 1
            skips = self._syncs_once and self._passes[id(model)] < self._changes["accumulation"]
            # Many scripts update after an epoch's last batch, however few came before.
            skips = skips and not self._loaders.ends_epoch
            self._unreduced.discard(id(model))
            if skips and model.require_backward_grad_sync:
                self.applied.add("accumulation")
                self._unreduced.add(id(model))
            with model.no_sync() if skips else nullcontext():
                return forward(model, *args, **kwargs)

        return wrapper

    def _check_micro_batches(self) -> None:
        """Withdraw the change if a shorter step had no all-reduce, and would pass for a gain."""
        as_expected = set(self._passes.values()) == {self._changes["accumulation"]}
        if as_expected and self._syncs_once is None:
            self._syncs_once = True
        elif self._unreduced:
            self._syncs_once = False
            self.applied.discard("accumulation")

    def _bind(self, ranks: int) -> bool:
        """Bind the rank and its loader workers to its share of the cores that it started with."""
        local_rank = int(next(os.environ[name] for name in _LOCAL_RANKS if name in os.environ))
        return self._move("bind", share_of(self._cpus, local_rank, ranks))

    def _bind_near_gpu(self, torch: Any, model: Any) -> bool:
        """Move the rank beside its GPU. The kernel refuses cores that the job was not given."""
        if not on_gpu(device := next(model.parameters()).device):
            return False
        near = near_cores(torch.cuda.get_device_properties(device))
        return set(near).isdisjoint(own_cpus()) and self._move("near_cores", near)

    def _move(self, name: str, own: list[int]) -> bool:
        if not own or own == own_cpus():
            return False
        children: Any = getattr(sys.modules.get("multiprocessing"), "active_children", list)()
        for pid in (os.getpid(), *(child.pid for child in children)):
            for task in Path(f"/proc/{pid}/task").glob("*"):
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(task.name), own)
        given = own_cpus()
        self._holds[name] = lambda: own_cpus() == given
        return True

    def _cast(self, torch: Any, model: Any) -> bool:
        """Autocast the model, on its class, as a function on itself would go into checkpoints."""
        model = uncompiled(model)
        if is_scripted(model):  # All of them share one class, whose `forward` is never called.
            return False
        parameter, dtype = next(model.parameters()), getattr(torch, self._changes["autocast"])
        kind, forward = type(model), type(model).forward
        # Offloaded parameters are on the CPU until the model needs them.
        devices = {parameter.device.type, *["cuda"] * torch.cuda.is_initialized()}
        probe = parameter.new_ones(1, 1)
        if (probe @ probe).dtype != torch.float32 or "forward" in vars(model):
            return False

        def widened(value: Any) -> Any:
            return value.float() if getattr(value, "dtype", None) == dtype else value

        @functools.wraps(forward)
        def wrapper(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if id(module) not in self._cast_models:
                return forward(module, *args, **kwargs)
            with ExitStack() as casts:
                for device in devices:
                    casts.enter_context(torch.autocast(device, dtype))
                return torch.utils._pytree.tree_map(widened, forward(module, *args, **kwargs))

        self._cast_models.add(id(model))
        if kind not in self._cast_classes:
            self._cast_classes.add(kind)
            kind.forward = wrapper
        return True

    def _compile(self, torch: Any, model: Any) -> bool:
        if uncompiled(model) is not model or is_scripted(model):
            return False
        if model._compiled_call_impl is not None:
            return False
        mode, plain = self._changes["compile"], model._call_impl
        # Dynamo starts in no frame of torch's own, and `nn.Sequential` has no other.
        is_torchs = type(model).forward.__module__.startswith("torch.nn.modules")
        entry = (lambda *args, **kwargs: plain(*args, **kwargs)) if is_torchs else plain
        compiled = torch.compile(entry, mode=mode)

        # torch.jit.trace refuses compiled code, and the script may export its model as it trains.
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.jit.is_tracing():
                return plain(*args, **kwargs)
            before = counts["unique_graphs"]
            result = compiled(*args, **kwargs)
            self._graphs += counts["unique_graphs"] - before
            return result

        counts = torch._dynamo.utils.counters["stats"]
        model._compiled_call_impl = call
        self._holds["compile"] = lambda: self._graphs > 0
        return False  # until a graph has been made

    def _fuse(self, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("fused"):
            return {}
        # Loading an optimizer's state replaces its groups, with their `fused`.
        self._fused.add(given["self"])
        self._holds["fused_optimizer"] = lambda: any(
            group.get("fused") for each in self._fused for group in each.param_groups
        )
        return {"fused": True, "foreach": None}

    def _allow_tf32(self, torch: Any, _: Any) -> bool:
        if not torch.cuda.is_initialized() or torch.get_float32_matmul_precision() != "highest":
            return False
        torch.set_float32_matmul_precision("high")
        self._holds["tf32"] = lambda: bool(torch.get_float32_matmul_precision() != "highest")
        return True


def _are_set(variables: dict[str, str | None]) -> bool:
    """Return whether the variables still hold, or a launcher or the script has changed them."""
    own = "PYTHONPATH"  # which capture adds to
    return all(os.environ.get(name) == value for name, value in variables.items() if name != own)


def _quieten_gc(threshold: int) -> bool:
    gc.collect()
    gc.freeze()
    gc.set_threshold(threshold)
    return True


def _compress(torch: Any, model: Any) -> bool:
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

    ddp = torch.nn.parallel.DistributedDataParallel
    plain = [part for part in model.modules() if isinstance(part, ddp) and not part._comm_hooks]
    for part in plain:
        part.register_comm_hook(part.process_group, fp16_compress_hook)
    return bool(plain)
