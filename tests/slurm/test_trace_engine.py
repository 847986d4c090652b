"""Clocks and merging on a real Slurm."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stores import contents, write_job


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_CACHE", str(tmp_path / "cache"))
    return write_job(tmp_path)


def test_skewed_nodes_come_back_within_the_stated_bound(project, slurm):
    skews_s = {"n1": 0.4, "n2": 2.5, "n3": -4.25, "n4": 0.9}
    for node, seconds in skews_s.items():
        slurm.skew(node, seconds)
    project.write(
        # A lead counts only beyond the clocks' error, and a busy machine delays the others too.
        command=[sys.executable, str(Path(__file__).with_name("late_rank.py")), "64", "0.3"],
        matrix={"nodes": [3]},
        window={"warmup": 3, "timed": 3, "profiled": 10},
    )
    project.run()

    ranks = project.table("ranks")
    assert len({rank["host"] for rank in ranks}) == 3
    for rank in ranks:
        planted_us = 1e6 * (skews_s[rank["host"]] - skews_s[ranks[0]["host"]])
        assert abs(rank["clock_offset_us"] - planted_us) <= rank["clock_error_us"] < 50_000
    assert [row["last_rank"] for row in project.table("collectives")] == [1] * 10


def test_dask_workers_as_slurm_jobs_give_the_same_store(slurm, job, cli, tmp_path):
    listen = {"DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS": str({"host": slurm.address})}
    done = cli(
        *("merge", job.folder, "--out", "s.h5"),
        *("--slurm-jobs", 2, "--workers", 1, "--sbatch=--account=biology"),
        cwd=tmp_path,
        env=os.environ | listen,
    )
    assert (done.returncode, done.stdout) == (0, "s.h5\n"), done.stderr
    assert contents(tmp_path / "s.h5") == job.expected
    assert not list(tmp_path.glob(".*"))
    slurm.wait_until_idle()
    ask = ("sacct", "-nXP", "--name=rankscope-worker", "--format=account")
    assert slurm.wait_for(lambda: slurm.ask(*ask).split() == ["biology"] * 2)


@pytest.mark.parametrize(
    ("option", "cause"), [("--account=nobody", "Invalid account"), ("--time=5", "ended")]
)
def test_worker_jobs_that_never_work_are_an_error_not_a_hang(
    slurm, job, cli, tmp_path, option, cause
):
    settings = {
        "DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS": str({"host": slurm.address}),
        "DASK_JOBQUEUE__SLURM__JOB_SCRIPT_PROLOGUE": str(["exit 1"]),
    }
    command = ("merge", job.folder, "--out", "s.h5", "--slurm-jobs", 1, f"--sbatch={option}")
    done = cli(*command, "--workers=1", cwd=tmp_path, env=os.environ | settings)
    assert done.returncode == 2
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_srun_shares_the_files_among_mpi_ranks(slurm, job, tmp_path):
    merge = [sys.executable, "-m", "rankscope", "merge", job.folder, "--out", tmp_path / "s.h5"]
    subprocess.run(["srun", "--nodes=2", "--mpi=pmi2", *merge], check=True, timeout=300)
    assert contents(tmp_path / "s.h5") == job.expected
