"""Bounds, utilisation and launch shapes on small traces, worked out by hand."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope._analysis.kernels.hardware import costs
from rankscope._analysis.kernels.hardware.families import (
    kernel_family,
    operator_family,
    uses_tensor_cores,
)
from rankscope._analysis.kernels.hardware.launch_advice import crowded
from rankscope._analysis.kernels.hardware.occupancy import Launch, multiprocessors, occupancy
from rankscope._analysis.kernels.hardware.peaks import listed
from rankscope._app.report import publish
from rankscope._base.aten.arguments import arguments
from tests.traces import Trace, table, values, write_campaign

A100 = {
    **{"id": 0, "name": "NVIDIA A100-SXM4-40GB", "computeMajor": 8, "computeMinor": 0},
    **{"numSms": 108, "warpSize": 32, "maxThreadsPerMultiprocessor": 2048},
    **{"regsPerMultiprocessor": 65536, "sharedMemPerMultiprocessor": 167936},
}
HALF = "ampere_fp16_s16816gemm_fp16_256x128_ldg8_f2f_stages_64x3_tn"
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)"


def on(*gpus):
    trace = Trace()
    trace.header["deviceProperties"] = list(gpus)
    return trace


def call(trace, op, shapes, dtype, kernel, took_us, at=0, strides=None, **launch):
    recorded = {"Input Dims": shapes, "Input type": [dtype] * len(shapes)}
    trace.operator(
        op, at + 1, at + 5, **recorded, **({"Input Strides": strides} if strides else {})
    )
    return trace.kernel(kernel, at + 10, at + 10 + took_us, launch=at + 2, **launch)


def product(trace, m, k, n, took_us, dtype="c10::Half", kernel=HALF, **more):
    return call(trace, "aten::mm", [[m, k], [k, n]], dtype, kernel, took_us, **more)


def shape(blocks, threads, registers, shared=0):
    used = {"registers per thread": registers, "shared memory": shared}
    return {"grid": [blocks, 1, 1], "block": [threads, 1, 1], **used}


def only(name, trace, folder):
    (row,) = table(name, trace.write(folder)).to_dict("records")
    return row


def test_a_product_is_bound_by_arithmetic_and_a_sum_by_memory(tmp_path):
    trace = product(on(A100), 4000, 3900, 2000, 400)
    call(trace, "aten::add", [[1000, 4000], [1000, 4000]], "float", ADD, 40, at=1000)
    rows = table("roofline", trace.write(tmp_path))
    # 62.4 GFLOP at 312 TFLOP/s take 200 us. 48 MB at 1,600 GB/s take 30 us.
    assert values(rows, "op", "flops", "bytes", "bound", "share_of_bound", "headroom_us") == [
        ("aten::mm", 62_400_000_000, 62_800_000, "compute", 0.5, 200),
        ("aten::add", 4_000_000, 48_000_000, "memory", 0.75, 10),
    ]


def test_a_share_above_one_is_kept_and_explained(tmp_path):
    trace = call(on(A100), "aten::add", [[1000, 400], [1000, 400]], "float", ADD, 2)
    row = only("roofline", trace, tmp_path)
    assert (row["share_of_bound"], row["headroom_us"]) == (1.5, 0)
    assert "cache" in row["note"]


@pytest.mark.parametrize(
    ("gpu", "kernel", "precision", "peak"),
    [
        (A100, "ampere_sgemm_128x64_nn", "fp32", 19.5),
        (A100, "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize64x256x8_ffma_aligna4", "fp32", 19.5),
        (A100, "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_nt>(P)", "tf32", 156),
        (A100, "my_kernel", "tf32", 156),
        ({"name": "AMD Instinct MI210"}, "Cijk_Alik_Bljk_SB_MT64x16x32_MI16x16x1", "fp32", 45.3),
        ({"name": "AMD Instinct MI300X"}, "Cijk_Alik_Bljk_S_MX_B_MI16x16x1", "tf32", 653.7),
    ],
)
def test_the_kernel_tells_what_became_of_a_float_product(tmp_path, gpu, kernel, precision, peak):
    row = only("roofline", product(on(gpu), 512, 512, 512, 100, "float", kernel), tmp_path)
    assert (row["precision"], row["peak_tflop_s"]) == (precision, peak)
    assert (row["note"] is not None) == (kernel == "my_kernel")


def test_a_product_whose_kernel_was_lost_has_no_row(tmp_path):
    assert table(
        "roofline", product(on(A100), 4096, 4096, 4096, 3, kernel=ADD).write(tmp_path)
    ).empty


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ({"name": "NVIDIA A100-SXM4-80GB"}, (312, 2039)),
        ({"name": "NVIDIA A100 80GB PCIe"}, (312, 1940)),
        ({"name": "NVIDIA A100-PG509-200", "totalGlobalMem": 42297524224}, (312, 1600)),
        ({"name": "NVIDIA H100 PCIe"}, (756, 2000)),
        ({"name": "NVIDIA H100 80GB HBM3"}, (989.4, 3350)),
        ({"name": "NVIDIA GH200 120GB"}, (989.4, 4000)),
        ({"name": "AMD Instinct MI250X/MI250", "numSms": 110}, (191.5, 1600)),
        ({"name": "AMD Instinct MI250X/MI250", "numSms": 104}, (181, 1600)),
        ({"name": "Tesla T4", "numSms": 40}, (65, 320)),
        ({"name": "NVIDIA A40", "numSms": 84}, (149.7, 696)),
        ({"name": "NVIDIA A30"}, (165, 933)),
        ({"name": "NVIDIA L4"}, (121, 300)),
        ({"name": "NVIDIA H200 NVL", "numSms": 132}, (835, 4800)),
        ({"name": "NVIDIA B300 SXM6 AC", "numSms": 148}, (2250, 8000)),
        ({"name": "NVIDIA GB300"}, (2500, 8000)),
        ({"name": "AMD Instinct MI300A", "numSms": 228}, (980.6, 5300)),
        ({"name": "AMD Instinct MI325X", "numSms": 304}, (1307.4, 6000)),
        ({"name": "AMD Instinct MI355X", "numSms": 256}, (2500, 8000)),
        *[
            (gpu, (None, None))
            for gpu in (
                {"name": "NVIDIA A100-SXM4-40GB MIG 1g.5gb"},
                {"name": "NVIDIA A100-SXM-64GB", "numSms": 124},
                *({"name": f"NVIDIA {name}"} for name in ("RTX A1000", "A10", "L40", "L40S-12Q")),
                {"name": "GRID A100-40C", "numSms": 108, "totalGlobalMem": 40 << 30},
                *({"name": f"NVIDIA {name}"} for name in ("RTX A4000", "A40-24Q", "T400 4GB")),
                {"name": "AMD Instinct MI300A", "numSms": 38},
                {"name": "AMD Instinct MI300X", "numSms": 38},
                {"name": "", "numSms": 304},
            )
        ],
    ],
)
def test_variants_of_a_gpu_get_their_own_peaks_or_none(gpu, expected):
    peaks = listed(gpu)
    assert (peaks.rate("fp16", True), peaks.memory_gb_s) == expected
    assert (peaks.source is None) == (peaks.reason is not None) == (expected[0] is None)


def test_the_gpu_that_ran_the_kernels_counts_and_not_the_screens(tmp_path):
    trace = product(on({"id": 0, "name": "Quadro"}, A100 | {"id": 1}), 8, 8, 8, 9, device=1)
    assert only("utilisation", trace, tmp_path)["device"] == A100["name"]


def campaign(folder, trace, context=None, **run):
    steps = {"steps_ms": [[2, 2, 0.8, 0.8]], "phases": ["profiled"] * 2 + ["timed"] * 2}
    write_campaign(folder, {"one": {**steps, "samples": 16, **run}})
    ranks = folder / "runs" / "one" / "ranks"
    record = json.loads((ranks / "rank0.record.json").read_text())
    (ranks / "rank0.record.json").write_text(json.dumps(record | {"context": context or {}}))
    trace.write(ranks)
    return folder


def two_steps(gpu):
    trace = on(gpu)
    for number, at in enumerate((0, 2000)):
        product(trace.step(number, at, at + 2000), 4000, 3900, 2000, 400, at=at)
    return trace


def test_utilisation_is_against_the_unprofiled_step_where_there_is_one(tmp_path):
    columns = ("mfu", "flops_per_step", "step_us", "step_basis")
    alone = table("utilisation", two_steps(A100).write(tmp_path / "alone"))
    assert values(alone, *columns) == [(0.1, 62.4e9, 2000, "profiled")]
    timed = table("utilisation", campaign(tmp_path / "timed", two_steps(A100)))
    assert values(timed, *columns) == [(0.25, 62.4e9, 800, "unprofiled")]


def test_a_site_gives_peaks_to_an_unknown_gpu(tmp_path):
    trace, peaks = two_steps({"name": "Novel"}), {"fp16_tflop_s": 624, "memory_gb_s": 1000}
    without = table("utilisation", campaign(tmp_path / "without", trace))
    assert values(without, "mfu", "tflop_s", "peak_source") == [(None, 78, None)]
    given = campaign(tmp_path / "given", trace, peaks=peaks)
    assert values(table("utilisation", given), "mfu", "peak_source") == [(0.125, "the site file")]
    assert values(table("roofline", given), "share_of_bound") == [0.25]


def test_a_cpu_is_held_to_what_was_measured_on_it(tmp_path):
    recorded = {"Input Dims": [[100, 100]] * 2, "Input type": ["float"] * 2}
    trace = Trace().step(0, 0, 500).operator("aten::matmul", 9, 120, **recorded)
    trace.operator("aten::mm", 10, 110, **recorded).operator("aten::resolve_conj", 20, 30)
    trace.loading(200, 300).operator("aten::mm", 210, 220, **recorded)
    context = {"cpu_peaks": {"fp32_tflop_s": 0.04, "memory_gb_s": 10, "threads": 1}}
    rows = table("roofline", campaign(tmp_path, trace, context))
    assert values(rows, "op", "calls", "total_us", "share_of_bound") == [("aten::mm", 1, 100, 0.5)]


def test_no_utilisation_where_much_matrix_work_is_not_counted(tmp_path):
    trace = two_steps(A100).operator("custom::experts", 1000, 1010)
    row = only("utilisation", trace.kernel(HALF, 1020, 1220, launch=1002), tmp_path)
    assert row["modelled_share"] == 0.8
    assert "20% of the time in matrix work" in row["reason"]
    assert row["mfu"] != row["mfu"]


@pytest.mark.parametrize(("took_us", "mfu"), [(3, 62.4e9 / 2250e6 / 2000), (30, None)])
def test_only_a_sliver_of_work_may_lack_a_peak(tmp_path, took_us, mfu):
    trace = two_steps({"name": "NVIDIA B200"})
    product(trace, 64, 1, 512, took_us, "float", "cutlass_80_simt_sgemm_64x64_8x5_nn", at=1000)
    (row,) = values(table("utilisation", trace.write(tmp_path)), "mfu", "reason")
    assert row == ((pytest.approx(mfu), None) if mfu else (None, "no peak is known for fp32"))


@pytest.mark.parametrize(("launched", "products"), [(False, 1), (True, 2)])
def test_a_product_on_the_host_is_not_the_gpus_work(tmp_path, launched, products):
    recorded = {"Input Dims": [[4000, 3900], [3900, 2000]], "Input type": ["c10::Half"] * 2}
    trace = product(on(A100), 4000, 3900, 2000, 400, at=1590)
    trace.operator("aten::mm", 1000, 1400, **recorded)
    if launched:  # The record of its kernel was lost.
        trace.add("cuda_runtime", "cudaLaunchKernel", 1001, 1002, correlation=99)
    assert only("utilisation", trace, tmp_path)["tflop_s"] == products * 62.4  # In 1 ms.


def test_an_impossible_utilisation_is_not_reported(tmp_path):
    rows = table("utilisation", product(on(A100), 4000, 3900, 2000, 100).write(tmp_path))
    assert values(rows, "mfu") == [None]
    assert "more than the peaks allow" in rows["reason"][0]


def test_a_narrow_window_does_not_count_as_full_attention(tmp_path):
    recorded = {
        "Input Dims": [[1, 1000, 1, 64]] * 3 + [[]] * 5,
        "Input type": ["c10::Half"] * 3 + ["Scalar"] * 5,
        "Concrete Inputs": ["", "", "", "0.", "0.125", "True", "9", "0"],
    }
    trace = on(A100).step(0, 0, 99).operator("flash_attn::_flash_attn_forward", 1, 5, **recorded)
    row = only("utilisation", trace.kernel("flash_fwd_kernel", 10, 50, launch=2), tmp_path)
    # Each query sees 10 keys, but for the first nine.
    assert row["flops_per_step"] == 2 * (10 * 1000 - 45) * 4 * 64


def test_fp8_products_have_their_own_peak(tmp_path):
    trace, shapes = on({"name": "NVIDIA H100 80GB HBM3"}), [[8192, 8192]] * 2
    call(trace, "aten::_scaled_mm", shapes, "c10::Float8_e4m3fn", "nvjet_qqtst_128x128", 1000)
    row = only("roofline", trace, tmp_path)
    assert (row["bytes"], row["peak_tflop_s"]) == (4 * 8192**2, 1979)


def test_cudnns_recurrent_layers_are_counted_from_their_weights(tmp_path):
    shapes = [[50, 8, 16], [[128, 16], [128, 32], [128], [128]]]
    trace = on(A100).kernel("ampere_sgemm_128x64_nn", 10, 90, launch=2)
    trace.operator(
        "aten::_cudnn_rnn", 1, 5, **{"Input Dims": shapes, "Input type": ["float", "TensorList"]}
    )
    assert only("roofline", trace, tmp_path)["flops"] == 2 * 50 * 8 * 128 * (16 + 32)


def test_kernels_are_tied_to_their_operator_and_phase(tmp_path):
    trace = product(on(A100), 8, 8, 8, 10)
    product(
        trace.operator("autograd::engine::evaluate_function: MmBackward0", 100, 110),
        8,
        8,
        8,
        30,
        at=100,
    )
    trace.add("user_annotation", "Optimizer.step#SGD.step", 200, 210)
    call(trace, "aten::add_", [[8], [8]], "float", ADD, 5, at=200).kernel("mine", 300, 301)
    assert values(
        table("families", trace.write(tmp_path)), "family", "op", "phase", "tensor_cores"
    ) == [
        ("gemm", "aten::mm", "backward", True),
        ("gemm", "aten::mm", "forward", True),
        ("elementwise", "aten::add_", "optimizer", False),
        (None, None, "other", None),
    ]


@pytest.mark.parametrize(
    ("name", "family", "tensor_cores"),
    [
        ("nvjet_tst_192x192_64x4_2x1_v_bz_coopB_bias_TNN", "gemm", True),
        ("void cutlass::Kernel<cutlass_80_simt_sgemm_128x128_8x4_nn_align1>(P)", "gemm", False),
        (
            "volta_fp16_s884cudnn_fp16_256x128_ldg8_relu_f2f_exp_small_nhwc_tn_v1",
            "convolution",
            True,
        ),
        ("volta_scudnn_128x64_relu_interior_nn_v1", "convolution", False),
        ("triton_poi_fused_addmm_gelu_view_15", "elementwise", False),
        ("triton_tem_fused_mm_0", "gemm", None),
        ("attn_fwd", "attention", None),
        ("void fbgemm_gpu::_compute_FP8_quantize_cuda_kernel<float>(float)", "elementwise", False),
        ("void cudnn::ops::nchwToNhwcKernel<float, float>(int)", "layout", False),
        ("MIOpenBatchNormBwdSpatial", "normalisation", False),
        ("convection_kernel(double*)", None, None),
        ("BiasAddGrad", None, None),
    ],
)
def test_what_a_kernels_name_tells(name, family, tensor_cores):
    assert (kernel_family(name), uses_tensor_cores(name)) == (family, tensor_cores)


def test_annotations_stand_in_where_a_program_has_no_operators(tmp_path):
    trace = Trace().add("user_annotation", "solve", 0, 50)
    trace.operator("record_param_comms", 10, 30)
    assert values(table("kernels", trace.write(tmp_path)), "name", "kind", "total_us") == [
        ("solve", "other", 30),
        ("record_param_comms", "communication", 20),
    ]


def test_what_an_operators_name_tells():
    expected = {
        "aten::mkldnn_convolution": "convolution",
        "aten::baddbmm_": "gemm",
        "aten::upsample_bilinear2d": "pooling",
        "aten::_foreach_add_": "optimizer",
        "aten::gelu_backward": "elementwise",
        "aten::_prelu_kernel": "elementwise",
        "aten::_to_copy": "layout",
        "c10d::allreduce_": "communication",
        "ConvolutionBackward0": None,
    }
    assert {name: operator_family(name) for name in expected} == expected


def test_one_tile_too_many_costs_a_wave(tmp_path):
    # 13 by 9 tiles of 128 rows and 256 columns are 117 blocks, for 108 SMs that hold one each.
    trace = product(on(A100), 1664, 4096, 2304, 1000, **shape(117, 256, 220, 147456))
    (row,) = table("launches", campaign(tmp_path, trace)).to_dict("records")
    assert (row["resident_blocks"], row["occupancy"], row["waves"]) == (1, 0.125, 2)
    assert row["last_wave_share"] == pytest.approx(9 / 108)
    assert (row["problem"], row["at_stake_us"]) == ("waves", pytest.approx(1000 * 99 / 216))
    assert "1,536 or 3,072, not 1,664" in row["suggestion"]
    # A sample has 104 rows.
    assert (row["batch"], row["smaller_batch"], row["larger_batch"]) == (16, 14, 29)


@pytest.mark.parametrize(("kernel", "batches"), [("dgrad", (27, 54)), ("wgrad", (None, None))])
def test_an_inputs_gradient_grows_with_the_batch_and_a_weights_does_not(tmp_path, kernel, batches):
    shapes, launch = [[32, 64, 56, 56]] * 2 + [[64, 64, 3, 3]], shape(128, 256, 220, 147456)
    trace = on(A100).operator("autograd::engine::evaluate_function: ConvolutionBackward0", 0, 9)
    call(trace, "aten::convolution_backward", shapes, "c10::Half", kernel, 900, **launch)
    rows = table("launches", trace.write(tmp_path))
    assert values(rows, "smaller_batch", "larger_batch") == [batches]
    assert ("a batch of about 27 or 54, not 32" in rows["suggestion"][0]) == (kernel == "dgrad")


def test_nothing_is_at_stake_below_the_roofline_or_in_a_tiny_kernel(tmp_path):
    trace = product(on(A100), 4000, 3904, 2000, 210, **shape(117, 256, 220, 147456))
    call(trace, "aten::add", [[8], [8]], "float", ADD, 2, at=1000, **shape(1, 128, 16))
    rows = table("launches", trace.write(tmp_path))
    assert rows["at_stake_us"].tolist() == pytest.approx([210 - 200 * 3904 / 3900, 0])
    assert values(rows, "problem", "limiter") == [("waves", "registers"), (None, "grid")]


def test_an_odd_vocabulary_is_padded_and_an_odd_count_of_rows_costs_little(tmp_path):
    trace = product(on(A100), 4096, 1024, 50257, 5000, strides=[[1024, 1], [1, 1024]])
    product(trace, 999, 1024, 1024, 100, at=6000)
    product(trace, 999, 1023, 1023, 100, "float", "ampere_sgemm_128x64_nn", at=7000)
    rows = table("launches", trace.write(tmp_path))
    assert values(rows, "misaligned", "suggestion") == [
        ("N=50257", "Pad N from 50257 to 50264."),
        ("M=999", "Pad M from 999 to 1000."),
    ]
    assert rows["at_stake_us"].tolist() == pytest.approx(
        [5000 - 2 * 4096 * 1024 * 50257 / 312e6, 0.1]
    )


@pytest.mark.parametrize(
    ("launch", "occupied", "limiter", "advice"),
    [
        (shape(108 * 64, 256, 128), 0.25, "registers", "80 registers"),
        (shape(108 * 64, 128, 32, 40_000), 0.25, "shared_memory", "32,512 bytes"),
        (shape(108 * 64, 16, 16), 0.25, "blocks", "64 threads"),
    ],
)
def test_what_limits_occupancy_and_what_would_lift_it(tmp_path, launch, occupied, limiter, advice):
    row = only("launches", on(A100).kernel("mine", 0, 100, **launch), tmp_path)
    assert (row["occupancy"], row["limiter"], row["occupancy_us"]) == (occupied, limiter, 75)
    assert advice in row["suggestion"]


def test_amd_gpus_get_no_occupancy(tmp_path):
    amd = A100 | {"name": "AMD Instinct MI210", "warpSize": 64}
    assert table("launches", on(amd).kernel("k", 0, 9, **shape(9, 64, 9)).write(tmp_path)).empty


@given(st.integers(1, 10**6), st.integers(1, 1024), st.integers(0, 255), st.integers(0, 166_912))
def test_resident_blocks_fit_their_sm(blocks, threads, registers, shared):
    sm, launch = multiprocessors(A100), Launch((blocks,), (threads,), registers, shared)
    if (filled := occupancy(sm, launch)) is None:
        assert (threads + 127) * (registers + 7) > 65536
        return
    held = filled.resident_blocks
    assert held * threads <= 2048
    assert held * threads * registers <= 65536
    assert held * shared <= 167936
    assert (filled.waves - 1 + filled.last_wave_share) * 108 * held == pytest.approx(blocks)
    assert (loss := crowded(sm, launch, filled)) is None or "-" not in loss.suggestion


_SIZES = st.lists(st.sampled_from([0, 1, 2, 3, 2**40]), max_size=5)
_INPUT = st.tuples(
    _SIZES | st.lists(_SIZES, max_size=2),
    st.sampled_from(["float", "c10::Half", "odd", "Scalar", "ScalarList", "TensorList", ""]),
    st.sampled_from(["", "0", "-1", "1.5", "True", "[1, 1]", "[0]", "[a]", "[2.5, -3]", "x"]),
)


@given(st.lists(_INPUT, min_size=1, max_size=12))
def test_any_record_gives_a_sound_cost_or_none(inputs):
    detail = dict(zip(("shapes", "dtypes", "values"), zip(*inputs, strict=True), strict=True))
    for name in costs._FORMULAS:
        if found := costs.cost(f"aten::{name}", arguments(json.dumps(detail)), "float"):
            assert 0 <= found.masked_flops <= found.flops < 2**63
            assert 0 <= found.bytes < 2**63


def test_the_report_has_the_roofline_and_the_better_shape(tmp_path):
    trace = product(on(A100), 1664, 4096, 2304, 1000, **shape(117, 256, 220, 147456))
    publish([trace.write(tmp_path)], tmp_path / "report")
    page = (tmp_path / "report" / "index.html").read_text()
    for words in ("gemm on Tensor Cores", "fp16 peak", "10% of the NVIDIA A100", "1,536 or 3,072"):
        assert words in page
    # 31.4 GFLOP take 101 us at the peak, of 1,000.
    assert "90% of the time is above it" in page
    assert "on each device, over the whole trace" in page
    assert "mm [1664,4096] [4096,2304], forward</td>" in page


def test_the_phases_of_a_row_are_in_the_order_of_training(tmp_path):
    trace = on(A100).loading(0, 50)
    trace.add("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 200, 250)
    trace.add("user_annotation", "Optimizer.step#SGD.step", 300, 350)
    for at in (100, 200, 300, 400):
        product(trace, 64, 64, 64, 5, at=at)
    trace.step(0, 0, 500).write(tmp_path)
    assert values(table("roofline", tmp_path), "phase") == ["forward, backward, optimizer, other"]
