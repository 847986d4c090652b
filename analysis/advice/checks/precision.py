"""Arithmetic in a wider type than the hardware is built for."""

import re

from rankscope._analysis.advice.case import USE_SHAPES, USE_TORCH, Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.kernel_time import computing, faster, less_compute, too_little_work
from rankscope._analysis.kernels.hardware.families import MATRIX_FAMILIES
from rankscope._analysis.kernels.hardware.peaks import Peaks
from rankscope._analysis.tables.roofline import roofline
from rankscope._base.wording import percent, rounded, shortened

CAUSES = ("precision",)

# Products with a vector and depthwise convolutions have no use for Tensor Cores in any type.
_SINGLE = re.compile(
    r"_ffma|simt_s|(?<![a-z])g?sgemm|scudnn|winograd_nonfused|grad\w*_engine<float"
    r"|implicit_convolve_sgemm|Sp3AsmConv\w*fp32",
    re.IGNORECASE,
)
_TF32 = re.compile(r"tf32|tensorop_s1688gemm_\d|_s1688(fprop|dgrad|wgrad)_optimized_\d")


def check(case: Case) -> Answers:
    if obstacle := too_little_work(case):
        yield Unchecked(CAUSES, obstacle, USE_TORCH)
        return
    modelled, kernels = roofline(case.run), computing(case)
    if not kernels["total_us"].sum():
        yield Unchecked(CAUSES, "The trace only communicates or copies.")
        return
    double = modelled["total_us"][modelled["precision"] == "fp64"].sum() / kernels["total_us"].sum()
    if double:
        # Half the bytes, and twice as many numbers in a vector register.
        saving = less_compute(case, min(double, 1) / 2).as_bound()
        evidence = f"Operators on float64 take {percent(double)} of the compute time."
        yield Symptom("double_precision", saving, evidence)
    if case.on_gpu and case.peaks:
        yield from _on_gpu(case, case.peaks)
    elif not len(modelled):
        yield Unchecked(CAUSES, "The types of tensors were not recorded.", USE_SHAPES)


def _on_gpu(case: Case, peaks: Peaks) -> Answers:
    kernels = computing(case)
    matrix = kernels[kernels["family"].isin(MATRIX_FAMILIES)]
    half = "bf16" if "bf16" in peaks.tflop_s else "fp16"
    symptoms = []
    for rule, precision, pattern in (
        ("no_tensor_cores", "fp32", _SINGLE),
        ("no_mixed_precision", "tf32", _TF32),
    ):
        slow = matrix[[bool(pattern.search(name)) for name in matrix["name"]]]
        if not len(slow):
            continue
        now, then = peaks.tflop_s.get(precision), peaks.tflop_s.get(half)
        if not now or not then:
            reason = f"Kernels in {precision} were seen, but the GPU's peaks are not known."
            yield Unchecked(CAUSES, reason, "Give `peaks` in the site file.")
            continue
        saving = faster(case, dict.fromkeys(slow["name"], min(now / then, 1))).as_bound()
        evidence = (
            f"Kernels in {precision.upper()} take {percent(slow['share'].sum())} of the compute "
            f"time, such as {shortened(slow['name'].iloc[0], 60)}. The GPU's peak is "
            f"{rounded(now)} TFLOP/s for them, and {rounded(then)} in {half.upper()}."
        )
        facts = {"half": "bfloat16" if half == "bf16" else "float16"}
        symptoms.append((saving.share, Symptom(rule, saving, evidence, facts)))
    if symptoms:
        yield max(symptoms, key=lambda pair: pair[0])[1]
