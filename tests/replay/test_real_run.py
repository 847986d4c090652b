"""PyTorch and gloo themselves, with effects large enough for a busy machine."""

import sys
from pathlib import Path

import pytest

from tests.replay.jobs import model
from tests.traces import table, values

pytestmark = pytest.mark.slow

SLEEPER = Path(__file__).parents[2] / "benchmarks" / "sleeper.py"


def test_sleep_is_work_waiting_is_not_and_the_slow_loader_is_named(cli, tmp_path):
    pytest.importorskip("torch")
    flags = ["buckets", "--work-ms=150", "--slow-rank=1", "--extra-input-ms=600"]
    (tmp_path / "job.yaml").write_text(
        f"command: {[sys.executable, str(SLEEPER), *flags]}\n"
        "matrix: {ranks: [2]}\nwindow: {warmup: 2, timed: 2, profiled: 4}\n"
    )
    done = cli("run", tmp_path / "job.yaml", "--site=local", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    late = table("stragglers", tmp_path / "out")
    assert values(late, "rank", "cause")[0] == (1, "input")
    own_us = model(tmp_path / "out").own_us().groupby("rank")["host_us"].median()
    assert 145_000 < own_us[0] < own_us[1] - 400_000
