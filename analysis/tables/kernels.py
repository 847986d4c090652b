"""Time by kernel over all ranks; by operator, without its children, in a run without a device."""

import numpy as np
import pandas as pd

from rankscope._analysis.hardware.families import family_of, library, uses_tensor_cores
from rankscope._analysis.tables.frames import (
    TEXT,
    frame,
    has_device_work,
    map_ranks,
    once_per_store,
)
from rankscope._analysis.trace.nesting import self_times_ns
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Rank, Run, Store
from rankscope._pipeline.store.schema import DEVICE_WORK, Kind

SCHEMA = {
    "run": TEXT,
    "name": TEXT,
    "kind": TEXT,
    "calls": "int64",
    **dict.fromkeys(("total_us", "mean_us", "max_us", "share"), "float64"),
    "family": TEXT,
    "library": TEXT,
    "tensor_cores": "boolean",
}

_RANGES = (Kind.ANNOTATION, Kind.OTHER)
_LABELS = {
    **dict.fromkeys((Kind.KERNEL, Kind.OPERATOR), "compute"),
    **dict.fromkeys((Kind.COMM_KERNEL, Kind.COMM_CALL), "communication"),
    **dict.fromkeys((Kind.COPY, Kind.MEMSET), "memory"),
    **dict.fromkeys((Kind.WRAPPER, Kind.BACKWARD), "framework"),
    **dict.fromkeys(_RANGES, "other"),
}
_KINDS = {label: kind for kind, label in _LABELS.items()}
_OPERATORS = (Kind.OPERATOR, Kind.WRAPPER, Kind.BACKWARD, Kind.COMM_CALL)
_RANKS_AT_ONCE = 256


@once_per_store
def kernels(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(SCHEMA, (_of_run(store, engine, run) for run in store.runs if run.ranks()))


def _of_run(store: Store, engine: Engine, run: Run) -> pd.DataFrame:
    on_device = has_device_work(run)
    jobs = [(rank, on_device) for rank in run.ranks()]
    total = _summed(
        [
            _summed(map_ranks(store, engine, _of_rank, jobs[first : first + _RANKS_AT_ONCE]))
            for first in range(0, len(jobs), _RANKS_AT_ONCE)
        ]
    ).sort_values(["total_ns", "name"], ascending=[False, True])
    names, computes = total["name"], total["kind"] == "compute"
    kinds = total["kind"].map(_KINDS).mask(computes, Kind.KERNEL if on_device else Kind.OPERATOR)
    return total.assign(
        run=run.info.name,
        family=pd.Series(list(map(family_of, names, kinds)), total.index, dtype=object),
        library=names.map(library),
        tensor_cores=names.map(uses_tensor_cores).where(computes, False) if on_device else None,
        total_us=total["total_ns"] / 1000,
        mean_us=total["total_ns"] / total["calls"] / 1000,
        max_us=total["max_ns"] / 1000,
        share=total["total_ns"] / total["total_ns"].sum(),
    )


def _summed(tables: list[pd.DataFrame]) -> pd.DataFrame:
    how = {"calls": "sum", "total_ns": "sum", "max_ns": "max"}
    return pd.concat(tables).groupby(["name", "kind"], as_index=False, sort=False).agg(how)


def _of_rank(job: tuple[Rank, bool]) -> pd.DataFrame:
    rank, on_device = job
    with rank.events() as events:
        rows = events.load(DEVICE_WORK if on_device else _OPERATORS, "name", "thread")
        if not on_device and not (rows["kind"] == Kind.OPERATOR).any():
            rows = events.load((*_OPERATORS, *_RANGES), "name", "thread")
        time_ns = rows["end_ns"] - rows["start_ns"] if on_device else self_times_ns(rows)
        calls = {"name": rows["name"], "kind": rows["kind"], "calls": np.ones(len(rows), int)}
        table = _summed([pd.DataFrame(calls | {"total_ns": time_ns, "max_ns": time_ns})])
        names = events.text(table["name"].to_numpy())
    return table.assign(name=names, kind=table["kind"].map(_LABELS))
