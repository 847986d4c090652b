import re
import signal
import sys
from pathlib import Path

import pytest

from rankscope._pipeline.capture.deploy import deploy, environment
from rankscope._pipeline.capture.settings import Settings
from tests.processes import is_gone

pytestmark = pytest.mark.slow

NEW_PYTHON = Path(__file__).parents[2] / ".tools" / "python" / "bin" / "python"


def test_a_script_with_its_own_pipeline_and_analysis_trains_to_the_same_weights(capture):
    plain = capture("own_modules/train.py", captured=False)
    captured = capture("own_modules/train.py", stop=False)
    assert plain.codes == captured.codes == [0]
    assert len(plain.stdout.splitlines()) == 14
    assert captured.stdout == plain.stdout
    assert captured.ranges() == [6, 7]
    assert (captured.record()["outcome"], captured.record()["reason"]) == ("finished", None)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoints") / "model.pt"
    path.write_text("a good model")
    return path


@pytest.fixture(scope="module")
def stopped(capture, checkpoint):
    return capture("ddp.py", "--checkpoint", checkpoint, "--workers=fork", "--helper", ranks=2)


def test_an_early_stop_leaves_the_earlier_checkpoint_intact(stopped, checkpoint):
    assert stopped.codes == [0, 0]
    assert checkpoint.read_text() == "a good model"
    assert "atexit ran" not in stopped.stdout
    assert "Traceback" not in stopped.stderr


def test_an_early_stop_keeps_buffered_output(stopped):
    expected = [f"rank {rank} step {step}" for rank in range(2) for step in range(8)]
    assert sorted(re.findall(r"rank \d step \d+", stopped.stdout)) == expected


def test_an_early_stop_leaves_no_loader_workers(stopped):
    workers = [int(pid) for pid in re.findall(r"worker (\d+)", stopped.stdout)]
    assert [is_gone(pid) for pid in workers] == [True, True]


def test_a_helper_that_trains_is_neither_stopped_nor_taken_for_a_rank(stopped):
    assert "helper finished" in stopped.stdout
    assert stopped.samples() == [4] * 8


@pytest.mark.parametrize("rank", [0, 1])
def test_every_rank_records_the_same_phases_and_traces_the_profiled_steps(stopped, rank):
    record = stopped.record(rank)
    assert (record["rank"], record["world_size"], record["outcome"]) == (rank, 2, "stopped")
    assert [step["phase"] for step in record["steps"]] == (
        ["warmup"] * 2 + ["timed"] * 3 + ["transition"] + ["profiled"] * 2
    )
    assert stopped.ranges(rank) == [6, 7]
    reducers = {event["tid"] for event in stopped.events("gloo:all_reduce", rank)}
    assert len(record["gloo_threads"]) == 2
    assert set() < reducers <= set(record["gloo_threads"])


