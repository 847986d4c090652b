"""Tells a GPU vendor's tracer of steps, operators and process groups, in NVTX or ROCTx ranges."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from ..clock import synchronize
from ..gloo_workers import gloo_threads, let_finish
from ..recorders import ToolProfile
from ..settings import Settings

WINDOW = "rankscope"
"""The range round all that the tool records."""


class RangedProfile(ToolProfile):
    no_operators: ClassVar[str]

    def __init__(self, settings: Settings, target: Path) -> None:
        super().__init__(settings, target)
        self._ranges: Any = None
        """Set by `prepare`. It has `push`, `pop` and `mark`."""
        self._device: Any = None
        self._in_step = self._began = False

    def begin_step(self, step: int) -> None:
        if not self._began:
            self._began = True
            self.gloo_threads = gloo_threads()
            self._name_operators()
        self._ranges.push(f"ProfilerStep#{step}")
        self._in_step = True

    def end_step(self) -> None:
        self._in_step = False
        self._ranges.pop()

    def stop(self, keep: bool) -> None:
        if self._in_step:
            self._ranges.mark("Unfinished step")
            self.end_step()
        if self.uses_torch_profiler:
            self.uses_torch_profiler = False
            with self._calling():
                _disable_emit_nvtx(sys.modules["torch"])
        if keep:
            self.gloo_threads = sorted({*self.gloo_threads, *gloo_threads()})
            self._ranges.mark(f"rankscope: {json.dumps(_process_groups())}")
            synchronize(self._device)
        self._end_collection(keep)

    def _end_collection(self, keep: bool) -> None:
        raise NotImplementedError

    def _names_operators(self, torch: Any) -> bool:
        """Return whether this build of torch sends its ranges to the tool."""
        raise NotImplementedError

    def _name_operators(self) -> None:
        torch = sys.modules.get("torch")
        # A script's own emit_nvtx does the same, and torch has room for one profiler.
        if torch is None or torch.autograd._profiler_enabled():
            return
        if not self._names_operators(torch):
            self.reason = self.no_operators
            return
        with self._calling():
            _enable_emit_nvtx(torch, self._settings.record_shapes)
        self.uses_torch_profiler = True


def _enable_emit_nvtx(torch: Any, record_shapes: bool) -> None:
    # Not `emit_nvtx` itself, which insists on synchronising a GPU.
    profiler = torch.autograd.profiler
    flags = (record_shapes, False, False, False, False)
    state = profiler.ProfilerState.NVTX
    getattr(profiler, "_run_on_profiler_start", lambda: None)()
    profiler._enable_profiler(
        profiler.ProfilerConfig(state, *flags, profiler._ExperimentalConfig()), set()
    )


def _disable_emit_nvtx(torch: Any) -> None:
    profiler = torch.autograd.profiler
    let_finish()
    profiler._disable_profiler()
    getattr(profiler, "_run_on_profiler_stop", lambda: None)()


def _process_groups() -> dict[str, Any]:
    """Return what a Kineto trace says of groups and of the types sent, but emit_nvtx does not."""
    distributed, facts = sys.modules.get("torch.distributed"), {}
    if distributed and distributed.is_available() and distributed.is_initialized():
        info = facts["distributedInfo"] = {
            "backend": distributed.get_backend(),
            "rank": distributed.get_rank(),
            "world_size": distributed.get_world_size(),
        }
        with suppress(Exception):
            info["pg_config"] = distributed.distributed_c10d._get_all_pg_configs()
        return {**facts, "collectives": _kinds_of_collective()}
    return facts


def _kinds_of_collective() -> list[dict[str, Any]]:
    """Read the kinds of collective from torch's flight recorders, which old versions lack."""
    kinds = {}
    for dump in ("_dump_fr_trace_json", "_dump_nccl_trace_json"):
        with suppress(Exception):
            recorded = getattr(sys.modules["torch"]._C._distributed_c10d, dump)(True, False)
            for entry in json.loads(recorded).get("entries", []):
                if len(types := set(entry["input_dtypes"])) == 1:
                    kind = {"name": entry["profiling_name"], "sizes": entry["input_sizes"]}
                    kind |= {"dtype": types.pop(), "group": entry["process_group"][0]}
                    kinds[repr(kind)] = kind
    return list(kinds.values())
