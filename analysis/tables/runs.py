"""Every run, with what became of it."""

import msgspec

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table

SCHEMA = {
    **dict.fromkeys(("config", "profiler"), TEXT),
    "repeat": "int64",
    **dict.fromkeys(("state", "reason", "job_id", "step_source"), TEXT),
    "overhead_share": "float64",
    **dict.fromkeys(("ranks", "nodes"), "Int64"),
    **dict.fromkeys(("step_us", "profiled_step_us"), "float64"),
    "steady": "boolean",
    **dict.fromkeys(("cause", "cluster", "command", "version", "commit"), TEXT),
}


@run_table(SCHEMA)
def runs(run: Run) -> Rows:
    ranks, both = run.rank_table, run.steps.with_and_without_profiler_us
    times = run.steps.times
    steady = [bool(value) for value in ranks["steady"] if value >= 0]
    yield msgspec.structs.asdict(run.info) | {
        "command": " ".join(run.info.command) or None,
        "reason": run.info.reason or next(filter(None, ranks["reason"]), None),
        "step_source": next(filter(None, ranks["step_source"]), None),
        "overhead_share": both and max(0.0, 1 - both[1] / both[0]),
        "profiled_step_us": both and both[0],
        "nodes": run.nodes,
        "step_us": times.steps_us.mean() if times and times.basis == "unprofiled" else None,
        "steady": all(steady) if steady else None,
    }
