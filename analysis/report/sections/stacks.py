"""Where the ranks of a run stood when it hung."""

from rankscope._analysis.model.run import Run
from rankscope._analysis.report.page import (
    Block,
    Code,
    Column,
    Panel,
    grid,
    panels_or_blocks,
    section,
)
from rankscope._analysis.report.results import MOST_RUNS_IN_DETAIL, Results
from rankscope._base.wording import capitalised, shortened
from rankscope._pipeline.store.stalls.wording import stack_lines, who

_MOST_STACKS = 6
_COLUMNS: dict[str, Column] = {
    "ranks": ("Ranks", lambda text: shortened(text, 60)),
    "hosts": ("Hosts", lambda text: shortened(text, 60)),
    "culprit": ("To blame", lambda is_culprit: "yes" if is_culprit else "no"),
    "where": ("Where", str),
    "collective": ("Open call", str),
}
_METHOD = "Ranks at the same place share a row. Those to blame come first, and then the rarest."


def draw(results: Results) -> list[Block]:
    hung = [run for run in results.campaign.runs if run.info.stall][:MOST_RUNS_IN_DETAIL]
    panels = [Panel(run.name, _of_run(results, run), run is hung[0]) for run in hung]
    return section("Where the ranks stood", panels_or_blocks(panels), _METHOD)


def _of_run(results: Results, run: Run) -> list[Block]:
    assert run.info.stall
    shown = [party for party in run.info.stall.parties if party.stack][:_MOST_STACKS]
    return [
        grid(results.of_run("stacks", run.name), _COLUMNS),
        *(Code(stack_lines(p.stack), capitalised(who(p.ranks, p.hosts))) for p in shown),
    ]
