"""What people type on their first day is answered with what to type instead."""

import shlex

import pytest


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
