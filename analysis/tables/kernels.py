"""Time by kernel over all ranks; by operator, without its children, in a run without a device."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.core.nesting import self_times_ns
from rankscope._analysis.kernels.hardware.families import family_of, library, uses_tensor_cores
from rankscope._analysis.model.derived import scan
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table
from rankscope._pipeline.store.schema import DEVICE_WORK, NONE, Kind

SCHEMA = {
    **dict.fromkeys(("name", "kind"), TEXT),
    "calls": "int64",
    **dict.fromkeys(("total_us", "mean_us", "max_us", "share"), "float64"),
    **dict.fromkeys(("family", "library"), TEXT),
    "tensor_cores": "boolean",
    "compute_share": "float64",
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


_Totals = dict[tuple[str, str], tuple[int, int, int]]
"""The calls, their time and the longest of them, by name and kind."""


def _summed(amounts: Iterable[tuple[Any, tuple[int, ...]]]) -> _Totals:
    totals: _Totals = {}
    for key, (calls, total_ns, max_ns) in amounts:
        before = totals.get(key, (0, 0, max_ns))
        totals[key] = before[0] + calls, before[1] + total_ns, max(before[2], max_ns)
    return totals


def _joined(ranks: Iterable[_Totals]) -> _Totals:
    return _summed(item for own in ranks for item in own.items())


@scan(lambda run: run.traced, given=lambda run, _: run.has_device_work, fold=_joined)
def _totals(trace: RankTrace, on_device: bool) -> _Totals:
    rows = trace.events.load(DEVICE_WORK if on_device else _OPERATORS, "name", "thread")
    if not on_device and not (rows["kind"] == Kind.OPERATOR).any():
        rows = trace.events.load((*_OPERATORS, *_RANGES), "name", "thread")
    time_ns = rows["end_ns"] - rows["start_ns"] if on_device else self_times_ns(rows)
    order = np.lexsort((rows["kind"], rows["name"]))
    names, kinds, time_ns = rows["name"][order], rows["kind"][order], time_ns[order]
    first = np.flatnonzero(np.diff(names, prepend=NONE - 1) | np.diff(kinds, prepend=NONE))
    keys = zip(
        trace.events.text(names[first]), map(_LABELS.get, kinds[first].tolist()), strict=True
    )
    sums = (
        np.diff(first, append=len(rows)),
        *(f.reduceat(time_ns, first) for f in (np.add, np.maximum)),
    )
    amounts = zip(*(column.tolist() for column in sums), strict=True)
    return _summed(zip(keys, amounts, strict=True))


@run_table(SCHEMA, _totals)
def kernels(run: Run) -> Rows:
    on_device, found = run.has_device_work, _joined(_totals(run).values())
    if not found:
        return
    total = pd.DataFrame(
        [(*key, *amounts) for key, amounts in found.items()],
        columns=["name", "kind", "calls", "total_ns", "max_ns"],
    ).sort_values(["total_ns", "name"], ascending=[False, True])
    names, computes = total["name"], total["kind"] == "compute"
    kinds = total["kind"].map(_KINDS).mask(computes, Kind.KERNEL if on_device else Kind.OPERATOR)
    yield total.assign(
        family=pd.Series(list(map(family_of, names, kinds)), total.index, dtype=object),
        library=names.map(library),
        tensor_cores=names.map(uses_tensor_cores).where(computes, False) if on_device else None,
        total_us=total["total_ns"] / 1000,
        mean_us=total["total_ns"] / total["calls"] / 1000,
        max_us=total["max_ns"] / 1000,
        compute_share=total["total_ns"].where(computes) / (total["total_ns"][computes].sum() or 1),
        share=total["total_ns"] / total["total_ns"].sum(),
    )
