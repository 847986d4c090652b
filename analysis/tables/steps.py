"""The six parts of each profiled step, and what held up the steps without the profiler."""

from rankscope._analysis.core.frames import Rows
from rankscope._analysis.model.counters import COUNTERS, captured, usual
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.step_parts import SCHEMA, step_parts
from rankscope._analysis.tables.definition import run_table

_PAUSES = {"rank": "int64", "steps": "int64"} | dict.fromkeys(("step_us", *COUNTERS), "float64")


@run_table(SCHEMA, step_parts)
def steps(run: Run) -> Rows:
    yield run.steps.parts


@run_table(_PAUSES, captured)
def pauses(run: Run) -> Rows:
    by_rank = usual(captured(run).pauses).groupby("rank")
    yield by_rank[["step_us", *COUNTERS]].mean().assign(steps=by_rank.size()).reset_index()
