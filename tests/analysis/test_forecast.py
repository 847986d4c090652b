import json
import math

import numpy as np
import pytest

from rankscope._analysis.scaling.forecast import growth
from rankscope._analysis.scaling.forecast.choice import Goal
from rankscope._analysis.scaling.forecast.request import Request
from rankscope._app.forecast import outlooks
from rankscope._app.sources import open_campaign
from rankscope._base.engine import LocalEngine
from rankscope.errors import RankscopeError
from tests.advice.counted import counted_run
from tests.analysis.jobs import PROFILED, TIMED, campaign, gpu_job, job, ring
from tests.sweeps import nccl_output
from tests.traces import DAMAGED, table, values, write_campaign


def forecast(folder, ranks=(), ranks_per_node=None, **goal):
    engine = LocalEngine(1)
    return outlooks(
        open_campaign([folder], engine), engine, Request(Goal(**goal), ranks, (), ranks_per_node)
    )[:2]


def step_ms(folder, ranks, **options):
    return (forecast(folder, [ranks], **options)[0]["step_us"] / 1000).item()


def ring_campaign(folder, sizes, ms_for_two, **options):
    return campaign(folder, *(job(n, transfer_ms=ring(n, ms_for_two), **options) for n in sizes))


@pytest.fixture(scope="module")
def efficient(tmp_path_factory):
    """Steps of 110, 126 and 134 ms. On 8 nodes 138, on 16 140: under 80% from 8 on."""
    folder = tmp_path_factory.mktemp("forecast")
    return ring_campaign(folder, (1, 2, 4), 16, gpus=None, charge_per_node_hour=4)


def test_traffic_grows_as_a_rings_does(tmp_path):
    row = forecast(ring_campaign(tmp_path, (1, 2), 80), [8])[0].iloc[0]
    columns = ["step_us", "efficiency", "samples_per_s", "cost_ratio"]
    assert row[columns].tolist() == pytest.approx([250_000, 110 / 250, 1024, 250 / 110], rel=0.001)
    assert 230_000 < row["low_us"] < 245_000 < 255_000 < row["high_us"] < 270_000


def test_a_hidden_bucket_comes_to_hold_up_the_next(tmp_path):
    # On 8, each of two buckets takes 70 ms: from 50 to 120 and on to 190, then the update.
    assert step_ms(ring_campaign(tmp_path, (1, 2), 80, buckets=2), 8) == pytest.approx(200, abs=0.5)


def test_latency_grows_with_the_ranks_of_a_ring(tmp_path):
    probe = [{"clock_probe": [[0, 2_000_000]]}] * 2
    folder = campaign(tmp_path, job(1), job(2, transfer_ms=42, contexts=probe))
    assert step_ms(folder, 8) == pytest.approx(110 + 7 * 2 + 70, abs=0.5)


