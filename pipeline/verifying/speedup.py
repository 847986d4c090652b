"""The speed-up that pairs of runs show, its interval, and the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rankscope._analysis.confidence import difference_margin, margin_of
from rankscope._analysis.tables.trials import LEAST_GAIN
from rankscope._pipeline.store.schema import Array

NO_EFFECT_WITHIN = 1.05


@dataclass(frozen=True)
class Speedup:
    value: float
    low: float | None
    high: float | None

    @property
    def verdict(self) -> str:
        if self.low is None or self.high is None:
            return "inconclusive"
        if self.low > LEAST_GAIN:
            return "confirmed"
        if self.high < 1 / LEAST_GAIN:
            return "worse"
        is_tight = self.low > 1 / NO_EFFECT_WITHIN and self.high < NO_EFFECT_WITHIN
        return "no_effect" if is_tight else "inconclusive"


def speedup(pairs: Sequence[tuple[Array, Array]]) -> Speedup:
    """From each round's step times, the baseline's and the trial's. One round gives no interval.

    A few rounds may agree by chance more closely than their steps allow, so the wider of the two
    margins counts. Steps are taken relative to their run's mean, which leaves drift to the pairs.
    """
    logs = [math.log(baseline.mean() / trial.mean()) for baseline, trial in pairs]
    mean = float(np.mean(logs))
    if len(pairs) < 2:
        return Speedup(math.exp(mean), None, None)
    baselines, trials = (
        [steps / steps.mean() for steps in side] for side in zip(*pairs, strict=True)
    )
    margin = max(margin_of(logs), difference_margin(baselines, trials) or 0.0)
    return Speedup(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))
