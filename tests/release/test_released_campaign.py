"""A campaign folder that a release wrote opens in every later one. Never write these files anew.

0.1.0.tar.xz is `run` and `verify --repeats 3` on a DDP script whose loader sleeps for 20 ms a
batch, and which refuses three ranks. Its report was left out, and the installation's paths were
replaced. The expected times are the means of the timed steps in the ranks' records.
"""

import shutil
from pathlib import Path

import pytest

import rankscope
from rankscope._pipeline.campaign.plan import load
from tests.campaign.project import Project
from tests.traces import values

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "campaigns" / "0.1.0.tar.xz"


@pytest.fixture(params=["with its store", "without its store"])
def folder(request, tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    if request.param == "without its store":
        (tmp_path / "campaign" / "store.h5").unlink()
    return tmp_path / "campaign"


def test_runs_findings_and_trials(folder):
    profile = rankscope.open(folder, workers=1)
    assert values(profile.table("runs"), "ranks", "state", "cause", "step_us") == [
        (1, "completed", None, pytest.approx(26_031.5434)),
        (2, "completed", None, pytest.approx(26_208.2542)),
        (3, "failed", "crash", None),
    ]
    assert profile.table("findings")["cause"][0] == "input_pipeline"
    assert values(profile.table("trials"), "trial", "verdict", "keep", "repeats") == [
        ("workers_7", "confirmed", False, 3),
        ("workers_14", "confirmed", True, 3),
    ]


def test_the_plans_that_resume_needs(folder):
    plan, of_trials = load(folder), load(folder / "verify" / "1")
    assert plan.campaign.command == ["python", "train.py", "{run_dir}"]
    assert (plan.site.scheduler, plan.verifies, of_trials.verifies) == ("local", False, True)


def test_status_and_report(folder):
    project = Project(folder.parent)
    assert "2 completed, 1 failed" in project.cli("status", folder).stdout
    project.cli("report", folder, "--out", project.out)
    assert "num_workers=14" in (project.out / "index.html").read_text()
