"""`rankscope verify` on a real Slurm."""

import json
import subprocess

import pytest

from tests.campaign.project import until
from tests.trials.campaigns import run_clockwork, starts, status, trials, verify


def test_one_detached_job_holds_the_nodes_for_all_rounds_and_writes_the_report(project, slurm):
    run_clockwork(project, nodes=2)
    flags = ("--env=LESS=50", "--budget=0.11", "--detach")
    printed = verify(project, *flags, "--dry-run").stdout
    verify(project, *flags)
    job = status(project)["verify/1"]["job_id"]
    slurm.wait_until_idle()

    assert next(project.out.glob("verify/1/[0-9]*_submission.sh")).read_text() in printed
    limit, state = slurm.ask("sacct", "-nPXj", job, "--format=TimelimitRaw,State").split("|")
    assert 2 * int(limit) / 60 <= 0.11
    assert state == "COMPLETED"
    places = {(start["RANK"], start["host"], start["SLURM_JOB_ID"]) for start in starts(project)}
    assert (len(starts(project)), len(places), {place[2] for place in places}) == (12, 2, {job})
    report = json.loads((project.out / "report" / "report.json").read_text())
    (row,) = report["tables"]["trials"]
    assert (row["verdict"], row["measured_speedup"]) == ("confirmed", pytest.approx(2))


def test_a_refusal_a_spent_budget_and_a_cancelled_job_are_named(project, slurm):
    one_minute = {"node_hours": 0.01667}  # so that any use leaves less than the shortest job
    run_clockwork(project, budget=one_minute, time="1m")
    assert "left of the campaign's budget" in verify(project, "--env=WAIT=1", status=2).stderr
    flags = ("--env=WAIT=1", "--budget=1")
    assert "Slurm refused" in verify(project, *flags, "--account=nobody", status=2).stderr
    with project.running("verify", "out", *flags) as process:
        until((project.folder / "waiting").exists)
        assert status(project)["verify/2"]["state"] == "running"
        project.cli("cancel", "out")
        assert process.wait(120) == 1
    slurm.wait_until_idle()
    assert trials(project)["WAIT=1"]["verdict"] == "untested"


def test_inside_an_allocation_the_trials_are_its_steps(project):
    run_clockwork(project)
    command = project.command("verify", "out", "--repeats=2", "--env=LESS=20")
    subprocess.run(["salloc", "--time=5", *command], cwd=project.folder, check=True, timeout=600)
    assert not list(project.out.glob("verify/1/*_submission.sh"))
    assert len({start["SLURM_JOB_ID"] for start in starts(project)} - {None}) == 1
    assert trials(project)["LESS=20"]["measured_speedup"] == pytest.approx(100 / 80)
