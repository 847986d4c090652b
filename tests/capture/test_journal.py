"""Real ranks that go on after their window."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rankscope
from rankscope._app.report import publish

AUTOMATIC = {"warmup_steps": 2, "timed_steps": None}


@pytest.mark.parametrize(("first", "period", "count"), [(0, 150, 2), (60, 60, 2), (0, 10**6, 1)])
def test_ranks_stop_together_once_a_pause_has_recurred_or_time_is_up(capture, first, period, count):
    overtime_s, last = 200 if count > 1 else 0.2, first + period * (count - 1)
    words = ("validating.py", period, 10**5, first)
    job = capture(*words, ranks=2, overtime_s=overtime_s, **AUTOMATIC)
    first, second = (job.record(rank)["context"]["journal"] for rank in (0, 1))
    assert (job.codes, job.stdout) == ([0, 0], "")
    assert [job.record(rank)["outcome"] for rank in (0, 1)] == ["stopped"] * 2
    assert first["steps"] == second["steps"] > job.steps("profiled")[-1] + 1
    seen = first["pauses"]["evaluation"]
    assert (seen["count"], seen["last"]) == (count, last)
    assert seen["place"] == "<module> (validating.py:18)"
    assert second["pauses"] == {}


def test_a_job_that_is_left_to_run_has_every_step_timed(capture):
    job = capture("validating.py", 30, 100, 0, stop=False)
    journal = job.record()["context"]["journal"]
    assert (journal["is_whole"], journal["steps"]) == (True, 100)
    assert sum(journal["blocks"]["evaluating_steps"]) == 3
    # The profiler starts in step 5, records 6 and 7, and other ranks may save in step 8.
    assert [2 + at for at, n in enumerate(journal["blocks"]["profiled_steps"]) if n] == [5, 6, 7, 8]


def test_ranks_that_slow_down_profile_the_same_steps_again_and_keep_their_first_window(capture):
    job = capture("slowing.py", "slows", ranks=2, stop=False, snapshots=True)
    (later,) = (job.folder.parent / "snapshots").iterdir()
    assert (job.codes, job.ranges(0), job.ranges(1)) == ([0, 0], [6, 7], [6, 7])
    assert len(job.record()["context"]["pauses"]["input_ns"]) == 8
    steps = rankscope.open(later, workers=1).table("steps")
    assert steps.groupby("rank")["step"].agg(list).tolist() == [[6, 7], [6, 7]]


def test_a_recorded_job_shows_its_steps_and_takes_a_snapshot_on_request(tmp_path, cli):
    script, out = Path(__file__).with_name("scripts") / "slowing.py", tmp_path / "out"
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", script, "steady"]
    command = [sys.executable, "-m", "rankscope", "record", "--out", out, "--", *launch]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"OMP_NUM_THREADS": "1"}) as job:
        while job.poll() is None and not list(out.glob("runs/*/ranks/rank0.trace.json.gz")):
            time.sleep(0.1)
        (row,) = json.loads(cli("status", out, "--format=json").stdout)
        asked = cli("snapshot", out)
    assert min(row["last_step"], row["recent_step_us"] / 20_000) >= 1
    assert job.returncode == 0
    # On a busy machine, the job may have slowed and ended before it was asked.
    assert "will take a snapshot" in asked.stdout or "no job is taking steps" in asked.stderr
    said = " ".join(
        " ".join(publish([out], tmp_path / "report", with_details=True).details).split()
    )
    assert "against the first" in said
    assert len(rankscope.open(out, workers=1).table("runs")) == 1
    assert cli("snapshot", out).returncode == 2
