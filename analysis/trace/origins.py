"""Where in the user's program something happened."""

from collections.abc import Callable

import numpy as np

from rankscope._analysis.core.nesting import follow
from rankscope._analysis.trace.names import by_name
from rankscope._analysis.trace.operator_tree import OperatorTree
from rankscope._analysis.trace.places import place
from rankscope._pipeline.store.schema import NONE, Array, Columns, Kind


def rows_at(tree: OperatorTree, threads: Array, times_ns: Array) -> Array:
    """Find the innermost host event under way on each thread at each time, or `NONE`."""
    host, found = tree.host, np.full(len(threads), NONE)
    for thread in np.unique(threads):
        own = np.flatnonzero((host["thread"] == thread) & (host["kind"] != Kind.PYTHON))
        asked = np.flatnonzero((threads == thread) & (times_ns < tree.limit_ns))
        found[asked] = follow(
            own, np.searchsorted(host["start_ns"][own], times_ns[asked], "right") - 1
        )
    moving = np.flatnonzero(found != NONE)
    while len(moving):
        moving = moving[host["end_ns"][found[moving]] < times_ns[moving]]
        found[moving] = host["parent"][found[moving]]
        moving = moving[found[moving] != NONE]
    return found


def origins(tree: OperatorTree, rows: Array) -> Columns:
    """Name the outermost `operator`, the `module` and the `place` in the code of each row."""
    names = np.append(tree.names, np.array([None]))

    def worded(link: str, wording: Callable[[str], str | None]) -> Array:
        codes = follow(tree.host["name"], follow(tree.host[link], rows))
        return by_name(names.take, codes, lambda name: name and wording(name), object)

    return {
        "operator": worded("outermost", str),
        "module": worded("module", lambda name: name.removeprefix("nn.Module: ")),
        "place": worded("frame", lambda name: str(found) if (found := place(name)) else None),
    }
