"""Whether a fused kernel computes what the separate operators do."""

from collections.abc import Callable, Iterable, Sequence

import torch

Results = Sequence[torch.Tensor]

_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
"""Five times the machine epsilon for the 16-bit types; the wider ones leave room for long sums."""


def tolerance(dtypes: Iterable[torch.dtype]) -> float:
    return max((_TOLERANCES.get(dtype, 0.0) for dtype in dtypes), default=0.0)


def is_telling(results: Results) -> bool:
    """Any two kernels agree on NaNs."""
    return all(2 * int(result.isfinite().sum()) > result.numel() for result in results)


def agree(eager: Results, fused: Results, within: float, exact: Callable[[], Results]) -> bool:
    """A fused kernel rounds less often, so where a chain magnifies rounding the two may part.
    Then it must be about as near to the `exact` result as the eager one is."""
    if [(t.shape, t.dtype) for t in eager] != [(t.shape, t.dtype) for t in fused]:
        return False
    apart = [at for at in range(len(eager)) if not _is_close(eager[at], fused[at], within)]
    truth = exact() if apart else ()
    return all(_error(fused[at], truth[at]) <= 2 * _error(eager[at], truth[at]) for at in apart)


def _is_close(eager: torch.Tensor, fused: torch.Tensor, within: float) -> bool:
    if not eager.is_floating_point():
        return torch.equal(eager, fused)
    # Not the mean, which a few huge values would inflate until anything passes.
    typical = float(eager.flatten()[:: 1 + eager.numel() // 10_007].float().abs().nanmedian())
    margin = within * typical if 0 < typical < torch.inf else within**2
    return torch.allclose(fused, eager, rtol=within, atol=margin, equal_nan=True)


def _error(result: torch.Tensor, truth: torch.Tensor) -> float:
    """Each element counts for at most 1, so that one overflow does not decide."""
    result, truth = result.double(), truth.double()
    relative = (result - truth).abs() / (result.abs() + truth.abs())
    same = (result == truth) | (result.isnan() & truth.isnan())
    return float(torch.where(same, 0, relative.nan_to_num(nan=1)).sum())
