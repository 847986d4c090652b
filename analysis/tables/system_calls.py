"""Each rank's calls into the operating system, waits for locks and requests to disks."""

import pandas as pd

from rankscope._analysis.core.frames import TEXT, Piece, Rows
from rankscope._analysis.model.derived import scan
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.threads import main_thread, measured_time
from rankscope._analysis.tables.definition import rows_of_ranks, run_table
from rankscope._analysis.trace.states import thread_ids
from rankscope._pipeline.store.schema import NONE, OS_CALLS

SCHEMA = {
    "rank": "int64",
    "call": TEXT,
    **dict.fromkeys(("calls", "threads"), "int64"),
    **dict.fromkeys(("total_us", "main_us", "longest_us"), "float64"),
    "bytes": "Int64",
}


@scan(lambda run: run.with_kinds(OS_CALLS))
def _calls(trace: RankTrace) -> list[Piece]:
    events, measured = trace.events, measured_time(trace.rank)
    rows = events.load(OS_CALLS, "name", "thread", "bytes")
    rows = rows[measured.length_within(rows["start_ns"], rows["end_ns"] + 1) > 0]
    threads = thread_ids(events, rows["thread"])
    us = measured.length_within(rows["start_ns"], rows["end_ns"]) / 1000
    calls = pd.DataFrame(
        {
            "call": events.text(rows["name"]),
            "thread": pd.Series(threads).mask(threads == NONE),
            "us": us,
            "main_us": us * ((threads == main_thread(trace)) & (threads != NONE)),
            "bytes": pd.Series(rows["bytes"], dtype="Int64").mask(rows["bytes"] == NONE),
        }
    )
    by_call = calls.groupby("call")
    table = by_call.agg(
        calls=("us", "size"),
        threads=("thread", "nunique"),
        total_us=("us", "sum"),
        main_us=("main_us", "sum"),
        longest_us=("us", "max"),
    ).assign(bytes=by_call["bytes"].sum(min_count=1))
    return [dict(table.sort_values(["main_us", "total_us"], ascending=False).reset_index())]


@run_table(SCHEMA, _calls)
def system_calls(run: Run) -> Rows:
    return rows_of_ranks(_calls, run)
