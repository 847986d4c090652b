import json
from pathlib import Path

import pytest

from rankscope._app.report import publish
from tests.traces import Trace, table, values, write_campaign

WORKFLOWS = Path(__file__).parents[2] / "workflows"


def sweep(folder, steps_ms, limit_ms=None, source="module", models=("a",), context=None):
    """`steps_ms` maps each batch size to its step times. The second model is twice as slow."""
    runs = {
        f"{model}{batch}": {
            "config": f"model={model},size={batch}",
            "parameters": {"model": model, "size": str(batch)},
            "steps_ms": [[ms * factor for ms in times]],
            "samples": batch,
            "latency_limit_ms": limit_ms,
        }
        for factor, model in enumerate(models, start=1)
        for batch, times in steps_ms.items()
    }
    for path in write_campaign(folder, runs).glob("runs/*/ranks/*.record.json"):
        more = {"step_source": source, "context": context or {}}
        path.write_text(json.dumps(json.loads(path.read_text()) | more))
    return folder


@pytest.mark.parametrize(
    ("count", "expected_ms"),
    [(100, (50, 90, 95, 99)), (20, (10, 18, 19, None)), (9, (5, None, None, None))],
)
def test_only_percentiles_that_the_steps_support_are_given(tmp_path, count, expected_ms):
    rows = table("inference", sweep(tmp_path, {4: range(count, 0, -1)}))
    expected = tuple(ms and ms * 1000 for ms in expected_ms)
    assert values(rows, "p50_us", "p90_us", "p95_us", "p99_us") == [expected]


def test_the_best_batch_is_the_fastest_whose_tail_meets_the_limit(tmp_path):
    times = {1: [2] * 20, 8: [4] * 20, 16: [9] * 20, 32: [8] * 18 + [18] * 2}
    rows = table("inference", sweep(tmp_path, times, limit_ms=10))
    assert values(rows, "batch", "judged_by", "within_limit", "best") == [
        (1, "p95", True, False),
        (8, "p95", True, True),
        (16, "p95", True, False),
        (32, "p95", False, False),
    ]
    assert values(rows, "samples_per_s") == pytest.approx([500, 2000, 16 / 0.009, 32 / 0.009])


def test_each_model_has_its_own_best_batch(tmp_path):
    rows = table("inference", sweep(tmp_path, {1: [2] * 9, 8: [6] * 9}, 10, models="ab"))
    assert values(rows[rows["best"]], "sweep", "batch") == [("model=a", 8), ("model=b", 1)]


def test_the_report_says_when_no_batch_meets_the_limit(tmp_path):
    publish([sweep(tmp_path / "in", {1: [2] * 9, 8: [6] * 9}, limit_ms=1)], tmp_path)
    assert "No batch meets the latency limit of 1 ms" in (tmp_path / "index.html").read_text()


@pytest.mark.parametrize(
    "how", [{"source": "optimizer"}, {"source": "whole"}, {"context": {"backward_passes": 9}}]
)
def test_training_is_not_inference(tmp_path, how):
    assert table("inference", sweep(tmp_path, {1: [2] * 9}, limit_ms=10, **how)).empty


def test_a_marked_loop_without_a_model_is_not_inference(tmp_path):
    assert table("inference", sweep(tmp_path, {1: [2] * 9}, source="marker")).empty


def with_trace(folder, trace):
    ranks = folder / "runs" / "a4" / "ranks"
    trace.write(ranks, "rank0.trace.json")
    record = json.loads((ranks / "rank0.record.json").read_text())
    record["trace"] = "rank0.trace.json"
    for step in record["steps"][1:3]:
        step["phase"] = "profiled"
    (ranks / "rank0.record.json").write_text(json.dumps(record))
    return folder


def test_a_backward_pass_in_the_trace_shows_training_without_an_optimizer(tmp_path):
    trace = Trace().step(1, 0, 100).operator("autograd::engine::evaluate_function: Mm", 5, 9)
    assert table("inference", with_trace(sweep(tmp_path, {4: [2] * 9}), trace)).empty


def test_an_operators_latency_on_a_gpu_is_that_of_its_kernels(tmp_path):
    trace = Trace().step(1, 0, 100).step(2, 100, 200)
    for start, length in ((0, 20), (100, 40)):
        trace.operator("aten::linear", start + 1, start + 9).operator(
            "aten::mm", start + 2, start + 8
        )
        trace.kernel("gemm", start + 30, start + 30 + length, launch=start + 3)
        trace.kernel("reduce", start + 80, start + 82, launch=start + 5)
    rows = table("operator_latency", with_trace(sweep(tmp_path, {4: [2] * 9}), trace))
    columns = ("op", "calls_per_step", "step_us", "max_step_us", "sample_us", "share")
    assert values(rows, *columns) == [("aten::linear", 1, 32, 42, 8, 1)]


@pytest.mark.slow
def test_the_shipped_campaign_runs(cli, tmp_path):
    pytest.importorskip("torch")
    text = (WORKFLOWS / "inference.yaml").read_text().replace("[1, 4, 16, 64]", "[1, 3]")
    text = text.replace("timed: 200", "timed: 20").replace("limit_ms: 20", "limit_ms: 60000")
    (tmp_path / "sweep.yaml").write_text(f"{text}workdir: {json.dumps(str(WORKFLOWS))}\n")
    done = cli("run", tmp_path / "sweep.yaml", "--site", "local", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    rows = table("inference", tmp_path / "out")
    assert values(rows, "batch", "steps", "within_limit") == [(1, 20, True), (3, 20, True)]
    assert rows["best"].sum() == 1
    operators = table("operator_latency", tmp_path / "out")
    # The stem, and four blocks of three convolutions and a shortcut.
    assert values(operators[operators["op"] == "aten::conv2d"], "calls_per_step") == [17, 17]
