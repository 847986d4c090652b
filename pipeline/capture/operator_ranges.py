"""Switches torch's `emit_nvtx` on and off, so that nsys sees operators. It needs a CUDA build."""

from __future__ import annotations

from typing import Any

from . import gloo_workers


def enable(torch: Any, record_shapes: bool) -> None:
    # Not `emit_nvtx` itself, which insists on synchronising a GPU.
    profiler = torch.autograd.profiler
    flags = (record_shapes, False, False, False, False)
    state = profiler.ProfilerState.NVTX
    getattr(profiler, "_run_on_profiler_start", lambda: None)()
    profiler._enable_profiler(
        profiler.ProfilerConfig(state, *flags, profiler._ExperimentalConfig()), set()
    )


def disable(torch: Any) -> None:
    profiler = torch.autograd.profiler
    gloo_workers.let_finish()
    profiler._disable_profiler()
    getattr(profiler, "_run_on_profiler_stop", lambda: None)()
