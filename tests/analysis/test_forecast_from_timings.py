"""The forecast from step times alone: by hand, by its properties, and on published timings."""

import json

import numpy as np
import pandas as pd
import pytest

from rankscope._analysis.scaling.forecast.choice import Goal
from rankscope._analysis.scaling.forecast.request import Request
from rankscope._app.forecast import outlooks
from rankscope._app.sources import open_campaign
from rankscope._base.engine import LocalEngine
from rankscope.errors import RankscopeError
from tests.sweeps import nccl_output
from tests.traces import values

WEAK = "nodes,ranks,step_s,samples_per_step\n1,4,1.0,128\n2,8,1.4,256\n"
PIPELINE = (
    "nodes,ranks,step_s,samples_per_step,tp,pp,micro_batches,tokens_per_step\n"
    "2,16,3.5,64,4,4,32,131072\n4,32,1.9,64,4,4,16,131072\n"
)
"""A micro-batch of 2 samples takes 0.1 s on a stage, and nothing else takes time."""
ALL_REDUCE_FROM_2_NODES_TO_8 = (31 / 32) / (7 / 8) * 1.15 / 1.05


def of_sources(sources, **request):
    engine = LocalEngine(1)
    return outlooks(open_campaign(sources, engine), engine, Request(**request))[:2]


@pytest.fixture
def forecast(tmp_path):
    def of(text, **request):
        (tmp_path / "timings.csv").write_text(text)
        return of_sources([tmp_path], **request)

    return of


def test_overhead_grows_as_an_all_reduce_and_by_a_delay_for_each_doubling(forecast):
    rows, _ = forecast(WEAK, nodes=[8])
    expected_us = 1e6 + (400_000 + 2 * 24_000) * ALL_REDUCE_FROM_2_NODES_TO_8
    assert rows.iloc[0][["ranks", "step_us", "samples_per_step"]].tolist() == pytest.approx(
        [32, expected_us, 1024]
    )


def test_under_strong_scaling_only_the_work_is_shared(forecast):
    rows, _ = forecast(WEAK.replace("1.4,256", "0.9,128"), nodes=[8])
    expected_us = 125_000 + 448_000 * ALL_REDUCE_FROM_2_NODES_TO_8
    assert rows["step_us"].item() == pytest.approx(expected_us)


def test_time_in_communication_tells_the_overhead_where_no_run_had_one_node(forecast):
    text = "nodes,ranks,step_s,comm_s\n2,8,1.4,0.4\n4,16,1.4,0.4\n"
    with_it, without = (forecast(t, nodes=[8])[0] for t in (text, text.replace("comm_s", "x")))
    grown_us = 424_000 * (31 / 32) / (15 / 16) * 1.15 / 1.1
    assert with_it["step_us"].item() == pytest.approx(1e6 + grown_us)
    assert without["step_us"].item() == pytest.approx(1.4e6)


def test_overhead_that_has_doubled_with_two_doublings_goes_on_doing_so(forecast):
    text = "nodes,ranks,step_s\n" + "".join(f"{n},{8 * n},{1 + n / 10}\n" for n in (2, 4, 8))
    rows, _ = forecast(text + "1,8,1\n", nodes=[16])
    assert rows["step_us"].item() == pytest.approx(2.6e6, rel=0.03)


def test_what_each_micro_batch_sends_across_nodes_shrinks_with_their_number(forecast):
    text = "nodes,ranks,step_s,micro_batches\n1,8,3.2,32\n2,16,2.4,16\n4,32,1.2,8"
    assert forecast(text, nodes=[8])[0]["step_us"].item() == pytest.approx(0.6e6)


def test_sweeps_replace_the_law(forecast, tmp_path):
    for nodes, gb_s in ((2, 10), (8, 5)):
        (tmp_path / f"{nodes}.txt").write_text(nccl_output(nodes, gb_s, per_node=4))
    assert forecast(WEAK, nodes=[8])[0]["step_us"].item() == pytest.approx(1.896e6, rel=0.002)


