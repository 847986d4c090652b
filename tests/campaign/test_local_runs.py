import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rankscope._pipeline.campaign import recorded
from rankscope._pipeline.store.reader import open_store
from tests.campaign.project import AWKWARD, USER_SCRIPTS, Project, until
from tests.processes import is_gone
from tests.traces import write_campaign

pytestmark = pytest.mark.slow


def test_ranks_get_their_variables_and_words_as_typed(tmp_path):
    project = Project.at(tmp_path / AWKWARD)
    env = {"NOTE": "{x}", "PYTHONPATH": "mine"}
    project.write("{x}", "{run_dir}", "", matrix={"ranks": [1, 2], "x": [AWKWARD]}, env=env)
    done = project.run()

    assert str(project.out / "report" / "index.html") in done.stdout
    assert list(project.verdicts().values()) == ["completed", "completed"]
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
    places = sorted("".join(start["env"][name] for name in names) for start in project.starts())
    assert places == ["0011", "0022", "1122"]
    _, first, second = project.starts()
    assert first["env"]["MASTER_PORT"] == second["env"]["MASTER_PORT"]
    word, run_dir, empty = first["words"]
    assert (word, first["env"]["NOTE"], empty) == (AWKWARD, AWKWARD, "")
    assert Path(run_dir).is_dir()
    assert first["env"]["PYTHONPATH"] == f"{project.out}/capture:mine"
    assert first["env"]["WANDB_MODE"] == "disabled"
    assert len({start["env"]["OMP_NUM_THREADS"] for start in project.starts()}) == 1
    assert "already holds a campaign" in project.run(status=2).stderr


def test_failures_are_named_the_rest_is_reported_and_resume_repeats_only_them(project, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hf_0123456789")
    faults = ["crash", "leak", "none", "segfault"]
    project.write("{fault}", matrix={"ranks": [1], "fault": faults})
    done = project.run(status=1)

    crash, leak, sound, segfault = project.runs().values()
    assert crash.reason.endswith("exited with status 1 (ValueError: planted).")
    assert "| ValueError: planted" in done.stderr
    assert "was killed by SIGSEGV" in segfault.reason
    assert leak.last_lines.endswith("cannot log in with <HUB_TOKEN>")
    assert sound.state == "completed"
    assert [row["state"] for row in project.table("runs")].count("failed") == 3

    project.mend()
    project.cli("resume", "out")
    assert [run.attempt for run in project.runs().values()] == [2, 2, 1, 2]
    kept = project.out / "runs" / crash.name / "attempts" / "1" / "ranks" / "rank0.record.json"
    assert json.loads(kept.read_text())["outcome"] == "crashed"


@pytest.mark.parametrize(
    ("fault", "limit", "cause"), [("hang", "hang_after", "hang"), ("wait", "time", "timeout")]
)
def test_a_stuck_run_is_ended_and_its_larger_runs_are_spared(project, fault, limit, cause):
    project.write(fault, matrix={"ranks": [2, 4]}, **{limit: "4s"})
    project.run(status=1)
    assert project.verdicts() == {"r2-torch-0": cause, "r4-torch-0": "pilot"}
    assert len(project.starts()) == 2
    until(lambda: all(is_gone(start["pid"]) for start in project.starts()))


def test_a_cleaned_environment_is_noticed(project):
    project.write(command=["env", "-i", "RANK=0", "WORLD_SIZE=1", sys.executable, "solver.py"])
    assert "capture never started" in project.run(status=1).stderr


def test_ctrl_c_stops_the_ranks_and_says_so(project):
    project.write("wait", repeats=2)
    with project.running() as process:
        until(project.starts)
        process.send_signal(signal.SIGINT)
        assert "Nothing is still running" in process.communicate()[1]
    assert process.returncode == 130
    assert list(project.verdicts().values()) == ["cancelled", "cancelled"]
    until(lambda: is_gone(project.starts()[0]["pid"]))


def test_resume_adopts_the_run_that_a_killed_submitter_left(project):
    project.write("wait", repeats=2)
    with project.running():
        until(project.starts)
    rows = json.loads(project.cli("status", "out", "--format", "json").stdout)
    assert [row["state"] for row in rows] == ["running", "pending"]
    project.mend()
    project.cli("resume", "out")
    assert len(project.starts()) == 2


def test_a_detached_campaign_reports_by_itself(project):
    project.write("wait")
    report = Path(project.run("--detach").stdout.strip())
    assert not report.exists()
    project.mend()
    until(report.exists)


def test_the_flag_form_finds_a_python_with_torch_when_none_is_activated(project, monkeypatch):
    bare = project.folder / "bare"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bare], check=True)
    monkeypatch.setenv("PATH", f"{bare}/bin:{os.defpath}")
    monkeypatch.delenv("VIRTUAL_ENV")
    command = ["PYTHONPATH=src", "python", USER_SCRIPTS / "ddp.py"]
    done = project.cli("run", "--ranks", "2", "--out", "out", "--", *command)
    assert "`python` on PATH has no PyTorch" in done.stderr
    assert [row["world_size"] for row in project.table("ranks")] == [2, 2]
    assert not (project.folder / "checkpoint.pt").exists()


