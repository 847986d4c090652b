"""Wrappers around the few places in torch where a step shows.

torch's global module hooks would not do: they put every layer on a slow path, and torch.compile
warns about them and traces them. Hooks on single modules would be pickled into checkpoints.
"""

from __future__ import annotations

import _thread
import functools
import time
from collections.abc import Callable
from typing import Any

from . import torchscript
from .batches import tensors_in
from .clock import on_gpu
from .exchange_hooks import ExchangeHooks
from .imports import after_import
from .spans import Spans
from .steps import StepFinder

Guard = Callable[..., None]
"""Calls a function with arguments, and keeps its failure from the training."""

_MOST_MODELS = 1000


class TorchHooks:
    def __init__(
        self,
        torch: Any,
        finder: Callable[[], StepFinder],
        guard: Guard,
        spans: Spans,
        on_new_model: Callable[[Any, Any], None],
    ) -> None:
        self.has_model = False
        self.has_optimizer = False
        self.on_error: Callable[[], None] = lambda: None
        """Called when a model, a backward pass, an optimizer or a loader has raised."""
        self._torch, self._finder, self._guard = torch, finder, guard
        self._pauses, self._choices, self._on_new_model = spans.pauses, spans.choices, on_new_model
        self._feeds, self._fetches = spans.feeds, spans.pauses.fetches
        self._models: set[int] = set()
        self._nested = False
        """Inside a model or a backward pass, where recomputation calls modules again."""
        self._in_backward = self._in_optimizer = False
        self._training_thread = _thread.get_ident()
        self._deferred: list[Any] = []
        self._set_eval_frame: Callable[[Any], Any] = lambda _: None
        self._skip_code: Callable[[Any], None] = lambda _: None
        self._wrappers: list[Any] = []
        self._exchanges = spans.choices.exchanges
        self._exchange_hooks = ExchangeHooks(torch, spans.choices, self._wrap_noted)
        compiler = getattr(torch, "compiler", None)
        self._is_compiling = getattr(compiler, "is_compiling", lambda: False)

    def install(self) -> None:
        torch = self._torch
        torch.nn.Module.__call__ = self._wrap_module(torch.nn.Module.__call__)
        torch.autograd.backward = self._wrap_backward(torch.autograd.backward)
        iterator = torch.utils.data.dataloader._BaseDataLoaderIter
        iterator.__next__ = self._wrap_loader(iterator.__next__)
        loader = torch.utils.data.DataLoader
        loader.__iter__ = self._wrap_loader_start(loader.__iter__)
        for fetcher in torch.utils.data._utils.fetch._BaseDatasetFetcher.__subclasses__():
            fetcher.fetch = self._wrap_fetch(fetcher.fetch)

        patch_step = torch.optim.Optimizer._patch_step_function

        def patch_step_function(optimizer: Any) -> None:
            patch_step(optimizer)
            self._guard(self._optimizer_made, type(optimizer))

        torch.optim.Optimizer._patch_step_function = patch_step_function
        # On an overflow the scaler leaves the optimizer out, but the step was taken all the same.
        scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        scaler.step = self._wrap_step(scaler.step, position=1)
        after_import({"deepspeed.runtime.engine": lambda it: self._guard(self._watch_engine, it)})
        self._exchange_hooks.install()

    def _watch_engine(self, module: Any) -> None:
        """End DeepSpeed's steps in its engine, which also leaves the optimizer out at times."""
        engine = module.DeepSpeedEngine
        if hasattr(engine, "_take_model_step"):
            engine._take_model_step = self._wrap_step(engine._take_model_step, position=0)

    def hide_from(self, dynamo: Any, *callbacks: Any) -> None:
        """Keep torch.compile from compiling the wrappers as frames of their own."""
        frames = self._torch._C._dynamo.eval_frame
        self._set_eval_frame = frames.set_eval_frame
        if not hasattr(getattr(self._torch, "compiler", None), "is_compiling"):
            self._is_compiling = dynamo.is_compiling
        self._skip_code = dynamo.eval_frame.skip_code
        for function in [*self._wrappers, *callbacks, TorchHooks.outside_compiler]:
            self._skip_code(function.__code__)

    def outside_compiler(self, function: Callable[..., None], *arguments: Any) -> None:
        compiler = self._set_eval_frame(None)
        try:
            self._guard(function, *arguments)
        finally:
            self._set_eval_frame(compiler)

    def _wraps(self, original: Any, wrapper: Any) -> Any:
        self._wrappers.append(wrapper)
        self._skip_code(wrapper.__code__)
        return functools.wraps(original)(wrapper)

    def _wrap_noted(self, function: Any, note: Callable[[Any, Any], None]) -> Any:
        def wrapper(first: Any = None, /, *rest: Any, **kwargs: Any) -> Any:
            args = () if first is None else (first, *rest)
            result = function(*args, **kwargs)
            if not self._is_compiling():
                self.outside_compiler(note, args, kwargs)
            return result

        # pybind11 takes the wrapper for a subclass's override, and would call it without end,
        # unless the calling frame has the method's name and the object as its first argument.
        wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
        return self._wraps(function, wrapper)

    def _wrap_module(self, call: Any) -> Any:
        hooks = self

        # With stacks on, torch's profiler takes this frame's `self` for the module.
        def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if hooks._nested or hooks._is_compiling():
                return call(self, *args, **kwargs)
            models: list[Any] = []
            hooks.outside_compiler(hooks._module_called, self, (args, kwargs), models)
            if not models:
                return call(self, *args, **kwargs)
            hooks._nested = True
            try:
                result = call(self, *args, **kwargs)
            except Exception:
                hooks.outside_compiler(hooks.on_error)
                raise
            finally:
                hooks._nested = False
            hooks.outside_compiler(hooks._model_returned, self, result)
            return result

        return self._wraps(call, wrapper)

    def _wrap_backward(self, backward: Any) -> Any:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._is_compiling() or self._in_backward:
                return backward(*args, **kwargs)
            gradients = args[1] if len(args) > 1 else kwargs.get("grad_tensors")
            self.outside_compiler(self._backward_called, gradients)
            nested, self._nested, self._in_backward = self._nested, True, True
            try:
                result = backward(*args, **kwargs)
            except Exception:
                self.outside_compiler(self.on_error)
                raise
            finally:
                self._nested, self._in_backward = nested, False
            self.outside_compiler(self._backward_returned, (args, kwargs))
            return result

        return self._wraps(backward, wrapper)

    def _wrap_step(self, step: Any, position: int) -> Any:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # Horovod's optimizer, and any subclass that calls `super().step()`, come here twice.
            if self._is_compiling() or self._in_optimizer:
                return step(*args, **kwargs)
            self.outside_compiler(self._optimizer_called)
            self._in_optimizer = True
            try:
                result = step(*args, **kwargs)
            except Exception:
                self.outside_compiler(self.on_error)
                raise
            finally:
                self._in_optimizer = False
            optimizer = args[position] if len(args) > position else kwargs.get("optimizer")
            self.outside_compiler(self._optimizer_returned, optimizer)
            return result

        return self._wraps(step, wrapper)

    def _wrap_loader(self, fetch: Any) -> Any:
        def wrapper(iterator: Any) -> Any:
            if self._is_compiling():
                return fetch(iterator)
            self.outside_compiler(self._feeds.work_began)
            began = time.perf_counter_ns(), self._pauses.total_ns
            try:
                batch = fetch(iterator)
            except StopIteration:  # The workers were shut down.
                self.outside_compiler(self._pauses.add, "loader_start_ns", *began)
                raise
            except Exception:
                self.outside_compiler(self.on_error)
                raise
            self.outside_compiler(self._batch_loaded, iterator, batch, began)
            return batch

        return self._wraps(fetch, wrapper)

    def _wrap_fetch(self, fetch: Any) -> Any:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            worker = self._torch.utils.data.get_worker_info()
            # `open` is shared by all threads, so only one of them may stand in for it.
            if worker is None and _thread.get_ident() != self._training_thread:
                return fetch(*args, **kwargs)
            number = None if worker is None else worker.id
            return self._fetches.watched(number, functools.partial(fetch, *args, **kwargs))

        return self._wraps(fetch, wrapper)

    def _wrap_loader_start(self, start: Any) -> Any:
        def wrapper(loader: Any) -> Any:
            if self._is_compiling():
                return start(loader)
            self.outside_compiler(self._fetches.expect_workers)
            began = time.perf_counter_ns(), self._pauses.total_ns
            # torch marks each fetch in a trace, but not the start of the workers.
            with self._torch.autograd.profiler.record_function("enumerate(DataLoader)#start"):
                try:
                    iterator = start(loader)
                except Exception:
                    self.outside_compiler(self.on_error)
                    raise
            self.outside_compiler(self._loader_started, loader, began)
            return iterator

        return self._wraps(start, wrapper)

    def _loader_started(self, loader: Any, began: tuple[int, int]) -> None:
        self._pauses.add("loader_start_ns", *began)
        self._choices.loader_started(self._torch, loader)

    def _optimizer_made(self, kind: Any) -> None:
        self.has_optimizer = True
        # Outside torch's own wrapper, so that the `Optimizer.step` range ends within its step.
        # Twice, because the first compilation in torch 2.1 takes one wrapper off.
        if kind.step not in self._wrappers:
            kind.step = self._wrap_step(self._wrap_step(kind.step, position=0), position=0)

    def _module_called(self, module: Any, arguments: Any, models: list[Any]) -> None:
        if _thread.get_ident() != self._training_thread:
            return
        # Losses and image transforms are modules too, but have no parameters.
        parameter = _first_parameter(module)
        if parameter is None and torchscript.is_frozen(module):
            parameter = next(tensors_in(arguments, self._torch.Tensor), None)
        if parameter is not None and parameter.device.type != "meta" and self.really_runs():
            self.has_model = True
            self._feeds.work_began()
            tensors = list(tensors_in(arguments, self._torch.Tensor))
            if all(data.grad_fn is None for data in tensors):
                self._feeds.model_fed()
            if id(module) not in self._models and len(self._models) < _MOST_MODELS:
                self._models.add(id(module))
                self._choices.model_found(self._torch, module)
                self._exchanges.model_found(module)
                self._on_new_model(self._torch, module)
            self._exchange_hooks.model_called(iter(tensors))
            self._choices.inputs.model_called(self._torch, tensors)
            self._look_for_gpu(arguments)
            is_stage = self._exchanges.schedule is not None
            self._finder().model_called(
                self._torch, module, parameter.device, arguments, tensors, is_stage
            )
            models.append(module)

    def _model_returned(self, module: Any, result: Any) -> None:
        self._look_for_gpu(result)
        self._exchange_hooks.model_returned()
        self._finder().model_returned(module)
        self._feeds.work_ended("model")

    def _backward_called(self, gradients: Any) -> None:
        self._feeds.work_began()
        self._exchange_hooks.backward_called(gradients)

    def _look_for_gpu(self, tensors: Any) -> None:
        """Take the GPU from a call's tensors: between calls, offloaded parameters are on a CPU."""
        finder, torch = self._finder(), self._torch
        if not on_gpu(finder.device) and torch.cuda.is_initialized():
            for leaf in torch.utils._pytree.tree_flatten(tensors)[0]:
                if isinstance(leaf, torch.Tensor) and on_gpu(leaf.device):
                    finder.use(leaf.device)

    def _backward_returned(self, arguments: Any) -> None:
        self._look_for_gpu(arguments)
        self._exchanges.backward_returned()
        if self.really_runs():
            self._training_thread = _thread.get_ident()
            self._finder().backward_ran()
            self._run_deferred()
            self._feeds.work_ended("backward")

    def _optimizer_called(self) -> None:
        self._feeds.work_began()
        self._finder().optimizer_called()

    def _optimizer_returned(self, optimizer: Any) -> None:
        if self.really_runs():
            self._deferred.append(optimizer)
            # An optimizer that steps inside the backward pass does so on autograd's thread.
            if not self._in_backward:
                self._run_deferred()
                self._feeds.work_ended("optimizer")

    def _run_deferred(self) -> None:
        optimizers, self._deferred = self._deferred, []
        for optimizer in optimizers:
            groups = getattr(optimizer, "param_groups", ())  # DeepSpeed's engine has none.
            parameters = (p for group in groups for p in group["params"])
            device = getattr(next(parameters, None), "device", None)
            self._exchanges.optimizer_returned()
            self._choices.inputs.optimizer_returned()
            self._finder().optimizer_returned(id(optimizer), device)

    def _batch_loaded(self, iterator: Any, batch: Any, began: tuple[int, int]) -> None:
        self._pauses.add("input_ns", *began)
        dataset = getattr(iterator, "_dataset", None)
        self._choices.waited_for(dataset, time.perf_counter_ns() - began[0])
        size = getattr(getattr(iterator, "_index_sampler", None), "batch_size", None)
        size = size if isinstance(size, int) else None
        depth = getattr(iterator, "_num_workers", 0) * getattr(iterator, "_prefetch_factor", 0)
        self._finder().batch_loaded(self._torch, batch, size, depth)
        if not self._nested:
            self._feeds.work_ended("loader")

    def really_runs(self) -> bool:
        """Return False while TorchScript or a CUDA graph is recording the calls for later."""
        torch = self._torch
        capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        return not capturing and not torch._C._get_tracing_state()


def _first_parameter(module: Any) -> Any:
    """Return a module's first parameter, faster than `parameters()`, as every timed step asks."""
    for parameter in module._parameters.values():
        if parameter is not None:
            return parameter
    for child in module._modules.values():
        if child is not None and (parameter := _first_parameter(child)) is not None:
            return parameter
    return None
