"""Who is named, for what, and who is not."""

import json

import numpy as np
import pandas as pd
import pytest

from rankscope._analysis.replay.lateness.extra_work import does_more
from rankscope._analysis.replay.lateness.noise import always_slower
from rankscope._app.report import publish
from tests.replay.jobs import GEMM, Job, wall_ns, write_record
from tests.traces import Trace, table, values, write_all


def found(folder, *columns):
    return values(table("stragglers", folder), *columns)


@pytest.mark.parametrize(
    ("run", "what", "cause", "excess_us"),
    [
        (Job.on_gloo, "input", "input", 12_000),
        (Job.on_gloo, "layer", "host", 36_000),
        (Job.on_gpus, "input", "input", 12_000),
        (Job.on_gpus, "layer", "compute", 36_000),
        (Job.on_gpus, "host", "host", 12_000),
    ],
)
def test_a_rank_that_is_always_late_is_named_with_its_cause(tmp_path, run, what, cause, excess_us):
    cost_us = run(Job(extra={(what, 2, None): 12_000}), tmp_path) - run(Job())
    (row,) = table("stragglers", tmp_path).to_dict("records")
    assert (row["scope"], row["pattern"], row["rank"], row["hosts"]) == ("rank", "always", 2, "n2")
    assert (row["cause"], row["late_steps"]) == (cause, 5)
    assert (row["excess_us"], row["cost_us"]) == pytest.approx((excess_us, cost_us), rel=0.01)
    assert (row["name"] == GEMM) == (cause == "compute")


@pytest.mark.parametrize(("own_us", "late"), [(0, []), (12_000, [(0, "always")])])
def test_work_of_its_own_is_seen_through_cores_of_unsteady_speed(tmp_path, own_us, late):
    unsteady = {("layer", rank, step): 5000 for rank, step in [(0, 0), (1, 1), (1, 3), (0, 4)]}
    Job(ranks=2, extra=unsteady | {("host", 0, None): own_us}).on_gpus(tmp_path)
    assert [row for row in found(tmp_path, "rank", "pattern") if row[1] == "always"] == late


def test_two_stragglers_do_not_excuse_each_other(tmp_path):
    Job(ranks=5, extra={("input", 1, None): 20_000, ("host", 3, None): 19_000}).on_gpus(tmp_path)
    assert found(tmp_path, "rank", "cause") == [(1, "input"), (3, "host")]
    assert found(tmp_path, "cost_us") == pytest.approx([20_000, 19_000], rel=0.01)


@pytest.mark.parametrize(("ranks", "late"), [(3, [1, 2]), (4, [0, 1, 3]), (9, [])])
def test_most_ranks_can_be_late_but_one_quick_rank_of_many_blames_nobody(tmp_path, ranks, late):
    extra = {("host", rank, None): 50_000 for rank in late or range(1, ranks)}
    cost_us = Job(ranks=ranks, extra=extra).on_gloo(tmp_path) - Job(ranks=ranks).on_gloo()
    assert sorted(found(tmp_path, "rank")) == late
    assert found(tmp_path, "cost_us") == pytest.approx([cost_us] * len(late), rel=0.01)


def test_a_node_is_named_when_all_its_ranks_are_late(tmp_path):
    Job(per_node=2, extra={("layer", rank, None): 5_000 for rank in (2, 3)}).on_gpus(tmp_path)
    assert found(tmp_path, "scope", "rank", "ranks", "hosts") == [("node", None, "2,3", "n1")]


def test_a_slow_host_that_its_gpu_hides_is_no_straggler(tmp_path):
    traces = [Trace(rank, 2, "a") for rank in range(2)]
    for trace in traces:
        for at in range(0, 5000, 1000):
            trace.step(at // 1000, at, at + 1000).kernel("a", at + 5, at + 900, launch=at + 1)
            trace.nccl("allreduce", at + 901, at + 990, launch=at + 5)
            trace.add("cuda_runtime", "cudaDeviceSynchronize", at + 9 + 500 * trace.rank, at + 995)
    assert found(write_all(tmp_path, traces), "rank") == []


def test_ranks_that_take_turns_are_not_named(tmp_path):
    Job(extra={("layer", step % 4, step): 10_000 for step in range(5)}).on_gpus(tmp_path)
    assert found(tmp_path, "pattern", "rank", "cause") == [("in_turns", None, "compute")]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("checkpoint", [("sometimes", 0, "checkpoint")]),
        ("gc", [("sometimes", 0, "garbage_collection")]),
        (None, []),
    ],
)
def test_one_pause_counts_only_if_its_cause_was_seen(tmp_path, kind, expected):
    Job(extra={("host", 0, 0): 50_000}).on_gloo(tmp_path)
    write_record(tmp_path, 0, 4, [(kind, 1_000, 51_000)] if kind else [])
    assert found(tmp_path, "pattern", "rank", "cause") == expected


