"""Tells ranks that are late because their sequences are longer from those that merely stall."""

import math

import msgspec
import numpy as np
import pandas as pd

from rankscope._analysis.model.rank_trace import RankTrace, traces
from rankscope._analysis.model.run import Run
from rankscope._analysis.trace.launch_links import launch_times
from rankscope._pipeline.store.schema import NONE, RUNTIME_CALLS, Array, Kind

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
    work = pd.concat(_sizes(trace, own.index) for trace in traces(map(run.rank, own.columns)))
    # What some ranks call more often is extra work, and says nothing of their sequences.
    calls = work.groupby("name")["size"]
    is_common = (calls.transform("size") == own.size) & (calls.transform("nunique") == 1)
    sizes = work[is_common].groupby(["step", "rank"])["sum"].sum().to_numpy()
    if not len(sizes):
        return False
    both = own.to_numpy(), sizes.reshape(own.shape)
    return go_together(*(x / x.mean(axis=1, keepdims=True).clip(min=1) - 1 for x in both))


def _sizes(trace: RankTrace, steps: "pd.Index[int]") -> pd.DataFrame:
    """Count each step's calls by name, and sum their operators' elements and kernels' blocks."""
    events, marks = trace.events, trace.rank.marks
    rows = events.load([Kind.OPERATOR, Kind.KERNEL], "name", "detail", "correlation")
    asked_ns, on_device = rows["start_ns"].copy(), rows["kind"] == Kind.KERNEL
    asked_ns[on_device] = launch_times(rows[on_device], events.load(RUNTIME_CALLS, "correlation"))
    codes, at = np.unique(rows["detail"], return_inverse=True)
    step = np.append(marks["step"], NONE)[np.searchsorted(marks["end_ns"], asked_ns, "right")]
    work = pd.DataFrame({"step": step, "name": events.text(rows["name"])})
    work["elements"] = np.array([_size(text) for text in events.text(codes)], float)[at]
    totals = work[work["step"].isin(steps)].groupby(["step", "name"])["elements"]
    return totals.agg(["size", "sum"]).reset_index().assign(rank=trace.rank.number)


def _size(text: str | None) -> float:
    detail = msgspec.json.decode(text) if text else {}
    try:
        shapes = [detail["grid"]] if "grid" in detail else detail["shapes"]
        return sum(math.prod(map(float, s)) for s in shapes if s and isinstance(s[0], int))
    except (TypeError, ValueError, LookupError, OverflowError):
        return 0.0
