"""Every way of sharing out the work gives the same store."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rankscope
from tests.stores import contents, write_job


@pytest.fixture(autouse=True)
def nothing_to_reuse(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return write_job(tmp_path_factory.mktemp("engines"))


def test_local_workers(job, cli, tmp_path):
    assert cli("merge", job.folder, "--out", tmp_path / "s.h5", "--workers", 3).returncode == 0
    assert contents(tmp_path / "s.h5") == job.expected


def test_a_running_dask_cluster(job, cli, tmp_path):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2}
    with LocalCluster(threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        address = cluster.scheduler_address
        done = cli("merge", job.folder, "--out", tmp_path / "s.h5", "--scheduler", address)
        assert done.returncode == 0, done.stderr
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert sum(executed.values()) == len(list(job.folder.iterdir()))
        steps = rankscope.open(tmp_path / "s.h5", scheduler=address).table("steps")
    assert contents(tmp_path / "s.h5") == job.expected
    assert steps.equals(rankscope.open(job.folder).table("steps"))


def under_mpi(*arguments):
    mpirun = Path(sys.executable).with_name("mpirun")
    if not mpirun.exists():
        pytest.skip("mpich is not installed beside this Python")
    command = [mpirun, "-n", "3", sys.executable, "-m", "rankscope", "merge", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_mpi_ranks(job, tmp_path):
    done = under_mpi(job.folder, "--out", tmp_path / "s.h5")
    assert (done.returncode, done.stdout) == (0, f"{tmp_path / 's.h5'}\n"), done.stderr
    assert contents(tmp_path / "s.h5") == job.expected


def test_mpi_ranks_all_end_when_the_input_is_unusable(tmp_path):
    done = under_mpi(tmp_path / "nowhere", "--out", tmp_path / "s.h5")
    assert done.returncode == 2
    assert done.stderr.count("no such file or folder") == 1


def test_tasks_that_mpi_does_not_join_are_refused(job, cli, tmp_path):
    environment = os.environ | {"SLURM_STEP_NUM_TASKS": "4"}
    done = cli("merge", job.folder, "--out", tmp_path / "s.h5", env=environment)
    assert done.returncode == 2
    assert "started as 4 tasks, but MPI's world has 1" in done.stderr


def test_a_store_that_someone_has_locked_is_read_and_replaced(job, cli, tmp_path):
    store = tmp_path / "s.h5"
    cli("merge", job.folder / "trace-0.json", "--out", store)
    with store.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert len(rankscope.open(store).table("ranks")) == 1
        assert cli("merge", job.folder, "--out", store).returncode == 0
    assert contents(store) == job.expected


def test_few_cores_are_used_on_a_login_node(tmp_path, monkeypatch):
    from rankscope._base.engine import default_cores

    (tmp_path / "sbatch").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(128)))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert default_cores() == 4
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert default_cores() == 128
