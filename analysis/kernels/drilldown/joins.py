"""Sets what another profiler measured beside a path, where both name the same thing."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from rankscope._analysis.core.groups import grouped
from rankscope._analysis.core.nesting import enclosing, follow
from rankscope._analysis.kernels.drilldown.trace_tree import OTHER_THREADS
from rankscope._analysis.kernels.drilldown.trees import Tree, path_numbers, stacked
from rankscope._analysis.trace.places import Place
from rankscope._pipeline.store.schema import NONE, Array

_FUNCTION = re.compile(r"(?P<function>.+) \((?P<file>.+):(?P<line>\d+)\)")
# `_BaseDataLoaderIter.__next__` consists of opening this range and fetching inside it.
_LOADER_RANGE, _LOADER_FILE = "enumerate(DataLoader)#", "torch/utils/data/dataloader.py"


def same_paths(tree: Tree, other: Tree) -> Array:
    """Find for each row the row of `other` with the same path, or `NONE`.

    Python functions do not count, since nsys has none. A path that they part is not joined.
    """
    both = stacked([tree, other])
    parent, counts = both["parent"].to_numpy(), (both["level"] != "python").to_numpy()
    path, _ = path_numbers(both.assign(parent=follow(enclosing(parent, counts), parent)))
    mine, theirs = np.split(path, [len(tree)])
    here, there = (np.bincount(side, minlength=len(both)) for side in (mine, theirs))
    row_of = np.full(len(both), NONE)
    row_of[theirs] = np.arange(len(other))
    rows = row_of[mine]
    same = (here == 1)[mine] & (there == 1)[mine] & counts[: len(tree)]
    # One profile may have the backward pass under a path where the other lacks the link to it.
    has_backward = (both["backward_host_us"] > 0).to_numpy()
    same &= has_backward[: len(tree)] == has_backward[len(tree) + rows]
    # nsys also sees the threads that only sleep.
    same &= (tree["name"] != OTHER_THREADS).to_numpy()
    return np.where(same, rows, NONE)


def python_times(tree: Tree, inclusive_us: dict[Place, float]) -> Array:
    """Give cProfile's time to each function with one path only, since it is that of all calls."""
    by_line = grouped(inclusive_us, lambda place: (place.function, place.line))
    loaders = [p for p in inclusive_us if (p.function, p.file) == ("__next__", _LOADER_FILE)]
    found: dict[int, Place] = {}
    for row, (level, name) in enumerate(zip(tree["level"], tree["name"], strict=True)):
        same = loaders if level == "range" and name.startswith(_LOADER_RANGE) else []
        if level == "python" and (named := _FUNCTION.fullmatch(name)):
            candidates = by_line.get((named["function"], int(named["line"])), [])
            same = [p for p in candidates if f"/{p.file}".endswith(f"/{named['file'].lstrip('/')}")]
        if len(same) == 1:
            found[row] = same[0]
    uses = Counter(found.values())
    times = {row: inclusive_us[place] for row, place in found.items() if uses[place] == 1}
    return pd.Series(times, dtype=float).reindex(range(len(tree))).to_numpy()
