"""Where the wall time of a job went, if it was recorded to its end."""

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table

SCHEMA = {"part": TEXT, **dict.fromkeys(("time_us", "share", "each_us", "period"), "float64")}


@run_table(SCHEMA)
def job_time(run: Run) -> Rows:
    if life := run.steps.whole_life:
        for part, time_us in life.parts_us.items():
            if part == "rollout" and not time_us:
                continue
            row = {"part": part, "time_us": time_us, "share": time_us / sum(life.parts_us.values())}
            yield row | (pause._asdict() if (pause := life.pause(part)) else {})
