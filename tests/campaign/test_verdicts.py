"""Causes and the pilot's rules, from files written by hand."""

import json
import os

import pytest

from rankscope._pipeline.campaign import diagnosis, pilot
from rankscope._pipeline.campaign.attempt import Attempt, Order
from rankscope._pipeline.campaign.folder import RunRecord
from tests.journals import played

STEP = {"step": 0, "phase": "timed", "duration_ns": 1}


@pytest.fixture
def attempt(tmp_path):
    attempt = Attempt(tmp_path / "attempts" / "1")
    attempt.logs.mkdir(parents=True)
    attempt.ranks.mkdir()
    limits = {"limit_s": 60, "patience_s": 60}
    attempt.write(Order(where="batch", host="login", ranks=2, stops_early=True, **limits))
    attempt.claim("7")
    return attempt


def record(attempt, rank, **fields):
    usual = {"rankscope_rank_record": 1, "rank": rank, "host": "n1", "pid": 1, "world_size": 2}
    usual |= {"outcome": "stopped", "step_source": "optimizer", "steps": [STEP]}
    (attempt.ranks / f"rank{rank}.record.json").write_text(json.dumps(usual | fields))


def fail(attempt, task, text, status=1, at=0):
    (attempt.logs / f"{task}.log").write_text(text)
    (attempt.logs / f"{task}.failed").write_text(f"{status} n2\n")
    os.utime(attempt.logs / f"{task}.failed", (at, at))


def test_the_rank_that_only_lost_its_peer_is_not_blamed_for_exiting_first(attempt):
    fail(attempt, "rank0", "RuntimeError: Connection closed by peer [10.0.0.2]:4", at=100)
    fail(attempt, "rank1", "10%\r20%\r\x1b[31m30%\x1b[0m\nKeyError: 'label'\n", at=101)
    outcome = diagnosis.of_attempt(attempt, 1, None)
    assert outcome.reason == "Rank 1 on n2 exited with status 1 (KeyError: 'label')."
    assert outcome.last_lines == "30%\nKeyError: 'label'"


def test_a_rank_that_left_early_is_named_beside_the_one_that_missed_it(attempt):
    fail(attempt, "rank0", "RuntimeError: Connection closed by peer")
    record(attempt, 0, outcome="crashed")
    record(attempt, 1, outcome="finished")
    assert diagnosis.of_attempt(attempt, 1, None).reason.endswith("had already ended on rank 1.")


def test_a_crashed_rank_that_left_no_status_is_named_with_its_host(attempt):
    (attempt.logs / "rank1.log").write_text("ValueError: planted\n")
    record(attempt, 0)
    record(attempt, 1, outcome="crashed", host="n3")
    reason = diagnosis.of_attempt(attempt, 1, None).reason
    assert reason == "Rank 1 on n3 raised an exception (ValueError: planted)."


def test_a_record_with_damaged_bytes_counts_as_missing(attempt):
    record(attempt, 0)
    record(attempt, 1)
    path = attempt.ranks / "rank1.record.json"
    path.write_bytes(path.read_bytes().replace(b"n1", b"\xff1"))
    assert diagnosis.of_attempt(attempt, 0, None).cause == "no_capture"


@pytest.mark.parametrize(
    ("steps", "saving_ns", "cause"), [(500, 10**8, None), (5, 0, "timeout"), (1, 10**8, "timeout")]
)
def test_a_time_limit_after_the_window_fails_no_run(attempt, steps, saving_ns, cause):
    """Inside the window, a record lacks the steps that a GPU has yet to finish."""
    context = played(steps)
    context["journal"]["own_ns"] = saving_ns
    for rank in range(2):
        record(attempt, rank, outcome="running", context=context)
    assert diagnosis.of_attempt(attempt, None, "timeout").cause == cause
    assert diagnosis.of_ended_job(attempt, "TIMEOUT").cause == cause