@pytest.mark.parametrize("launcher", [[], ["mpirun"]], ids=["found by its import", "own mpirun"])
def test_an_mpi_program_gets_one_world(project, launcher):
    command = [*launcher, sys.executable, str(USER_SCRIPTS / "mpi_solver.py"), "--mark"]
    project.write(command=command, matrix={"ranks": [2]})
    project.run()
    assert [row["world_size"] for row in project.table("ranks")] == [2, 2]


def test_under_a_wrapped_torchrun_the_ranks_own_error_is_shown(project):
    (project.folder / "train.sh").write_text('torchrun "$@" --crash-in 3')
    project.write(command=["sh", "train.sh", str(USER_SCRIPTS / "ddp.py")], matrix={"ranks": [2]})
    project.run(status=1)
    assert len(list(project.out.glob("runs/*/ranks/rank*.record.json"))) == 2
    run = project.runs()["r2-torch-0"]
    assert run.reason.startswith("Rank 0")
    assert "ChildFailedError" not in run.last_lines
    assert "ddp.py" in run.last_lines


def test_record_under_mpirun_makes_one_run_and_lets_it_finish(project):
    mpirun = [Path(sys.executable).with_name("mpirun"), "-n", "2"]
    record = project.command("record", "--out", "out", "--")
    program = [sys.executable, USER_SCRIPTS / "mpi_solver.py"]
    subprocess.run([*mpirun, *record, *program], cwd=project.folder, check=True, timeout=300)
    assert [(run.ranks, run.state) for run in project.runs().values()] == [(2, "completed")]


def test_a_recording_that_meets_its_time_limit_keeps_its_measurement(project):
    program = [sys.executable, USER_SCRIPTS / "marked.py", "100000", "0.01"]
    with project.running("record", "--out", "out", "--", *program) as process:
        records = "runs/*/ranks/rank0.record.json"
        until(lambda: any('"timed"' in path.read_text() for path in project.out.glob(records)))
        process.terminate()
        assert process.wait(300) == 128 + signal.SIGTERM
    assert list(project.verdicts().values()) == ["completed"]


def test_a_recording_that_is_killed_keeps_its_measurement(tmp_path):
    run = {"state": "running", "steps_ms": [[10, 30]]}
    folder = write_campaign(tmp_path, {"live": run, "killed": run})
    for path in (folder / "runs" / "killed").rglob("*"):
        os.utime(path, (0, 0))
    states = {run.name: run.state for run in recorded.runs_of(folder)}
    assert states == {"live": "running", "killed": "completed"}


def test_record_keeps_the_commands_status_and_runs_it_even_without_a_folder(project):
    command = ["--", sys.executable, "-c", "print('ran'); raise SystemExit(7)", "caf\udce9"]
    assert project.cli("record", "--out", "out", *command, status=7).stdout == "ran\n"
    assert "crash" in project.cli("status", "out").stdout
    done = project.cli("record", "--out", "solver.py/out", *command, status=7)
    assert done.stdout == "ran\n"
    assert "runs unprofiled" in done.stderr


@pytest.mark.parametrize("command", ["status", "cancel", "resume"])
def test_a_folder_that_is_no_campaign_is_refused(project, command):
    assert "not a campaign folder" in project.cli(command, ".", status=2).stderr


def test_doctor_tells_what_works_from_what_is_missing(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.folder))
    lines = [line.split(maxsplit=2) for line in project.cli("doctor").stdout.splitlines()]
    verdicts = {name: verdict for verdict, name, _ in lines}
    assert (verdicts["PyTorch"], verdicts["Slurm"]) == ("ok", "missing")
    assert {verdicts[name] for name in ("nsys", "vtune", "gprof", "callgrind")} == {"missing"}


def test_a_wrapper_script_does_not_carry_on_after_the_early_stop(tmp_path):
    project = Project.at(tmp_path)
    (tmp_path / "job.sh").write_text(f"set -e\n'{sys.executable}' solver.py\ntouch published\n")
    project.write(command=["bash", "job.sh"], matrix={"ranks": [2]})
    project.run()
    assert list(project.verdicts().values()) == ["completed"]
    assert not (tmp_path / "published").exists()


def test_secrets_typed_into_a_campaign_reach_neither_store_nor_report(tmp_path, monkeypatch):
    project = Project.at(tmp_path)
    monkeypatch.setenv("DB", "postgres://me:hunter2-one@db/x")
    words = ["--hf-token", "hunter2-two", "--password=hunter2-three", "--tokenizer", "bert-base"]
    project.write("echo", *words, prologue="export MY_TOKEN='hunter2-four'")
    said = project.run(status=1).stderr
    assert "bad login" in said
    assert "hunter2" not in said
    (run,) = open_store(project.out / "store.h5").runs
    assert "bert-base" in run.info.command
    assert "hunter2" not in repr(run.info)
    assert not any("hunter2" in file.read_text() for file in (project.out / "report").iterdir())


def test_record_keeps_different_scripts_apart(tmp_path):
    project = Project.at(tmp_path)
    for script in ("a.py", "b.py", "a.py"):
        (tmp_path / script).write_text("import sys\nfor _ in range(9): sys.rankscope_step()\n")
        project.cli("record", "--out", "out", "--", sys.executable, script)
    rows = project.table("scaling")
    assert [(row["config"], row["repeats"]) for row in rows] == [("b.py", 1), ("default", 2)]
