"""Tells a rank that does more than the others, however much the speed of its core varies."""

import numpy as np
import pandas as pd

from rankscope._analysis.replay.lateness.noise import FEWEST_STEPS
from rankscope._pipeline.store.schema import Array

_BEYOND_NOISE = 2
"""A factor that shared or throttled cores, which differ by tens of percent, seldom reach."""
_LEAST = 0.05
"""The least extra work that counts, as a share of a step."""
_NEARLY_ALL = 0.8


def does_more(work: pd.DataFrame, step_us: float) -> list[int]:
    """Find the ranks that nearly always make more or far longer calls than the middle rank."""
    # `work` is their own, on the host or on the device.
    kinds = work.groupby(["step", "activity", "name", "rank"], observed=True)["own_ns"]
    totals = kinds.sum().unstack("rank", fill_value=0)
    own_ns, calls = totals.to_numpy(), kinds.size().unstack("rank", fill_value=0).to_numpy()
    each_ns = own_ns / calls.clip(min=1)
    is_alike = each_ns <= _BEYOND_NOISE * _middle(each_ns)
    # A stall falls into one call or another, whereas work is in the same one in nearly every step.
    kind = ["activity", "name"]
    recurs = pd.DataFrame(~is_alike, totals.index).groupby(kind, observed=True).transform("sum")
    steps = totals.index.get_level_values("step").nunique()
    is_stall = ~is_alike & (recurs.to_numpy() < _NEARLY_ALL * steps)
    extra_ns = np.where(is_alike, (calls - _middle(calls)) * each_ns, own_ns - _middle(own_ns))
    by_step = pd.DataFrame(extra_ns * ~is_stall, totals.index).groupby("step").sum().to_numpy()
    if len(by_step) < FEWEST_STEPS:
        return []
    # Where each has work that the others lack, only the difference counts.
    # A stall in a step or two is not such work.
    others_ns = _middle(np.median(by_step, axis=0, keepdims=True))
    usual_ns = np.quantile(by_step - others_ns, 0.2, axis=0, method="nearest")
    return list(map(int, totals.columns[usual_ns >= _LEAST * step_us * 1000]))


def _middle(by_rank: Array) -> Array:
    return np.asarray(np.quantile(by_rank, 0.5, axis=1, method="lower", keepdims=True))
