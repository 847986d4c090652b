"""Times two versions of a function against each other."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

LEAST_GAIN = 1.05
"""Less than this does not survive a change of machine or of memory layout."""

_SAMPLE_S = 0.005
_ROUNDS = (8, 40)
_BUDGET_S = 4.0


@dataclass(frozen=True)
class Comparison:
    eager_us: float
    fused_us: float
    speedup: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        if self.low > 1 and self.speedup >= LEAST_GAIN:
            return "gain"
        return "inconclusive" if self.speedup >= LEAST_GAIN else "no gain"


def compare(eager_us: Sequence[float], fused_us: Sequence[float]) -> Comparison:
    """Geometric means of paired rounds, and Student's 95% interval for their ratio."""
    eager, fused = np.log(eager_us), np.log(fused_us)
    ratios = eager - fused
    margin = stdtrit(len(ratios) - 1, 0.975) * ratios.std(ddof=1) / math.sqrt(len(ratios))
    mean = ratios.mean()
    return Comparison(
        *map(math.exp, (eager.mean(), fused.mean(), mean, mean - margin, mean + margin))
    )


def interleave(
    eager: Callable[[], object], fused: Callable[[], object], finish: Callable[[], object]
) -> tuple[list[float], list[float]]:
    """Microseconds for each call, by round. `finish` waits until the device has done its work."""

    def timed(function: Callable[[], object], calls: int) -> float:
        finish()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        finish()
        return (time.perf_counter() - start) / calls

    functions = (eager, fused)
    calls = [math.ceil(_SAMPLE_S / min(timed(f, 1) for _ in range(3))) for f in functions]
    rounds: tuple[list[float], list[float]] = ([], [])
    deadline = time.perf_counter() + _BUDGET_S
    for number in range(_ROUNDS[1]):
        if number >= _ROUNDS[0] and time.perf_counter() > deadline:
            break
        # Whichever goes second finds the caches as the other left them.
        for which in (0, 1) if number % 2 else (1, 0):
            rounds[which].append(timed(functions[which], calls[which]) * 1e6)
    return rounds
