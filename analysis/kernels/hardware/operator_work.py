"""The one pass over a sample of ranks from which the tables on kernels and their limits come."""

import re
from dataclasses import dataclass, replace

import numpy as np

from rankscope._analysis.core.intervals import cover
from rankscope._analysis.kernels.hardware.bounds import Bound, bound, matrix_precision, precision
from rankscope._analysis.kernels.hardware.operator_times import Calls, Timing, timing
from rankscope._analysis.kernels.hardware.peaks import NO_KERNELS, Peaks, peaks_of
from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._pipeline.store.schema import Kind

# Without its kernels, a job on a GPU looks like one on very fast CPUs, but for these.
_NEEDS_GPU = re.compile(
    r"nccl:|aten::(record_stream|_pin_memory|(cudnn|miopen)_(conv|batch)|_(flash|efficient)_atten)"
)
_MOST_DEVICE_EVENTS = 400_000


@dataclass(frozen=True)
class RankWork:
    rank: int
    on_gpu: bool
    timing: Timing
    steps: list[int]
    """The steps whose calls were counted. Without any, all calls were."""
    span_ns: int | None
    """The span of the operators and their kernels, if they are in one window that was not cut."""


@dataclass(frozen=True)
class Limit:
    precision: str | None
    tflop_s: float | None
    bound: Bound | None
    remark: str | None


@dataclass(frozen=True)
class RunWork:
    peaks: Peaks
    ranks: list[RankWork]

    def limit(self, calls: Calls) -> Limit:
        cost, matrix = calls.signature.cost, calls.signature.is_matrix
        used, remark = precision(cost.dtype), None
        if matrix:
            kernels = [calls.kernel] if calls.kernel else []
            used, remark = matrix_precision(cost.dtype, kernels, self.peaks)
        least = bound(cost, self.peaks, used, matrix, calls.tile)
        return Limit(used, self.peaks.rate(used, matrix), least, remark)


def _with_work(run: Run) -> list[Rank]:
    return [rank for rank in run.sample if rank.count([Kind.OPERATOR, Kind.KERNEL])]


@per_run()
def _peaks(run: Run) -> Peaks:
    return peaks_of(run, _with_work(run))


@scan(_with_work, given=lambda run, _: _peaks(run).on_gpu)
def _of_rank(trace: RankTrace, on_gpu: bool) -> RankWork:
    marks, tree = trace.rank.marks, trace.longest_tree
    on_gpu = on_gpu or any(map(_NEEDS_GPU.match, tree.names))
    whole = marks["end_ns"] <= tree.limit_ns
    steps = cover(marks["start_ns"][whole], marks["end_ns"][whole])
    operators = tree.host[tree.host["kind"] == Kind.OPERATOR]
    span_ns = None
    if len(operators) and tree.until_ns is None and len(np.unique(operators["window"])) == 1:
        last_ns = np.append(operators["end_ns"], tree.work["end_ns"]).max()
        span_ns = int(last_ns - operators["start_ns"].min())
    tree = replace(tree, work=tree.work[:_MOST_DEVICE_EVENTS])
    found = timing(tree, on_gpu, steps if whole.any() else ~steps)
    return RankWork(trace.rank.number, on_gpu, found, marks["step"][whole].tolist(), span_ns)


@per_run(_of_rank)
def operator_work(run: Run) -> RunWork | None:
    """Time the operators of the run's sample, if it has any operators or kernels."""
    if not (ranks := list(_of_rank(run).values())):
        return None
    hides_kernels = not _peaks(run).on_gpu and any(rank.on_gpu for rank in ranks)
    return RunWork(NO_KERNELS if hides_kernels else _peaks(run), ranks)
