"""What the scheduler did with each thread. Files of different tools share only the threads' ids."""

import msgspec
import numpy as np
import pandas as pd

from rankscope._pipeline.store.events import Events
from rankscope._pipeline.store.schema import NONE, THREAD_STATES, Array, Kind

STATES = {Kind.RUNNING: "running", Kind.WAITING_FOR_CORE: "waiting", Kind.BLOCKED: "blocked"}


class _Detail(msgspec.Struct):
    core: int = NONE
    task: str | None = None
    holder: str | None = None
    estimated: bool = False
    until_running: bool = False


def thread_ids(events: Events, codes: Array, *, of_process: bool = False) -> Array:
    """Return an id from each `pid/tid`, or `NONE` for a thread that is named otherwise."""
    distinct, places = np.unique(codes, return_inverse=True)
    names = [(text or "").rpartition("/")[0 if of_process else 2] for text in events.text(distinct)]
    ids = [int(name) if name.isdecimal() and len(name) < 18 else NONE for name in names]
    return np.array(ids, np.int64)[places]


def states_in(
    events: Events, since_ns: int | None = None, until_ns: int | None = None
) -> pd.DataFrame:
    """List `start_ns`, `end_ns`, `kind`, the two ids and the details, cut to that time."""
    rows = events.load(THREAD_STATES, "thread", "detail", since_ns=since_ns, before_ns=until_ns)
    codes, places = np.unique(rows["detail"], return_inverse=True)
    details = [msgspec.json.decode(text or "{}", type=_Detail) for text in events.text(codes)]
    types = {
        "core": int,
        "task": object,
        "holder": object,
        "estimated": bool,
        "until_running": bool,
    }
    table = pd.DataFrame(
        {
            "start_ns": np.maximum(rows["start_ns"], since_ns or rows["start_ns"]),
            "end_ns": np.minimum(rows["end_ns"], until_ns or rows["end_ns"]),
            "kind": rows["kind"],
            "thread": thread_ids(events, rows["thread"]),
            "process": thread_ids(events, rows["thread"], of_process=True),
        }
    )
    for name, dtype in types.items():
        values: Array = np.array([getattr(detail, name) for detail in details], dtype)
        table[name] = pd.Series(values[places], dtype=dtype)
    return table[table["end_ns"] > table["start_ns"]].sort_values("start_ns", kind="stable")
