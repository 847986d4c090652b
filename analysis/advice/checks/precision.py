"""Arithmetic in a wider type than the hardware is built for."""

import re

import pandas as pd

from rankscope._analysis.advice import where
from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.kernel_time import (
    computing,
    faster_once_fed,
    faster_within,
    less_compute,
    too_little_work,
)
from rankscope._analysis.advice.remedies import USE_SHAPES, USE_TORCH
from rankscope._analysis.advice.savings import Range, Saving
from rankscope._analysis.kernels.hardware.bounds import matrix_precision
from rankscope._analysis.kernels.hardware.families import MATRIX_FAMILIES, input_bits
from rankscope._analysis.kernels.hardware.peaks import Peaks
from rankscope._analysis.tables.roofline import roofline
from rankscope._base.wording import percent, rounded, shortened

CAUSES = ("precision",)

# The share of a kernel's time that faster arithmetic does not shorten, where the change wins least,
# likely and most. The middle values fit the two pairs of recordings in docs/reference/figures.md.
_STAYS = {"tf32": Range(0.6, 0.05, 0), "fp32": Range(0.6, 0.2, 0)}
_LEFT_OF_MEMORY_BOUND = Range(1, 0.75, 0.5)
_LEFT_WITH_CASTS = Range(1.1, 1, 0.5)
"""Autocast adds casts to the copies, and keeps most normalisations in FP32."""
_USUAL_RATIO = {"tf32": Range(1 / 2, 1 / 2, 1 / 2), "fp32": Range(1 / 2, 1 / 8, 1 / 16)}
"""The peak in a precision over that in 16 bits, on a GPU whose peaks are not known."""
_ALREADY_MIXED = {"share": 0.05, "calls": 0.25}
"""With this share of its matrix time or calls in 16 bits or fewer, a job has mixed precision."""
_MOST_UNKNOWN = 0.5
_ONLY_MOVES_DATA = re.compile(
    r"gemv|depthwise|splitKreduce|dot_kernel|fft2d|im2d?2?col|col2im|vol2col|epilogue::impl"
    r"|reduce_wgrad|winograd\w*(?:Data|Filter|Output|Delta)|Offsets|grouped_direct|_c1_k1_"
)
_COMPLEX = re.compile(r"(?<![a-z])g?cgem[mv]|cf32|c1688|Cijk_\w{4}_\w{4}_C|float2")
"""Autocast leaves products of complex numbers as they are."""
_BEFORE_VOLTA = re.compile(r"maxwell|_sm[56]\d(?!\d)")
_BEFORE_AMPERE = re.compile(r"volta|turing|_sm7\d|cutlass_7\d")


def check(case: Case) -> Answers:
    if obstacle := too_little_work(case):
        yield Unchecked(CAUSES, obstacle, USE_TORCH)
        return
    modelled, kernels = roofline(case.run), computing(case)
    if not kernels["total_us"].sum():
        yield Unchecked(CAUSES, "The trace only communicates or copies.")
        return
    kernels = kernels.assign(bits=kernels["name"].map(input_bits).astype(float))
    is_matrix = kernels["family"].isin(MATRIX_FAMILIES)
    in_double = modelled[modelled["precision"] == "fp64"]
    double = in_double["total_us"].sum() / kernels["total_us"].sum()
    if double := max(double, kernels["share"][is_matrix & (kernels["bits"] == 64)].sum()):
        # Half the bytes, and twice as many numbers in a vector register.
        saving = less_compute(case, min(double, 1) / 2).as_bound()
        evidence = f"Operators on float64 take {percent(double)} of the compute time."
        wide = kernels[(kernels["bits"] == 64) | kernels["op"].isin(in_double["op"])]
        place = where.of_kernels(case, [*wide["name"], *wide["op"]]).where
        yield Symptom("double_precision", saving, evidence, where=place or "torch.float64")
    if case.on_gpu and case.peaks:
        kernels = kernels[~kernels["name"].str.contains(_COMPLEX)]
        is_matrix = is_matrix[kernels.index] & ~kernels["name"].str.contains(_ONLY_MOVES_DATA)
        yield from _on_gpu(case, case.peaks, kernels[is_matrix], kernels[~is_matrix])
    elif not len(modelled):
        yield Unchecked(CAUSES, "The types of tensors were not recorded.", USE_SHAPES)


