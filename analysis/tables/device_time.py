"""How each device spent the time from its first to its last work."""

import numpy as np

from rankscope._analysis.core.frames import Piece, Rows
from rankscope._analysis.core.intervals import during, span_of
from rankscope._analysis.model.derived import scan
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import rows_of_ranks, run_table
from rankscope._pipeline.store.schema import DEVICE_WORK, Array, Kind

_TIMES = ("span_us", "compute_us", "comm_us", "exposed_comm_us", "exposed_memory_us", "idle_us")
SCHEMA = {"rank": "int64", "device": "int64"} | dict.fromkeys(_TIMES, "float64")


@scan(lambda run: run.traced if run.has_device_work else [])
def _devices(trace: RankTrace) -> list[Piece]:
    work = trace.events.load(DEVICE_WORK, "device")
    return [
        {"device": device} | _breakdown(work[work["device"] == device])
        for device in np.unique(work["device"]).tolist()
    ]


@run_table(SCHEMA, _devices)
def device_time(run: Run) -> Rows:
    return rows_of_ranks(_devices, run)


def _breakdown(work: Array) -> dict[str, float]:
    span = span_of(work)
    compute, comm = during(work, Kind.KERNEL), during(work, Kind.COMM_KERNEL)
    memory = during(work, Kind.COPY, Kind.MEMSET)
    busy = compute | comm
    parts = (span, compute, comm, comm - compute, memory - busy, span - busy - memory)
    return {name: part.length / 1000 for name, part in zip(_TIMES, parts, strict=True)}
