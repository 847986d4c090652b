"""Estimates the speed-up that pairs of runs show, and its interval."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from rankscope._base.speedups import Speedup
from rankscope._base.statistics import difference_margin, margin_of
from rankscope._pipeline.store.schema import Array

FEWEST_ROUNDS = 3
"""Of two rounds of a change that does nothing, both runs are the slowest one time in six."""
_EACH_TAIL = 0.025


def speedup(pairs: Sequence[tuple[Array, Array]]) -> Speedup:
    """Estimate the speed-up from each round's step times, the baseline's and the trial's.

    The interval spans Student's over the rounds, the one that the steps' own spread gives, and one
    that holds for any distribution. Steps are taken relative to their run's mean, which leaves
    drift to the pairs.
    """
    before, after = np.log([[steps.mean() for steps in pair] for pair in pairs]).T
    mean = float(np.mean(before - after))
    if len(pairs) < FEWEST_ROUNDS:
        return Speedup(math.exp(mean), None, None)
    baselines, trials = (
        [steps / steps.mean() for steps in side] for side in zip(*pairs, strict=True)
    )
    margin = max(margin_of(before - after), difference_margin(baselines, trials) or 0.0)
    low, high = _by_order(before, after)
    low, high = min(low, mean - margin), max(high, mean + margin)
    return Speedup(math.exp(mean), math.exp(low), math.exp(high))


def _by_order(before: Array, after: Array) -> tuple[float, float]:
    """Return an interval for the difference that rests only on the order of the runs.

    A busy machine slows some runs by about the same amount, and Student's interval is narrow when
    those happen to be one side's. This is the sign test's interval. That needs six rounds; with
    fewer, it spans every baseline run against every trial run.
    """
    rounds = len(before)
    tails = accumulate(math.comb(rounds, count) / 2**rounds for count in range(rounds))
    if outside := sum(tail <= _EACH_TAIL for tail in tails):
        ordered = np.sort(before - after)
        return float(ordered[outside - 1]), float(ordered[-outside])
    return float(before.min() - after.max()), float(before.max() - after.min())
