"""Follows the recipes of docs/architecture.md in a copy of the source."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.analysis import jobs

ROOT = Path(__file__).parents[2]
RECIPE = re.compile(
    r"```python\n# (?P<path>\S+)\n(?P<code>.*?)```\s+"
    r"Add\s+`(?P<line>[^`]+)`\s+after\s+`(?P<after>[^`]+)`\s+in\s+`(?P<registry>[^`]+)`",
    re.DOTALL,
)
STRACE = """\
% time     seconds  usecs/call     calls    errors syscall
------ ----------- ----------- --------- --------- ----------------
 80.00    0.012000         120       100           read
 20.00    0.003000         100        30         4 openat
------ ----------- ----------- --------- --------- ----------------
100.00    0.015000         115       130         4 total
"""


def test_a_reader_a_table_a_rule_and_a_section_each_take_one_file_and_one_line(tmp_path):
    package = shutil.copytree(ROOT / "rankscope", tmp_path / "rankscope")
    recipes = list(RECIPE.finditer((ROOT / "docs" / "architecture.md").read_text()))
    assert len(recipes) == 4
    for recipe in recipes:
        (package / f"_{recipe['path']}").write_text(recipe["code"])
        registry = package / f"_{recipe['registry']}"
        before, anchor, rest = registry.read_text().partition(recipe["after"])
        assert anchor
        registry.write_text(f"{before}{anchor} {recipe['line']}{rest}")
    (tmp_path / "calls.txt").write_text(STRACE)
    blocking = [{"environment": {"CUDA_LAUNCH_BLOCKING": "1"}}]
    campaign = jobs.campaign(tmp_path / "c", jobs.job(1, contexts=blocking))

    command = [sys.executable, "-m", "rankscope", "report", campaign, "calls.txt", "--out", "out"]
    variables = os.environ | {"RANKSCOPE_CACHE": str(tmp_path / "cache")}
    subprocess.run(command, cwd=tmp_path, env=variables, check=True)

    tables = json.loads((tmp_path / "out" / "report.json").read_text())["tables"]
    costs = {row["function"]: row["self_cost"] for row in tables["hotspots"]}
    assert costs == {"read": 0.012, "openat": 0.003}
    assert [row["rank"] for row in tables["slowest_steps"]] == [0]
    assert "blocking_launches" in {row["rule"] for row in tables["findings"]}
    assert "Slowest steps" in (tmp_path / "out" / "index.html").read_text()
