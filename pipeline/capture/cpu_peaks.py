"""The most that this rank's threads compute and move, for the roofline of a run on CPUs."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_SECONDS_EACH = 0.08
_SIDES = (128, 256, 512, 1024, 2048)
# Two arrays of this size outgrow a rank's share of the last cache.
_STREAM_FLOATS = 12 << 20


def measure() -> dict[str, float]:
    """Measure the peaks with torch, if loaded. It draws no random number, and skips what fails."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    found: dict[str, float] = {}
    with suppress(Exception), torch.no_grad(), torch.autocast("cpu", enabled=False):
        found["threads"] = torch.get_num_threads()
        with suppress(Exception):
            found["fp32_tflop_s"] = fp32_flop_s(torch) / 1e12
        for name, dtype in (("fp64", "float64"), ("bf16", "bfloat16")):
            with suppress(Exception):
                found[f"{name}_tflop_s"] = _products(torch, getattr(torch, dtype)) / 1e12
        found["memory_gb_s"] = stream_bytes_s(torch, _STREAM_FLOATS) / 1e9
    return found


def fp32_flop_s(torch: Any) -> float:
    # Convolutions come from oneDNN and products from BLAS. Either may be the faster by far.
    best = _products(torch, torch.float32)
    with suppress(Exception):
        best = max(best, _convolutions(torch))
    return best


def _products(torch: Any, dtype: Any) -> float:
    """Return the best FLOP/s of products that grow while there is time: emulation is very slow."""
    best, deadline = 0.0, time.perf_counter() + _SECONDS_EACH
    for side in _SIDES:
        flops = 2 * side**3
        if best and 2 * flops / best > deadline - time.perf_counter():
            break
        left, right, out = (torch.ones(side, side, dtype=dtype, device="cpu") for _ in range(3))
        best = max(best, flops / _shortest(0.005, torch.mm, left, right, out=out))
    return best


def _convolutions(torch: Any) -> float:
    batch, channels, side = min(max(torch.get_num_threads(), 2), 32), 128, 28
    images, weight = (
        torch.ones(shape, dtype=torch.float32, device="cpu").to(memory_format=torch.channels_last)
        for shape in ((batch, channels, side + 2, side + 2), (channels, channels, 3, 3))
    )
    flops: int = 2 * batch * side**2 * weight.numel()
    return flops / _shortest(_SECONDS_EACH / 2, torch.conv2d, images, weight)


def stream_bytes_s(torch: Any, floats: int) -> float:
    """Return the bytes a second of an addition in place, which has two reads and a write."""
    # A fresh target would also be read before it is written.
    target, source = (torch.ones(floats, dtype=torch.float32, device="cpu") for _ in "ab")
    return 3 * 4 * floats / _shortest(_SECONDS_EACH, target.add_, source)


def _shortest(seconds: float, call: Callable[..., Any], *inputs: Any, **options: Any) -> float:
    """Return the shortest of two or more calls, since the first may compile or start threads."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        call(*inputs, **options)
        times.append(time.perf_counter() - start)
    return min(times)
