"""The training program in C, and the procedure that its campaign shows."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.campaign import tools
from tests.campaign.project import Project

pytestmark = pytest.mark.slow

WORKFLOWS = Path(__file__).parents[2] / "workflows"


def test_both_versions_learn_the_same(tmp_path):
    program = tools.build(WORKFLOWS / "mlp.c", tmp_path)
    mpiexec = [Path(sys.executable).with_name("mpiexec"), "-n", "2", program, "--steps", "21"]
    plain, fast = (
        re.findall(
            r"2 ranks: loss (\S+)",
            subprocess.check_output([*mpiexec, "--version", name], text=True),
        )
        for name in ("plain", "fast")
    )
    assert list(map(float, fast)) == pytest.approx(list(map(float, plain)), rel=1e-3)
    assert float(plain[-1]) < float(plain[0])


def test_the_campaign_finds_the_hot_spot_and_the_fast_version_replaces_it(tmp_path):
    tools.need("gprof")
    project = Project.at(tmp_path)
    (tmp_path / "mlp.c").write_bytes((WORKFLOWS / "mlp.c").read_bytes())
    shipped = yaml.safe_load((WORKFLOWS / "mlp.yaml").read_text())
    project.write(**shipped | {"command": shipped["command"] + " --steps 50", "site": "local"})
    project.run("--profiler=gprof", "--ranks=1")
    rows = project.table("hotspots")
    plain, fast = ([row for row in rows if name in row["run"]] for name in ("plain", "fast"))
    assert tools.hottest(plain, 0)["function"] == "hidden_layer_plain"
    assert tools.cost_by_rank(fast, "hidden_layer_plain", "calls") == {0: 0}
    before, after = (tools.cost_by_rank(own, "hidden_layer", "calls")[0] for own in (plain, fast))
    assert after == before > 0
