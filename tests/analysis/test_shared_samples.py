"""Throughput and the size to ask for, where several ranks work on each sample."""

import pytest

import rankscope
from rankscope._cli.main import app
from rankscope.errors import RankscopeError
from tests.traces import note_codes, table, values, write_campaign

TENSOR = {"exchanges": [{"op": "tensor", "members": "0,1"}]}
EXPERTS = {"exchanges": [{"op": "all_to_all", "members": "0,1", "phase": "model"}]}


def campaign(tmp_path, context, samples=32, batch_size=None, mode=None, **more):
    """A step takes 100 ms on one rank and 80 ms on two. `batch_size` is as in a campaign file."""
    runs = {
        f"r{ranks}": {
            "steps_ms": [[step_ms] * 3] * ranks,
            "samples": samples,
            "contexts": [context if ranks > 1 else {}] * ranks,
            "mode": mode,
            "samples_per_step": batch_size and batch_size * (ranks if mode == "weak" else 1),
            "profiler": "none",
        }
        | more.get(f"r{ranks}", {})
        for ranks, step_ms in ((1, 100), (2, 80))
    }
    return write_campaign(tmp_path / "campaign", runs)


def larger(folder):
    return values(table("scaling", folder), "samples_per_step", "speedup", "ranks_per_sample")[1]


@pytest.mark.parametrize(
    ("settings", "samples"),
    [
        ({}, 32),
        ({"batch_size": 32, "mode": "weak"}, 32),
        ({"batch_size": 32, "mode": "strong"}, 32),
        ({"batch_size": 32, "mode": "weak", "samples": None}, 32),
        ({"mode": "weak", "samples": None}, None),
    ],
)
def test_two_ranks_with_the_same_samples_gain_only_what_their_step_does(
    tmp_path, settings, samples
):
    folder = campaign(tmp_path, TENSOR, **settings)
    assert larger(folder) == (samples, 1.25, 2)
    assert "samples_differ" not in note_codes(folder)
    assert "same degree of tensor parallelism" in table("forecast", folder)["note"].iloc[-1]


def test_a_total_that_the_command_divides_among_sharing_ranks_shrinks(tmp_path):
    folder = campaign(tmp_path, TENSOR, batch_size=32, mode="strong", r2={"samples": 16})
    assert larger(folder) == (16, 0.625, 2)


@pytest.mark.parametrize("settings", [{}, {"mode": "weak"}, {"mode": "weak", "batch_size": 32}])
def test_unknown_sharing_gives_no_throughput_no_size_and_the_way_to_declare_it(tmp_path, settings):
    folder = campaign(tmp_path, EXPERTS, **settings)
    assert larger(folder) == (None, None, None)
    forecast = rankscope.open(folder).table("forecast")
    assert not forecast["recommended"].any()
    assert forecast["step_us"].count() == 2
    with pytest.raises(RankscopeError, match=r"exchange activations.*RANKSCOPE_RANKS_PER_SAMPLE"):
        app(["forecast", str(folder)], standalone_mode=False)


def test_the_summary_says_why_there_is_no_size(tmp_path, capsys):
    folder = campaign(tmp_path, EXPERTS)
    app(["report", str(folder), "--out", str(tmp_path / "report")], standalone_mode=False)
    said = " ".join(capsys.readouterr().out.split())
    assert "no size to recommend. It is unknown how many ranks work on each sample" in said
    assert "Ask for" not in said


@pytest.mark.parametrize(
    ("declared", "expected"),
    [("1", (64, 2.5, 1)), ("2", (32, 1.25, 2)), ("8", (32, 1.25, 2)), ("x", (None, None, None))],
)
def test_the_variable_settles_it(tmp_path, declared, expected):
    context = EXPERTS | {"environment": {"RANKSCOPE_RANKS_PER_SAMPLE": declared}}
    assert larger(campaign(tmp_path, context)) == expected


def test_a_batch_declared_for_the_whole_job_needs_no_layout(tmp_path):
    assert larger(campaign(tmp_path, EXPERTS, batch_size=32, mode="strong")) == (32, 1.25, None)


@pytest.mark.parametrize(("context", "expected"), [({}, None), (TENSOR, 1.25)])
def test_a_split_sequence_counts_only_if_its_ranks_are_known(tmp_path, context, expected):
    shapes = {"r1": {"input_shape": [32, 512]}, "r2": {"input_shape": [32, 256]}}
    assert larger(campaign(tmp_path, context, batch_size=32, mode="weak", **shapes))[1] == expected
