"""The calls into the operating system in which main threads spend most time."""

from rankscope._analysis.report.page import Block, Column, Panel, grid, panels_or_blocks, section
from rankscope._analysis.report.results import Results
from rankscope._base.wording import byte_size, duration

_COLUMNS: dict[str, Column] = {
    "rank": ("Rank", str),
    "call": ("Call", str),
    "calls": ("Calls", "{:,}".format),
    "main_us": ("In the main thread", duration),
    "total_us": ("In all threads", duration),
    "longest_us": ("Longest", duration),
    "bytes": ("Moved", byte_size),
}
_EXPLANATION = (
    "Times include sleeping, and are summed over the profiled steps, or else the recording. Rows "
    "can overlap: a wait for a lock holds its futex call, and a read may hold requests to a disk."
)
_CALLS_OF_A_RANK, _MOST_RANKS = 5, 3


def draw(results: Results) -> list[Block]:
    shown = results.main_runs_in("system_calls")
    panels = [Panel(results.label(run), _of_run(results, run), run == shown[0]) for run in shown]
    return section("System calls and locks", panels_or_blocks(panels), _EXPLANATION)


def _of_run(results: Results, run: str) -> list[Block]:
    rows = results.of_run("system_calls", run).groupby("rank").head(_CALLS_OF_A_RANK)
    # Without a trace, the busy processes have the first numbers, and the rest mostly sleep.
    if results.campaign.run(run).has_trace:
        longest_first = -rows.groupby("rank")["main_us"].transform("max").to_numpy()
        rows = rows.take(longest_first.argsort(kind="stable"))
    return [grid(rows, _COLUMNS, most_rows=_CALLS_OF_A_RANK * _MOST_RANKS)]