@pytest.mark.parametrize(
    ("other_delay", "expected"),
    [("host", ("sometimes", 0, 50_000)), ("input", ("in_turns", None, 35_000))],
)
def test_ranks_take_turns_at_a_pause_only_if_each_has_it(tmp_path, other_delay, expected):
    Job(extra={("input", 0, 1): 50_000, (other_delay, 2, 3): 20_000}).on_gloo(tmp_path)
    (row,) = found(tmp_path, "cause", "pattern", "rank", "excess_us")
    assert row == ("input", *expected[:2], pytest.approx(expected[2], rel=0.01))


@pytest.mark.parametrize(
    ("usual_cpu_s", "cpu_s", "switches", "cause"),
    [
        (0.3, 0.3, 100, "descheduled"),
        (0.3, 0.45, 100, "host"),
        (0.3, 0.3, 5, "host"),
        (0.03, 0.03, 100, "host"),
    ],
)
def test_a_rank_that_loses_its_core_is_told_from_one_that_works_or_sleeps(
    tmp_path, usual_cpu_s, cpu_s, switches, cause
):
    step_us = Job(extra={("layer", 1, None): 10_000}).on_gloo(tmp_path)
    for rank in range(4):
        used = (cpu_s, switches) if rank == 1 else (usual_cpu_s, 5)
        samples = {"time_ns": [wall_ns(0), wall_ns(5 * step_us)], "cpu_system_s": [0, 0]}
        samples |= {"cpu_user_s": [0, used[0]], "involuntary_switches": [0, used[1]]}
        write_record(tmp_path, rank, 4, samples=samples)
    assert found(tmp_path, "rank", "cause") == [(1, cause)]


@pytest.mark.parametrize(
    ("name", "cpu_s", "cause"),
    [("aten::mm", 0.3, "descheduled"), ("aten::mm", 0.45, "compute"), ("my::op", 0.3, "compute")],
)
def test_operators_that_take_longer_on_the_same_cpu_time_lost_the_core(
    tmp_path, name, cpu_s, cause
):
    for rank, (work_us, used_s) in enumerate([(50_000, 0.25), (150_000, cpu_s)]):
        trace = Trace(rank, 2, f"n{rank}")
        for step, at in enumerate(range(0, 800_000, 160_000)):
            trace.step(step, at, at + 160_000).operator(name, at, at + work_us)
            trace.gloo("allreduce_", "all_reduce", at + work_us, at + work_us + 5, at + 159_990, 9)
        trace.write(tmp_path)
        samples = {"time_ns": [wall_ns(0), wall_ns(800_000)], "cpu_system_s": [0, 0]}
        samples |= {"cpu_user_s": [0, used_s], "involuntary_switches": [0, 100]}
        write_record(tmp_path, rank, 2, samples=samples)
    assert found(tmp_path, "rank", "cause") == [(1, cause)]


@pytest.mark.parametrize("jitter", [0.01, 0.05, 0.2])
@pytest.mark.parametrize(("steps", "ranks"), [(3, 2), (3, 4), (5, 2), (5, 8), (20, 32)])
def test_noise_is_not_named_and_a_real_straggler_is(steps, ranks, jitter):
    chance, nobody = np.random.default_rng(0), np.zeros(ranks, bool)
    jobs = chance.lognormal(0, jitter, (300, steps, ranks))

    def named(own):
        return always_slower(own, np.quantile(own, 0.5, axis=1, method="lower"), 1, nobody)

    assert np.mean([named(own).any() for own in jobs]) <= 0.02
    jobs[:, :, 1] += max(12 * jitter, 0.15)
    assert np.mean([named(own)[1] for own in jobs]) >= 0.9


def ring(folder, exits_us):
    """Each rank works 50 ms from when it left. The all-reduce takes 100 from the last arrival."""
    traces, left = [Trace(rank, 4, f"n{rank}") for rank in range(4)], [0] * 4
    for step in range(5):
        ends = [max(left) + 150_000 + exit_us for exit_us in exits_us]
        for trace, start, end in zip(traces, left, ends, strict=True):
            trace.step(step, start, end).operator("aten::mm", start, start + 50_000)
            trace.gloo("allreduce_", "all_reduce", start + 50_000, start + 50_005, end - 10, 10**6)
        left = ends
    write_all(folder, traces)
    for rank in range(4):
        write_record(folder, rank, 4, clock_probe=[[wall_ns(10**6), wall_ns(10**6 + 100)]])
    return folder


def test_the_rank_behind_a_slow_link_arrives_last_but_its_sender_is_named(tmp_path):
    folder = ring(tmp_path, [0, 20_000, 0, 0])
    assert found(folder, "scope", "hosts", "cause") == [("link", "n2", "slow_link")]


def test_links_that_are_all_alike_are_not_named(tmp_path):
    assert found(ring(tmp_path, [0, 3_000, 1_000, 0]), "hosts") == []


