"""The phases of Horovod's own timeline."""

from collections.abc import Iterator

from rankscope._analysis.report.page import Block, Column, grid, leads, section
from rankscope._analysis.report.results import Results
from rankscope._base.wording import duration

_COLUMNS: dict[str, Column] = {
    "phase": ("Phase", str),
    "calls": ("Calls", "{:,}".format),
    "tensors": ("Tensors", "{:,}".format),
    "total_us": ("Time under way", duration),
}


def draw(results: Results) -> list[Block]:
    return section("Horovod's timeline", results.per_run(_of_run))


def sentences(results: Results, run: str) -> Iterator[str]:
    phases = results.of_run("horovod", run).nlargest(1, "total_us")
    for phase, total_us in zip(phases["phase"], phases["total_us"], strict=True):
        yield f"the longest phase in Horovod's timeline is {phase}, with {duration(total_us)}."


def _of_run(results: Results, run: str) -> list[Block]:
    phases = results.of_run("horovod", run).sort_values("total_us", ascending=False)
    phases = phases[phases["total_us"] > 0]
    return [*leads(sentences(results, run)), grid(phases, _COLUMNS)] if len(phases) else []
