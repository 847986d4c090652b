"""What the early stop leaves behind, and that it always comes."""

import bz2
import gzip
import lzma
import pickle
import re
import shlex
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import h5py
import pytest

from rankscope._pipeline.capture import saves
from tests.campaign.project import Project, until
from tests.processes import is_gone

pytestmark = pytest.mark.slow

ROWS = ["0", "1", "2", "3", "4"]
"""Without a profiler the stop comes after the timed steps."""


@pytest.fixture(scope="module")
def unfinished(capture):
    job = capture("unfinished.py", profiler="none")
    assert (job.codes, job.record()["outcome"]) == ([0], "stopped")
    return job


@pytest.fixture(scope="module")
def work(unfinished):
    return unfinished.folder.parent


@pytest.mark.parametrize(
    "name", ["thread", "by_hand", "renamed", "fork", "spawn", "queued1", "pool1"]
)
def test_a_save_in_flight_is_finished(work, name):
    assert pickle.loads((work / f"{name}.pkl").read_bytes()) == [0, f"{name}.pkl"]


def test_a_copy_by_another_program_is_finished(work):
    assert (work / "copied").read_bytes() == (work / "thread.pkl").read_bytes()


def test_the_supervisor_is_kept_off_for_as_long_as_saves_go_on(unfinished, work):
    assert ".rank0.busy" in (work / "listing").read_text()
    assert not (unfinished.folder / ".rank0.busy").exists()


def test_endless_threads_and_children_are_ended_and_not_waited_for(unfinished, work):
    """The monitor writes a byte every 10 ms or more, for as long as it is left to."""
    assert 0 < (work / "monitor.bin").stat().st_size < saves.LIKELY_S * 100
    assert is_gone(int(re.search(r"endless (\d+)", unfinished.stdout)[1]))


@pytest.mark.parametrize(
    ("name", "decode"),
    [
        ("rows.csv", bytes),
        ("rows.log", bytes),
        ("rows.gzip", gzip.decompress),
        ("rows.bz2", bz2.decompress),
        ("rows.lzma", lzma.decompress),
        ("piped.gz", gzip.decompress),
    ],
)
def test_a_stream_holds_every_row_once(work, name, decode):
    assert decode((work / name).read_bytes()).decode().split() == ROWS


def test_archives_and_hdf5_files_are_whole(work):
    with zipfile.ZipFile(work / "rows.zip") as archive, tarfile.open(work / "rows.tgz") as tar:
        assert archive.read("rows").decode().split() == tar.getnames() == ROWS
    with h5py.File(work / "rows.h5") as own, h5py.File(work / "child.h5") as childs:
        assert list(own["rows"]) == list(childs) == ROWS
    assert (work / "rows.c").read_text() == "written"


def test_the_scripts_own_locks_are_removed_and_none_of_its_code_runs(work):
    named = ("LOCK", "handler.lock", "finally.pid", "soft.lock", "foreign.lock", "model.bin")
    left = [name for name in (*named, "published") if (work / name).exists()]
    assert left == ["foreign.lock", "model.bin"]


def test_temporary_folders_and_shared_memory_are_gone(unfinished, work):
    assert not list(work.glob("tmp*"))
    memory = Path("/dev/shm", re.search(r"memory (\w+)", unfinished.stdout)[1])
    until(lambda: not memory.exists(), seconds=60)


def test_asynchronous_checkpoints_of_both_kinds_load(capture):
    import torch
    import torch.distributed.checkpoint as dcp

    job = capture("async_checkpoints.py", ranks=2, profiler="none")
    assert job.codes == [0, 0]
    for kind in ("thread", "process"):
        state = {f"rank{rank}": torch.zeros(3, dtype=torch.int64) for rank in range(2)}
        dcp.load(state, checkpoint_id=job.folder.parent / kind, no_dist=True)
        assert [tensor.tolist() for tensor in state.values()] == [[1] * 3, [2] * 3]


TRAIN = shlex.join([sys.executable, str(Path(__file__).parent / "scripts/marked.py"), "99"])
WRAPPERS = {
    "shell": [
        "bash",
        "-c",
        f"trap 'touch published' EXIT; {TRAIN} | {{ cat; touch published; }} && touch published",
    ],
    "python": [
        sys.executable,
        "-c",
        f"import subprocess\ntry: subprocess.run({TRAIN!r}, shell=True)\n"
        "finally: open('published', 'w')",
    ],
    "make": ["make", "-i", "-f", "/dev/null", f"--eval=all:\n\t{TRAIN}\n\ttouch published", "all"],
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_no_wrapper_goes_on(capture, kind):
    """The fixture adds the path of a script, which `sh -c` ignores."""
    job = capture("marked.py", launcher=["sh", "-c", shlex.join(WRAPPERS[kind])])
    until(lambda: is_gone(job.record()["pid"]))
    assert (job.codes, job.record()["outcome"]) == ([-9], "stopped")
    assert not (job.folder.parent / "published").exists()


FAILS_ON_RANK_1 = """\
import os, sys, time
try:
    while True:
        time.sleep(0.01)
        sys.rankscope_step("many" if os.environ["RANK"] == "1" else 1)
finally:
    open("published", "w")
"""


def test_a_failure_of_capture_on_one_rank_ends_the_run_with_its_cause(tmp_path):
    project = Project.at(tmp_path)
    (tmp_path / "job.py").write_text(FAILS_ON_RANK_1)
    (tmp_path / "job.sh").write_text(f"'{sys.executable}' job.py; touch published")
    settings = {"matrix": {"ranks": [2]}, "site": "local", "profilers": "none"}
    project.write(command=["bash", "job.sh"], writable=["published"], **settings)
    assert "Capture failed (ValueError" in project.run(status=1).stderr
    assert project.verdicts() == {"r2-none-0": "no_capture"}
    assert not (tmp_path / "published").exists()


def test_the_stops_own_threads_are_not_parked():
    """Joining a writer's thread lists ours as a dummy, whose id the next thread gets."""
    code = """if True:
        import threading, time
        from rankscope._pipeline.capture import guard, wind_down
        guard.within(20, threading.current_thread)
        time.sleep(0.1)
        wind_down._park_threads(threading.get_ident())
        assert guard.within(20, lambda: open("/dev/null"))
    """
    subprocess.run([sys.executable, "-c", code], check=True)
