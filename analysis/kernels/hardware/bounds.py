"""The least time that a call can take on a device."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from rankscope._analysis.kernels.hardware.families import (
    MATRIX_FAMILIES,
    kernel_family,
    uses_tensor_cores,
)
from rankscope._analysis.kernels.hardware.peaks import Peaks
from rankscope._analysis.kernels.hardware.work import Cost

_PRECISIONS = {
    "double": "fp64",
    "float": "fp32",
    "c10::Half": "fp16",
    "c10::BFloat16": "bf16",
    "signed char": "int8",
}
_ROCM = re.compile(r"Cijk_|igemm_|(?i:miopen)|naive_conv|^_ZN\d+ck|\bck(_tile)?::")
_ROCM_TF32 = re.compile(r"_MX_|[xt]f32")
_HALVED = re.compile(r"[hs]884|fp16|\d(b?f16)gemm")
_WINOGRAD = re.compile(r"(?i:winograd)|miopenSp3AsmConv")
_UNSURE = "the kernel's name does not tell TF32 from FP32, so the bound is TF32's"


@dataclass(frozen=True)
class Bound:
    kind: str
    """What sets the bound: `compute` or `memory`."""
    time_us: float


def precision(dtype: str) -> str | None:
    return "fp8" if dtype.startswith("c10::Float8") else _PRECISIONS.get(dtype)


def matrix_precision(
    dtype: str, kernels: Collection[str], peaks: Peaks
) -> tuple[str | None, str | None]:
    """Return a product's precision and any doubt. Only kernels tell what became of `float`."""
    if dtype != "float" or not peaks.on_gpu:
        return precision(dtype), None
    working = [name for name in kernels if kernel_family(name) in (*MATRIX_FAMILIES, None)]
    if peaks.properties.get("warpSize") == 64 or any(map(_ROCM.search, working)):
        # AMD's matrix cores also compute in full single precision.
        return "tf32" if any(map(_ROCM_TF32.search, working)) else "fp32", None
    if tensor := [name for name in working if uses_tensor_cores(name)]:
        return "fp16" if any(map(_HALVED.search, tensor)) else "tf32", None
    told = any(uses_tensor_cores(name) is False for name in working)
    return ("fp32", None) if told or "tf32" not in peaks.tflop_s else ("tf32", _UNSURE)


def winograd_tile(kernel: str) -> int:
    """Return the side of the outputs that Winograd's algorithm makes at once, or else 1."""
    return (4 if "4x4" in kernel else 2) if _WINOGRAD.search(kernel) else 1


def least_flops(cost: Cost, tile: int = 1) -> float:
    """Count the FLOPs needed. Winograd's F(m x m, 3 x 3) takes (m + 2)^2 products, not 9 m^2."""
    needed = cost.flops - cost.masked_flops
    return needed * (tile + 2) ** 2 / (9 * tile**2) if cost.filter_elements >= 9 else needed


def bound(
    cost: Cost, peaks: Peaks, precision: str | None, matrix: bool, tile: int = 1
) -> Bound | None:
    """Return a call's least time, if the peaks are known. Only matrix work needs a FLOP rate."""
    rate = peaks.rate(precision, matrix)
    if peaks.memory_gb_s is None or (matrix and rate is None):
        return None
    memory_us = cost.bytes / peaks.memory_gb_s / 1e3
    compute_us = least_flops(cost, tile) / rate / 1e6 if rate else 0
    return Bound("compute", compute_us) if compute_us > memory_us else Bound("memory", memory_us)
