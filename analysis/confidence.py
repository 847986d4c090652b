"""Confidence intervals for a mean of step times."""

from collections.abc import Sequence

import numpy as np

from rankscope.pipeline.store.schema import Array

_BATCHES = 10


def mean_interval(repeats: Sequence[Array]) -> tuple[float | None, float | None]:
    """The 95% interval for the mean of the repeats' means; None from a single step.

    Neighbouring steps are alike, so the spread is taken between batches of them. Where repeats
    differ by more than that explains, their own spread decides.
    """
    batches = [
        batch.mean()
        for steps in repeats
        for batch in np.array_split(steps, min(_BATCHES, len(steps)))
    ]
    if len(batches) < 2:
        return None, None
    means = [steps.mean() for steps in repeats]
    margin = max(_margin(values) for values in (batches, means) if len(values) > 1)
    # With two or three repeats Student's factor is huge, and would leave all that was ever seen.
    seen, mean = np.concatenate(repeats), float(np.mean(means))
    return max(mean - margin, float(seen.min())), min(mean + margin, float(seen.max()))


def _margin(values: Sequence[float]) -> float:
    from scipy.special import stdtrit  # Slow to import, and most tables do without.

    count = len(values)
    return float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count))
