"""Real scripts that compile again or repeat their samples, from capture to the finding."""

import pytest

from rankscope._app.report import publish
from tests.advice.counted import counted, counted_run, found, status
from tests.traces import table, write_campaign


def finding(job, cause):
    rows = table("findings", job.folder)
    return rows[rows["cause"] == cause].iloc[0]


def test_ranks_with_the_same_samples_are_named_and_come_first(capture):
    first = table("findings", capture("same_data.py", ranks=3, profiler="none").folder).iloc[0]
    assert first[["cause", "ranks", "where"]].tolist() == [
        "duplicate_data",
        "0,1",
        "<module> (same_data.py:10)",
    ]
    assert first["saving_share"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"checksums": [1, 2], "are_whole_numbers": True}, "found"),
        ({"checksums": [1, 1], "are_whole_numbers": True}, "not_applicable"),
        ({"checksums": [1, 2]}, "not_applicable"),
    ],
)
def test_a_benchmarks_constant_batch_or_noise_is_not_duplicate_data(tmp_path, inputs, expected):
    assert status(counted(tmp_path, *[{"inputs": inputs}] * 2), "duplicate_data") == expected


def test_a_function_that_is_compiled_for_each_shape_is_named(capture):
    row = finding(capture("compiling.py", "shapes", profiler="none", stop=False), "recompilation")
    assert row[["rule", "where"]].tolist() == ["recompilation", "forward (compiling.py:9)"]
    assert "reached its limit" in row["evidence"]
    assert row["saving_high"] > 0.5


def test_the_trial_with_dynamic_shapes_ends_the_compiling(capture):
    job = capture("compiling.py", "shapes", profiler="none", changes={"dynamic_shapes": True})
    context = job.record()["context"]
    assert (context["changes_applied"], context["compiled"]["repeats"]) == (["dynamic_shapes"], 0)


def test_the_first_of_many_graph_breaks_is_named(capture):
    row = finding(capture("compiling.py", "breaks", profiler="none"), "recompilation")
    assert row[["rule", "where"]].tolist() == ["graph_breaks", "forward (compiling.py:12)"]


def test_compiling_several_blocks_at_the_start_is_no_fault(tmp_path):
    compiled = {"steps_ns": [[0, 10**9]], "repeats": 5, "gave_up": False, "breaks": 1}
    compiled |= {"repeated_at": None, "broken_at": None}
    assert found(counted(tmp_path, {"compiled": compiled})) == []


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_that_is_blocked_in_reads_is_told_from_one_that_computes(capture, workers):
    job = capture("reading.py", workers, profiler="none", warmup_steps=6, timed_steps=8)
    first = table("findings", job.folder).iloc[0]
    assert first["cause"] == "file_system"
    assert "with 4 opens of 1 file." in first["evidence"]
    assert (
        4 * 5000 <= (reads := job.record()["context"]["reads"])["bytes"] / reads["fetches"] < 21e3
    )


def test_the_size_to_ask_for_is_doubted_where_samples_are_repeated(tmp_path):
    rank = {"inputs": {"checksums": [1, 2], "are_whole_numbers": True}}
    runs = {f"r{n}": counted_run(*[rank] * n, samples=8) for n in (1, 2)}
    said = publish([write_campaign(tmp_path / "c", runs)], tmp_path / "report").answer
    assert "gain less than this says. Ask for" in " ".join(" ".join(said).split())
