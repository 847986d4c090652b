"""Runs under a stand-in for rocprofv3, which needs an AMD GPU."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.campaign import tools

pytestmark = pytest.mark.slow

JOB = """\
import atexit, ctypes, sys
atexit.register(lambda: open("published", "w"))
roctx = ctypes.CDLL(None)
for step in range(10**6):
    roctx.roctxRangePushA(b"work of step %d" % step)
    sum(range(1000))
    roctx.roctxRangePop()
    sys.rankscope_step()
"""


@pytest.fixture(autouse=True)
def rocprofv3(tmp_path, monkeypatch):
    tools.need("gcc")
    library, source = tmp_path / "stand_in.so", tools.HERE / "rocprof_stand_in.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    words = shlex.join([sys.executable, str(source.with_suffix(".py")), str(library)])
    folder = tools.install(tmp_path, "rocprofv3", f'exec {words} "$@"')
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def test_each_rank_records_its_window_alone_and_saves_it_at_the_early_stop(project):
    (project.folder / "job.py").write_text(JOB)
    settings = {"matrix": {"ranks": [2]}, "profilers": "rocprofv3", "writable": ["published"]}
    project.write(command=[sys.executable, "job.py"], **settings)
    project.run("--profiler-options", "rocprofv3=--scratch-memory-trace")
    assert not (project.folder / "published").exists()
    assert project.verdicts() == {"r2-rocprofv3-0": "completed"}
    assert sorted(row["rank"] for row in project.table("steps")) == [0, 0, 1, 1]
    assert [(row["name"], row["calls"]) for row in project.table("kernels")] == [("stand_in", 4)]
    # The tool was on for the two profiled steps, and for the one before them.
    files = project.out.glob("runs/*/ranks/*.rocprofv3.json")
    assert [file.read_text().count("work of step") for file in files] == [3, 3]


def test_a_compiled_program_is_recorded_whole(project, tmp_path):
    source = tmp_path / "solver.c"
    source.write_text(
        "int roctxRangePushA(const char *), roctxRangePop(void), usleep(unsigned);\n"
        "int main() { for (int i = 0; i < 3; i++) "
        '{ roctxRangePushA("iteration"); usleep(1000); roctxRangePop(); } }'
    )
    subprocess.run(["gcc", "-o", tmp_path / "solver", source, tmp_path / "stand_in.so"], check=True)
    project.write(command=[str(tmp_path / "solver")], profilers="rocprofv3")
    project.run()
    assert [row["events"] for row in project.table("ranks")] == [3]
