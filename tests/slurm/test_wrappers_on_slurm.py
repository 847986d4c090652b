"""The early stop, where a batch script on one node has started its ranks on others."""

import shlex
import sys

from tests.nsys_tool import path_with_nsys

SOLVER = """\
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: open("left/saved on SIGTERM", "w"))
while True:
    time.sleep(0.01)
    sys.rankscope_step()
"""


def test_neither_a_batch_script_nor_its_tasks_go_on(project, monkeypatch):
    monkeypatch.setenv("PATH", path_with_nsys())
    (project.folder / "left").mkdir()
    (project.folder / "job.py").write_text(SOLVER)
    (project.folder / "task").write_text(
        f"trap 'touch left/task.trap' EXIT\n{shlex.quote(sys.executable)} job.py\ntouch left/task\n"
    )
    (project.folder / "job").write_text(
        "#!/bin/bash\ntrap 'touch left/job.trap' EXIT\nsrun bash task\ntouch left/job\n"
    )
    project.write(command="job", matrix={"nodes": [2]}, profilers="none, nsys", writable=["left"])
    project.run()
    assert project.verdicts() == {"r2-none-0": "completed", "r2-nsys-0": "completed"}
    assert not list((project.folder / "left").iterdir())
