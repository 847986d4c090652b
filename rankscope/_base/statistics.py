"""Confidence intervals for a mean of step times."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BATCHES = 10


def mean_interval(repeats: Sequence[NDArray[Any]]) -> tuple[float | None, float | None]:
    """Return the 95% interval for the mean of the repeats' means; None from a single step.

    Neighbouring steps are alike, so the spread is taken between batches of them. Where repeats
    differ by more than that explains, their own spread decides.
    """
    batches = _batch_means(repeats)
    if len(batches) < 2:
        return None, None
    means = [steps.mean() for steps in repeats]
    margin = max(margin_of(values) for values in (batches, means) if len(values) > 1)
    # With two or three repeats Student's factor is huge, and would leave all that was ever seen.
    seen, mean = np.concatenate(repeats), float(np.mean(means))
    return max(mean - margin, float(seen.min())), min(mean + margin, float(seen.max()))


def margin_of(values: Sequence[float] | NDArray[Any]) -> float:
    """Return half the width of Student's 95% interval for the mean of two or more values."""
    from scipy.special import stdtrit  # Slow to import, and most tables do without.

    count = len(values)
    return float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count))


def difference_margin(
    first: Sequence[NDArray[Any]], second: Sequence[NDArray[Any]]
) -> float | None:
    """Return half the width of Welch's 95% interval for the difference of two mean step times."""
    batches = [_batch_means(repeats) for repeats in (first, second)]
    means = [[steps.mean() for steps in repeats] for repeats in (first, second)]
    margins = [_welch(*pair) for pair in (batches, means) if min(map(len, pair)) > 1]
    return max(margins, default=None)


def _batch_means(repeats: Sequence[NDArray[Any]]) -> list[float]:
    return [
        batch.mean()
        for steps in repeats
        for batch in np.array_split(steps, min(_BATCHES, len(steps)))
    ]


def _welch(*samples: Sequence[float]) -> float:
    from scipy.special import stdtrit

    counts = np.array([len(values) for values in samples])
    variances = np.array([np.var(values, ddof=1) for values in samples]) / counts
    if not variances.any():
        return 0.0
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    return float(stdtrit(freedom, 0.975) * np.sqrt(variances.sum()))
