"""Tells ranks that are late because their sequences are longer from those that merely stall."""

import math

import msgspec
import numpy as np
import pandas as pd

from rankscope._analysis.model.rank_trace import RankTrace, traces
from rankscope._analysis.model.run import Run
from rankscope._pipeline.store.schema import Array, Kind

_TOGETHER, _FEWEST_PAIRS = 0.7, 4
_LEAST_SPREAD = 0.02


def go_together(first: Array, second: Array) -> bool:
    """Tell whether two excesses over each step's mean, by step and replica, rise together."""
    steps, replicas = first.shape
    if steps * (replicas - 1) < _FEWEST_PAIRS or min(first.std(), second.std()) < _LEAST_SPREAD:
        return False
    return bool(np.corrcoef(first.ravel(), second.ravel())[0, 1] >= _TOGETHER)


def have_more_input(run: Run, cells: pd.DataFrame) -> bool:
    """Tell whether ranks work longer where their tensors are larger. `cells` have `own_ns`."""
    peers = cells[cells["peers"] == cells["peers"].min()]
    own = peers.pivot_table("own_ns", "step", "rank", fill_value=0)
    sizes = np.column_stack([_elements(t, own.index) for t in traces(map(run.rank, own.columns))])
    excesses = (x / x.mean(axis=1, keepdims=True).clip(min=1) - 1 for x in (own.to_numpy(), sizes))
    return go_together(*excesses)


def _elements(trace: RankTrace, steps: "pd.Index[int]") -> Array:
    """Count the elements that go into each step's operators, where shapes were recorded."""
    marks = pd.DataFrame(trace.rank.marks).drop_duplicates("step").set_index("step").reindex(steps)
    if marks["start_ns"].isna().any():
        return np.zeros(len(steps))
    starts, ends = marks["start_ns"].to_numpy(), marks["end_ns"].to_numpy()
    rows = trace.events.load([Kind.OPERATOR], "detail", since_ns=starts[0], before_ns=ends[-1])
    codes, at = np.unique(rows["detail"], return_inverse=True)
    sizes = np.array([_size(text) for text in trace.events.text(codes)], float)[at]
    step = np.searchsorted(ends, rows["start_ns"], "right")
    return np.bincount(step, sizes, len(steps))


def _size(detail: str | None) -> float:
    shapes = msgspec.json.decode(detail).get("shapes") if detail else None
    try:
        return float(
            sum(math.prod(shape) for shape in shapes or () if shape and type(shape[0]) is int)
        )
    except (TypeError, LookupError, OverflowError):
        return 0.0
