import gzip
import json
import sys

import pytest

from tests.campaign.project import USER_SCRIPTS, Project

pytestmark = pytest.mark.slow


def test_the_profiler_stops_only_when_gloo_has_closed_its_records(tmp_path):
    project = Project.at(tmp_path)
    command = [sys.executable, str(USER_SCRIPTS / "lingering_worker.py")]
    project.write(command=command, matrix={"ranks": [2]}, site="local")
    project.run()
    traces = list(project.out.glob("runs/*/ranks/*.trace.json.gz"))
    events = [
        e for path in traces for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    ]
    finished = [e["args"].get("finished", True) for e in events if e["name"] == "gloo:all_reduce"]
    assert finished == [True] * 4


def test_work_that_ends_after_the_profiler_has_stopped_writes_into_no_freed_memory(capture):
    """With this threshold the profiler's blocks are unmapped when freed, so such a write shows."""
    job = capture("in_flight.py", ranks=2, stop=False, env={"MALLOC_MMAP_THRESHOLD_": "32768"})
    assert (job.codes, job.stdout.split()) == ([0, 0], ["6000", "6000"])
    assert job.ranges() == [6, 7]
