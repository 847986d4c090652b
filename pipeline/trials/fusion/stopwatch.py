"""Times versions of a function against each other."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rankscope._base.speedups import KERNEL_GAIN, Speedup
from rankscope._base.statistics import margin_of

_SAMPLE_S = 0.001
_SAMPLES = 5
"""A round takes the fastest of these, since other processes only ever add time."""
_LONG_CALL_S = 0.05
_ROUNDS = (8, 40)
_BUDGET_S = 4.0


@dataclass(frozen=True)
class PairedTimes:
    eager_us: float
    fused_us: float
    speedup: Speedup

    @property
    def verdict(self) -> str:
        """Word the verdict as `fuse` does, which takes all that falls short for no gain."""
        if self.speedup.verdict(KERNEL_GAIN) == "confirmed":
            return "gain"
        return "no gain" if self.speedup.value < KERNEL_GAIN.measured else "inconclusive"


def compare(eager_us: Sequence[float], fused_us: Sequence[float]) -> PairedTimes:
    """Return the geometric means of paired rounds, and Student's 95% interval for their ratio."""
    eager, fused = np.log(eager_us), np.log(fused_us)
    ratios = eager - fused
    mean, margin = ratios.mean(), margin_of(ratios)
    speedup = Speedup(*map(math.exp, (mean, mean - margin, mean + margin)))
    return PairedTimes(math.exp(eager.mean()), math.exp(fused.mean()), speedup)


def interleave(
    functions: Sequence[Callable[[], object]],
    finish: Callable[[], object],
    rounds: tuple[int, int] = _ROUNDS,
) -> list[list[float]]:
    """Time them in turn, in microseconds a call by round. `finish` waits for the device.

    `rounds` are the least, and the most if there is time.
    """

    def timed(function: Callable[[], object], calls: int) -> float:
        finish()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        finish()
        return (time.perf_counter() - start) / calls

    once_s = [min(timed(function, 1) for _ in range(3)) for function in functions]
    calls = [math.ceil(_SAMPLE_S / seconds) for seconds in once_s]
    samples = range(_SAMPLES if max(once_s) < _LONG_CALL_S else 1)
    times_us: list[list[float]] = [[] for _ in functions]
    deadline = time.perf_counter() + _BUDGET_S
    for number in range(rounds[1]):
        if number >= rounds[0] and time.perf_counter() > deadline:
            break
        # Whichever goes later finds the caches as the others left them.
        for at in range(len(functions))[:: 1 if number % 2 else -1]:
            times_us[at].append(min(timed(functions[at], calls[at]) for _ in samples) * 1e6)
    return times_us
