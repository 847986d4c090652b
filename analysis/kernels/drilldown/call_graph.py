"""The tree of one rank's cProfile.

cProfile knows who called a function, but not by which path. Sharing costs out among paths would
be a guess, so a function stands under the last one that all its calls passed through: its
dominator. Only a function that calls no others is split among its callers, which is exact.
"""

import posixpath
from collections import defaultdict
from functools import reduce

import numpy as np
import pandas as pd

from rankscope._analysis.core.nesting import depths, enclosing, follow
from rankscope._analysis.kernels.drilldown.trees import COSTS, MOST_LEVELS, ROOT, Tree
from rankscope._analysis.trace.places import Place
from rankscope._pipeline.store.handover import Hotspots
from rankscope._pipeline.store.schema import NONE, Array, Columns

PYTHON_ROOT = "Python functions"


def places(functions: Columns) -> list[Place | None]:
    described = zip(*(functions[c].tolist() for c in ("file", "line", "function")), strict=True)
    return [Place(file, line, name).shortened() if file else None for file, line, name in described]


def tree_of(profile: Hotspots) -> Tree:
    functions, arcs = profile.functions, profile.arcs
    count = len(functions["function"])
    own_s, calls = np.nan_to_num(functions["self_cost"]), functions["calls"].clip(min=0)
    called = np.bincount(arcs["callee"], arcs["calls"].clip(min=0), count)
    # What was running already when the profiler was switched on is nobody's recorded caller.
    from_outside = (calls > called) | (called == 0)
    dominator = _dominators(arcs, from_outside)
    is_leaf = np.bincount(arcs["caller"], minlength=count) == 0
    split = np.flatnonzero(is_leaf[arcs["callee"]] & np.isfinite(arcs["cost"]))
    caller, callee = arcs["caller"][split], arcs["callee"][split]
    split_s, split_calls = arcs["cost"][split], arcs["calls"][split]
    calls = calls - np.bincount(callee, split_calls, count)
    own_s = (own_s - np.bincount(callee, split_s, count)).clip(min=0)
    own_s[is_leaf & (called > 0) & (calls <= 0)] = 0
    # Row `count` is the root. The pieces of split functions follow it.
    function = np.concatenate([np.arange(count), [count], callee])
    found = places(functions)
    ours = np.array([place is not None and place.is_ours for place in found] + [False])
    tree = pd.DataFrame(
        dict.fromkeys(COSTS, 0.0)
        | {
            "parent": np.concatenate([dominator, [NONE], caller]),
            "level": np.where(function == count, ROOT, "python").astype(object),
            "name": np.append(_names(found, functions["function"]), [PYTHON_ROOT])[function],
            "calls": np.concatenate([calls.clip(min=0), [0], split_calls]),
            "host_self_us": np.concatenate([own_s, [0], split_s]) * 1e6,
        }
    )
    return _without(tree, ours[function] | (depths(tree["parent"].to_numpy()) > MOST_LEVELS))


def _names(found: list[Place | None], bare: Array) -> Array:
    """Name the functions, leaving out the folder that all the user's files share."""
    files = [place.file for place in found if place and place.is_users and place.file[0] == "/"]
    folder = posixpath.commonpath(map(posixpath.dirname, files)).rstrip("/") + "/" if files else ""
    names = [
        str(Place(place.file.removeprefix(folder), place.line, place.function)) if place else name
        for place, name in zip(found, bare, strict=True)
    ]
    return np.array(names, object)


def _without(tree: Tree, hidden: Array) -> Tree:
    """Give each hidden function's time and callees to the function above it."""
    parent = tree["parent"].to_numpy()
    shown = enclosing(parent, ~hidden)
    return tree.assign(
        parent=follow(shown, parent),
        host_self_us=np.bincount(shown, tree["host_self_us"], len(tree)),
        calls=tree["calls"].where(~hidden, 0),
    )


def _dominators(arcs: Columns, from_outside: Array) -> Array:
    """Find each function's dominator (Cooper, Harvey and Kennedy). The root is numbered last."""
    root = len(from_outside)
    callees, callers = defaultdict(list), defaultdict(list)
    entries = [(root, function) for function in np.flatnonzero(from_outside).tolist()]
    recorded = zip(arcs["caller"].tolist(), arcs["callee"].tolist(), strict=True)
    for caller, callee in (*entries, *recorded):
        callees[caller].append(callee)
        callers[callee].append(caller)
    order = _postorder(root, callees)
    finished = {function: at for at, function in enumerate(order)}
    dominator, changed = {root: root}, True

    def common(one: int, other: int) -> int:
        while one != other:
            if finished[one] < finished[other]:
                one = dominator[one]
            else:
                other = dominator[other]
        return one

    while changed:
        changed = False
        for function in reversed(order[:-1]):
            found = reduce(common, (caller for caller in callers[function] if caller in dominator))
            changed |= dominator.get(function) != found
            dominator[function] = found
    return np.array([dominator.get(function, root) for function in range(root)], int)


def _postorder(root: int, callees: dict[int, list[int]]) -> list[int]:
    order, seen, stack = [], {root}, [(root, iter(callees[root]))]
    while stack:
        callee = next((callee for callee in stack[-1][1] if callee not in seen), None)
        if callee is None:
            order.append(stack.pop()[0])
        else:
            seen.add(callee)
            stack.append((callee, iter(callees[callee])))
    return order
