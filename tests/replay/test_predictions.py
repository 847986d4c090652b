"""Replay against the same job run again with the change made."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from rankscope._analysis.replay import changes, sample
from rankscope._analysis.replay.graph import in_order, make_edges
from tests.replay.jobs import GEMM, Job, by_change, model, write_record
from tests.traces import Trace, table, values, write_all, write_campaign

RUNS = [Job.on_gloo, Job.on_gpus]


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("seed", range(6))
def test_predictions_match_a_rerun_with_the_change(tmp_path, run, seed):
    chance = random.Random(seed)
    ranks = chance.randint(2, 5)
    late = (chance.choice(["input", "layer", "host"]), chance.randrange(ranks), None)
    job = Job(
        ranks=ranks,
        steps=3,
        layers=chance.randint(1, 4),
        layer_us=chance.uniform(5_000, 30_000),
        transfer_us=chance.uniform(2_000, 60_000),
        input_us=chance.uniform(100, 20_000),
        extra={late: chance.uniform(5_000, 30_000)},
    )
    measured, replayed = run(job, tmp_path), model(tmp_path)
    fed = {key: us for key, us in job.extra.items() if key[0] != "input"}
    reruns = [
        ([], job),
        ([changes.no_straggler()], replace(job, extra={})),
        ([changes.input_hidden()], replace(job, input_us=0, extra=fed)),
        ([changes.links_faster(2)], replace(job, transfer_us=job.transfer_us / 2)),
        ([changes.transfers_scaled(8.0)], replace(job, transfer_us=job.transfer_us * 8)),
        (
            [changes.no_straggler(), changes.ideal_network()],
            replace(job, transfer_us=0, extra={}),
        ),
    ]
    assert replayed.profiled_us == pytest.approx(measured)
    for made, rerun in reruns:
        assert replayed.step_us(*made) == pytest.approx(run(rerun), rel=0.002), made
    path = replayed.critical_path()
    assert path["start_ns"].tolist() == pytest.approx([0, *path["end_ns"][:-1]], abs=0.1)
    assert path["end_ns"].iloc[-1] / 3000 == pytest.approx(measured, rel=0.002)


def test_faster_kernels_gain_until_the_host_cannot_keep_up(tmp_path):
    job = Job(ranks=2, layer_us=4_000, transfer_us=100)
    job.on_gpus(tmp_path, launch_us=1_500)
    for times in (2, 100):
        rerun = replace(job, layer_us=4_000 / times).on_gpus(launch_us=1_500)
        predicted = model(tmp_path).step_us(changes.kernels_faster([GEMM], times))
        assert predicted == pytest.approx(rerun, rel=0.002)


@pytest.mark.parametrize(("transfer_us", "expected_us"), [(10_000, 61_108), (50_000, 150_000)])
def test_perfect_overlap_leaves_the_longer_of_work_and_link(tmp_path, transfer_us, expected_us):
    Job(transfer_us=transfer_us).on_gloo(tmp_path)
    rows = by_change(table("what_if", tmp_path))
    assert rows.loc["perfect_overlap", "step_us"] == pytest.approx(expected_us, rel=1e-3)
    assert rows.loc["ideal_network", "step_us"] == pytest.approx(61_108, rel=1e-3)


def test_a_dropped_collective_no_longer_makes_ranks_wait(tmp_path):
    # Late in turns: together each step takes 51 ms of work; apart, a rank averages 36.
    turns = {("host", step % 2, step): 30_000 for step in range(4)}
    Job(ranks=2, steps=4, layers=1, extra=turns).on_gloo(tmp_path)
    replayed = model(tmp_path)
    assert replayed.step_us(changes.ideal_network()) == pytest.approx(51_100, rel=1e-3)
    assert replayed.step_us(changes.without_collectives(range(4))) == pytest.approx(
        36_100, rel=1e-3
    )


def test_the_critical_path_runs_through_the_late_rank(tmp_path):
    Job(layers=1, extra={("input", 2, None): 30_000}).on_gpus(tmp_path)
    path = table("critical_path", tmp_path).head(3)
    assert values(path, "part") == ["input", "compute", "transfer"]
    assert values(path, "rank")[:2] == [2, 2]
    assert values(path, "path_us")[:2] == pytest.approx([31_000, 20_000], rel=1e-3)


def test_the_profilers_cost_comes_off_the_host_and_not_off_the_input(tmp_path):
    # 10 ms of input and 2,000 operators of 10 us, of which 5 are the profiler's.
    trace = Trace(host="n0").step(0, 0, 30_000).loading(0, 10_000)
    for start in range(10_000, 30_000, 10):
        trace.operator("aten::add", start, start + 10)
    trace.write(tmp_path)
    write_record(tmp_path, 0, 1, timed_us=[20_000] * 3)
    row = by_change(table("what_if", tmp_path)).loc["input_hidden"]
    assert (row["basis"], row["measured_us"]) == ("unprofiled", 20_000)
    assert row["step_us"] == pytest.approx(10_000, rel=0.01)


@pytest.mark.parametrize(("modules", "frames"), [(0, 0), (1, 0), (1, 9)])
def test_on_a_cpu_the_python_between_operators_bears_its_part_of_the_profilers_cost(
    tmp_path, modules, frames
):
    # 100 times 20 us of Python and 30 us in an operator that calls six others. Those cost the
    # profiler 2 us each, the outer one and a module 6 us, and a Python frame 2/3 us.
    trace, python_us = Trace(host="n0"), 20 + 6 + 6 * modules + 2 * frames / 3
    for start in np.arange(100) * (python_us + 42):
        called = start + python_us
        for _ in range(modules):
            trace.add("python_function", "nn.Module: Linear_0", start + 1, called + 42)
        for at in range(frames):
            trace.add("python_function", "net.py(3): check", start + 2 + at, start + 2.5 + at)
        trace.operator("aten::linear", called, called + 42)
        for at in range(6):
            trace.operator("aten::view", called + 1 + at, called + 1.5 + at)
    trace.step(0, 0, called + 42).write(tmp_path)
    write_record(tmp_path, 0, 1, timed_us=[5000] * 3)
    shares = table("critical_path", tmp_path).groupby("part")["share"].sum()
    assert shares.to_dict() == pytest.approx({"host": 0.4, "compute": 0.6}, abs=0.005)


def test_a_loader_that_cannot_keep_up_absorbs_other_gains(tmp_path):
    trace = Trace().step(0, 0, 1000).operator("aten::mm", 400, 1000)
    name = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
    trace.add("user_annotation", name, 0, 400).write(tmp_path)
    rows = by_change(table("what_if", tmp_path))
    assert rows.loc[["kernels_faster", "input_hidden"], "step_us"].tolist() == [1000, 600]
    assert "workers set the pace" in rows.loc["kernels_faster", "note"]


@pytest.mark.parametrize(("spans", "steps"), [([], 4), ([("checkpoint", 400, 1400)], 5)])
def test_a_stall_is_left_out_unless_the_program_caused_it(tmp_path, spans, steps):
    trace = Trace(host="n0").operator("aten::mm", 50, 60).operator("aten::mm", 1450, 1460)
    for step in range(5):
        trace.step(step, 100 * step, 100 * step + (1100 if step == 4 else 100))
    trace.write(tmp_path)
    write_record(tmp_path, 0, 1, spans, timed_us=[100] * 5)
    assert len(model(tmp_path).graph.steps) == steps


@pytest.mark.parametrize(("timed_us", "is_rough"), [(59_000, False), (30_000, True)])
def test_timed_steps_unlike_the_profiled_ones_make_savings_rough(tmp_path, timed_us, is_rough):
    Trace(host="n0").step(0, 0, 60_000).operator("aten::mm", 0, 60_000).write(tmp_path)
    write_record(tmp_path, 0, 1, timed_us=[timed_us] * 3)
    note = values(table("what_if", tmp_path), "note")[0]
    assert ("multiplied by 0.50" in (note or "")) == is_rough


@pytest.mark.parametrize(
    ("lost", "note"), [(1, "Some records were lost"), (10, "No replay: the profiler lost 10%")]
)
def test_lost_kernels_are_mentioned_and_many_stop_the_replay(tmp_path, lost, note):
    trace = Trace().step(0, 0, 1100)
    for at in range(100):
        trace.kernel(GEMM, 10 * at + 2, 10 * at + 9, launch=10 * at + 1)
        if at % (100 // lost) == 5:
            trace.events.pop()
    assert values(table("what_if", trace.write(tmp_path)), "note")[0].startswith(note)
    assert table("critical_path", tmp_path).empty == (lost == 10)


def test_with_ranks_missing_it_gives_bounds_and_reasons(tmp_path):
    Job().on_gpus(tmp_path / "job")
    rows = by_change(table("what_if", tmp_path / "job" / "trace-0.json"))
    assert np.isnan(rows.loc["no_straggler", "step_us"])
    assert rows.loc["no_straggler", "note"] == "Only one rank was traced."
    assert rows.loc["none", "note"] == "Only 1 of 4 ranks left a trace."
    assert rows.loc[["links_faster", "input_hidden"], "upper_bound"].tolist() == [True, False]


def test_a_sample_of_many_ranks_holds_the_straggler(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MOST_RANKS", 5)
    job = Job(ranks=24, steps=3, layers=1, extra={("layer", 13, None): 9_000})
    measured = job.on_gpus(tmp_path)
    rows = by_change(table("what_if", tmp_path))
    assert "Replayed 5 of 24 traced ranks" in rows.loc["none", "note"]
    assert rows.loc[["none", "no_straggler"], "step_us"].tolist() == pytest.approx(
        [measured, measured - 9_000], rel=1e-3
    )


def test_a_step_too_large_to_replay_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MOST_EVENTS_IN_A_STEP", 5)
    Job().on_gpus(tmp_path)
    ((step_us, note),) = values(table("what_if", tmp_path), "step_us", "note")
    assert step_us is None
    assert "more than the 5 events" in note


def test_a_cycle_is_cut_at_the_node_that_ended_first():
    edges = make_edges(np.array([0, 1, 2, 3]), np.array([1, 2, 3, 1]))
    kept = in_order(edges, np.array([0, 10, 20, 30]))
    assert kept[["source", "target"]].tolist() == [(0, 1), (1, 2), (2, 3)]


def test_the_command_takes_factors_and_families(cli, tmp_path):
    job = Job(ranks=2, steps=2)
    job.on_gpus(tmp_path)
    flags = ("--links=4x", "--family=GEMM,attention", "--kernels=1.25", "--format=json")
    done = cli("replay", tmp_path, *flags)
    rows = {(row["change"], row["family"]): row for row in json.loads(done.stdout)}
    linked, tuned = replace(job, transfer_us=3_750), replace(job, layer_us=16_000)
    assert rows["links_faster", None]["step_us"] == pytest.approx(linked.on_gpus(), rel=1e-3)
    assert rows["kernels_faster", "gemm"]["step_us"] == pytest.approx(tuned.on_gpus(), rel=1e-3)
    assert rows["kernels_faster", "attention"]["note"].endswith("Families in this run: gemm.")
    assert "within 0.1% of the profiled step" in done.stderr


def test_the_command_refuses_what_it_cannot_use(cli, tmp_path):
    source = write_all(tmp_path / "job", [Trace().step(0, 0, 9)])
    untraced = write_campaign(tmp_path / "c", {"one": {"steps_ms": [[1, 1]]}})
    for arguments, cause in (((source, "--links=0"), "--links"), ((untraced,), "no trace")):
        done = cli("replay", *arguments)
        assert done.returncode == 2
        assert cause in done.stderr
