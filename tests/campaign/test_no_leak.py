"""Secrets stay in files that only their owner reads. Each made-up one has FAKE in it."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

import rankscope
from rankscope._pipeline.campaign import driver, plan
from rankscope._pipeline.campaign.folder import read_runs

RELEASED = Path(__file__).parents[1] / "fixtures" / "campaigns" / "0.1.0.tar.xz"
TRAIN = """import os, sys
print("umask", oct(os.umask(0o022)))
for step in range(12):
    if step == 2 and (os.environ.get("WORLD_SIZE") == "2" or "CRASH" in os.environ):
        print(sys.argv, dict(os.environ))
        raise KeyError(f"{sys.argv} {os.environ['DSN']}")
    sys.rankscope_step(samples=4)
"""
WORDS = ["--wandb", "FAKEoption", '{"k": "FAKEjson"}', "https://x.invalid/?s=FAKEurl", "-pFAKEp"]


def content(path):
    raw = path.read_bytes()
    if path.suffix != ".h5":
        return gzip.decompress(raw) if path.suffix == ".gz" else raw
    names = []
    with h5py.File(path) as store:
        store.visit(names.append)
        parts = [store[name][()].tobytes() for name in names if hasattr(store[name], "dtype")]
    return b"".join([raw, *parts])


def holders(*folders):
    """The files with a secret, and whether others may read each."""
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: bool(path.stat().st_mode & 0o077) for path in files if b"FAKE" in content(path)}


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.setenv("DSN", "FAKEshell")
    (project.folder / "train.py").write_text(TRAIN)
    return project


@pytest.mark.slow
def test_run_and_verify_leave_secrets_to_the_owner(project):
    matrix = {"ranks": [1, 2], "precision": ["bf16"], "user": ["FAKEone", "FAKEtwo"]}
    command = [sys.executable, "train.py", *WORDS, "{user}", "{precision}"]
    project.write(command=command, matrix=matrix, env={"NOTE": "FAKEenv"}, profilers="cprofile")
    done = project.run(status=1, umask=0)
    trials = ["--env=CRASH=FAKEcrash", "--env=CRASH=FAKEagain", "--try=user=FAKEtry"]
    project.cli("verify", "out", "--repeats=2", *trials, status=1, umask=0)
    project.cli("share", "out", "--out", "out/share.json")

    found = holders(project.out)
    assert {"campaign.json", "run.json", "task.sh", "rank1.log"} <= {path.name for path in found}
    assert not any(found.values())
    assert not [path for path in project.out.rglob("*") if "FAKE" in path.name]
    assert all(
        path.parts[len(project.out.parts)] in ("campaign.json", "runs", "verify") for path in found
    )
    assert "umask 0o0" in next(project.out.glob("runs/*/attempts/1/logs/rank0.log")).read_text()

    assert "FAKEshell" in done.stderr  # The owner's terminal has the exception's message.
    report = json.loads((project.out / "report" / "report.json").read_text())["tables"]
    assert {row["config"] for row in report["runs"]} == {
        "precision=bf16, user=value1",
        "precision=bf16, user=value2",
    }
    assert [row["trial"] for row in report["trials"]] == [
        "user=value1",
        "CRASH=value1",
        "CRASH=value2",
    ]
    page = (project.out / "report" / "index.html").read_text()
    for text in ("train.py --wandb *** *** *** *** *** bf16", "line 6, in", "KeyError"):
        assert text in page


@pytest.mark.slow
def test_record_leaves_secrets_to_the_owner_and_shows_where_a_job_failed(project, monkeypatch):
    command = ["record", "--out=out", "--profiler=cprofile", "--", sys.executable, "train.py"]
    assert project.cli(*command, *WORDS, "FAKEone", umask=0).stdout == "umask 0o0\n"
    monkeypatch.setenv("CRASH", "1")
    record = project.command(*command, *WORDS, "FAKEtwo")
    assert subprocess.run(record, cwd=project.folder, capture_output=True, umask=0).returncode == 1
    project.cli("report", "out", "--out", "out/report")

    found = holders(project.out)
    assert "run.json" in {path.name for path in found}
    assert not any(found.values())
    configs = [row["config"] for row in project.table("runs")]
    assert configs == ["arg4=value1, CRASH=default", "arg4=value2, CRASH=1"]
    page = (project.out / "report" / "index.html").read_text()
    assert "line 6, in" in page
    assert "(KeyError)" in page


@pytest.mark.parametrize(
    "name", ["campaign.json", "capture/sitecustomize.py", "store.h5", "runs/a"]
)
def test_a_users_file_in_the_folder_is_left_alone(project, name):
    mine = project.out / name
    mine.parent.mkdir(parents=True)
    mine.write_text("{}")
    before = {path: path.stat().st_mode for path in project.out.rglob("*")}
    done = project.cli("record", "--out=out", "--", sys.executable, "-c", "print('ran')")
    assert (done.stdout, "runs unprofiled" in done.stderr) == ("ran\n", True)
    project.write()
    assert "in the way" in project.run(status=2).stderr
    assert {path: path.stat().st_mode for path in project.out.rglob("*")} == before
    assert mine.read_text() == "{}"


@pytest.fixture
def released(tmp_path):
    """The released campaign, as that release would have written it with a secret in its matrix."""
    shutil.unpack_archive(RELEASED, tmp_path)
    folder = tmp_path / "campaign"
    saved = json.loads((folder / "campaign.json").read_text())
    saved["campaign"]["matrix"]["user"] = ["xFAKE"]
    (folder / "campaign.json").write_text(json.dumps(saved))
    for run in sorted(folder.glob("runs/*")):
        record = json.loads((run / "run.json").read_text())
        record |= {"name": f"user=xFAKE-983a6d-{run.name}", "config": "user=xFAKE"}
        record |= {"parameters": {"user": "xFAKE"}, "command": ["python", "train.py", "xFAKE"]}
        if record["state"] == "failed":
            record |= {"reason": "Rank 0 failed (KeyError: xFAKE).", "last_lines": "xFAKE"}
        (run / "run.json").write_text(json.dumps(record))
        run.rename(run.with_name(record["name"]))
    return folder


def test_a_released_folder_leaks_into_no_new_store(released, tmp_path):
    runs = rankscope.open(released, workers=1).table("runs")
    assert list(runs["run"]) == [f"user=value1-r{ranks}-torch-0" for ranks in (1, 2, 3)]
    assert runs["step_us"][0] == pytest.approx(26_031.5434)
    assert b"FAKE" not in content(released / "store.h5")


def test_resuming_a_released_folder_closes_it_and_adds_no_runs(released):
    driver.reopen(released, plan.load(released))
    assert [run.state for run in read_runs(released)] == ["completed", "completed", "pending"]
    modes = [
        (released / name).stat().st_mode & 0o777 for name in ("campaign.json", "runs", "verify")
    ]
    assert modes == [0o600, 0o700, 0o700]


def test_a_released_store_shows_no_message_and_no_path(tmp_path):
    shutil.unpack_archive(RELEASED, tmp_path)
    failed = rankscope.open(tmp_path / "campaign" / "store.h5", workers=1).table("runs").iloc[-1]
    assert failed["command"] == "python train.py ***"
    assert failed["reason"].endswith("exited with status 1 (AssertionError).")
