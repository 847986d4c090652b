"""Pipelines: a long stage, the bubble, uneven sequences and a slow worker."""

import json
import random
import tarfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rankscope
from rankscope._analysis.replay.pipelines.program import Program
from rankscope._app.report import publish
from tests.replay import jobs
from tests.replay.jobs import by_change
from tests.replay.megatron import GEMM, Job, convert
from tests.traces import Trace, table, values, write_all

RECORDED = Path(__file__).parents[1] / "fixtures" / "pipelines"
NEW_CAUSES = ["pipeline_imbalance", "pipeline_bubble", "uneven_work"]
SMALL = Job(work=(1.2, 1.2), micro_batches=8)


def opened(job, folder, dialect="batched"):
    return rankscope.open(convert(job.operations(), folder, dialect), workers=1)


def saving(job, mended):
    return 1 - mended.step_s() / job.step_s()


def recorded(name, folder):
    with tarfile.open(RECORDED / f"{name}.tar.xz") as archive:
        archive.extractall(folder)
    return rankscope.open(folder, workers=1)


def shares(profile):
    means = profile.table("steps").filter(like="_us").mean()
    return means / means["step_us"]


@pytest.mark.parametrize("dialect", ["batched", "single", "bare", "gloo"])
def test_a_long_stage_is_no_straggler_however_its_messages_are_recorded(tmp_path, dialect):
    job = Job(work=(1, 1, 2, 1), micro_batches=12)
    found = opened(job, tmp_path, dialect).table("findings")
    assert values(found, "rule", "where", "ranks")[0] == ("pipeline_imbalance", "stage 2", "4,5")
    assert "straggler" not in set(found["cause"])
    mended = replace(job, work=(1.25,) * 4)
    assert found["saving_share"][0] == pytest.approx(saving(job, mended), abs=0.01)
    assert found["change"][0] == "# work: stage 0 +25%, stage 1 +25%, stage 2 -37%, stage 3 +25%"
    assert found["advice"][0].startswith("Move 37% of stage 2's work to stages 0, 1 and 3.")


def test_the_bubble_is_waiting_and_twice_the_micro_batches_halve_it(tmp_path):
    job = Job(micro_batches=4)
    profile = opened(job, tmp_path / "traces")
    found = profile.table("findings")
    assert values(found, "rule") == ["pipeline_bubble"]
    # Three of seven slots are empty.
    assert "4 stages and 4 micro-batches" in found["evidence"][0]
    assert shares(profile)["wait_us"] == pytest.approx(3 / 7, abs=0.01)
    doubled = saving(job, replace(job, micro_batches=8))
    assert by_change(profile.table("what_if"))["saving_share"][
        "micro_batches_doubled"
    ] == pytest.approx(doubled, abs=0.005)
    assert found["saving_low"][0] < doubled < found["saving_high"][0]
    publish([tmp_path / "traces"], tmp_path / "report")
    page = (tmp_path / "report" / "index.html").read_text()
    assert "bound by its pipeline" in page
    assert "compute-bound" not in page


def test_stages_on_clocks_that_nothing_aligns_still_wait_and_do_not_transfer(tmp_path):
    operations = Job(micro_batches=4).operations()
    convert(operations[operations["optype"] != "optimizer-clip-main-grad"], tmp_path)
    profile = rankscope.open(tmp_path, workers=1)
    assert values(profile.table("findings"), "rule") == ["pipeline_bubble"]
    assert by_change(profile.table("what_if"))["saving_share"]["ideal_network"] < 0.02


def test_a_slow_worker_is_a_straggler_and_its_stage_is_not_long(tmp_path):
    job = replace(SMALL, replicas=3, factors={(None, 1, 1): 1.6})
    profile = opened(job, tmp_path / "traces")
    found = profile.table("findings")
    assert values(found, "rule", "rank") == [("slow_rank", 4)]
    publish([tmp_path / "traces"], tmp_path / "report")
    assert "wait for rank 4: it is 720 ms slower" in (tmp_path / "report/index.html").read_text()
    assert found["saving_share"][0] == pytest.approx(saving(job, SMALL), abs=0.005)
    assert values(profile.table("stragglers"), "rank", "cause") == [(4, "compute")]


def test_a_slow_worker_on_a_short_stage_and_the_long_stage_are_both_named(tmp_path):
    job = replace(SMALL, work=(1, 2), factors={(None, 0, 0): 3})
    found = opened(job, tmp_path).table("findings")
    assert values(found, "rule", "ranks") == [("slow_rank", "0"), ("pipeline_imbalance", "2,3")]


def test_replicas_that_are_late_in_turns_in_all_stages_have_uneven_work(tmp_path):
    even = replace(SMALL, replicas=3)
    job = replace(even, factors={(step, step, None): 1.9 for step in range(3)})
    found = opened(job, tmp_path).table("findings")
    assert values(found, "rule") == ["uneven_work"]
    mended = replace(even, factors={(None, None, None): 1.3})
    assert found["saving_share"][0] == pytest.approx(saving(job, mended), abs=0.005)


