"""`run` as its user meets it, on a script that overwrites and deletes what it finds."""

import os
import subprocess
import sys

import pytest

from rankscope._pipeline.protection import build
from tests.campaign.project import AWKWARD, Project
from tests.protection.test_writers import WRITES, compiled
from tests.snapshots import snapshot

TRAIN = """
import os, shutil, sys, time
print("resumed from", open("best.pt").read())
shutil.rmtree("checkpoint-5000")
for step in range(int(sys.argv[1])):
    open("best.pt", "w").write(f"step {step}")
    if step == 1 and sys.argv[2:]:
        os.system(sys.argv[2])
    time.sleep(0.01)
    getattr(sys, "rankscope_step", lambda **_: None)(samples=4)
"""
OURS = ("out", "starts")
WITHOUT_ROOT = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0)


def prepare(project, *words, **settings):
    (project.folder / "best.pt").write_text("trained")
    (project.folder / "checkpoint-5000").mkdir()
    (project.folder / "checkpoint-5000" / "model").write_text("precious")
    (project.folder / "train.py").write_text(TRAIN)
    command = [sys.executable, "train.py", *(words or ["100000"])]
    project.write(**{"command": command, "profilers": ["none"], "writable": []} | settings)
    return snapshot(project.folder)


@pytest.mark.parametrize("name", ["plain", AWKWARD])
def test_each_run_starts_from_the_real_files_and_keeps_its_own(tmp_path, name):
    project = Project.at(tmp_path / name)
    before = prepare(project, repeats=2)
    said = project.run().stdout

    assert snapshot(project.folder, OURS) == before
    assert f"is in {project.out}/runs/*/attempts/*/files (2 files, " in said
    for run in project.runs():
        attempt = project.out / "runs" / run / "attempts" / "1"
        assert "resumed from trained" in (attempt / "logs" / "rank0.log").read_text()
        own = attempt / "files" / project.folder.relative_to("/") / "best.pt"
        assert own.read_text().startswith("step ")


def test_verify_says_where_the_writes_of_its_trials_are(project):
    prepare(project)
    project.run()
    said = project.cli("verify", "out", "--env=A=1", "--repeats=2").stdout
    assert f"is in {project.out}/verify/1/runs/*/attempts/*/files (4 files, " in said


def test_a_run_that_finishes_writes_for_real(project):
    prepare(project, "20")
    assert "Your own files" not in project.run("--finish").stdout
    assert (project.folder / "best.pt").read_text() == "step 19"
    assert not (project.folder / "checkpoint-5000").exists()


def test_only_what_is_named_writable_is_changed(project):
    prepare(project)
    project.run("--writable", "best.pt")
    assert (project.folder / "best.pt").read_text().startswith("step ")
    assert (project.folder / "checkpoint-5000" / "model").exists()


@pytest.mark.parametrize("is_the_command", [False, True])
def test_a_write_that_cannot_be_diverted_ends_the_run_before_it(project, is_the_command):
    tool = compiled(project.folder, WRITES, "-static")
    settings = {"command": [str(tool), "best.pt"]} if is_the_command else {}
    before = prepare(project, "100000", f"{tool} best.pt", **settings)
    said = project.run(status=1).stderr

    assert project.verdicts() == {"r1-none-0": "unsafe_write"}
    assert f"{project.folder}/best.pt was about to be changed by {tool}" in said
    assert "--writable" in said
    assert snapshot(project.folder, OURS) == before


@pytest.mark.parametrize(
    "line", ["{}; echo next line", "({}; echo next line)", "{} | (cat; echo next line)"]
)
def test_no_wrapper_goes_on_for_a_user_without_root(project, line):
    """Landlock hides much of /proc from such a user's ranks."""
    prepare(project, command=["bash", "-c", line.format(f"{sys.executable} train.py 100000")])
    command = [*WITHOUT_ROOT, *project.command("run", "campaign.yaml", "--out", "out")]
    subprocess.run(command, cwd=project.folder, check=True, capture_output=True)
    log = (project.out / "runs/r1-none-0/attempts/1/logs/rank0.log").read_text().splitlines()
    assert "resumed from trained" in log
    assert "next line" not in log


def test_a_campaign_inside_the_scripts_output_folder_is_not_part_of_it(project):
    prepare(project, repeats=2)
    start = "import glob; print('found', glob.glob('**/best.pt', recursive=True))"
    (project.folder / "train.py").write_text(start + TRAIN)
    project.cli("run", "campaign.yaml", "--out", "checkpoint-5000/out")

    logs = [*project.folder.glob("checkpoint-5000/out/runs/*/attempts/1/logs/rank0.log")]
    assert [log.read_text().splitlines()[0] for log in logs] == ["found ['best.pt']"] * 2
    assert (project.folder / "checkpoint-5000" / "model").exists()


def test_without_a_compiler_nothing_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(build, "_compilers", lambda: [["no-such-compiler"]])
    with pytest.raises(Exception, match=r"there is no C compiler.*--writable /"):
        build.library()


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
@pytest.mark.parametrize("filler", ["checkpoint", "disk/other"])
def test_a_full_disk_ends_the_run_and_is_named(project, filler):
    """The script fills it with a diverted save, or another program does."""
    disk = project.folder / "disk"
    disk.mkdir()
    prepare(project, "100000", f"cat /dev/zero >{filler}", writable=["disk/other"], window={})
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
    try:
        command = project.command("run", "campaign.yaml", "--out", "disk/out")
        done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    assert done.returncode in (1, 2)
    assert "failed (disk_full). The disk or the quota of the campaign's folder" in done.stderr
    assert "Traceback" not in done.stderr