def test_more_replicas_of_a_pipeline_have_fewer_micro_batches_and_the_same_bubble(forecast):
    rows, _ = forecast(PIPELINE, nodes=[8, 16])
    assert values(rows, "step_us") == pytest.approx([(8 + 3) * 1e5, (4 + 3) * 1e5])


def test_a_larger_batch_adds_micro_batches(forecast):
    row = forecast(PIPELINE, nodes=[8], batch=256)[0].iloc[0]
    assert [row["step_us"], row["efficiency"]] == pytest.approx([(32 + 3) * 1e5, 1])


@pytest.mark.parametrize(
    ("text", "request_", "reason"),
    [
        (PIPELINE, {"nodes": [5]}, "multiple of that"),
        (PIPELINE, {"nodes": [6]}, "3 replicas cannot share in whole micro-batches"),
        (PIPELINE, {"nodes": [32]}, "too few to give 16 replicas 4 micro-batches each"),
        (WEAK.replace("1.4,256", "0.9,128"), {"nodes": [3]}, "12 ranks cannot share evenly"),
        (WEAK.replace("1.4,256", "0.9,200"), {"nodes": [4]}, "--batch"),
        (WEAK.replace("2,8", "1,8"), {"nodes": [4]}, "Time one run on 2 nodes"),
        ("nodes,ranks,step_s\n2,8,1\n4,32,1", {"nodes": [8]}, "fills its nodes as the largest"),
        (PIPELINE.replace("64,4,4,16", "64,8,4,16"), {"nodes": [8]}, "Run 64 ranks"),
        ("nodes,ranks,step_s\n2,8,1", {"nodes": [4]}, "Time one run with twice the nodes"),
        ("ranks,step_s\n8,1\n16,1.1", {"nodes": [4]}, "name no nodes.*--ranks-per-node"),
        ("nodes,step_s\n1,1\n2,1.1", {"ranks": [32]}, "name no ranks.*--ranks-per-node"),
        (WEAK, {"goal": Goal(tokens=1e9)}, "tokens_per_step"),
    ],
    ids=range(12),
)
def test_a_size_that_the_layout_or_the_data_rule_out_gets_the_reason(
    forecast, text, request_, reason
):
    with pytest.raises(RankscopeError, match=reason):
        forecast(text, **request_)


@pytest.mark.parametrize("text", ["ranks,step_s\n4,1\n8,1.4", "nodes,step_s\n1,1\n2,1.4"])
def test_ranks_per_node_stands_in_for_the_missing_column(forecast, text):
    columns = ["ranks", "nodes", "step_us", "efficiency"]
    whole = forecast(WEAK, nodes=[8])[0][columns]
    pd.testing.assert_frame_equal(forecast(text, nodes=[8], ranks_per_node=4)[0][columns], whole)


def test_without_nodes_there_are_hours_but_no_node_hours(forecast):
    rows, (advice, *_) = forecast("ranks,step_s\n8,1\n16,1.01", goal=Goal(steps=7200))
    assert rows[["nodes", "node_hours"]].isna().all(axis=None)
    assert rows["hours"].iloc[0] == 2
    assert "node" not in advice


def test_tokens_give_the_hours(forecast):
    rows, _ = forecast(PIPELINE, nodes=[4], goal=Goal(tokens=131_072 * 36_000))
    assert rows.iloc[0][["hours", "node_hours"]].tolist() == pytest.approx([19, 76])


def test_tokens_tell_the_work_where_samples_are_not_given(forecast):
    text = "nodes,ranks,step_s,tokens_per_step\n1,4,2,1000\n2,8,1.7,1000"
    row = forecast(text, nodes=[2], goal=Goal(tokens=3.6e6))[0].iloc[0]
    assert [row["hours"], row["efficiency"]] == pytest.approx([1.7, 1 / 1.7])


def test_flat_timings_do_not_vouch_for_any_size(forecast):
    row = forecast("nodes,ranks,step_s\n2,8,0.5\n4,16,0.49", nodes=[256])[0].iloc[0]
    assert not row["recommended"]
    assert row["high_us"] > 1.1 * row["step_us"]


