"""The commands of the README, the tutorial and the guides, run as written in one folder.

Nothing is asserted of timings or verdicts, which a busy machine would change.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual.pages import DOCS, ROOT, blocks, name_of

pytestmark = pytest.mark.slow

README, TUTORIAL = ROOT / "README.md", DOCS / "tutorial.md"
GUIDES = sorted((DOCS / "guides").glob("*.md"))
INSTALL = "pip install ."  # tests/test_install.py covers it, in an environment of its own
REGRESSION = 3

JOBS = """\
JobID|Cluster|Account|User|State|Start|End|ElapsedRaw|NNodes|AllocCPUS|AllocTRES
7|main|physics|ada|COMPLETED|2026-01-05T10:00:00|2026-01-05T12:00:00|7200|1|8|cpu=8,gres/gpu=2
"""


class Reader:
    """Someone who follows the pages, and does not repeat a command that they have already run."""

    def __init__(self, folder):
        self.folder, self.done = folder, set()
        self.variables = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RANKSCOPE_SITE": "local",  # as on a machine without Slurm
            "GLOO_SOCKET_IFNAME": "lo",
        }

    def follow(self, page):
        for block in blocks(page):
            if block.file_name:
                (self.folder / block.file_name).write_text(block.text)
            elif block.text.startswith("# Needs "):
                continue
            elif block.language == "python":
                self.call([sys.executable, "-c", block.text])
            elif block.language == "sh":
                for command in block.commands:
                    self.type(command)

    def type(self, command):
        bare = re.sub(r"\s+#.*", "", command)
        if bare not in {INSTALL, *self.done}:
            is_verdict = bare.startswith("rankscope compare")
            self.call(["bash", "-c", command], (0, REGRESSION) if is_verdict else (0,))
            self.done.add(bare)

    def call(self, words, statuses=(0,)):
        done = subprocess.run(
            words, cwd=self.folder, env=self.variables, capture_output=True, text=True, timeout=1800
        )
        assert done.returncode in statuses, f"{words[-1]}\n{done.stdout}{done.stderr}"


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """Has been through the tutorial, and has the two inputs that the guides take as given."""
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(ROOT / "tests" / "fixtures" / "samples" / "kineto", folder / "traces")
    (folder / "jobs.txt").write_text(JOBS)
    reader = Reader(folder)
    reader.follow(TUTORIAL)
    return reader


def test_the_tutorial_leaves_a_report_on_both_sizes(reader):
    tables = json.loads((reader.folder / "study/report/report.json").read_text())["tables"]
    assert [row["ranks"] for row in tables["scaling"]] == [1, 2]
    assert (reader.folder / "fixed.py").read_text() != (reader.folder / "train.py").read_text()


def test_the_readme_leads_to_the_report_that_it_names(reader):
    reader.follow(README)
    (path,) = re.findall(r"`(\S+/index\.html)`", README.read_text())
    assert (reader.folder / path).is_file()


@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_a_guides_commands_work(page, reader):
    reader.follow(page)
