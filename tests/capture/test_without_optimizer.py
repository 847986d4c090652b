import sys

import pytest

from rankscope._pipeline.capture import script
from rankscope._pipeline.capture.identity import RankPlace, launched_as


def test_inference_takes_its_steps_from_the_model_calls(capture):
    job = capture("inference.py")
    assert job.stdout.splitlines()[-1] == "step 7"
    assert job.record()["step_source"] == "module"
    assert job.samples() == [5] * 8
    assert len(job.events("aten::addmm")) == 4


def test_an_evaluation_before_the_training_is_not_taken_for_it(capture):
    job = capture("single.py", "evaluates_first")
    assert job.record()["step_source"] == "optimizer"
    assert job.samples() == [4] * 8


def test_the_marker_is_harmless_without_capture(capture):
    job = capture("marked.py", 2, captured=False)
    assert job.stdout == "rank 0 step 0\nrank 0 step 1\nrank 0 unwound\n"


def test_a_script_without_steps_is_profiled_whole(capture):
    job = capture("stepless.py", ranks=2)
    assert (job.codes, job.stdout) == ([0, 0], "solved\n" * 2)
    assert (job.record()["step_source"], job.record()["reason"]) == ("whole", None)
    assert job.ranges() == job.steps("profiled") == [0]
    assert len(job.events("aten::mm")) == len(job.events("gloo:all_reduce", rank=1)) == 7


def test_a_whole_profile_is_bounded_while_the_script_runs_on(capture):
    job = capture("stepless.py", "ranks/rank0.trace.json.gz", whole_limit_s=0.2)
    assert (job.codes, job.stdout) == ([0], "solved\n")
    assert job.ranges() == [0]
    assert "only its first" in job.record()["reason"]


@pytest.mark.parametrize(
    ("source", "stepless"),
    [
        ("import torch  # no model here", True),
        ("import torch\ntorch.nn.Linear(1, 1)", False),
        ("import torch, experiment", False),
    ],
)
def test_only_a_script_with_no_sign_of_a_model_is_profiled_from_its_start(
    tmp_path, monkeypatch, source, stepless
):
    (tmp_path / "experiment.py").touch()
    (tmp_path / "main.py").write_text(source)
    main = str(tmp_path / "main.py")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", main, raising=False)
    monkeypatch.setattr(script, "_names", script._names.__wrapped__)
    assert script.looks_stepless() == stepless


def test_an_mpi_program_without_torch_records_its_world(capture):
    job = capture("mpi_solver.py", launcher=["mpiexec", "-n", "2", sys.executable])
    assert job.codes == [0]
    assert job.files == ["rank0.record.json", "rank1.record.json"]
    assert (job.record(1)["world_size"], job.record(1)["step_source"]) == (2, "whole")
    assert job.steps("timed") == [0]


def test_mpiexec_counts_an_early_stop_as_a_success(capture):
    job = capture("mpi_solver.py", "--mark", launcher=["mpiexec", "-n", "2", sys.executable])
    assert job.codes == [0]
    assert [job.record(rank)["outcome"] for rank in range(2)] == ["stopped", "stopped"]


def test_tasks_that_each_got_a_world_of_their_own_say_so(capture):
    job = capture("mpi_solver.py", ranks=2)
    assert [job.record(rank)["world_size"] for rank in range(2)] == [1, 1]


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4"}, RankPlace(3, 4)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, RankPlace(0, 1)),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, RankPlace(1, 2)),
        (
            {"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"},
            RankPlace(5, 8),
        ),
        ({"RANK": "-1", "WORLD_SIZE": "1"}, RankPlace(0, 1)),
    ],
)
def test_the_innermost_launcher_names_the_rank(variables, place):
    assert launched_as(variables) == place
