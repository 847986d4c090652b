"""`inspect` finds the ranks among a job's processes. tests/slurm has it on a cluster."""

import os
import sys
import uuid

import pytest

from rankscope._pipeline.inspection import job, node
from rankscope._pipeline.slurm import controller
from rankscope.errors import RankscopeError
from tests.campaign.project import until
from tests.hangs.jobs import tasks
from tests.profiles import written

SPAWNS = """
import multiprocessing, pathlib, sys, time

def stuck(): time.sleep(600)

def rank(number):
    multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,)).start()
    pathlib.Path(f"ready{number}").touch()
    while sys.argv[1] == "healthy":
        time.sleep(0.7)
        time.sleep(0.6)
    if number == 2: stuck()
    time.sleep(600)  # comm.Barrier()

ranks = [multiprocessing.get_context("fork").Process(target=rank, args=(n,)) for n in range(3)]
for one in ranks: one.start()
for one in ranks: one.join()
"""


def inspected(folder, mode):
    job_id, script = uuid.uuid4().hex, written(folder / "spawns.py", SPAWNS)
    with tasks(folder, [sys.executable, script, mode], size=1, SLURM_JOB_ID=job_id):
        until(lambda: len(list(folder.glob("ready*"))) == 3)
        return job.diagnose(node.report(node.pythons_of(job_id)).found, [], job_id)


def test_spawned_ranks_count_but_not_their_parent_or_their_workers(tmp_path):
    seen = inspected(tmp_path, "hung")
    parties = [(one.role, one.ranks, one.stack[-1].function) for one in seen.stall.parties]
    assert parties == [("absent", [2], "stuck"), ("waiting", [0, 1], "rank")]
    assert not seen.is_advancing


def test_in_a_job_that_advances_no_rank_is_blamed(tmp_path):
    seen = inspected(tmp_path, "healthy")
    assert seen.is_advancing
    assert not seen.stall.culprits


@pytest.mark.parametrize(
    ("job_id", "jobs", "refusal"),
    [
        ("--all", [], "is no job id"),
        ("7", [], "Slurm has no job 7"),
        ("7", [(os.getuid() + 1, "RUNNING")], "another user's"),
        ("7", [(os.getuid(), "PENDING")], "is pending"),
        ("7", [(os.getuid(), "RUNNING")] * 2, "several parts"),
    ],
)
def test_only_one_running_job_of_ones_own_is_entered(job_id, jobs, refusal, monkeypatch):
    known = [controller.OwnedJob("7", user, state, 1) for user, state in jobs]
    monkeypatch.setattr(controller, "job_named", lambda _: known)
    with pytest.raises(RankscopeError, match=refusal):
        job.inspect(job_id)
