"""Every run, with what became of it."""

from typing import Any

import msgspec
import pandas as pd

from rankscope._analysis.tables.frames import TEXT, frame
from rankscope._analysis.tables.timings import unprofiled_step_us, with_and_without_profiler
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Run, Store

SCHEMA = {
    **dict.fromkeys(("run", "config", "profiler"), TEXT),
    "repeat": "int64",
    **dict.fromkeys(("state", "reason", "job_id", "step_source"), TEXT),
    "overhead_share": "float64",
    "ranks": "Int64",
    "nodes": "Int64",
    "step_us": "float64",
    "profiled_step_us": "float64",
    "steady": "boolean",
    "cause": TEXT,
    "cluster": TEXT,
    **dict.fromkeys(("command", "version", "commit"), TEXT),
}


def runs(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(SCHEMA, map(_of_run, store.runs))


def node_count(run: Run) -> int | None:
    """Hosts count only if every rank is there to name its own."""
    hosts = run.table("ranks")["host"].tolist()
    whole = len(hosts) == run.info.ranks and None not in hosts
    return run.info.nodes or (len(set(hosts)) if whole else None)


def _of_run(run: Run) -> dict[str, Any]:
    ranks, both = run.table("ranks"), with_and_without_profiler(run)
    steady = [bool(value) for value in ranks["steady"] if value >= 0]
    return msgspec.structs.asdict(run.info) | {
        "run": run.info.name,
        "command": " ".join(run.info.command) or None,
        "reason": run.info.reason or next(filter(None, ranks["reason"]), None),
        "step_source": next(filter(None, ranks["step_source"]), None),
        "overhead_share": both and max(0.0, 1 - both[1] / both[0]),
        "profiled_step_us": both and both[0],
        "nodes": node_count(run),
        "step_us": unprofiled_step_us(run),
        "steady": all(steady) if steady else None,
    }