def test_single_ranks_that_stall_in_turns_are_not_blamed_on_the_data(tmp_path):
    job = replace(SMALL, replicas=3, steps=6, factors={(n, n % 3, n % 2): 2.2 for n in range(6)})
    assert values(opened(job, tmp_path).table("findings"), "rule") == ["uneven_steps"]


@pytest.mark.parametrize("seed", range(2))
def test_a_full_and_even_pipeline_has_no_finding_despite_noise(tmp_path, seed):
    rng, depth = random.Random(seed), 2 + seed
    cells = [(step, replica, s) for step in range(3) for replica in (0, 1) for s in range(depth)]
    noise = {cell: rng.uniform(0.97, 1.03) for cell in cells}
    profile = opened(Job((1,) * depth, 8 * depth, factors=noise), tmp_path)
    assert values(profile.table("findings"), "rule") == []
    assert set(profile.table("checks").set_index("cause")["status"][NEW_CAUSES]) == {"passed"}


def test_a_pipeline_with_a_stage_that_left_no_trace_is_not_passed(tmp_path):
    convert(replace(SMALL, replicas=1).operations(), tmp_path)
    (tmp_path / "trace-1.json").unlink()
    checks = table("checks", tmp_path).set_index("cause")
    assert checks["status"]["pipeline_bubble"] == "unchecked"
    assert checks["remedy"]["pipeline_bubble"] == "Export a trace on every rank, into one folder."


@pytest.mark.parametrize(("layers", "rule"), [(1, "slow_rank"), (2, "pipeline_imbalance")])
def test_without_replicas_the_same_kernels_tell_a_slow_rank_from_more_layers(
    tmp_path, layers, rule
):
    convert(replace(SMALL, work=(1, 2), replicas=1).operations(), tmp_path)
    for rank in (0, 1):
        path, count = tmp_path / f"trace-{rank}.json", 4 * (layers if rank else 1)
        trace = json.loads(path.read_text())
        trace["traceEvents"] = [e for e in trace["traceEvents"] if e["name"] != GEMM] + [
            e
            | {"ts": e["ts"] + at * e["dur"] / count, "dur": e["dur"] / count}
            | {"args": e["args"] | {"grid": [1 + at % 4, 1, 1]}}
            for e in trace["traceEvents"]
            if e["name"] == GEMM
            for at in range(count)
        ]
        path.write_text(json.dumps(trace))
    assert values(table("findings", tmp_path), "rule", "rank") == [(rule, 1)]


@pytest.mark.parametrize(
    ("rows", "calls", "rule"),
    [(300, 1, "uneven_work"), (100, 1, "uneven_steps"), (100, 3, "uneven_steps")],
)
def test_without_a_pipeline_only_larger_shapes_blame_the_data(tmp_path, rows, calls, rule):
    traces = [Trace(rank, 3, "n1") for rank in range(3)]
    for step, trace in ((step, trace) for step in range(6) for trace in traces):
        start, is_late = 310_000 * step, trace.rank == step % 3
        shapes = {"Input Dims": [[rows if is_late else 100, 64], [64, 64]]}
        edges = np.linspace(0, 3e5, calls + 1).tolist() if is_late else [0, 1e5]
        for since, until in pairwise(edges):
            trace.operator("aten::mm", start + since, start + until, **shapes)
        done = start + edges[-1]
        trace.gloo("allreduce_", "all_reduce", done, done + 2, start + 309_990, 10**6)
        trace.step(step, start, start + 310_000)
    assert values(table("findings", write_all(tmp_path, traces)), "rule")[0] == rule


def test_ranks_that_share_a_stages_work_with_a_slow_one_are_not_blamed(tmp_path):
    # Both ranks of stage 1 end each pass together, but rank 3 waits for half of it in a gather.
    lockstep = replace(SMALL, work=(1.2, 2.4))
    rows = lockstep.operations()
    passes = rows[rows["optype"].str.endswith("compute")]
    kept = passes["duration"] * np.where(passes["rank"] == 3, 0.5, 0.995)
    gathers = passes.assign(
        optype="params-all-gather",
        start_ts=passes["start_ts"] + kept,
        duration=passes["duration"] - kept,
    )
    rows.loc[passes.index, "duration"] = kept
    found = table("findings", convert(pd.concat([rows, gathers], ignore_index=True), tmp_path))
    assert values(found, "rule", "rank") == [("slow_rank", 2)]
    assert found["saving_share"][0] == pytest.approx(saving(lockstep, SMALL), abs=0.01)


