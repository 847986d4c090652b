"""A campaign folder that a release wrote opens in every later one. Never write these files anew.

0.1.0.tar.xz is `run` and `verify --repeats 3` on a DDP script whose loader sleeps for 20 ms a
batch, and which refuses three ranks. Its report was left out, and the installation's paths were
replaced. The expected times are the means of the timed steps in the ranks' records.

0.2.0.tar.xz is `run --ranks 1,2 --profiler torch,perf` on a DDP script. It was treated alike, and
also lacks perf's raw files and the copy of capture's code.
"""

import json
import shutil
import statistics
from pathlib import Path

import pytest

import rankscope
from rankscope._pipeline.campaign.plan import load
from tests.campaign.project import Project
from tests.traces import values

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "campaigns" / "0.1.0.tar.xz"


@pytest.fixture(params=["with its store", "without its store"])
def unpack(request, tmp_path):
    def unpacked(archive):
        shutil.unpack_archive(archive, tmp_path)
        if request.param == "without its store":
            (tmp_path / "campaign" / "store.h5").unlink()
        return tmp_path / "campaign"

    return unpacked


@pytest.fixture
def folder(unpack):
    return unpack(ARCHIVE)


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


def test_the_steps_threads_and_plan_of_0_2_0(unpack):
    folder = unpack(ARCHIVE.with_name("0.2.0.tar.xz"))
    profile = rankscope.open(folder, workers=1)
    record = json.loads((folder / "runs/r1-torch+perf-0/ranks/rank0.record.json").read_text())
    timed_ns = [step["duration_ns"] for step in record["steps"] if step["phase"] == "timed"]
    runs = profile.table("runs")
    assert values(runs, "ranks", "state") == [(1, "completed"), (2, "completed")]
    assert runs["step_us"][0] == pytest.approx(statistics.mean(timed_ns) / 1000)
    assert len(profile.table("steps")) == 3 * 5
    mains = profile.table("thread_states").query("is_main")
    assert values(mains, "rank") == [0, 0, 1]
    assert mains["thread"].iloc[0] == record["pid"]
    assert load(folder).campaign.profilers == ["torch+perf"]