def test_a_gpu_out_of_memory_is_named(attempt):
    fail(attempt, "rank0", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB")
    assert diagnosis.of_attempt(attempt, 1, None).cause == "out_of_memory"


def test_an_early_stop_is_a_success_whatever_the_launcher_makes_of_it(attempt):
    record(attempt, 0)
    record(attempt, 1)
    fail(attempt, "launcher", "mpirun has exited due to process rank 1 exiting improperly")
    assert diagnosis.of_attempt(attempt, 1, None).state == "completed"


@pytest.mark.parametrize(
    ("state", "job_log"), [(None, "srun: error: Node failure on n1"), ("NODE_FAIL", "")]
)
def test_srun_exiting_with_zero_as_its_node_fails_is_no_success(attempt, state, job_log):
    record(attempt, 0, outcome="running")
    record(attempt, 1, outcome="running")
    attempt.job_log.write_text(job_log)
    attempt.write(diagnosis.of_attempt(attempt, 0, None))
    assert diagnosis.of_ended_job(attempt, state).cause == "node_failure"


@pytest.mark.parametrize(
    ("ranks", "fields", "cause"),
    [
        ([], {}, "no_capture"),
        ([0], {}, "no_capture"),
        ([0, 1], {"world_size": 1}, "world_size"),
        ([0, 1, 2, 3], {"world_size": 4}, "world_size"),
        ([0, 1], {"world_size": None}, "world_size"),
        ([0, 1], {"world_size": None, "step_source": "module"}, None),
        ([0, 1], {"steps": [], "outcome": "finished"}, "no_steps"),
    ],
)
def test_exit_status_zero_is_not_enough(attempt, ranks, fields, cause):
    for rank in ranks:
        record(attempt, rank, **fields)
    assert diagnosis.of_attempt(attempt, 0, None).cause == cause


@pytest.mark.parametrize(
    ("state", "job_log", "cause"),
    [
        ("TIMEOUT", "", "timeout"),
        ("OUT_OF_MEMORY", "", "out_of_memory"),
        (None, "*** JOB 7 ON n1 CANCELLED AT 2025-01-01T00:00:00 DUE TO TIME LIMIT ***", "timeout"),
        (None, "*** JOB 7 ON n1 CANCELLED AT 2025-01-01T00:00:00 DUE TO PREEMPTION *", "preempted"),
        (None, "*** JOB 7 ON n1 CANCELLED AT 2025-01-01T00:00:00 ***", "cancelled"),
        (None, "error: Detected 1 oom_kill event in StepId=7.0.", "out_of_memory"),
        (None, "srun: error: Node failure on n2", "node_failure"),
        (None, "", "node_failure"),
        ("FAILED", "", "lost"),
    ],
)
def test_a_job_that_left_no_verdict(attempt, state, job_log, cause):
    attempt.job_log.write_text(job_log)
    assert diagnosis.of_ended_job(attempt, state).cause == cause


@pytest.mark.parametrize(
    ("one", "two", "awaited"),
    [
        (("running", None), ("pending", None), 1),
        (("failed", "crash"), ("pending", None), 1),
        (("failed", "out_of_memory"), ("pending", None), 2),
        (("completed", None), ("queued", None), 2),
        (("completed", None), ("failed", "world_size"), 2),
        (("completed", None), ("failed", "crash"), None),
        (("completed", None), ("completed", None), None),
    ],
)
def test_which_smaller_run_holds_back_four_ranks(one, two, awaited):
    def run(ranks, state, cause, config="a"):
        sizes = {"ranks": ranks, "nodes": 1, "repeat": 0, "profiler": "torch", "command": []}
        return RunRecord(name=f"{config}{ranks}", config=config, state=state, cause=cause, **sizes)

    four = run(4, "pending", None)
    held = pilot.holding_back(
        four, [run(1, "failed", "crash", "b"), run(1, *one), run(2, *two), four]
    )
    assert (held and held.name) == (awaited and f"a{awaited}")


def test_a_missing_module_points_to_the_environment(attempt):
    fail(attempt, "rank0", "ModuleNotFoundError: No module named 'torch'")
    assert "activate the environment" in diagnosis.of_attempt(attempt, 1, None).reason


def test_a_script_that_spawns_too_many_ranks_is_told_how_to_learn_the_size(attempt):
    for rank in range(4):
        record(attempt, rank, world_size=4)
    assert "{ranks_per_node}" in diagnosis.of_attempt(attempt, 0, None).reason
