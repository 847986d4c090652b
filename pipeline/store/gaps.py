"""Notes what a run as a whole lacks, or leaves in doubt."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from rankscope._base.wording import named_ranks
from rankscope._pipeline.store.clocks import Clock
from rankscope._pipeline.store.handover import Capture
from rankscope._pipeline.store.plans import RankParts
from rankscope._pipeline.store.schema import Note


def gaps(
    ranks: list[RankParts],
    world_size: int | None,
    clocks: Mapping[int, Clock],
    clock_of: Mapping[int, int],
) -> Iterator[Note]:
    for rank in ranks:
        for placed in rank.parts:
            for note in placed.part.header.notes:
                yield replace(note, file=placed.part.source.path, rank=rank.number)
    traced = [rank for rank in ranks if rank.traces]
    # A rank's hotspots stand alone, whereas waiting can only be told from every rank's trace.
    needs_all = bool(traced) or any(rank.capture for rank in ranks)
    if needs_all and (missing := set(range(world_size or 0)) - {rank.number for rank in ranks}):
        verb = "is" if len(missing) == 1 else "are"
        message = f"{named_ranks(missing)} {verb} missing, of {world_size:,}"
        yield Note("missing_ranks", message, len(missing))
    if traced and (untraced := [r.number for r in ranks if r.capture and not r.traces]):
        message = f"no trace of {named_ranks(untraced)}"
        # Ranks that were left out on purpose go through the window without a profiler.
        is_lost = any(_was_profiled(r.capture) for r in ranks if r.capture and not r.traces)
        yield Note("untraced_ranks", message, len(untraced), level="warning" if is_lost else "info")
    islands = {rank.number: clocks[clock_of[rank.number]].island for rank in traced}
    first = min(islands.values(), default=None)
    if apart := [rank for rank, island in islands.items() if island != first]:
        message = (
            f"nothing to align the clock of {named_ranks(apart)} on: "
            f"no synchronising collective links it with rank {traced[0].number}"
        )
        yield Note("unaligned_clocks", message, len(apart))
    if blind := [r.number for r in traced if any(map(r.lacks_gpu_work, r.traces))]:
        message = f"a trace of {named_ranks(blind)} holds no GPU work, so its steps are left out"
        yield Note("no_device_work", message, len(blind))
    if again := [r.number for r in traced if len({s.number for s in r.steps}) < len(r.steps)]:
        message = (
            f"step numbers repeat on {named_ranks(again)}: if these traces are from several jobs, "
            "give each job a folder of its own"
        )
        yield Note("repeated_steps", message, len(again))
    if traced and not any(placed.part.step_source for rank in traced for placed in rank.traces):
        message = (
            "the traces mark no whole step: call the profiler's step(), put an NVTX range such as "
            "`step 3` round each, or use `rankscope run`"
        )
        yield Note("no_steps", message, level="info")


def _was_profiled(capture: Capture) -> bool:
    phases = {timing.phase for timing in capture.timings}
    return bool(capture.trace or capture.reason) or "profiled" in phases or "timed" not in phases