def test_the_node_common_to_all_slow_groups_is_named(tmp_path):
    traces = [Trace(rank, 4, f"n{rank}") for rank in range(4)]
    groups = {"1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}
    for at in range(0, 4000, 1000):
        for name, members in groups.items():
            start = at + (10 if name < "3" else 500)
            for rank in members:
                end = start + (300 if 3 in members else 100)
                traces[rank].nccl("allreduce", start, end, 10**6, name, members)
    (row,) = table("stragglers", write_all(tmp_path, traces)).to_dict("records")
    assert (row["scope"], row["hosts"]) == ("link", "n3")
    assert "3 times as long" in row["evidence"]


def test_the_probe_names_the_slow_node_and_prices_it(tmp_path):
    cost_us = Job(transfer_us=40_000).on_gpus(tmp_path) - Job(transfer_us=10_000).on_gpus()
    for rank in range(4):
        senders = [(rank + 1) % 4, (rank - 1) % 4]
        received = [[sender, 10**6, 4 * 10**6 if sender == 2 else 10**6] for sender in senders]
        write_record(tmp_path, rank, 4, link_probe={"all_reduce": [[8, 9]], "received": received})
    assert found(tmp_path, "hosts", "cost_us") == [("n2", pytest.approx(cost_us, rel=0.01))]


@pytest.mark.parametrize(("slow_ns", "hosts"), [(10**8, ["n2"]), (10**6, ["n0,n1"])])
def test_one_dull_pair_is_named_only_where_nothing_is_far_slower(tmp_path, slow_ns, hosts):
    Job().on_gpus(tmp_path)
    for rank in range(4):
        times_ns = {(rank + 1) % 4: 10**6, (rank - 1) % 4: 2 * 10**6 if rank == 1 else 10**6}
        received = [[of, 10**6, slow_ns if of == 2 else ns] for of, ns in times_ns.items()]
        write_record(tmp_path, rank, 4, link_probe={"all_reduce": [[8, 9]], "received": received})
    assert found(tmp_path, "hosts") == hosts


@pytest.mark.parametrize(
    ("verdict", "job", "launch_us"),
    [
        ("compute-bound", Job(transfer_us=1_000), 500),
        ("communication-bound", Job(transfer_us=90_000), 500),
        ("input-bound", Job(input_us=200_000), 500),
        ("host-bound", Job(), 80_000),
    ],
)
def test_the_verdict_names_what_fills_the_critical_path(tmp_path, verdict, job, launch_us):
    job.on_gpus(tmp_path / "job", launch_us)
    publish([tmp_path / "job"], tmp_path / "report")
    summary = json.loads((tmp_path / "report" / "report.json").read_text())["summary"]
    assert any(sentence.startswith(f"The job is {verdict}") for sentence in summary)


def test_the_opening_says_that_ranks_are_missing(tmp_path):
    Job(extra={("input", 1, None): 200_000}).on_gpus(tmp_path / "job")
    (tmp_path / "job" / "trace-3.json").unlink()
    publish([tmp_path / "job"], tmp_path / "report")
    summary = " ".join(json.loads((tmp_path / "report" / "report.json").read_text())["summary"])
    assert "as far as its traced ranks show" in summary
    assert "Ranks without a trace were not compared" in summary


@pytest.mark.parametrize(("stalls", "late"), [((0, 2), [1]), (range(5), [])])
def test_extra_calls_are_offset_only_by_what_other_ranks_usually_do(tmp_path, stalls, late):
    traces, now = [Trace(rank, 2, f"n{rank}") for rank in range(2)], 0
    for step in range(5):
        usual_end, end = now + 60_000, now + 91_000
        traces[1].operator("aten::matmul", usual_end, usual_end + 30_000)
        if step in stalls:
            traces[0].operator("aten::relu", usual_end, usual_end + 30_000)
        for trace in traces:
            at = usual_end + 30_000 * (trace.rank or step in stalls)
            trace.step(step, now, end).operator("aten::mm", now, usual_end)
            trace.gloo("allreduce_", "all_reduce", at, at + 5, end - 10, 9)
        now = end
    rows = found(write_all(tmp_path, traces), "pattern", "rank")
    assert rows == [("always", rank) for rank in late]


@pytest.mark.parametrize(("stalled", "late"), [("abcde", []), ("aaaaa", [1]), ("aabaa", [1])])
def test_stalls_that_fall_into_other_calls_in_each_step_are_no_extra_work(stalled, late):
    rows = [
        (step, "host", name, rank, 9000 if rank and name == slow else 1000)
        for step, slow in enumerate(stalled)
        for name in "abcde"
        for rank in (0, 1)
    ]
    work = pd.DataFrame(rows, columns=["step", "activity", "name", "rank", "own_ns"])
    assert does_more(work, step_us=13) == late
