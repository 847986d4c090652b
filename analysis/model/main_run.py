"""Chooses the run that stands for several, so that every command speaks of the same one."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rankscope._pipeline.store.reader import Run

_TRACE_PROFILERS = ("torch", "nsys")


class Standing(NamedTuple):
    """The greatest is the main run: the largest with a trace, where scaling is hardest."""

    is_measured: bool
    is_traced: bool
    is_completed: bool
    ranks: int
    nodes: int
    is_torch: bool
    is_unprofiled: bool


def standing(
    state: str, ranks: int, nodes: int, profiler: str, has_trace: bool, has_timings: bool
) -> Standing:
    return Standing(
        has_trace or has_timings,
        has_trace and profiler in _TRACE_PROFILERS,
        state == "completed",
        ranks,
        nodes,
        profiler == "torch",
        profiler == "none",
    )


def standing_of(run: Run) -> Standing:
    info, ranks = run.info, run.table("ranks")
    return standing(
        info.state,
        info.ranks or len(ranks["rank"]),
        info.nodes or 0,
        info.profiler,
        has_trace=bool(ranks["events"].any()),
        has_timings=bool(len(run.table("timings")["step"])),
    )


def main_run(runs: Iterable[Run]) -> Run:
    """Of equals, such as repeats, the first."""
    return max(runs, key=standing_of)


def main_repeats(runs: Sequence[Run]) -> list[Run]:
    """The main run and its equals."""
    standings = [standing_of(run) for run in runs]
    return [run for run, own in zip(runs, standings, strict=True) if own == max(standings)]
