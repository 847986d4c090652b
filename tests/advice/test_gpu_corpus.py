"""The findings on every public trace from a GPU, each checked against its timeline."""

import json
import re

import pandas as pd
import pytest

from rankscope._analysis.advice.findings import SCHEMA
from rankscope._analysis.core.frames import frame

pytestmark = pytest.mark.slow

UNET, VIT = "gpu_tuning/unet3d_a100", "gpu_tuning/vit_a100"
COMPUTE, HOST = ["compute_us"], ["host_us", "copy_us"]
PARTS = {
    **dict.fromkeys(("precision", "fusion", "kernel_shape"), COMPUTE),
    **dict.fromkeys(("host_overhead", "host_sync"), HOST),
    "input_pipeline": ["input_us", *HOST],
    "memory_copy": COMPUTE + HOST,
    "communication": ["transfer_us", "wait_us", *HOST],
}
CAMPAIGN_WORDS = re.compile(r"window: |--profiler|max_traced_ranks|probe: |link_gb_s")

# Each rule in order, with a piece of its change. An empty change is none.
EXPECTED = {
    f"{UNET}/baseline.qdrep": {"slow_feed": "num_workers=4 *", "no_mixed_precision": "autocast"},
    f"{UNET}/dali.qdrep": {"no_mixed_precision": "autocast", "layout_conversions": "last_3d"},
    f"{UNET}/dali_amp.qdrep": {"slow_feed": "num_threads=2 *"},
    f"{UNET}/4gpu_baseline.qdrep": {"no_mixed_precision": "autocast", "layout_conversions": "_3d"},
    f"{VIT}/dali.nsys-rep": {"no_tensor_cores": "bfloat16"},
    f"{VIT}/dali_amp_bf16.nsys-rep": {"unfused_chains": "torch.compile"},
    "misleading/half_idle.json": {"launch_bound": "reduce-overhead"},
    "misleading/impossible_duration.json": {"launch_bound": "reduce-overhead"},
    "misleading/device_clock_behind.json": {"launch_bound": "reduce-overhead"},
    "misleading/no_step_marks.json": {"slow_input": "num_workers=4"},
    "misleading/fp32_attention.json": {"no_tensor_cores": "bfloat16"},
    "torch/a100_nccl_sizes": {"launch_bound": "compile", "buffer_broadcast": "buffers=False"},
    "torch/a100_rank_3_of_8": {"host_sync": ".cpu()", "misaligned_gemm": "64"},
    "torch/b200_inference": {"launch_bound": "enforce_eager=False"},
    "torch/diffusion_mi300_large": {"launch_bound": "compiled already"},
    "torch/dlrm_v100_8_ranks": {"launch_bound": "compile", "slow_input": "num_workers=4"},
    "torch/mi210_device_only": {"layout_conversions": "last)", "unfused_chains": "compile"},
    "torch/qwen_h100_shapes": {"unfused_chains": "torch.compile"},
    "torch/resnet50_v100_2021_format": {
        "no_tensor_cores": "torch.float16",
        "unfused_chains": "torch.compile",
        "pageable_copies": "pin_memory=True",
    },
    "torch/resnet_ddp_rccl_4_ranks": {"launch_bound": "reduce-overhead"},
    "torch/resnet_mi300_shapes": {"time_in_collectives": "rankscope record"},
    "torch/v100_large": {"launch_bound": "compiled already"},
    "torch/vllm_graph_replay": {},
    "nsys/nsys-ai__h100_2gpu_1s.sqlite": {"exposed_copies": "stream(side)"},
    "nsys/nsys-ai__mfu_2gpu_before.sqlite": {"pageable_copies": "before the loop"},
    "nsys/pipit__perlmutter-cloverleaf-cuda.sqlite": {"pageable_copies": ""},
}
# Samples a second before and after, as the recordings' authors measured them without a profiler.
MEASURED = {
    f"{UNET}/baseline.qdrep": (86, 274, 395),
    f"{UNET}/dali.qdrep": (395, 513),
    f"{VIT}/dali.nsys-rep": (13.3, 42.6),
}


@pytest.mark.parametrize("source", EXPECTED)
def test_a_gpu_job_gets_the_changes_that_its_timeline_calls_for(corpus_report, source):
    tables = json.loads((corpus_report(source) / "report.json").read_text())["tables"]
    findings = frame(SCHEMA, tables["findings"]).fillna({"change": ""})
    steps = pd.DataFrame(tables["steps"])
    assert list(findings["rule"]) == list(EXPECTED[source])
    for row, piece in zip(findings.itertuples(), EXPECTED[source].values(), strict=True):
        assert piece in row.change if piece else not row.change
        assert row.where
        assert ("GradScaler" in row.change) == (piece == "torch.float16")
        if len(steps) and row.basis:
            most = steps[PARTS[row.cause]].sum().sum() / steps["step_us"].sum()
            assert 0 <= row.saving_low <= row.saving_share <= row.saving_high <= most + 1e-9

    before, *afterwards = MEASURED.get(source, [None])
    for saved in (1 - before / after for after in afterwards):
        first = findings.iloc[0]
        assert first["saving_share"] == pytest.approx(saved, abs=0.15)
        assert first["saving_low"] <= saved <= first["saving_high"]

    said = [
        *findings["evidence"],
        *findings["advice"],
        *(row["remedy"] or "" for row in tables["checks"]),
    ]
    assert not [text for text in said if CAMPAIGN_WORDS.search(text)]


@pytest.mark.parametrize(
    "source",
    [
        *(f"torch/{job}" for job in ("2_ranks_of_128", "alexnet_no_steps", "triton", "no_rank")),
        *("torch/mi250_tiny", "torch/stream_sync"),
        "nsys/pipit__saxpy-mpi-cuda_nsys_perlmutter0.sqlite",
    ],
)
def test_thinned_traces_and_start_up_get_no_finding_and_no_clean_bill(corpus_report, source):
    answers = json.loads((corpus_report(source) / "report.json").read_text())["answers"]
    assert "too little could be checked" in " ".join(answers["What should I change?"])
