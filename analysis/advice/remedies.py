"""How to record what is missing, in the words of the tool that made the recording."""

from collections.abc import Callable
from dataclasses import dataclass

from rankscope._analysis.model.run import Run
from rankscope._pipeline.store.schema import ROCPROF, RunInfo


@dataclass(frozen=True)
class Remedy:
    ours: str
    """For a job under `rankscope run` or `rankscope record`."""
    torch: str
    """For someone's own recording, made with torch.profiler."""
    nsys: str | None = None
    rocprof: str | None = None
    is_given: Callable[[RunInfo], bool] = lambda _: False
    """Whether a job under rankscope was already recorded as `ours` says."""

    def for_run(self, run: Run) -> str:
        if not run.is_captured:
            if own := {"nsys": self.nsys, ROCPROF: self.rocprof}.get(run.info.tools[0]):
                return own
            # Another tool's recording need not be of PyTorch at all.
            is_foreign = "torch" not in run.info.tools and "torch.profiler" in self.torch
            return _CAPTURE if is_foreign else self.torch
        if not self.is_given(run.info):
            return self.ours
        return NO_MORE if run.info.state == "completed" else "Repeat the run, once it can complete."


def _switch(name: str, nsys: str | None = None, rocprof: str | None = None) -> Remedy:
    return Remedy(
        f"Record with `window: {{{name}: true}}`.",
        f"Record with `torch.profiler.profile({name}=True)`.",
        nsys,
        rocprof,
        is_given=lambda info: name in info.switched_on,
    )


NO_MORE = "No option records more of this job."
_CAPTURE = "Record with `rankscope run` or `rankscope record`."
_WHOLE_JOB = "Run the whole job under `rankscope record`."
_ALL_OF_ROCPROF = (
    "Record with `rocprofv3 --runtime-trace`, with the steps inside "
    "`torch.autograd.profiler.emit_nvtx(record_shapes=True)`."
)
USE_CAPTURE = Remedy(_CAPTURE, _CAPTURE, is_given=lambda _: True)
RECORD_WHOLE_JOB = Remedy(_WHOLE_JOB, _WHOLE_JOB, is_given=lambda info: not info.stops_early)
USE_TORCH = Remedy(
    "Record with `--profiler torch`.",
    "Record several steps with `torch.profiler.profile(activities=[CPU, CUDA])`, and call its "
    "`step()` after each.",
    "Record several steps with `nsys profile --trace=cuda,nvtx --pytorch=autograd-shapes-nvtx`.",
    _ALL_OF_ROCPROF,
    is_given=lambda info: "torch" in info.tools,
)
USE_SHAPES = _switch(
    "record_shapes", "Record with `nsys profile --pytorch=autograd-shapes-nvtx`.", _ALL_OF_ROCPROF
)
_LAUNCHES = "Record with torch.profiler, on CPU and GPU, or with Nsight Systems."
SHOW_LAUNCHES = Remedy(_LAUNCHES, _LAUNCHES, rocprof="Record with `rocprofv3 --runtime-trace`.")
USE_STACKS = _switch("with_stack", _CAPTURE, _CAPTURE)
USE_MEMORY = _switch("profile_memory")
USE_CPROFILE = Remedy(
    "Record with `--profiler cprofile`.",
    USE_STACKS.torch,
    _CAPTURE,
    _CAPTURE,
    is_given=lambda info: info.profiler == "cprofile",
)
MARK_STEPS = Remedy(
    "Give the loop a step marker.",
    "Call the profiler's `step()` after each step.",
    'Put each step in an NVTX range, as with `torch.cuda.nvtx.range(f"step {i}")`.',
    'Put each step in `torch.cuda.nvtx.range(f"step {i}")`, and give rocprofv3 `--marker-trace`.',
)
TRACE_ALL_RANKS = Remedy(
    "Trace them all, by raising `max_traced_ranks`.",
    "Export a trace on every rank, into one folder.",
    "Run every rank under `nsys profile -o rank%q{SLURM_PROCID}`.",
    "Run every rank under `rocprofv3 --runtime-trace -o rank%env{SLURM_PROCID}%`.",
)
PROBE_LINKS = Remedy(
    "Give `link_gb_s` in the site file, and `probe: true`.",
    "Measure the links with nccl-tests, or with `rankscope run`.",
)
MORE_SIZES = Remedy(
    "Run at a second size, as with `--nodes 1,2`.",
    "Measure two sizes with `rankscope run --nodes 1,2`.",
)
