"""The one pass over a sample of ranks from which the tables on kernels and their limits come."""

import re
from dataclasses import dataclass, replace

import numpy as np

from rankscope._analysis.hardware.bounds import Bound, bound, matrix_precision, precision
from rankscope._analysis.hardware.peaks import NO_KERNELS, Peaks, peaks_of
from rankscope._analysis.hardware.timing import Calls, Timing, timing
from rankscope._analysis.tables.frames import map_ranks, once_per_store, ranks_in_depth
from rankscope._analysis.trace.operators import view
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Rank, Run, Store
from rankscope._pipeline.store.schema import Array, Kind

# Without its kernels, a job on a GPU looks like one on very fast CPUs, but for these.
_NEEDS_GPU = re.compile(
    r"nccl:|aten::(record_stream|_pin_memory|(cudnn|miopen)_(conv|batch)|_(flash|efficient)_atten)"
)
_MOST_DEVICE_EVENTS = 400_000
_ALWAYS = np.array([[np.iinfo(np.int64).min, np.iinfo(np.int64).max]])


@dataclass(frozen=True)
class RankWork:
    rank: int
    on_gpu: bool
    timing: Timing
    steps: list[int]
    """Those whose calls were counted. Without any, all calls were."""
    span_ns: int | None
    """Of the operators and their kernels, in one window that was not cut."""


@dataclass(frozen=True)
class Limit:
    precision: str | None
    tflop_s: float | None
    bound: Bound | None
    remark: str | None


@dataclass(frozen=True)
class RunWork:
    run: Run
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


@once_per_store
def operator_work(store: Store, engine: Engine) -> list[RunWork]:
    runs = [(run, ranks) for run in store.runs if (ranks := _with_work(run))]
    peaks = [peaks_of(run, ranks) for run, ranks in runs]
    jobs = [
        (rank, own.on_gpu, _marks(run, rank))
        for (run, ranks), own in zip(runs, peaks, strict=True)
        for rank in ranks
    ]
    results = iter(map_ranks(store, engine, _of_rank, jobs))
    found = []
    for (run, ranks), own in zip(runs, peaks, strict=True):
        work = [next(results) for _ in ranks]
        hidden = not own.on_gpu and any(rank.on_gpu for rank in work)
        found.append(RunWork(run, NO_KERNELS if hidden else own, work))
    return found


def _with_work(run: Run) -> list[Rank]:
    return [
        rank
        for rank in ranks_in_depth(run)
        if any(part.count([Kind.OPERATOR, Kind.KERNEL]) for part in rank.infos())
    ]


def _marks(run: Run, rank: Rank) -> Array:
    steps = run.table("steps")
    marks = np.column_stack([steps[name] for name in ("step", "start_ns", "end_ns")])
    own: Array = marks[steps["rank"] == rank.number]
    return own


def _of_rank(job: tuple[Rank, bool, Array]) -> RankWork:
    rank, on_gpu, marks = job
    with rank.events() as events:
        seen = view(events)
    on_gpu = on_gpu or any(map(_NEEDS_GPU.match, seen.names))
    if seen.until_ns is not None:
        marks = marks[marks[:, 2] <= seen.until_ns]
    operators = seen.host[seen.host["kind"] == Kind.OPERATOR]
    span_ns = None
    if len(operators) and seen.until_ns is None and len(np.unique(operators["window"])) == 1:
        last_ns = np.append(operators["end_ns"], seen.work["end_ns"]).max()
        span_ns = int(last_ns - operators["start_ns"].min())
    seen = replace(seen, work=seen.work[:_MOST_DEVICE_EVENTS])
    found = timing(seen, on_gpu, marks[:, 1:] if len(marks) else _ALWAYS)
    return RankWork(rank.number, on_gpu, found, marks[:, 0].tolist(), span_ns)
