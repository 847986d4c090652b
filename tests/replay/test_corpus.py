"""Real GPU jobs from other people's machines."""

import gzip
import json
from bisect import bisect_right

import pytest

import rankscope
from rankscope._app.report import publish
from tests.replay.jobs import model
from tests.traces import table, values


def with_stalls(trace, stall_us):
    """Hold up the program in its DataLoader at the start of every step."""
    events = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    steps = [e for e in events if e["cat"] == "user_annotation" and "ProfilerStep#" in e["name"]]
    starts = sorted(step["ts"] for step in steps)
    launches = {e["args"]["correlation"]: e["ts"] for e in events if e["cat"] == "cuda_runtime"}
    for event in events:
        issued = launches.get(event.get("args", {}).get("correlation"), event["ts"])
        event["ts"] += stall_us * bisect_right(starts, issued)
    for step in steps:
        step["ts"], step["dur"] = step["ts"] - stall_us, step["dur"] + stall_us
        name = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
        events.append(step | {"name": name, "dur": stall_us})
    return trace | {"traceEvents": events}


def test_replay_predicts_the_real_step_from_a_trace_with_a_planted_stall(corpus, tmp_path):
    source = corpus / "torch" / "resnet_ddp_rccl_4_ranks"
    for path in source.iterdir():
        stalled = with_stalls(json.loads(gzip.decompress(path.read_bytes())), 30_000)
        (tmp_path / path.stem).write_text(json.dumps(stalled))
    real_us = table("steps", source)["step_us"].mean()
    changes = table("what_if", tmp_path).set_index("change")["step_us"]
    assert changes["none"] > real_us + 25_000
    assert changes["input_hidden"] == pytest.approx(real_us, rel=0.03)


def test_the_resnet_job_is_host_bound_with_rank_3_slightly_behind(corpus, tmp_path):
    publish([corpus / "torch" / "resnet_ddp_rccl_4_ranks"], tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert any(text.startswith("The job is host-bound") for text in report["summary"])
    (late,) = (text for text in report["summary"] if "rank 3, which is slightly behind" in text)
    assert "on the host" in late
    assert [(row["rank"], row["cause"]) for row in report["tables"]["stragglers"]] == [(3, "host")]
    for row in report["tables"]["what_if"]:
        if row["change"] in ("input_hidden", "kernels_faster"):
            assert row["saving_share"] < 0.01


def test_every_other_trace_replays_or_says_why_not_and_blames_nobody(corpus):
    profile = rankscope.open(corpus / "torch")
    changes = profile.table("what_if")
    unchanged = changes[changes["change"] == "none"].set_index("run")
    assert unchanged["error_share"].abs().max() < 0.03
    assert values(unchanged[unchanged["step_us"].isna()], "note") == [
        "No replay: its steps hold neither operators nor device work.",
        "No replay: the job uses a GPU, but the trace has none of its work.",
    ]
    assert changes["speedup"].min() > 0.999
    assert values(profile.table("stragglers"), "run") == ["torch/resnet_ddp_rccl_4_ranks"]
    shares = profile.table("critical_path").groupby("run")["share"].sum()
    assert shares.tolist() == pytest.approx([1] * (len(unchanged) - 2))


@pytest.mark.parametrize(
    "source", ["torch/mi210_device_only", "nsys/pipit__perlmutter-cloverleaf-cuda.sqlite"]
)
def test_a_gpu_that_is_nearly_always_busy_is_most_of_the_critical_path(corpus, source):
    path = table("critical_path", corpus / source)
    assert path["share"][path["part"] == "compute"].sum() > 0.5


def test_waiting_in_the_resnet_job_is_not_replayed_as_work(corpus):
    # In the trace, step 10 of rank 0 takes 44.8 ms, of which `item()` blocks for 10.7.
    own = model(corpus / "torch" / "resnet_ddp_rccl_4_ranks").own_us().set_index(["rank", "step"])
    assert own.loc[(0, 10), "host_us"] == pytest.approx(44_800 - 10_700, abs=300)
