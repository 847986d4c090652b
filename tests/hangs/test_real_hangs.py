"""Real processes hang or crash under `run` and `record`, and the right rank is named."""

import json
import signal
import socket
import sys
import time
from pathlib import Path

import pytest

import rankscope
from rankscope._pipeline.campaign import recorded
from tests.campaign.project import Project, until
from tests.capture.conftest import free_port
from tests.hangs.jobs import RANKS, place_of, send, tasks

HOST = socket.gethostname()
DDP = Path(__file__).parents[2] / "benchmarks" / "faults" / "hang.py"


def recording(folder, *words, **variables):
    command = [sys.executable, "-m", "rankscope", "record", "--out", "out", "--", sys.executable]
    return tasks(folder, [*command, *words], **variables)


def first_finding(folder):
    return rankscope.open(folder / "out", workers=1).table("findings").iloc[0]


def reason(folder):
    runs = recorded.runs_of(folder / "out") if (folder / "out" / "runs").exists() else []
    return "".join(run.reason or "" for run in runs)


def test_under_run_a_rank_that_spins_with_the_gil_is_named_with_its_line(tmp_path):
    project = Project.at(tmp_path)
    command = [sys.executable, str(RANKS), "spinning"]
    project.write(command=command, matrix={"ranks": [3]}, hang_after="10s", profilers="none")
    said = project.run("--site", "local", status=1)
    found = first_finding(tmp_path)
    assert (found.cause, found.ranks, found.hosts) == ("hang", "1", HOST)
    assert found["where"] == place_of("spinning")
    assert "holding the GIL" in found.evidence
    assert f"Ranks 0, 2 on {HOST} waited" in found.evidence
    assert f"Rank 1 on {HOST} was in spinning" in said.stderr
    assert "logs/rank1.log" in (tmp_path / "out" / "report" / "index.html").read_text()
    assert "hang_after" not in said.stderr


@pytest.mark.parametrize("fault", ["asleep", "blocked"])
def test_under_record_a_hang_is_named_while_it_lasts_and_after_the_cancel(fault, tmp_path):
    with recording(tmp_path, RANKS, fault) as started:
        until(lambda: f"stands still. Rank 1 on {HOST} was in {fault}" in reason(tmp_path))
        assert [task.poll() for task in started] == [None] * 3
        send(started, signal.SIGTERM)
        assert [task.wait() for task in started] == [128 + signal.SIGTERM] * 3
    (run,) = recorded.runs_of(tmp_path / "out")
    assert (run.state, run.cause) == ("failed", "hang")
    found = first_finding(tmp_path)
    assert (found.cause, found.ranks, found["where"]) == ("hang", "1", place_of(fault))
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not [path for path in files if b"2retnuh" in path.read_bytes()]


def test_a_pause_with_the_gil_and_a_suspension_do_no_harm_and_are_no_hang(tmp_path):
    with recording(tmp_path, RANKS, "pausing") as started:
        until((tmp_path / "struck").exists)
        others = [started[0], started[2]]
        send(others, signal.SIGSTOP)
        until(lambda: list(tmp_path.glob("out/runs/*/ranks/.stalls/rank1.held")))
        time.sleep(1)
        send(others, signal.SIGCONT)
        assert [task.wait() for task in started] == [0] * 3
    profile = rankscope.open(tmp_path / "out", workers=1)
    assert "hang" not in {*profile.table("runs")["cause"], *profile.table("findings")["cause"]}
    assert profile.table("stacks").empty


@pytest.mark.parametrize(("fault", "how"), [("raising", "(ValueError)"), ("killed", "killed")])
def test_under_record_the_first_rank_to_fail_is_named_though_it_exits_last(fault, how, tmp_path):
    with recording(tmp_path, RANKS, fault) as started:
        assert all(task.wait() for task in started)
    assert reason(tmp_path).startswith(f"Rank 1 on {HOST} ")
    assert how in reason(tmp_path)


@pytest.mark.parametrize(("fault", "how"), [("raises", "(ValueError)"), ("dies", "SIGKILL")])
def test_under_record_a_crash_in_mp_spawn_names_the_rank(fault, how, tmp_path):
    script = RANKS.with_name("spawning.py")
    with recording(tmp_path, script, fault, size=1, GLOO_SOCKET_IFNAME="lo") as (task,):
        assert task.wait() == 1
    assert reason(tmp_path).startswith(f"Rank 1 on {HOST} ")
    assert how in reason(tmp_path)


def test_hang_after_does_not_count_a_slow_import(tmp_path):
    project = Project.at(tmp_path)
    (tmp_path / "heavy.py").write_text("import time\ntime.sleep(9)\n")
    (tmp_path / "late.py").write_text("import heavy\nimport solver\n")
    project.write(command=[sys.executable, "late.py"], hang_after="5s", profilers="none")
    project.run("--site", "local")
    assert list(project.verdicts().values()) == ["completed"]


@pytest.mark.slow
def test_the_flight_recorder_shows_a_rank_in_the_wrong_collective(tmp_path):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    with recording(tmp_path, DDP, "wrong", **meeting):
        until(lambda: "called barrier" in reason(tmp_path))
    found = first_finding(tmp_path)
    assert (found.rule, found.ranks) == ("mismatched_collective", "2")
    assert found["where"] == place_of("wrong", DDP)
    # A linear layer of 8 by 8 has 72 gradients.
    assert "of 72 Float among all ranks" in found.evidence
    (note,) = tmp_path.glob("out/runs/*/ranks/.stalls/rank0.json")
    assert len(json.loads(note.read_text())["flights"][0]["entries"]) < 12