def test_a_host_that_runs_ahead_of_its_gpu_changes_nothing(tmp_path):
    job = replace(SMALL, work=(2, 1), replicas=1)
    for path in convert(job.operations(), tmp_path).iterdir():
        trace = json.loads(path.read_text())
        host = [event for event in trace["traceEvents"] if event["cat"] != "kernel"]
        zero = min(event["ts"] for event in host)
        for event in host:
            event["ts"], event["dur"] = zero + (event["ts"] - zero) * 0.7, event["dur"] * 0.7
        path.write_text(json.dumps(trace))
    first = table("findings", tmp_path).iloc[0]
    assert first["where"] == "stage 0"
    mended = replace(job, work=(1.5, 1.5))
    assert first["saving_share"] == pytest.approx(saving(job, mended), abs=0.005)


def test_a_data_parallel_job_has_no_pipeline_to_check(tmp_path):
    jobs.Job().on_gpus(tmp_path)
    statuses = table("checks", tmp_path).set_index("cause")["status"][NEW_CAUSES]
    assert statuses.tolist() == ["not_applicable", "not_applicable", "passed"]


def test_a_recorded_gpipe_of_two_micro_batches_waits_for_a_third_of_its_step(tmp_path):
    # Each of two stages sleeps 50 ms in each pass, and sends 8 kB. A step took 336 ms.
    profile = recorded("gpipe_2_micro_batches", tmp_path)
    first = profile.table("findings").iloc[0]
    assert first["rule"] == "pipeline_bubble"
    assert first["change"].startswith("n_microbatches=8")
    assert first["saving_share"] == pytest.approx((200 / 2 - 200 / 8) / 336, rel=0.15)
    assert shares(profile)["wait_us"] == pytest.approx(1 / 3, abs=0.04)
    assert shares(profile)["transfer_us"] < 0.02
    assert profile.table("collectives")["transfer_us"].max() < 10_000


def test_a_recorded_1f1b_with_two_replicas_names_its_slow_rank(tmp_path):
    # In a step of 641 ms, rank 1 sleeps for 518 ms and the others for 288.
    found = recorded("1f1b_rank_1_slow", tmp_path).table("findings")
    assert values(found, "rule", "rank") == [("slow_rank", 1)]
    assert found["saving_share"][0] == pytest.approx((518 - 288) / 641, rel=0.25)


@pytest.mark.parametrize("seed", range(20))
def test_forward_passes_finish_as_the_flow_shop_recurrence_says(seed):
    rng = np.random.default_rng(seed)
    stages, count = rng.integers(2, 6), rng.integers(1, 7)
    passes = rng.integers(1, 99, (stages, count))
    done, ends = np.zeros((stages + 1, count + 1)), passes.cumsum(axis=1)
    for stage, at in np.ndindex(stages, count):
        done[stage + 1, at + 1] = max(done[stage, at + 1], done[stage + 1, at]) + passes[stage, at]
    sends, receives = ends[:-1].ravel(), (ends - passes)[1:].ravel()
    senders, calls = np.repeat(np.arange(stages - 1), count), np.arange(2 * len(sends))
    program = Program(
        ends[None, None, :, -1].astype(float),
        np.append(sends, receives)[None, None],
        np.append(np.full(len(sends), np.inf), receives)[None, None],
        np.append(senders, senders + 1),
        np.roll(calls, len(sends)),
        np.zeros(len(calls)),
    )
    assert program.finish_ns()[0, 0] == pytest.approx(done[1:, -1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "every", "cause", "ranks", "slowdown"),
    [
        ("long_last_stage", 1, "pipeline_imbalance", "6,7", 1.179),
        ("uneven_sequences", 2, "uneven_work", None, 1.537),
        ("one_slow_worker", 6, "straggler", "0", 1.973),
    ],
)
def test_bytedances_jobs_have_their_published_cause_and_slowdown(
    corpus, tmp_path, job, every, cause, ranks, slowdown
):
    operations = pd.read_parquet(corpus / "pipeline" / f"{job}.parquet")
    steps = sorted(set(operations["step"]))[::every]
    convert(operations[operations["step"].isin(steps)], tmp_path)
    profile = rankscope.open(tmp_path, workers=1)
    found = profile.table("findings")
    assert found["cause"][0] == cause
    assert ranks in (None, found["ranks"][0])
    assert values(found[found["cause"] == "straggler"], "rank") == [0] * (cause == "straggler")
    assert "host_overhead" not in set(found["cause"])  # The data lacks a barrier's record.
    speedups = by_change(profile.table("what_if"))["speedup"]
    assert speedups["all_work_even"] == pytest.approx(slowdown, rel=0.05)
    uneven = found["cause"].isin(("straggler", "uneven_work", "pipeline_imbalance"))
    assert 1 / (1 - found["saving_share"][uneven].sum()) == pytest.approx(slowdown, rel=0.05)
