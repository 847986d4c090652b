"""Judges whether a measured speed-up is a gain worth keeping."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Verdict = Literal["confirmed", "worse", "no_effect", "inconclusive"]


class LeastGain(NamedTuple):
    measured: float
    """The speed-up must reach this."""
    certain: float
    """The low end of its interval must pass this."""


TRAINING_GAIN = LeastGain(measured=1.02, certain=1.02)
"""A smaller speed-up of a step is not worth an edit, and is within what a machine drifts by."""
KERNEL_GAIN = LeastGain(measured=1.05, certain=1.0)
"""A smaller speed-up of a kernel does not survive a change of machine or of memory layout."""
_NO_EFFECT_WITHIN = 1.05


@dataclass(frozen=True)
class Speedup:
    value: float
    low: float | None
    high: float | None
    """The ends of its 95% interval, where there is one."""

    def verdict(self, least: LeastGain) -> Verdict:
        if self.low is None or self.high is None:
            return "inconclusive"
        if self.low > least.certain and self.value >= least.measured:
            return "confirmed"
        if self.high < 1 / least.certain:
            return "worse"
        is_tight = self.low > 1 / _NO_EFFECT_WITHIN and self.high < _NO_EFFECT_WITHIN
        return "no_effect" if is_tight else "inconclusive"
