"""The Python line behind each costly kernel, and its row of the roofline."""

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.kernels.hardware.operator_work import operator_work
from rankscope._analysis.model.derived import scan
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table
from rankscope._analysis.trace.origins import origins
from rankscope._pipeline.store.schema import NONE, Kind, is_among

SCHEMA = dict.fromkeys(("name", "place", "module", "op", "shapes"), TEXT)

_MOST_NAMES, _MOST_CALLS = 50, 200


@scan(lambda run: run.sample)
def _callers(trace: RankTrace) -> pd.DataFrame:
    """Give the `time_ns` by `name`, `place` and `module`, judged by each name's longest calls."""
    tree = trace.tree
    if len(work := tree.work):
        own = {"row": work["call"], "name": work["name"]}
        calls = pd.DataFrame(own | {"time_ns": work["end_ns"] - work["start_ns"]})
    else:
        rows = np.flatnonzero(is_among(tree.host["kind"], (Kind.OPERATOR, Kind.COMM_CALL)))
        host = tree.host[rows]
        calls = pd.DataFrame({"row": rows, "name": host["name"], "time_ns": host["self_ns"]})
    costly = calls.groupby("name")["time_ns"].sum().nlargest(_MOST_NAMES).index
    calls = calls[calls["name"].isin(costly) & (calls["row"] != NONE)]
    calls = calls.sort_values("time_ns", kind="stable").groupby("name").tail(_MOST_CALLS)
    found = origins(tree, calls["row"].to_numpy()) if len(calls) else []
    return calls.assign(
        name=tree.names[calls["name"].to_numpy()],
        place=[str(origin.place or "") for origin in found],
        module=[origin.module or "" for origin in found],
    )


@run_table(SCHEMA, _callers, operator_work)
def kernel_origins(run: Run) -> Rows:
    if not (ranks := [calls for calls in _callers(run).values() if len(calls)]):
        return
    calls = pd.concat(ranks)
    places = _costliest(calls, "place")
    modules = _costliest(calls.merge(places), "module")
    table = places.merge(modules).merge(_costliest(_operators(run), "op", "shapes"), how="left")
    yield table.mask(table == "")


def _operators(run: Run) -> pd.DataFrame:
    work = operator_work(run)
    rows = [
        (name, (own := rank.timing.calls[group].signature).op, own.shapes, time_ns)
        for rank in (work.ranks if work else ())
        for name, group, time_ns in rank.timing.pieces[["name", "group", "total_ns"]].to_numpy()
        if group != NONE
    ]
    return pd.DataFrame(rows, columns=["name", "op", "shapes", "time_ns"])


def _costliest(rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Keep, for each name, the values of the columns that have most of its time."""
    totals = rows.groupby(["name", *columns], as_index=False)[["time_ns"]].sum()
    ordered = totals.sort_values("time_ns", ascending=False, kind="stable")
    return ordered.drop_duplicates("name")[["name", *columns]]
