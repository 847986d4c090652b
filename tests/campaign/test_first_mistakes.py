"""What people type on their first day is answered with what to type instead."""

import shlex
from pathlib import Path

import pytest

from rankscope._pipeline.campaign.attempt import Attempt
from rankscope._pipeline.campaign.folder import write_run


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (
            "run --ranks 1 --dry-run python solver.py --out ckpt",
            "rankscope run --ranks 1 --dry-run -- python solver.py --out ckpt",
        ),
        ("run --ranks=1 torchrun --nnodes=1 solver.py", "--ranks=1 -- torchrun --nnodes=1"),
        ("record --out out python solver.py --epochs 3", "record --out out -- python solver.py"),
        ("run --ranks 1, 2 -- python solver.py", "with commas and no spaces"),
        ("run --gpus 2 -- python solver.py", "as in --ranks 1,2"),
        ("run --ranks 1 -- solver.py", "`python solver.py`"),
        ("run --ranks 1 -- 'python solver.py'", "Leave out the quotes"),
        ("run --ranks 1 -- python slover.py", "error: command: there is no slover.py"),
        ("table . steps", "`rankscope table steps .`"),
        ("verify stduy", "stduy: no such folder"),
    ],
)
def test_a_mistake_is_answered_with_its_remedy(project, typed, expected):
    assert expected in project.cli(*shlex.split(typed), status=2).stderr


def test_a_command_without_options_needs_no_separator(project):
    assert "1 run" in project.cli("run", "--ranks", "1", "--dry-run", "python", "solver.py").stdout


def test_a_finished_campaign_is_not_sent_to_resume(project):
    typed = (
        "run",
        "--ranks",
        "1",
        "--profiler",
        "none",
        "--out",
        "out",
        "--",
        "python",
        "solver.py",
    )
    project.cli(*typed)
    said = project.cli(*typed, status=2).stderr
    assert "report/index.html" in said
    assert "resume" not in said


def test_a_link_that_leads_to_itself_is_refused_as_a_folder(project):
    project.out.symlink_to("out")
    project.write()
    assert "Choose another --out" in project.run(status=2).stderr
    project.write(workdir="out")
    assert "there is no folder" in project.cli("run", "campaign.yaml", status=2).stderr


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")])
def test_a_run_that_lost_its_order_names_the_file_and_is_still_reported(project, damage):
    project.write(profilers=["none"])
    project.run()
    (run,) = project.runs().values()
    write_run(project.out, run.but(state="running"))
    damage(Attempt.of(project.out, run).folder / "order.json")
    assert "order.json: unreadable" in project.cli("status", "out", status=2).stderr
    assert project.table("runs")[0]["step_us"] > 0
