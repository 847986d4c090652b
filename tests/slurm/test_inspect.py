"""`inspect` on a job that was started without rankscope."""

import json
import sys

from tests.hangs.jobs import RANKS, place_of


def test_the_odd_rank_of_four_nodes_comes_first_and_the_job_runs_on(project, slurm):
    options = ("--parsable", "--nodes=4", f"--chdir={project.folder}")
    job = slurm.ask("sbatch", *options, f"--wrap=srun {sys.executable} {RANKS} blocked")
    slurm.wait_for((project.folder / "struck").exists)
    odd, rest = json.loads(project.cli("inspect", job, "--format", "json").stdout)
    assert (odd["culprit"], odd["ranks"], odd["hosts"]) == (True, "1", "n2")
    assert (odd["where"], odd["sign"]) == (place_of("blocked"), "gil")
    assert (rest["culprit"], rest["ranks"], rest["hosts"]) == (False, "0,2,3", "n1,n3,n4")
    assert slurm.ask("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "RUNNING"
    assert "Slurm has no job" in project.cli("inspect", "987654", status=2).stderr
