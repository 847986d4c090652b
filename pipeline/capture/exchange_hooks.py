"""Wrappers around the places in torch and Horovod where ranks are grouped or exchange tensors.

They read private parts of these libraries. One that has changed costs its fact, and no more.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from .choices import Choices
from .exchanges import as_text
from .imports import after_import

_GROUP_METHODS = {
    "all_reduce": (0, "allreduce allreduce_coalesced reduce"),
    "all_gather": (1, "allgather _allgather_base all_gather_single gather"),
    "reduce_scatter": (1, "reduce_scatter _reduce_scatter_base reduce_scatter_single"),
    "all_to_all": (1, "alltoall alltoall_base all_to_all_single"),
    "broadcast": (0, "broadcast"),
    "send": (0, "send"),
    "recv": (0, "recv"),
    "other": (0, "recv_anysource scatter barrier"),
}
"""The position of the input, and the methods of `ProcessGroup` from torch 2.1 on."""
_FUNCTIONAL = {
    "all_reduce": (2, "all_reduce"),
    "all_gather": (2, "all_gather_tensor all_gather_single all_gather_tensor_autograd"),
    "reduce_scatter": (3, "reduce_scatter_tensor reduce_scatter_single"),
    "all_to_all": (3, "all_to_all_single all_to_all_single_autograd"),
}
"""The position of the group, and the functional collectives, which bypass those methods."""
_HOROVOD = {
    "all_reduce": "_allreduce_async _grouped_allreduce_async",
    "all_gather": "_allgather_async",
    "reduce_scatter": "_reducescatter_async",
    "all_to_all": "_alltoall_async",
}
_STYLES = ("ColwiseParallel", "RowwiseParallel", "SequenceParallel", "PrepareModuleInput")

Note = Callable[..., None]


class ExchangeHooks:
    def __init__(self, torch: Any, choices: Choices, wrap: Callable[[Any, Note], Any]) -> None:
        """Keep `wrap`, which makes a function hand its arguments to a note once it returns."""
        self._torch, self._choices, self._wrap = torch, choices, wrap
        self._exchanges = choices.exchanges
        self._texts: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._watches_horovod = False
        self._unseen: dict[int, int] = {}
        """The collectives so far of each group that no wrapper has met in this call of a model."""

    def install(self) -> None:
        self._watch(self._torch.autograd.set_detect_anomaly, "__init__", self._anomaly_set)
        self._watch(self._torch.autograd.detect_anomaly, "__enter__", self._anomaly_set)
        if not self._torch.distributed.is_available():
            return
        for op, (position, names) in _GROUP_METHODS.items():
            note = functools.partial(self._group_called, op, position)
            self._watch(self._torch.distributed.ProcessGroup, names, note)
        self._watch(self._torch.nn.parallel.DistributedDataParallel, "__init__", self._ddp_made)
        actions = {
            "_functional_collectives": self._functional_imported,
            "tensor.parallel.style": self._styles_imported,
            "device_mesh": self._meshes_imported,
            "fsdp.fully_sharded_data_parallel": self._fsdp_imported,
            "fsdp._fully_shard._fsdp_param_group": self._fsdp2_imported,
            "_composable.fsdp._fsdp_param_group": self._fsdp2_imported,
            "pipelining.stage": self._stages_imported,
            "pipelining.schedules": self._schedules_imported,
            "tensor.experimental._attention": self._attention_imported,
            "tensor.experimental._context_parallel._attention": self._attention_imported,
        }
        after_import({f"torch.distributed.{name}": action for name, action in actions.items()})

    def model_called(self, tensors: Iterator[Any]) -> None:
        if self._torch.is_grad_enabled():
            self._choices.model_called(self._torch)
        if self._exchanges.model_called(self._torch.is_grad_enabled()):
            if (data := next(tensors, None)) is not None:
                self._exchanges.input = tuple(data.shape)
                if hasattr(data, "device_mesh"):
                    self._exchanges.state("global_input", _ranks_of(data.device_mesh))
            self._watch_horovod()
            self._note_group_names()
            self._unseen = {id(group): count for group, count in self._collective_counts()}

    def model_returned(self) -> None:
        """Note the groups whose collectives no wrapper saw."""
        # Compiled code calls collectives from C++, where only torch's own count shows them.
        self._exchanges.model_returned()
        before, self._unseen = self._unseen, {}
        for group, count in self._collective_counts() if before else ():
            if before.get(id(group), count) != count:
                self._exchanges.state("unseen", self._members(group))

    def backward_called(self, gradients: Any) -> None:
        self._exchanges.backward_called()
        gradient = _first(gradients) if self._exchanges.watching else None
        if isinstance(gradient, self._torch.Tensor) and gradient.numel() > 1:
            self._exchanges.state("given_gradient", "")

    def _watch(self, owner: Any, names: str, note: Note) -> None:
        def noting(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            with suppress(Exception):
                note(*args, **kwargs)

        for name in names.split():
            if original := getattr(owner, name, None):
                setattr(owner, name, self._wrap(original, noting))

    def _functional_imported(self, module: Any) -> None:
        for op, (position, names) in _FUNCTIONAL.items():
            self._watch(module, names, functools.partial(self._functional_called, op, position))

    def _watch_horovod(self) -> None:
        """Wrap Horovod's collectives. Torch's import would be too early: it may be in Horovod's."""
        if not self._watches_horovod and (module := sys.modules.get("horovod.torch.mpi_ops")):
            self._watches_horovod = True
            for op, names in _HOROVOD.items():
                self._watch(module, names, functools.partial(self._horovod_called, op))

    def _styles_imported(self, module: Any) -> None:
        for name in _STYLES:
            self._watch(getattr(module, name, None), "_apply", self._style_applied)

    def _stages_imported(self, module: Any) -> None:
        self._watch(getattr(module, "_PipelineStageBase", None), "__init__", self._stage_made)

    def _schedules_imported(self, module: Any) -> None:
        for name in ("PipelineScheduleSingle", "PipelineScheduleMulti"):
            self._watch(getattr(module, name, None), "__init__", self._schedule_made)

    def _meshes_imported(self, module: Any) -> None:
        # Only a mesh that makes groups calls one of these, and not each slice of it.
        names = "_setup_world_group_and_device _get_or_create_default_group"
        self._watch(getattr(module, "DeviceMesh", None), names, self._mesh_made)

    def _fsdp_imported(self, module: Any) -> None:
        self._watch(getattr(module, "FullyShardedDataParallel", None), "__init__", self._fsdp_made)

    def _fsdp2_imported(self, module: Any) -> None:
        self._watch(getattr(module, "FSDPParamGroup", None), "__init__", self._fsdp2_made)

    def _attention_imported(self, module: Any) -> None:
        self._watch(module, "_context_parallel_buffers", self._sequence_split)

    def _group_called(self, op: str, position: int, group: Any, *args: Any, **_: Any) -> None:
        self._choices.stacks.collective_called()
        if not self._exchanges.watching:
            return
        self._unseen.pop(id(group), None)
        members = self._members(group)
        if op in ("send", "recv"):
            peer = self._torch.distributed.get_global_rank(group, args[1])
            self._exchanges.peers.add((int(args[1]), peer))
            members = as_text([self._torch.distributed.get_rank(), peer])
        if op not in ("recv", "other"):
            self._add(op, members, args[position])

    def _functional_called(self, op: str, position: int, *args: Any, **kwargs: Any) -> None:
        self._choices.stacks.collective_called()
        if not self._exchanges.watching:
            return
        group = kwargs["group"] if "group" in kwargs else args[position]
        name = self._torch.distributed._functional_collectives._resolve_group_name(group)
        group = self._torch.distributed.distributed_c10d._resolve_process_group(name)
        self._add(op, self._members(group), args[0])
        self._unseen.pop(id(group), None)

    def _horovod_called(self, op: str, tensors: Any, *args: Any, **_: Any) -> None:
        if self._exchanges.watching:
            (group,) = (value for value in args if hasattr(value, "process_set_id"))
            self._add(op, as_text(group.ranks) if group.process_set_id else "", tensors)

    def _anomaly_set(self, *_: Any, **__: Any) -> None:
        self._choices.anomaly_detection_set(self._torch)

    def _ddp_made(self, model: Any, *_: Any, **__: Any) -> None:
        self._choices.set_here("DistributedDataParallel")
        self._exchanges.state("ddp", self._members(model.process_group))

    def _stage_made(self, stage: Any, *_: Any, **__: Any) -> None:
        group = stage.group or self._torch.distributed.group.WORLD
        self._exchanges.state("pipeline", self._members(group))

    def _schedule_made(self, schedule: Any, *_: Any, **__: Any) -> None:
        # One without a loss only evaluates.
        if self._exchanges.schedule is None or schedule._has_backward:
            self._choices.set_here("schedule")
            self._exchanges.schedule = {
                "name": type(schedule).__name__,
                "micro_batches": int(schedule._n_microbatches),
                "stages": int(schedule._num_stages),
            }

    def _mesh_made(self, mesh: Any) -> None:
        """Note a dimension that spans all ranks. It gets no group of its own to carry its name."""
        for name, size in zip(mesh.mesh_dim_names or (), mesh.shape):
            if size == self._torch.distributed.get_world_size():
                self._exchanges.group_names.add((str(name), ""))

    def _note_group_names(self) -> None:
        with suppress(Exception):
            for group in self._groups():
                if group.size() > 1 and group.group_desc not in ("undefined", "default_pg"):
                    self._exchanges.group_names.add((group.group_desc, self._members(group)))

    def _fsdp_made(self, model: Any, *_: Any, **__: Any) -> None:
        is_whole = model.sharding_strategy.name == "NO_SHARD"
        shards = None if is_whole else model.process_group
        self._sharded(
            shards, model.process_group if is_whole else vars(model).get("_inter_node_pg")
        )

    def _fsdp2_made(self, unit: Any, *_: Any, **__: Any) -> None:
        mesh = vars(unit.mesh_info)
        self._sharded(mesh.get("shard_process_group"), mesh.get("replicate_process_group"))

    def _sharded(self, shards: Any, replicas: Any) -> None:
        self._choices.set_here("FSDP")
        for op, group in (("shard", shards), ("replicate", replicas)):
            if group is not None:
                self._exchanges.state(op, self._members(group))

    def _style_applied(self, style: Any, module: Any, device_mesh: Any) -> None:
        self._choices.set_here("parallelize_module")
        layouts = getattr(style, "input_layouts", None) or getattr(style, "sequence_sharding", ())
        splits = any(getattr(layout, "dim", None) == 0 for layout in layouts)
        self._exchanges.state("split_input" if splits else "tensor", _ranks_of(device_mesh))

    def _sequence_split(
        self, mesh: Any, buffers: Any, buffer_seq_dims: Any, *_: Any, **__: Any
    ) -> None:
        if self._exchanges.watching:
            op = "context" if any(buffer_seq_dims) else "split_input"
            self._exchanges.state(op, _ranks_of(mesh))

    def _add(self, op: str, members: str, tensors: Any) -> None:
        torch, tensor = self._torch, _first(tensors)
        shape = tuple(tensor.shape)
        # While torch.compile traces, sizes may be symbols, which must not be compared.
        if all(isinstance(size, int) for size in shape) and tensor.numel() > 1:
            # Only the forward pass of an autograd.Function, and inference mode, switch this off.
            in_function = not torch._C._is_fwd_grad_enabled()
            in_function = in_function and not torch.is_inference_mode_enabled()
            if tensor.is_floating_point() or op == "send":
                self._exchanges.add(op, members, shape, in_function or tensor.grad_fn is not None)

    def _members(self, group: Any) -> str:
        if group not in self._texts:
            self._texts[group] = as_text(self._torch.distributed.get_process_group_ranks(group))
        return self._texts[group]

    def _groups(self) -> list[Any]:
        """List the rank's groups. `pg_group_ranks` has a number for those that it is not in."""
        return list(self._torch.distributed.distributed_c10d._world.pg_map)

    def _collective_counts(self) -> list[tuple[Any, int]]:
        counts = []
        with suppress(Exception):  # Only gloo, NCCL and UCC count.
            for group in self._groups():
                counts.append((group, group._get_sequence_number_for_group()))
        return counts


def _ranks_of(mesh: Any) -> str:
    return as_text(mesh.mesh.flatten().tolist())


def _first(tensors: Any) -> Any:
    while isinstance(tensors, (list, tuple)):
        tensors = tensors[0] if tensors else None
    return tensors
