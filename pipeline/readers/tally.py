"""Adds up one process's untimed costs: by function, by caller and callee, and by stack."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from heapq import nlargest
from typing import Literal

import numpy as np

from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.handover import CostProfile, Hotspots
from rankscope._pipeline.store.hotspots import ARC_COLUMNS, STACK_COLUMNS
from rankscope._pipeline.store.schema import NONE, Array, Columns

MAX_ROWS = 2_000_000
"""Of functions, of arcs and of nodes in the call tree, each."""
_COSTLIEST = 20
_NAME_CHARACTERS = 200


class Tally:
    """Collects costs, given either by `add` and `add_arc`, or by `add_stack` or `add_node`."""

    def __init__(self) -> None:
        self._functions: dict[tuple[str, str | None, str | None, int], int] = {}
        self._self: dict[int, float] = defaultdict(float)
        self._inclusive: dict[int, float] = defaultdict(float)
        self._calls: Counter[int] = Counter()
        self._arcs: dict[tuple[int, int], tuple[int, float]] = {}
        self._nodes: dict[tuple[int, int], int] = {}
        self._node_costs: dict[int, float] = defaultdict(float)

    def __len__(self) -> int:
        return len(self._functions)

    def function(
        self, name: str, module: str | None = None, file: str | None = None, line: int = NONE
    ) -> int:
        """Return the function's number, which the other methods take."""
        key = (name, module or None, file or None, line)
        return within_limit(self._functions.setdefault(key, len(self._functions)))

    def add(
        self,
        function: int,
        self_cost: float,
        inclusive_cost: float | None = None,
        calls: int | None = None,
    ) -> None:
        self._self[function] += self_cost
        if inclusive_cost is not None:
            self._inclusive[function] += inclusive_cost
        if calls is not None:
            self._calls[function] += calls

    def add_arc(self, caller: int, callee: int, calls: int, cost: float = math.nan) -> None:
        """Add calls between two functions. `cost` is the callee's, with all that it calls."""
        calls_before, cost_before = self._arcs.get((caller, callee), (0, 0.0))
        self._arcs[caller, callee] = (calls_before + calls, cost_before + cost)
        within_limit(len(self._arcs))

    def add_node(self, parent: int, function: int, self_cost: float) -> int:
        """Add and return a node of the call tree: below `parent`, or at the top for `NONE`."""
        node = within_limit(self._nodes.setdefault((parent, function), len(self._nodes)))
        self._node_costs[node] += self_cost
        self._self[function] += self_cost
        return node

    def add_stack(self, outermost_first: Iterable[int], cost: float) -> None:
        *callers, leaf = outermost_first
        node = NONE
        for function in callers:
            node = self.add_node(node, function, 0.0)
        self.add_node(node, leaf, cost)

    def finish(
        self,
        unit: str,
        *,
        view: Literal["functions", "tree", "summary"] = "functions",
        unlisted: float | None = 0.0,
        dump: str | None = None,
        is_node_wide: bool = False,
    ) -> Hotspots:
        """Return the costs. `unlisted` is that of no listed function, or None if unknown."""
        rows = range(len(self._functions))
        inclusive = self._inclusive_from_tree() | self._inclusive
        functions = _columns(
            self._functions, {"function": object, "module": object, "file": object, "line": int}
        ) | {
            "self_cost": np.array([self._self[row] for row in rows], float),
            "inclusive_cost": np.array([inclusive.get(row, math.nan) for row in rows], float),
            "calls": np.array([self._calls.get(row, NONE) for row in rows], np.int64),
        }
        total = sum(self._self.values(), 0.0)
        if (
            not math.isfinite(total + (unlisted or 0))
            or np.isinf(functions["inclusive_cost"]).any()
        ):
            raise Unreadable("a cost is not a finite number; the file is damaged")
        by_name: dict[str, float] = defaultdict(float)
        for (name, *_), row in self._functions.items():
            by_name[name[:_NAME_CHARACTERS]] += self._self[row]
        profile = CostProfile(
            unit=unit,
            total=None if unlisted is None else total + unlisted,
            view=view,
            costliest=dict(nlargest(_COSTLIEST, by_name.items(), key=lambda item: item[1])),
            dump=dump,
            is_node_wide=is_node_wide,
        )
        return Hotspots(
            profile,
            functions,
            _columns(((*ends, *sums) for ends, sums in self._arcs.items()), ARC_COLUMNS),
            _columns(((*at, self._node_costs[n]) for at, n in self._nodes.items()), STACK_COLUMNS),
        )

    def _inclusive_from_tree(self) -> dict[int, float]:
        """Sum inclusive costs. A recursive function counts only where it is outermost."""
        nodes, below = list(self._nodes), defaultdict(float, self._node_costs)
        children = defaultdict(list)
        for node, (parent, _) in reversed(list(enumerate(nodes))):
            below[parent] += below[node]
            children[parent].append(node)
        inclusive: dict[int, float] = defaultdict(float)
        depth: Counter[int] = Counter()
        pending = [(node, 1) for node in children[NONE]]
        while pending:
            node, direction = pending.pop()
            function = nodes[node][1]
            if direction > 0:
                inclusive[function] += 0 if depth[function] else below[node]
                pending += [(node, -1), *((child, 1) for child in children.get(node, ()))]
            depth[function] += direction
        return inclusive


def within_limit(count: int) -> int:
    if count > MAX_ROWS:
        raise Unreadable(f"more than the limit of {MAX_ROWS:,} functions, calls or stack frames")
    return count


def _columns(rows: Iterable[tuple[object, ...]], dtypes: Mapping[str, type]) -> Columns:
    values: Iterable[tuple[object, ...]] = list(zip(*rows, strict=True)) or [()] * len(dtypes)
    columns: dict[str, Array] = {
        name: np.array(column, dtype)
        for (name, dtype), column in zip(dtypes.items(), values, strict=True)
    }
    return columns
