"""How each device spent the time from its first to its last work."""

from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.intervals import during, span_of
from rankscope._analysis.tables.frames import TEXT, frame, map_ranks
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Rank, Store
from rankscope._pipeline.store.schema import DEVICE_WORK, Array, Kind

_TIMES = ("span_us", "compute_us", "comm_us", "exposed_comm_us", "exposed_memory_us", "idle_us")
SCHEMA = {"run": TEXT, "rank": "int64", "device": "int64"} | dict.fromkeys(_TIMES, "float64")


def device_time(store: Store, engine: Engine) -> pd.DataFrame:
    ranks = [(run, rank) for run in store.runs for rank in run.ranks()]
    results = map_ranks(store, engine, _of_rank, [rank for _, rank in ranks])
    return frame(
        SCHEMA,
        (
            {"run": run.info.name, "rank": rank.number} | row
            for (run, rank), rows in zip(ranks, results, strict=True)
            for row in rows
        ),
    )


def _of_rank(rank: Rank) -> list[dict[str, Any]]:
    with rank.events() as events:
        work = events.load(DEVICE_WORK, "device")
    return [
        {"device": device} | _breakdown(work[work["device"] == device])
        for device in np.unique(work["device"]).tolist()
    ]


def _breakdown(work: Array) -> dict[str, float]:
    span = span_of(work)
    compute, comm = during(work, Kind.KERNEL), during(work, Kind.COMM_KERNEL)
    memory = during(work, Kind.COPY, Kind.MEMSET)
    busy = compute | comm
    parts = (span, compute, comm, comm - compute, memory - busy, span - busy - memory)
    return {name: part.length / 1000 for name, part in zip(_TIMES, parts, strict=True)}