def test_the_one_run_that_would_decide_is_named(forecast):
    said = " ".join(forecast(WEAK.replace("1.4", "1.19"))[1])
    assert "cannot tell whether 16 ranks on 4 nodes would meet the efficiency floor" in said
    assert "cannot tell" not in " ".join(forecast(WEAK)[1])


def test_any_noisy_series_gets_an_interval_around_a_step_no_faster_than_perfect_scaling(forecast):
    random, lines = np.random.default_rng(3), ["config,nodes,ranks,step_s,samples_per_step"]
    for config in range(24):
        work_s, overhead_s = 10 ** random.uniform(-2, 1, 2)
        for nodes in (1, 2, 4, 8)[config % 3 :]:
            share = 1 / nodes if config % 2 else 1
            step_s = (work_s * share + overhead_s * (1 - 1 / nodes)) * random.lognormal(0, 0.1)
            lines.append(f"{config},{nodes},{4 * nodes},{step_s},{int(1024 * share * nodes)}")
    for _, rows in forecast("\n".join(lines))[0].groupby("config"):
        ahead = rows[rows["basis"] == "forecast"]
        assert len(ahead) == 3
        assert ((ahead["low_us"] < ahead["step_us"]) & (ahead["step_us"] < ahead["high_us"])).all()
        assert (ahead["high_us"] / ahead["low_us"]).is_monotonic_increasing
        assert ahead["efficiency"].max() <= rows["efficiency"].iloc[:-3].max() + 1e-9


def test_the_command_prints_a_row_for_each_configuration_and_size(tmp_path, cli):
    lines = [f"{name},{n},{4 * n},{1 + n / 50}" for name in "ab" for n in (1, 2, 4)]
    (tmp_path / "t.csv").write_text("\n".join(["config,nodes,ranks,step_s", *lines]))
    done = cli("forecast", tmp_path / "t.csv", "--nodes", "4,16", "--format=json")
    assert [(row["config"], row["nodes"], row["basis"]) for row in json.loads(done.stdout)] == [
        (name, *size) for name in "ab" for size in ((4, "measured"), (16, "forecast"))
    ]


@pytest.mark.parametrize(
    ("data", "is_seen", "most"),
    [
        ("pollux", lambda rows: rows["nodes"] <= 4, (0.1, 0.3)),
        ("ultrascale", lambda rows: (rows["from_end"] > 1) | (rows["at"] < 2), (0.1, np.inf)),
        ("mpt_fsdp", lambda rows: rows["from_end"] > 0, (0.05, 0.05)),
    ],
)
def test_published_timings_bear_the_forecast_out(corpus, forecast, data, is_seen, most):
    rows = pd.read_csv(corpus / "timings" / f"{data}.csv")
    configs = rows.groupby("config")
    rows = rows.assign(at=configs.cumcount(), from_end=configs.cumcount(ascending=False))
    truth = rows[rows["from_end"] == 0]
    found, _ = forecast(rows[is_seen(rows)].to_csv(), nodes=sorted(set(truth["nodes"])))
    both = truth.merge(found, on=["config", "nodes"])
    assert values(both, "basis") == ["forecast"] * len(truth)
    errors = (both["step_us"] / both["step_s"] / 1e6 - 1).abs()
    assert (errors.quantile([0.5, 0.9]) <= list(most)).all()
    held = (both["step_s"] * 1e6).between(both["low_us"], both["high_us"]).mean()
    assert 0.7 <= held <= (0.9 if len(both) > 50 else 1)


@pytest.mark.parametrize("gpu", ["v100", "a100"])
def test_abcis_all_reduce_on_16_nodes_follows_from_2_and_4(corpus, gpu):
    def step_us(*sizes):
        paths = [corpus / "nccl_tests" / f"abci_{gpu}_{n:02}_nodes.txt" for n in sizes]
        (row,) = of_sources(paths, nodes=[16])[0].to_dict("records")
        assert row["config"].endswith("33.6 MB")
        return row["step_us"]

    assert step_us(2, 4) == pytest.approx(step_us(16), rel=0.15)
