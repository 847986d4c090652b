"""Where in the user's program something happened."""

import numpy as np

from rankscope._analysis.core.nesting import follow
from rankscope._analysis.trace.operator_tree import OperatorTree
from rankscope._analysis.trace.places import place
from rankscope._pipeline.store.schema import NONE, Array, Columns, Kind


def rows_at(seen: OperatorTree, threads: Array, times_ns: Array) -> Array:
    """The innermost host event that was under way on each thread at each time, or `NONE`."""
    host, found = seen.host, np.full(len(threads), NONE)
    covered = times_ns < (np.iinfo(np.int64).max if seen.until_ns is None else seen.until_ns)
    for thread in np.unique(threads):
        own = np.flatnonzero((host["thread"] == thread) & (host["kind"] != Kind.PYTHON))
        asked = np.flatnonzero((threads == thread) & covered)
        found[asked] = follow(
            own, np.searchsorted(host["start_ns"][own], times_ns[asked], "right") - 1
        )
    moving = np.flatnonzero(found != NONE)
    while len(moving):
        moving = moving[host["end_ns"][found[moving]] < times_ns[moving]]
        found[moving] = host["parent"][found[moving]]
        moving = moving[found[moving] != NONE]
    return found


def origins(seen: OperatorTree, rows: Array) -> Columns:
    """The outermost `operator`, the `module` and the `place` in the code of each row, or None."""
    names = np.append(seen.names, np.array([None]))
    found = {}
    for column, link, wording in (
        ("operator", "outermost", str),
        ("module", "module", lambda name: name.removeprefix("nn.Module: ")),
        ("place", "frame", _place),
    ):
        codes = follow(seen.host["name"], follow(seen.host[link], rows))
        distinct, positions = np.unique(codes, return_inverse=True)
        texts = [name and wording(name) for name in names[distinct]]
        found[column] = np.array(texts, object)[positions]
    return found


def _place(frame: str) -> str | None:
    found = place(frame)
    return str(found) if found else None
