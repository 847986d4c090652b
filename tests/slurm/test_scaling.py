"""The probes, the loss account and the forecast, on real nodes with a slow link."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.slurm.conftest import SANDBOX

LATE_RANK = str(Path(__file__).with_name("late_rank.py"))


@pytest.fixture
def slow_n2(slurm):
    """n2 sends 1.25 MB/s."""
    subprocess.run([SANDBOX, "rate", slurm.folder, "10mbit", "2"], check=True)
    yield
    subprocess.run([SANDBOX, "rate", slurm.folder, "off"], check=True)


def test_a_slow_link_is_measured_charged_to_transfer_and_leaves_the_clocks_sure(
    project, slurm, slow_n2
):
    slurm.skew("n3", 2.5)
    command = [sys.executable, LATE_RANK, "384"]
    project.write(command=command, matrix={"nodes": [1, 3]}, probe=True)
    project.run()

    sends = sorted(project.table("node_links"), key=lambda row: row["gb_s"])
    assert len(sends) == 6
    assert [row["sender"] for row in sends[:2]] == ["n2", "n2"]
    # The cap lets a first burst through at once, and headers take their share.
    fits = {row["source"]: row["bandwidth_gb_s"] for row in project.table("links")}
    assert fits == pytest.approx({"trace": 0.00125, "probe": 0.00125}, rel=0.4)

    (skewed,) = (row for row in project.table("ranks") if row["host"] == "n3")
    assert abs(skewed["clock_offset_us"] - 2.5e6) <= skewed["clock_error_us"] < 50_000

    assert max(project.table("losses"), key=lambda row: row["lost_us"])["part"] == "transfer"
    done = project.cli("forecast", "out", "--nodes=3,6", "--format=json")
    measured, predicted = json.loads(done.stdout)
    assert 1.1 < predicted["step_us"] / measured["step_us"] < 1.5  # its traffic grows 1.25 times
