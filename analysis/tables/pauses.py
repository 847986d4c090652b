"""What held up each rank's unprofiled steps, from capture's own counters."""

from collections.abc import Iterator

from rankscope._analysis.core.frames import Piece
from rankscope._analysis.model.counters import COUNTERS, captured, usual
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table

SCHEMA = {"rank": "int64", "steps": "int64"} | dict.fromkeys(("step_us", *COUNTERS), "float64")


@run_table(SCHEMA, captured)
def pauses(run: Run) -> Iterator[Piece]:
    by_rank = usual(captured(run).pauses).groupby("rank")
    yield by_rank[["step_us", *COUNTERS]].mean().assign(steps=by_rank.size()).reset_index()