def test_the_optimizer_ends_within_its_step(stopped):
    updates, steps = stopped.events("Optimizer.step"), stopped.events("ProfilerStep#")
    for update, step in zip(updates, steps, strict=True):
        assert step["ts"] < update["ts"] < update["ts"] + update["dur"] <= step["ts"] + step["dur"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_parent_that_starts_the_ranks_is_no_rank_and_does_not_unwind(capture, method):
    job = capture("ddp.py", "--spawn", method, launcher=[sys.executable])
    assert job.codes == [-signal.SIGKILL]
    assert [job.ranges(rank) for rank in range(2)] == [[6, 7], [6, 7]]
    assert "parent started" in job.stdout
    assert "parent unwound" not in job.stdout


def test_a_crash_inside_the_window_keeps_the_complete_steps(capture):
    job = capture("ddp.py", "--crash-in=7", "--workers=spawn")
    assert job.codes == [1]
    assert "ZeroDivisionError: planted" in job.stderr
    assert job.ranges() == job.steps("profiled") == [6]
    assert job.record()["outcome"] == "crashed"
    assert job.record()["reason"] == (
        "The script raised ZeroDivisionError. "
        "Capture ended after 7 steps, inside the profiled window."
    )


@pytest.mark.parametrize(
    ("begins", "timed", "profiled"), [(1, [4], [6, 7]), (4, [2, 3], []), (7, [2, 3, 4], [6])]
)
def test_a_scripts_own_profiler_still_records(capture, begins, timed, profiled):
    job = capture("single.py", "profiles", begins, stop=False)
    assert job.codes == [0]
    assert job.stdout == "4 products\ntrained\n"
    assert (job.steps("timed"), job.steps("profiled")) == (timed, profiled)
    assert "profiler" in job.record()["reason"]


def test_a_training_thread_may_end_inside_the_window(capture):
    job = capture("single.py", "threaded")
    assert (job.codes, job.stdout) == ([0], "trained\n")
    assert job.ranges() == [6]


@pytest.mark.parametrize(("stop", "code", "last"), [(False, 0, "unwound"), (True, 1, "step 0")])
def test_an_unwritable_folder_ends_only_a_program_that_was_to_be_stopped(
    capture, tmp_path, stop, code, last
):
    (tmp_path / "file").touch()
    deploy(tmp_path)
    variables = environment(tmp_path, Settings(str(tmp_path / "file" / "ranks"), stop=stop), {})
    job = capture("marked.py", 99, captured=False, env=variables)
    assert (job.codes, job.stdout.splitlines()[-1]) == ([code], f"rank 0 {last}")
    assert job.stderr.startswith("rankscope: Capture failed (NotADirectoryError")


def test_a_complaint_that_a_full_disk_refuses_leaves_the_exit_status_alone(capture, tmp_path):
    deploy(tmp_path)
    variables = environment(tmp_path, Settings("/dev/null/ranks", stop=False), {})
    launcher = ["sh", "-c", 'python "$0" 9 2>/dev/full']
    assert capture("marked.py", launcher=launcher, captured=False, env=variables).codes == [0]


def test_the_environments_own_sitecustomize_still_runs(capture, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('site ran')")
    job = capture("marked.py", 20, env={"PYTHONPATH": str(tmp_path)})
    assert job.stdout.count("site ran") == 1
    assert job.record()["outcome"] == "stopped"


def test_deploying_adds_two_names_to_the_path(tmp_path):
    deploy(tmp_path)
    deploy(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"_rankscope_capture", "sitecustomize.py"}


def test_a_folder_that_pythonpath_cannot_hold_is_refused(tmp_path):
    with pytest.raises(ValueError, match="PYTHONPATH cannot hold"):
        environment(tmp_path / "12:30", Settings(""), {})


def test_later_and_earlier_programs_of_the_job_leave_the_training_its_record(capture):
    script = 'python "$0" 0; python "$0" 20 & echo "trainer $!"; wait; python "$0" 30'
    programs = ["sh", "-c", script]
    job = capture("marked.py", launcher=programs, stop=False)
    assert job.record()["outcome"] == "finished"
    assert f"trainer {job.record()['pid']}\n" in job.stdout
    assert "rank 0 step 29" in job.stdout

    job = capture("marked.py", launcher=programs)
    assert job.record()["outcome"] == "stopped"
    assert len(job.samples()) == 8
    assert job.stdout.endswith("rank 0 step 7\n")


def test_python_stacks_name_the_modules(capture):
    job = capture("ddp.py", with_stack=True)
    assert job.codes == [0]
    assert len(job.events("nn.Module: Linear_0")) == 2


@pytest.mark.parametrize("python", [sys.executable, NEW_PYTHON], ids=["own", "new"])
@pytest.mark.parametrize("begins", [3, 7])
def test_a_scripts_own_cprofile_still_counts_every_call(capture, python, begins):
    if not Path(python).exists():
        pytest.skip("needs tools/install-foreign-python")
    job = capture("own_cprofile.py", begins, launcher=[python], profiler="cprofile", stop=False)
    assert (job.codes, job.stdout) == ([0], f"{12 - begins} calls\n")
    assert "profiler of its own" in job.record()["reason"]
    assert job.files == ["rank0.record.json"]
