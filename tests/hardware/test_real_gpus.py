"""Other people's GPU traces, against what their profiler recorded and what is known of them."""

import gzip
import json

import pandas as pd
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import rankscope
from rankscope.workflows import resnet
from tests.traces import table


@pytest.fixture(scope="module")
def jobs(corpus):
    profile = rankscope.open(corpus / "torch")
    names = ("kernels", "roofline", "utilisation", "launches")
    tables = {name: profile.table(name) for name in names}
    return lambda name, job="": tables[name][tables[name]["run"].str.contains(job)]


@pytest.mark.parametrize(
    "job", ["resnet50_v100", "resnet_ddp", "resnet_mi300", "qwen", "diffusion"]
)
def test_four_fifths_of_the_compute_time_in_operators_is_modelled(jobs, job):
    use, kernels = jobs("utilisation", job).iloc[0], jobs("kernels", job)
    linked_us = kernels["total_us"][kernels["kind"] == "compute"].sum() * use["linked_share"]
    assert use["modelled_share"] >= 0.8
    assert jobs("roofline", job)["total_us"].sum() == pytest.approx(
        use["modelled_share"] * linked_us
    )


def test_every_job_with_operators_reports_its_share(jobs):
    use = jobs("utilisation")
    assert set(use["run"][use["modelled_share"].isna()]) == {
        "torch/mi210_device_only",  # No operators.
        "torch/no_rank",  # No kernels.
    }
    assert (use["mfu"].notna() != use["reason"].notna()).all()


def test_nine_tenths_of_compute_time_has_a_family(jobs, corpus):
    others = [*corpus.glob("nsys/nsys-ai*"), *corpus.glob("nsys/pipit*"), *corpus.glob("tf_*/*")]
    whole = pd.concat([jobs("kernels"), *(table("kernels", path) for path in others)])
    for kernels in (jobs("kernels"), whole):
        compute = kernels[kernels["kind"] == "compute"]
        known_us = compute["total_us"][compute["family"].notna()].sum()
        assert known_us >= 0.9 * compute["total_us"].sum()


def test_no_matrix_work_exceeds_its_devices_peak(jobs):
    rows = jobs("roofline").query("family in ('gemm', 'convolution', 'attention')")
    rows = rows.dropna(subset="peak_tflop_s")
    assert rows["run"].nunique() >= 7
    assert (rows["tflop_s"] <= rows["peak_tflop_s"]).all()
    products = rows[rows["family"] == "gemm"]
    tflop_s = products["flops"] * products["calls"] / products["total_us"] / 1e6
    assert (tflop_s <= products["peak_tflop_s"]).all()
    # An A100 does 19.5 TFLOP/s in FP32, so these are TF32.
    assert tflop_s[products["run"].str.contains("a100")].max() > 100


def test_resnet_50_is_counted_from_a_trace_without_strides(jobs):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        stem = [resnet.convolution(3, 64, 7, 2), torch.nn.MaxPool2d(3, 2, padding=1)]
        model = resnet.resnet(1000, 64, [3, 4, 6, 3], stem)
        model(torch.ones(32, 3, 224, 224)).sum().backward()
    use = jobs("utilisation", "resnet50_v100").iloc[0]
    assert use["flops_per_step"] == counter.get_total_flops()


def test_unnamed_gpus_get_no_peak(jobs):
    for job in ("2_ranks_of_128", "resnet_ddp", "mi250_tiny", "vllm"):
        assert len(rows := jobs("roofline", job))
        assert rows[["bound", "share_of_bound", "peak_tflop_s"]].isna().all(axis=None)


def test_a_gpu_job_traced_on_the_host_alone_is_not_taken_for_a_fast_cpu(jobs):
    assert jobs("roofline", "no_rank").empty
    assert "no kernel was recorded" in jobs("utilisation", "no_rank")["reason"].iloc[0]


def recorded_launches(folder):
    for path in folder.glob("*.gz"):
        for event in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]:
            args = event.get("args", {})
            if "est. achieved occupancy %" in args and not event["name"].startswith("nccl"):
                shape = (str(args["grid"]), str(args["block"]))
                key = (event["name"], *shape, args["registers per thread"], args["shared memory"])
                yield key, (args["est. achieved occupancy %"], args["blocks per SM"])


@pytest.mark.parametrize(
    "job",
    [
        *("a100_nccl_sizes", "a100_rank_3_of_8", "alexnet_no_steps", "b200_inference", "triton"),
        *("dlrm_v100_8_ranks", "qwen_h100_shapes", "resnet50_v100_2021_format", "stream_sync"),
        "v100_large",
    ],
)
def test_occupancy_agrees_with_kinetos(jobs, corpus, job):
    columns = ["name", "grid", "block", "registers", "shared_bytes", "occupancy", "blocks_per_sm"]
    ours = {tuple(row[:5]): row[5:] for row in jobs("launches", job)[columns].to_numpy()}
    theirs = dict(recorded_launches(corpus / "torch" / job))
    assert theirs
    for key, (percent, blocks_per_sm) in theirs.items():
        if "multimem_all_reduce" in key[0]:
            continue
        assert ours[key][1] == pytest.approx(blocks_per_sm, rel=1e-5, abs=1e-6), key
        if percent:
            assert 100 * ours[key][0] == pytest.approx(percent, abs=0.5001), key
        else:
            assert key[4] > 48 << 10 or ours[key][0] <= 0.005, key
