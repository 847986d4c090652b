"""Checks that a fused kernel computes what the separate operators do."""

from collections.abc import Callable, Iterable, Sequence

import torch

Results = Sequence[torch.Tensor]

_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
"""Five times the machine epsilon for the 16-bit types; the wider ones leave room for long sums."""


def tolerance(dtypes: Iterable[torch.dtype]) -> float:
    return max((_TOLERANCES.get(dtype, 0.0) for dtype in dtypes), default=0.0)


def is_telling(results: Results) -> bool:
    """Return whether most of each result is finite, since any two kernels agree on NaNs."""
    return all(2 * int(result.isfinite().sum()) > result.numel() for result in results)


def agree(eager: Results, fused: Results, within: float, exact: Callable[[], Results]) -> bool:
    """Return whether the fused results match the eager ones.

    A fused kernel rounds less often, so where a chain magnifies rounding the two may part.
    Then it must be about as near to the `exact` result as the eager one is.
    """
    if [(t.shape, t.dtype) for t in eager] != [(t.shape, t.dtype) for t in fused]:
        return False
    apart = [at for at in range(len(eager)) if _misses(fused[at], eager[at], within)]
    truth = exact() if apart else ()
    return all(_is_as_near(eager[at], fused[at], truth[at], within) for at in apart)


def _is_as_near(
    eager: torch.Tensor, fused: torch.Tensor, truth: torch.Tensor, within: float
) -> bool:
    """Return whether the fused result is about as near to the truth as the eager one."""
    # The rounding of a million elements would hide a few wrong ones in a sum, so both count.
    if _misses(fused, truth, 2 * within) > 2 * _misses(eager, truth, within / 2):
        return False
    return _error(fused, truth) <= 2 * _error(eager, truth)


def _misses(result: torch.Tensor, wanted: torch.Tensor, within: float) -> int:
    if not wanted.is_floating_point():
        return int((result != wanted).sum())
    # Not the mean, which a few huge values would inflate until anything passes.
    # Nor do zeros count: after a ReLU they are half of all, and say nothing of the others' size.
    sample = wanted.flatten()[:: 1 + wanted.numel() // 10_007].float().abs()
    typical = float(sample[sample != 0].nanmedian())
    margin = within * typical if 0 < typical < torch.inf else within**2
    is_close = torch.isclose(result.to(wanted.dtype), wanted, within, margin, equal_nan=True)
    return int((~is_close).sum())


def _error(result: torch.Tensor, truth: torch.Tensor) -> float:
    """Sum the relative errors, each at most 1, so that one overflow does not decide."""
    result, truth = result.double(), truth.double()
    relative = (result - truth).abs() / (result.abs() + truth.abs())
    same = (result == truth) | (result.isnan() & truth.isnan())
    return float(torch.where(same, 0, relative.nan_to_num(nan=1)).sum())