def _on_gpu(case: Case, peaks: Peaks, matrix: pd.DataFrame, rest: pd.DataFrame) -> Answers:
    # Where no kernel at all has narrow inputs, those whose names do not tell have none either.
    if set(pd.concat([matrix, rest])["bits"].dropna()) - {64} == {32}:
        matrix = matrix.fillna({"bits": 32})
    narrow = matrix[matrix["bits"] == 16]
    is_mixed = any(narrow[c].sum() > part * matrix[c].sum() for c, part in _ALREADY_MIXED.items())
    # A kernel of no known family may be matrix work too.
    unknown = matrix["share"][matrix["bits"].isna()].sum()
    unknown += rest["share"][rest["family"].isna() & rest["bits"].isna()].sum()
    if not is_mixed and unknown > _MOST_UNKNOWN:
        reason = f"For {percent(unknown)} of the compute time, kernels' names do not tell the type."
        yield Unchecked(CAUSES, reason, "Check that the model runs under torch.autocast.")
    if not len(wide := matrix[matrix["bits"] == 32]):
        return
    if _lacks_tensor_cores(peaks, matrix):
        yield Unchecked(CAUSES, "The GPU has no Tensor Cores, so mixed precision wins little.")
        return
    wide = wide.assign(precision=_precisions(wide, peaks))
    half = "bf16" if _has_bfloat16(peaks, matrix) else "fp16"
    left = _time_left(wide, peaks, half) | ({} if is_mixed else _left_by_halved_bytes(rest))
    saving: Saving | None = faster_within(case, left)
    shares = wide.groupby("precision")["share"].sum().sort_values(ascending=False)
    most = str(shares.index[0])
    by_name = wide[wide["precision"] == most].groupby("name")["share"].sum()
    top = shortened(str(by_name.idxmax()).removeprefix("void "), 60)
    parts = " and ".join(f"{percent(share)} in {str(p).upper()}" for p, share in shares.items())
    evidence = f"Of the compute time, matrix work takes {parts}, such as {top}. "
    if (now := peaks.rate(most, matrix=True)) and (then := peaks.tflop_s.get(half)):
        evidence += (
            f"The GPU's peak is {rounded(now)} TFLOP/s in {most.upper()}, and {rounded(then)} in "
            f"{half.upper()}."
        )
    else:
        evidence += "The GPU's peaks are not known, so the saving is that of a usual one."
    rule = {"fp32": "no_tensor_cores", "tf32": "no_mixed_precision"}[most]
    if case.replay and case.replay.starved_ranks:
        later = faster_once_fed(case, {name: each.likely for name, each in left.items()})
        if later >= case.rules[rule].least_saving:
            saving = None
            evidence += (
                " The loader sets the pace, so change that first. Once it keeps up, this wins "
                f"about {percent(later)} of the step that is left."
            )
    facts = {"half": "bfloat16" if half == "bf16" else "float16"}
    facts["scaler"] = "" if half == "bf16" else ", with a torch.amp.GradScaler"
    place = "torch.autocast, which is off"
    if is_mixed:
        rule, place = "outside_autocast", where.of_kernels(case, wide["name"]).where or top
    yield Symptom(rule, saving, evidence, facts, where=place)


def _precisions(wide: pd.DataFrame, peaks: Peaks) -> list[str]:
    # On Tensor Cores, attention keeps FP32's accuracy by making three TF32 products of each one.
    return [
        "tf32"
        if family != "attention" and matrix_precision("float", [name], peaks)[0] == "tf32"
        else "fp32"
        for name, family in zip(wide["name"], wide["family"], strict=True)
    ]


def _lacks_tensor_cores(peaks: Peaks, matrix: pd.DataFrame) -> bool:
    if peaks.tflop_s:
        return False
    if major := peaks.properties.get("computeMajor"):
        return major in (3, 5, 6)
    return bool(matrix["name"].str.contains(_BEFORE_VOLTA).any())


def _has_bfloat16(peaks: Peaks, matrix: pd.DataFrame) -> bool:
    if peaks.tflop_s.keys() & {"fp16", "bf16"}:
        return "bf16" in peaks.tflop_s
    is_old = peaks.properties.get("computeMajor") == 7
    return not is_old and not matrix["name"].str.contains(_BEFORE_AMPERE).any()


def _time_left(wide: pd.DataFrame, peaks: Peaks, half: str) -> dict[str, Range]:
    """Return the share of each matrix kernel's time that is left in 16 bits."""
    # What a library keeps in FP32 although it may use TF32 has a shape unfit for Tensor Cores.
    may_use_tf32 = set(wide["family"][wide["precision"] == "tf32"])
    left = {}
    for name, family, precision in wide[["name", "family", "precision"]].to_numpy():
        ratios = _USUAL_RATIO[precision]
        if (now := peaks.rate(precision, matrix=True)) and (then := peaks.tflop_s.get(half)):
            ratios = Range(*[min(now / then, 1)] * 3)
        pairs = zip(ratios, _STAYS[precision], strict=True)
        left[name] = Range(*(ratio + (1 - ratio) * stays for ratio, stays in pairs))
        if precision == "fp32" and family in may_use_tf32:
            left[name] = Range(1, max(left[name].likely, 0.55), left[name].high)
    return left


def _left_by_halved_bytes(rest: pd.DataFrame) -> dict[str, Range]:
    # Weights, their gradients and the optimizer's state stay in FP32.
    rest = rest[(rest["phase"] != "optimizer") & ~rest["family"].isin(["optimizer", "embedding"])]
    return {
        name: _LEFT_WITH_CASTS if family in ("layout", "normalisation") else _LEFT_OF_MEMORY_BOUND
        for name, family in rest[["name", "family"]].dropna().to_numpy()
    }
