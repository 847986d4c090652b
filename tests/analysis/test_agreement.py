"""One fact has one answer, whichever command asks and whatever else is open."""

import json

import pandas as pd
import pytest

import rankscope
from rankscope._analysis.replay import sample
from rankscope._app import suggestions
from rankscope._pipeline.campaign.folder import read_runs
from tests.analysis import jobs
from tests.replay.jobs import GEMM, Job, by_change
from tests.traces import Trace, values, write_all

LATE_LOADER = {("input", 1, step): 30_000 for step in range(6, 12)}


def test_a_run_has_the_same_diagnosis_alone_and_among_30_others(tmp_path):
    """With 1,500 events in a step, a budget shared among 31 runs would not hold all steps."""
    Job(steps=12, layers=300, layer_us=200, transfer_us=20, extra=LATE_LOADER).on_gloo(
        tmp_path / "job"
    )
    others = [tmp_path / f"other{number}" for number in range(30)]
    for number, other in enumerate(others):
        Job(ranks=1, steps=2, layers=1, layer_us=1000 + number).on_gloo(other)
    alone = rankscope.open(tmp_path / "job", workers=1)
    together = rankscope.open(tmp_path / "job", *others, workers=1)
    runs = alone.table("runs")["run"]

    assert "input_pipeline" in set(alone.table("findings")["cause"])
    for table in ("findings", "what_if", "stragglers"):
        among = together.table(table).loc[lambda rows: rows["run"].isin(runs)]
        pd.testing.assert_frame_equal(among.reset_index(drop=True), alone.table(table))


def test_a_sample_of_the_steps_sees_a_fault_that_begins_late(tmp_path, monkeypatch):
    """Steps 1 to 11 lose 6 x 30 ms of their time. Three steps can show one or two of those."""
    monkeypatch.setattr(sample, "MOST_STEPS", 3)
    healthy_us = Job(steps=12).on_gloo()
    Job(steps=12, extra=LATE_LOADER).on_gloo(tmp_path)
    replayed = by_change(rankscope.open(tmp_path, workers=1).table("what_if")).loc["none"]
    assert replayed["step_us"] == pytest.approx(healthy_us + 2 / 3 * 30_000, rel=0.01)


def test_a_sample_of_the_steps_counts_the_time_between_them(tmp_path, monkeypatch):
    """Marks last 10 ms, and the last 4 of 8 gaps 30 ms: a step takes 25 ms on average."""
    monkeypatch.setattr(sample, "MOST_STEPS", 4)
    trace, at = Trace(), 0
    for step in range(9):
        at += 30_000 * (step > 4)
        trace.step(step, at, at + 10_000).operator("aten::mm", at, at + 10_000)
        at += 10_000
    replayed = by_change(rankscope.open(trace.write(tmp_path), workers=1).table("what_if"))
    assert replayed["step_us"]["none"] == pytest.approx(25_000)


def test_report_export_share_and_verify_pass_over_a_larger_run_that_failed(tmp_path, cli):
    slow = {"input_ms": [50, 50, 50, 50]}
    runs = jobs.job(1), jobs.job(2, profiler="nsys"), jobs.job(2, **slow)
    folder = jobs.campaign(tmp_path / "c", *runs, jobs.job(4, state="failed", **slow))

    assert set(rankscope.open(folder, workers=1).table("findings")["run"]) == {"r2-2"}
    assert "r2-2: " in cli("export", folder, "--out", tmp_path / "timeline.json").stderr
    cli("report", folder, "--out", tmp_path / "report")
    summary = json.loads((tmp_path / "report" / "report.json").read_text())["summary"]
    assert any("In the run of 2 ranks" in line and "input" in line for line in summary), summary

    cli("share", folder, "--out", tmp_path / "shared.json")
    (study,) = json.loads((tmp_path / "shared.json").read_text())["studies"]
    examined = {size["ranks"]: size["findings"] for size in study["sizes"]}
    assert "input_pipeline" in {finding["cause"] for finding in examined[2]}  # Only r2-2 has it.
    assert not examined[4]

    completed = [run for run in read_runs(folder) if run.state == "completed"]
    assert suggestions.main_run(folder, completed).name == "r2-2"


def test_collectives_and_stragglers_name_the_same_last_rank(tmp_path):
    """Rank 1 arrives last, but leaves so late that its call is not the shortest."""
    traces = [Trace(rank, 2, "node", groups={"0": [0, 1]}) for rank in range(2)]
    for step in range(6):
        at = step * 100_000
        for trace, arrives, leaves in zip(traces, (20_000, 40_000), (50_000, 80_000), strict=True):
            trace.step(step, at, at + 100_000).operator("aten::mm", at, at + arrives - 10)
            trace.gloo(
                "allreduce_", "all_reduce", at + arrives - 5, at + arrives, at + leaves, 10**5
            )
            trace.operator("aten::add_", at + leaves + 5, at + leaves + 1000)
    profile = rankscope.open(write_all(tmp_path, traces), workers=1)
    collectives = profile._campaign.runs[0].collectives

    assert values(profile.table("collectives"), "last_rank") == [1] * 6
    assert collectives.calls["rank"][collectives.arrived_last].tolist() == [1] * 6


@pytest.mark.parametrize(
    ("call", "copy", "blocks"),
    [
        ("cudaStreamSynchronize", None, True),
        ("hipDeviceSynchronize", None, True),
        ("cudaFree", None, True),
        ("cudaMemcpy", "Memcpy DtoH (Device -> Pinned)", True),
        ("cudaMemcpyAsync", "Memcpy DtoH (Device -> Pageable)", True),
        ("cudaEventQuery", None, False),
    ],
)
def test_idle_and_replay_find_the_same_blocking_calls(tmp_path, call, copy, blocks):
    """The call lasts as long as a kernel. If it blocks, a faster kernel shortens the step."""
    trace = Trace().step(1, 0, 20_000).operator("aten::mm", 0, 9)
    trace.kernel(GEMM, 10, 10_000, launch=1).kernel(GEMM, 19_000, 19_010, launch=18_995)
    trace.add("cuda_runtime", call, 20, 10_020, correlation=99)
    trace.add("cuda_runtime", "cudaEventSynchronize", 19_500, 19_501)
    if copy:
        trace.add("gpu_memcpy", copy, 10_001, 10_010, 7, 0, device=0, stream=7, correlation=99)
    profile = rankscope.open(trace.write(tmp_path), workers=1)

    assert (call in set(profile.table("idle")["call"])) == blocks
    saved = by_change(profile.table("what_if"))["saving_share"]["kernels_faster"]
    assert saved == pytest.approx(0.25 if blocks else 0, abs=0.01)


def test_a_mistyped_field_of_the_context_costs_no_other(tmp_path):
    contexts = [{"environment": {"OMP_NUM_THREADS": "3"}, "cpu_affinity": "all of them"}]
    folder = jobs.campaign(tmp_path / "c", jobs.job(1, contexts=contexts))
    profile = rankscope.open(folder, workers=1)
    assert profile.table("environment")[["variable", "value"]].values.tolist() == [
        ["OMP_NUM_THREADS", "3"]
    ]
    (message,) = profile.table("notes").query("code == 'unfit_context'")["message"]
    assert "`cpu_affinity`" in message


def test_a_mistyped_table_name_does_not_blame_the_store(tmp_path):
    (run,) = rankscope.open(jobs.campaign(tmp_path / "c", jobs.job(1)), workers=1)._campaign.runs
    with pytest.raises(ValueError, match="a run has no table 'rank'"):
        run.stored.table("rank")
