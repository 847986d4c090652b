"""How long each thread of a rank ran, waited for a core, and was blocked."""

from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows, frame
from rankscope._analysis.core.intervals import Intervals, cover
from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.trace.states import STATES, states_in, thread_ids
from rankscope._base.wording import duration, percent
from rankscope._pipeline.store.schema import NONE, SYSTEM, Kind

SCHEMA = {
    **dict.fromkeys(("rank", "thread"), "int64"),
    "name": TEXT,
    "is_main": "bool",
    **dict.fromkeys(("running_us", "waiting_us", "blocked_us", "waiting_share"), "float64"),
    "core": "Int64",
    "holder": TEXT,
    **dict.fromkeys(("holder_us", "own_threads_us", "estimated_us"), "float64"),
    "hides_waits": "bool",
}
_HIDES = 0.1
"""Of the blocked time. A thread's last block before a recording's end never shows its wake-up."""
_STAYS = 0.25
"""Of the time for which the longest-lived main thread was recorded."""


def main_thread(trace: RankTrace) -> int:
    """Return the id of the thread that takes the steps, or else of the process's first."""
    stepping = thread_ids(trace.events, trace.events.load([Kind.STEP], "thread")["thread"])
    pids = (part.header.pid or "" for part in trace.parts if part.count(SYSTEM))
    return next(map(int, [*stepping[stepping != NONE][:1], *filter(str.isdecimal, pids)]), NONE)


def measured_time(rank: Rank) -> Intervals:
    """Return the profiled steps, or else the trace, or else the whole recording."""
    if rank.has_steps:
        return cover(rank.marks["start_ns"], rank.marks["end_ns"])
    return cover(rank.traced_ns.min(keepdims=True), rank.traced_ns.max(keepdims=True))


def _rows(trace: RankTrace) -> Rows:
    states, main = states_in(trace.events), main_thread(trace)
    edges = (states[edge].to_numpy() for edge in ("start_ns", "end_ns"))
    states = states.assign(us=measured_time(trace.rank).length_within(*edges) / 1000)
    siblings = states.drop_duplicates("thread").groupby("process")["thread"].agg(list)
    for thread, own in states[states["us"] > 0].groupby("thread"):
        times_us = {
            f"{name}_us": own["us"][own["kind"] == kind].sum() for kind, name in STATES.items()
        }
        own_ids = tuple(f" ({sibling})" for sibling in siblings[own["process"].iloc[0]])
        waits = own[own["kind"] == Kind.WAITING_FOR_CORE]
        holders_us = waits.groupby("holder")["us"].sum()
        most = holders_us[holders_us >= times_us["waiting_us"] / 2]
        cores_us = waits[waits["core"] != NONE].groupby("core")["us"].sum()
        yield times_us | {
            "rank": trace.rank.number,
            "thread": thread,
            "name": own["task"].iloc[-1],
            "is_main": thread == main,
            "waiting_share": times_us["waiting_us"] / own["us"].sum(),
            "core": cores_us.idxmax() if len(cores_us) else None,
            "holder": most.idxmax() if len(most) else None,
            "holder_us": most.max(),
            "own_threads_us": sum(us for by, us in holders_us.items() if str(by).endswith(own_ids)),
            "estimated_us": waits["us"][waits["estimated"]].sum(),
            "hides_waits": own["us"][own["until_running"]].sum() > _HIDES * times_us["blocked_us"],
        }


@scan(lambda run: run.with_states)
def _of_rank(trace: RankTrace) -> pd.DataFrame:
    table = frame(SCHEMA, _rows(trace))
    awake_us = table["running_us"] + table["waiting_us"]
    return table.take(np.lexsort((-awake_us, ~table["is_main"])))


@per_run(_of_rank)
def threads(run: Run) -> pd.DataFrame:
    """List each rank's threads: the main one, and then the busiest."""
    return frame(SCHEMA, (table for table in _of_rank(run).values() if len(table)))


def main_threads(run: Run) -> pd.DataFrame:
    """Return the main threads, by rank, except those of processes that only came and went."""
    table = threads(run)
    mains = table[table["is_main"]].set_index("rank")
    seen_us = mains["running_us"] + mains["waiting_us"] + mains["blocked_us"]
    has_steps = np.array([run.rank(rank).has_steps for rank in mains.index], bool)
    kept: pd.DataFrame = mains[has_steps | (seen_us >= _STAYS * seen_us.max())]
    return kept


def waiting(run: Run, rank: int, main: "pd.Series[Any]") -> str:
    """Say how long a rank's main thread waits. Without steps it may be any process, so is named."""
    name = "" if run.rank(rank).has_steps or pd.isna(main["name"]) else f" ({main['name']})"
    return (
        f"rank {rank}'s main thread{name} waits for a core for {duration(main['waiting_us'])}, "
        f"or {percent(main['waiting_share'])} of the profiled time{holding(main)}."
    )


def holding(thread: "pd.Series[Any]") -> str:
    """Return the clause that says who had a thread's core, if that is known."""
    if pd.isna(thread["holder"]):
        return ""
    core = "it" if pd.isna(thread["core"]) else f"core {thread['core']}"
    return f", mostly while {thread['holder']} has {core}"
