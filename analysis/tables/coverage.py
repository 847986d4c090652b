"""How much of each run its traces show: the ranks, the steps, and the records that were lost."""

import numpy as np

from rankscope._analysis.core.frames import Rows
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.step_parts import step_parts
from rankscope._analysis.replay.run_replay import lost_kernel_share
from rankscope._analysis.tables.definition import run_table
from rankscope._analysis.tables.device_time import device_time
from rankscope._analysis.tables.idle import UNEXPLAINED, idle, idle_shares, lacks_launches

SCHEMA = {
    "traced_ranks": "int64",
    "profiled_steps": "Int64",
    **dict.fromkeys(("lost_kernel_share", "unexplained_share"), "float64"),
}


@run_table(SCHEMA, lost_kernel_share, idle, device_time, step_parts)
def coverage(run: Run) -> Rows:
    if not run.has_trace:
        return
    steps = np.unique(run.steps.marks["rank"], return_counts=True)[1].max(initial=0)
    row = {"traced_ranks": len(run.traced), "profiled_steps": steps or None}
    if run.has_device_work:
        row["lost_kernel_share"] = lost_kernel_share(run)
        row["unexplained_share"] = idle_shares(run).filter(UNEXPLAINED).sum()
        if lacks_launches(idle(run)) and (whole_us := (parts := run.steps.parts)["step_us"].sum()):
            # Such a trace often starts with the program, and its start-up is in no step.
            row["unexplained_share"] = parts["host_us"].sum() / whole_us
    yield row