def test_strong_scaling_follows_amdahls_law(tmp_path):
    runs = (job(n, compute_ms=160 / n, transfer_ms=ring(n, 8), samples=32 // n) for n in (1, 2))
    folder = campaign(tmp_path, *runs)
    assert step_ms(folder, 8) == pytest.approx(20 + 14 + 10, abs=0.5)
    with pytest.raises(RankscopeError, match="32 samples, too few for 64 ranks"):
        forecast(folder, [64])


def test_nccl_sends_each_ranks_share_and_loses_a_little_with_each_doubling_of_the_nodes(tmp_path):
    # From 8 ranks to 32, (n-1)/n grows 1.107 times, and the loss from 1.05 to 1.15.
    folder = campaign(tmp_path, gpu_job(4, 1, transfer_ms=4), gpu_job(8, 2, transfer_ms=40))
    row = forecast(folder, [32])[0].iloc[0]
    assert (row["nodes"], row["step_us"]) == (8, pytest.approx(148_500, rel=0.002))
    assert row["low_us"] < 144_300


def test_a_gpus_host_bounds_strong_scaling(tmp_path):
    runs = (
        gpu_job(n, n, compute_ms=240 / n, launches_ms=40, transfer_ms=ring(n, 1), samples=64 // n)
        for n in (1, 2, 4)
    )
    rows, _ = forecast(campaign(tmp_path, *runs), [32])
    assert rows["step_us"].item() == pytest.approx(40_000 + 375 + ring(32, 1000), rel=0.03)
    assert not rows["recommended"].item()


def test_ranks_that_are_late_in_turns_cost_more_the_more_there_are(tmp_path):
    late = [job(2, transfer_ms=8, input_ms=loads) for loads in ([1, 21], [21, 1])]
    for first, second in zip(late[0]["traces"], late[1]["traces"], strict=True):
        each = len(first.events) // PROFILED
        first.events[each : 2 * each] = second.events[each : 2 * each]
    late[0]["steps_ms"] = [[109, 169] * (TIMED // 2) + [139] * PROFILED] * 2
    # The residuals are +-20/3 ms twice and +-40/3 once: a deviation of 16.3 ms on 2 degrees of
    # freedom. The largest of 8 normal values exceeds that of 2 by 1.4236 - 0.5642 of it.
    expected = 139 + 6 + 16.33 * 0.8594
    assert step_ms(campaign(tmp_path, job(1), late[0]), 8) == pytest.approx(expected, abs=0.3)


def test_a_rank_that_is_always_late_only_widens_the_interval(tmp_path):
    folder = campaign(tmp_path, job(1), job(2, transfer_ms=8, input_ms=[0, 30]))
    row = forecast(folder, [8])[0].iloc[0]
    assert row["step_us"] == pytest.approx(154_000, rel=0.002)
    assert row["high_us"] > 154_000 + 21_200 * 0.8594


def test_input_that_slows_with_the_size_is_carried_on_and_not_recommended_blindly(tmp_path):
    runs = (job(n, transfer_ms=ring(n, 1), input_ms=[3 * n] * n) for n in (1, 2, 4))
    rows, _ = forecast(campaign(tmp_path, *runs), [32])
    assert rows["step_us"].item() == pytest.approx(110_000 + 30_000 + ring(32, 1000), rel=0.01)
    assert rows["high_us"].item() > 110_000 + 96_000
    assert not rows["recommended"].item()


def test_a_larger_size_that_was_only_timed_corrects_the_model(tmp_path):
    runs = (job(1), job(2, transfer_ms=4), job(4, transfer_ms=80, traces=[]))
    rows, (advice, *_) = forecast(campaign(tmp_path, *runs), [8])
    assert rows["step_us"].item() == pytest.approx(190_000 * 117 / 116, rel=0.002)
    assert advice.startswith("Ask for 2 ranks")


def test_a_campaign_without_traces_is_forecast_like_a_table_of_its_timings(tmp_path):
    folder = campaign(
        tmp_path / "c", job(1, traces=[], nodes=1), job(2, transfer_ms=9, traces=[], nodes=2)
    )
    (tmp_path / "t.csv").write_text("nodes,ranks,step_s\n1,1,0.110\n2,2,0.119\n")
    assert step_ms(folder, 8) == pytest.approx(step_ms(tmp_path / "t.csv", 8))


def test_a_trace_shows_that_each_micro_batch_reduces(tmp_path):
    def run(n):
        timed_ms = 8 / n * (20 + ring(n, 6))
        return job(n, transfer_ms=9, buckets=8 // n, samples=8 // n, timed_ms=timed_ms)

    folder = campaign(tmp_path, *map(run, (1, 2, 4)))
    assert step_ms(folder, 8) == pytest.approx(20 + ring(8, 6), rel=0.1)


def test_sweeps_beside_a_campaign_replace_the_law(tmp_path):
    folder = campaign(tmp_path / "c", gpu_job(4, 1, transfer_ms=4), gpu_job(8, 2, transfer_ms=40))
    for nodes, gb_s in ((2, 10), (8, 5)):
        (tmp_path / f"{nodes}.txt").write_text(nccl_output(nodes, gb_s, per_node=4))
    sources, engine = [folder, tmp_path / "2.txt", tmp_path / "8.txt"], LocalEngine(1)
    rows = outlooks(open_campaign(sources, engine), engine, Request(ranks=[32])).asked
    # 4 MB take 420 us on 2 nodes, and 820 us on 8.
    assert rows["step_us"].item() == pytest.approx(100_000 + 40_000 * 820 / 420, rel=0.002)


def test_no_size_is_recommended_beyond_one_that_failed(tmp_path):
    failed = job(4, state="failed", cause="out_of_memory")
    rows, said = forecast(campaign(tmp_path, job(1), job(2, transfer_ms=2), failed))
    assert values(rows[rows["recommended"]], "ranks") == [2]
    assert "Not recommended: 4, 8, 16 ranks. The run r4-2 failed (out_of_memory)" in said[1]


def test_another_filling_of_the_nodes_is_refused(efficient):
    with pytest.raises(RankscopeError, match="--ranks-per-node 8"):
        forecast(efficient, [8], ranks_per_node=8)


def test_a_miss_of_the_largest_run_is_shown_and_widens_the_interval(tmp_path, efficient):
    folder = campaign(tmp_path, job(1), job(2, transfer_ms=16), job(4, transfer_ms=90))
    (missed, said), (met, _) = forecast(folder, [8]), forecast(efficient, [8])
    assert missed["check_error"].item() == pytest.approx(134 / 200 - 1, abs=0.002)
    assert "4 ranks on 4 nodes comes out 33% too short" in " ".join(said)
    assert (missed["high_us"] / missed["step_us"]).item() > 1.3
    assert (met["high_us"] / met["step_us"]).item() < 1.05


def test_the_slowest_of_many_agrees_with_known_values_and_with_a_simulation():
    assert growth.slowest_of(1) == pytest.approx((0, 1), abs=1e-4)
    assert growth.slowest_of(2)[0] == pytest.approx(1 / math.sqrt(math.pi), abs=1e-4)
    drawn = np.random.default_rng(1).normal(size=(20_000, 64)).max(axis=1)
    assert growth.slowest_of(64) == pytest.approx((drawn.mean(), drawn.std()), abs=0.01)


@pytest.mark.parametrize(
    ("goal", "ranks"),
    [
        ({}, 4),
        ({"least_efficiency": 0.85}, 2),
        # 360,000 steps take 11 hours on one node, 6.3 on two, 3.35 on four and 1.725 on eight.
        ({"steps": 360_000, "deadline_h": 4}, 4),
        ({"samples": 360_000 * 32, "deadline_h": 2}, 8),
        ({"steps": 360_000, "deadline_h": 1.73}, 16),
        ({"steps": 360_000, "budget_node_h": 13}, 2),
        ({"steps": 360_000, "deadline_h": 2, "budget_node_h": 13}, None),
    ],
)
def test_the_recommended_size_meets_the_goal(efficient, goal, ranks):
    rows, (advice, *_) = forecast(efficient, **goal)
    assert values(rows[rows["recommended"]], "ranks") == ([ranks] if ranks else [])
    assert advice.startswith(f"Ask for {ranks} ranks" if ranks else "No size that is known to run")


def test_the_command_prints_just_the_sizes_asked_for_with_their_cost(efficient, cli):
    done = cli("forecast", efficient, "--nodes", "4, 8", "--steps=360k", "--format=json")
    rows = [(r["ranks"], r["basis"], round(r["charge"], 1)) for r in json.loads(done.stdout)]
    assert rows == [(4, "measured", 53.6), (8, "forecast", 55.2)]
    assert "Ask for 4 ranks on 4 nodes" in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ranks=8,x"], "whole numbers"),
        (["--deadline=2d"], "--samples"),
        (["--deadline=24", "--steps=9"], "unit"),
        (["--min-efficiency=80"], "share"),
    ],
)
def test_a_mistyped_flag_is_named(efficient, cli, flags, cause):
    done = cli("forecast", efficient, *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def pipeline(trace, start):
    trace.gloo(
        "recv_" if trace.rank else "send",
        "recv" if trace.rank else "send",
        start + 1,
        start + 3,
        start + 5,
        9999,
        1,
    )


def tensor_parallel(trace, start):
    for at in (start + 1, start + 5):
        trace.gloo("allreduce_", "all_reduce", at, at + 2, at + 3, 99_999)


@pytest.mark.parametrize(
    ("runs", "reason"),
    [
        (lambda: [job(2)], "Only one size.*--nodes 1,2,4"),
        (
            lambda: [job(1), job(2, transfer_ms=9, nodes=1)],
            "Nothing was measured across nodes.*--nodes",
        ),
        (lambda: [job(n, transfer_ms=n - 1, samples=None) for n in (1, 2)], "Set `scaling`"),
        (lambda: [job(1), job(2, transfer_ms=9, samples=24)], "Neither a rank's batch"),
        (
            lambda: [job(n, transfer_ms=9, buckets=8 // n, samples=8 // n) for n in (1, 2)],
            "micro-batches.*Run three sizes",
        ),
        (lambda: [job(1), job(2, transfer_ms=9, extra=pipeline)], "RANKS_PER_SAMPLE"),
        (lambda: [job(1), job(2, transfer_ms=9, extra=tensor_parallel)], "tensor parallelism"),
    ],
)
def test_data_that_cannot_support_a_forecast_gives_the_reason_and_no_number(tmp_path, runs, reason):
    folder = campaign(tmp_path, *runs())
    with pytest.raises(RankscopeError, match=reason):
        forecast(folder, [8])
    assert "forecast" not in values(table("forecast", folder), "basis")


def test_one_node_is_forecast_only_as_far_as_it_is_known_to_reach(tmp_path):
    folder = ring_campaign(tmp_path, (1, 2), 80, nodes=1, gpus=4)
    rows, _ = forecast(folder, [4, 8])
    assert values(rows.round(-3), "step_us") == [230_000, None]
    assert step_ms(folder, 8, ranks_per_node=8) == pytest.approx(250, abs=0.5)


def test_plain_traces_are_refused():
    with pytest.raises(RankscopeError, match="two or more sizes"):
        forecast(DAMAGED / "clean.json")


@pytest.mark.parametrize(("queued_ms", "is_doubted"), [(40, True), (1, False)])
def test_a_size_is_not_recommended_from_crowded_cores_in_silence(tmp_path, queued_ms, is_doubted):
    runs = {f"r{n}": counted_run(*[{"queued": queued_ms}] * n) | {"samples": 8} for n in (1, 2)}
    said = " ".join(forecast(write_campaign(tmp_path, runs))[1])
    assert ("The ranks share cores" in said) == is_doubted


def test_sizes_that_are_refused_for_one_reason_hear_it_once(tmp_path):
    said = " ".join(forecast(campaign(tmp_path, job(1, nodes=1), job(2, nodes=1)))[1])
    assert said.count("Nothing was measured across nodes") == 1
