"""The cost of each function on each rank, from the profilers that keep no timeline."""

from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows, or_null
from rankscope._analysis.model.derived import scan
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import RankTrace, traces
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table
from rankscope._pipeline.store.handover import CostProfile
from rankscope._pipeline.store.hotspots import IDENTITY
from rankscope._pipeline.store.schema import NONE, Array, Columns

SCHEMA = {
    "rank": "int64",
    **dict.fromkeys(("profiler", "function"), TEXT),
    "self_cost": "float64",
    "unit": TEXT,
    "calls": "Int64",
    **dict.fromkeys(("inclusive_cost", "share"), "float64"),
    **dict.fromkeys(("min_cost", "median_cost", "max_cost"), "float64"),
    "max_rank": "Int64",
    "stands_out": "boolean",
    **dict.fromkeys(("module", "file"), TEXT),
    "line": "Int64",
    "scope": TEXT,
}

MOST_ROWS = 50_000
"""The most rows of a run. Past that, each rank's cheapest functions share the row `REST`."""
REST = "[other functions]"
_LEAST_FUNCTIONS = 40

_TIMES_THE_MEDIAN = 2
_SHARE_OF_THE_RANK = 0.05
_SAMPLING_NOISE = {"s": 0.05, "samples": 5}
"""The noise by unit: five samples, at the 10 ms of gprof and VTune."""

_Key = tuple[Any, ...]


def _most_functions(run: Run, _: Rank | None = None) -> int:
    return max(_LEAST_FUNCTIONS, MOST_ROWS // len(run.with_hotspots))


@scan(lambda run: run.with_hotspots, given=_most_functions)
def _costliest(trace: RankTrace, most: int) -> tuple[CostProfile, Columns]:
    """Return one function more than asked for, to show that there are more."""
    profile, functions = _functions(trace)
    return profile, {name: values[: most + 1].copy() for name, values in functions.items()}


@run_table(SCHEMA, _costliest)
def hotspots(run: Run) -> Rows:
    if not (ranks := run.with_hotspots):
        return
    most, found = _most_functions(run), list(_costliest(run).values())
    if any(len(functions["function"]) > most for _, functions in found):
        # Every rank lists the same functions, or their spread could not be told.
        chosen = _highest_anywhere([functions for _, functions in found], most)
        found = [_chosen(trace, chosen) for trace in traces(ranks)]
    profiles, tables = zip(*found, strict=True)
    rows = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    at = np.repeat(np.arange(len(ranks)), [len(table["function"]) for table in tables])
    totals = np.array([profile.total or np.nan for profile in profiles])
    numbers = np.array([rank.number for rank in ranks])
    yield {
        **rows,
        **(_spread(rows, at, numbers, profiles) if len(ranks) > 1 else {}),
        **{name: or_null(rows[name]) for name in ("calls", "line")},
        "rank": numbers[at],
        "profiler": run.info.tools[-1],
        "unit": np.array([profile.unit for profile in profiles])[at],
        "share": rows["self_cost"] / totals[at],
        "scope": np.array(["node" if p.is_node_wide else "rank" for p in profiles])[at],
    }


def _functions(trace: RankTrace) -> tuple[CostProfile, Columns]:
    """Return the rank's profile and its functions, the costliest first."""
    found = trace.events.hotspots(with_calls=False)
    if found is None:
        raise LookupError(f"rank {trace.rank.number} has no hotspots")
    order = np.argsort(-found.functions["self_cost"], kind="stable")
    return found.profile, {name: values[order] for name, values in found.functions.items()}


def _keys(functions: Columns) -> list[_Key]:
    return list(zip(*(functions[name].tolist() for name in IDENTITY), strict=True))


def _highest_anywhere(tables: list[Columns], most: int) -> frozenset[_Key]:
    keys = [key for table in tables for key in _keys(table)]
    order = np.argsort(-np.concatenate([table["self_cost"] for table in tables]), kind="stable")
    return frozenset(list(dict.fromkeys(keys[at] for at in order))[:most])


def _chosen(trace: RankTrace, keys: frozenset[_Key]) -> tuple[CostProfile, Columns]:
    profile, functions = _functions(trace)
    kept = np.array([key in keys for key in _keys(functions)], bool)
    rest: dict[str, Any] = {
        **{"function": REST, "module": None, "file": None, "line": NONE, "calls": NONE},
        **{"self_cost": functions["self_cost"][~kept].sum(), "inclusive_cost": np.nan},
    }
    return profile, {name: np.append(functions[name][kept], rest[name]) for name in functions}


def _spread(
    rows: Columns, at: Array, numbers: Array, profiles: tuple[CostProfile, ...]
) -> dict[str, Any]:
    """Compare each function across ranks. `at` is each row's place in `numbers` and `profiles`."""
    codes: dict[_Key, int] = {}
    function = np.array([codes.setdefault(key, len(codes)) for key in _keys(rows)], int)
    own = pd.DataFrame({"function": function, "cost": rows["self_cost"], "at": at})
    # A function that a rank does not list cost it nothing, unless its list is only a part.
    is_whole = np.array([p.total is not None and p.view != "summary" for p in profiles])
    listed = np.bincount(function, minlength=len(codes))
    zeros = is_whole.sum() - np.bincount(function[is_whole[at]], minlength=len(codes))
    ordered = own.sort_values(["function", "cost", "at"], ascending=[True, True, False])
    costs, ends = ordered["cost"].to_numpy(), np.cumsum(listed)

    def nth(place: Array) -> Array:
        """Return each row's function's cost on the rank that is in that place from the lowest."""
        values = np.where(place < zeros, 0, costs[ends - listed + np.maximum(place - zeros, 0)])
        return np.where(listed + zeros > 1, values, np.nan).take(function)

    # The lower of two middles, so that one rank of two can stand out.
    median = nth((listed + zeros - 1) // 2)
    totals = np.bincount(at, rows["self_cost"], len(numbers))[at]
    least = np.maximum(_SHARE_OF_THE_RANK * totals, _SAMPLING_NOISE.get(profiles[0].unit, 0))
    cost = rows["self_cost"]
    stands_out = (cost >= _TIMES_THE_MEDIAN * median) & (cost - median > least)
    highest = numbers[ordered["at"].to_numpy()[ends - 1]][function]
    return {
        "min_cost": nth(np.zeros_like(listed)),
        "median_cost": median,
        "max_cost": nth(listed + zeros - 1),
        "max_rank": np.where(np.isnan(median), np.array(None), highest),
        "stands_out": np.where(np.isnan(median), np.array(None), stands_out),
    }
