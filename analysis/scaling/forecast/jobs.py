"""How a job is arranged at a size: its replicas, batch and micro-batches."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from rankscope._analysis.core.unavailable import Unavailable
from rankscope._analysis.model.series import Series, Size
from rankscope._analysis.scaling.forecast.growth import Shape
from rankscope._base.wording import counted

_ROUNDING = 1e-6
_USUAL_GPUS_PER_NODE = 4


class Degrees(NamedTuple):
    """What stays the same as replicas are added."""

    sharing: int
    """The ranks that work on each sample."""
    tensor: int
    pipeline: int


@dataclass(frozen=True)
class Job:
    shape: Shape
    degrees: Degrees
    work: float
    """Its batch, against that of the smallest measured size."""
    samples: float | None
    micro_batches: float | None
    bubble: float = 0.0
    """The micro-batches' time that filling and draining its pipeline takes."""
    gpus_per_rank: int = 1
    """More than one where timings name only nodes, so that a node counts as a rank."""

    @property
    def replicas(self) -> int:
        return self.shape.ranks // self.degrees.sharing

    @property
    def ring(self) -> int:
        """The number of devices among which a gradient is reduced."""
        return self.replicas * self.gpus_per_rank

    @property
    def load(self) -> float:
        """What a rank's own time is proportional to."""
        stretch = 1 + self.bubble / self.micro_batches if self.micro_batches else 1
        return self.work / self.replicas * stretch

    @property
    def micro_batch(self) -> float:
        """The size of one pass, in the unit of `work`."""
        return self.work / self.replicas / (self.micro_batches or 1)


def shape_of(size: Size) -> Shape:
    """Return its ranks and nodes. In timings that name no nodes, each rank counts as one."""
    return Shape(size.ranks, size.nodes or (size.ranks if size.runs[0].info.timing else 1))


def job_of(series: Series, size: Size) -> Job:
    tensor, pipeline, micro_batches, stages = _arrangement(size)
    degrees = Degrees(size.ranks // (size.replicas or size.ranks), tensor, pipeline)
    # Ranks that hold several stages each fill the pipeline in shorter hops.
    bubble = (pipeline - 1) * pipeline / stages
    work = series.work_ratio(size) or 0.0
    gpus = _USUAL_GPUS_PER_NODE if unnamed(series) == "ranks" else 1
    return Job(shape_of(size), degrees, work, size.samples, micro_batches, bubble, gpus)


def unnamed(series: Series) -> Literal["ranks", "nodes"] | None:
    """Return which of the two a table of timings leaves out."""
    size = series.sizes[-1]
    if not (stated := size.runs[0].info.timing):
        return None
    if not size.nodes:
        return "nodes"
    return "ranks" if size.ranks == size.nodes and not stated.has_ranks else None


def completed(series: Series, ranks_per_node: int) -> Series:
    """Work out the ranks or the nodes that timings leave out."""
    if (missing := unnamed(series)) == "nodes":
        sizes = [replace(s, nodes=math.ceil(s.ranks / ranks_per_node)) for s in series.sizes]
        return replace(series, sizes=sizes)
    if missing == "ranks":
        return replace(series, sizes=[_on_ranks(s, s.ranks * ranks_per_node) for s in series.sizes])
    return series


def _on_ranks(size: Size, ranks: int) -> Size:
    return replace(size, ranks=ranks, times=[replace(one, replicas=ranks) for one in size.times])


def _arrangement(size: Size) -> tuple[int, int, int | None, int]:
    if stated := size.runs[0].info.timing:
        return stated.tensor, stated.pipeline, stated.micro_batches, stated.pipeline
    layout = (size.profiled or size.runs)[0].layout
    tensor, pipeline = layout.degree("tensor"), layout.degree("pipeline")
    if schedule := layout.schedule:
        return tensor, pipeline, schedule.micro_batches, schedule.stages
    return tensor, pipeline, None, pipeline


def planned(
    measured: list[Job], shape: Shape, is_strong: bool, batch: float | None
) -> Job | Unavailable:
    """Arrange the last of the measured jobs on another size, if its layout and batch allow.

    `batch` is the samples in a step there. Otherwise, it follows from the kind of scaling.
    """
    before, last = measured[-2:]
    replicas, left_over = divmod(shape.ranks, last.degrees.sharing)
    if left_over:
        return Unavailable(
            f"{last.degrees.sharing:,} ranks work on each sample, so the ranks must be a multiple "
            "of that."
        )
    more = 1 if is_strong else replicas / last.replicas
    more = batch / last.samples if batch and last.samples else more
    job = replace(
        last, shape=shape, work=last.work * more, samples=last.samples and last.samples * more
    )
    is_resized = not math.isclose(before.micro_batch, last.micro_batch, rel_tol=_ROUNDING)
    keeps_number = is_resized and before.micro_batches == last.micro_batches
    if last.micro_batches and not keeps_number:
        job = replace(job, micro_batches=job.work / replicas / last.micro_batch)
    reason = _misfit(job, measured)
    return Unavailable(reason) if reason else job


def _misfit(job: Job, measured: list[Job]) -> str | None:
    """Say why the batch does not fit. What a measured job did is allowed."""
    sharers = counted(job.replicas, "rank" if job.degrees.sharing == 1 else "replica")
    has = f"A step has {job.samples:,.0f} samples" if job.samples else "A step has its batch"
    if (passes := job.micro_batches) is not None:
        least = min(job.degrees.pipeline, *(one.micro_batches or 1 for one in measured))
        if passes < least - _ROUNDING:
            each = counted(int(least), "micro-batch", "micro-batches")
            return f"{has}, too few to give {sharers} {each} each."
        if not _is_whole(passes):
            return f"{has}, which {sharers} cannot share in whole micro-batches."
    if (share := _samples_in_a_pass(job)) is not None:
        if share < 1 - _ROUNDING:
            return f"{has}, too few for {sharers} to share."
        if not _is_whole(share) and all(
            _is_whole(_samples_in_a_pass(one) or 1) for one in measured
        ):
            return f"{has}, which {sharers} cannot share evenly."
    return None


def _samples_in_a_pass(job: Job) -> float | None:
    return job.samples and job.samples / job.replicas / (job.micro_batches or 1)


def _is_whole(number: float) -> bool:
    return abs(number - round(number)) < _ROUNDING
