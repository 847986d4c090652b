"""The README's command on the scripts that people train with, as a user without root."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

import rankscope
from tests.snapshots import snapshot

TRAININGS = Path(__file__).with_name("trainings")
USER = pwd.getpwnam("nobody")


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@pytest.fixture(scope="module")
def world(sandbox):
    """A Python with our packages that anyone can reach, which root's own may not be."""
    for name in ("accelerate", "lightning", "transformers"):
        if not (Path(sysconfig.get_path("purelib")) / name).exists():
            pytest.skip(f"{name} is not installed")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, base = Path(name), Path(sys.base_prefix)
        folder.chmod(0o755)
        standard = Path(sysconfig.get_path("stdlib"))
        library = folder / "python" / standard.relative_to(base)
        options = {"copy_function": link_or_copy, "symlinks": True}
        ignore = shutil.ignore_patterns("site-packages", "test", "__editable__*")
        shutil.copytree(standard, library, ignore=ignore, **options)
        # accelerate imports DeepSpeed wherever that is installed, which takes seconds in each rank.
        ignore = shutil.ignore_patterns("__editable__*", "*.h", "mpi4py*", "deepspeed-*.dist-info")
        shutil.copytree(
            sysconfig.get_path("purelib"), library / "site-packages", ignore=ignore, **options
        )
        shutil.copytree(Path(rankscope.__file__).parent, library / "site-packages/rankscope")
        # Debian's Python looks for packages under another name.
        (library.parent / "python3").mkdir(exist_ok=True)
        (library.parent / "python3/dist-packages").symlink_to(library / "site-packages")
        for shared in (base / "lib").glob("libpython*.so*"):
            shutil.copy(shared, folder / "python/lib")
        (folder / "python/bin").mkdir()
        shutil.copy(sys.executable, folder / "python/bin/python")
        slurm = os.environ | {"SLURM_CONF": str(sandbox.folder / "slurm.conf")}
        add = ["sacctmgr", "-iQ", "add", "user", USER.pw_name, "account=physics"]
        subprocess.run(add, env=slurm, check=True)
        yield folder


@pytest.mark.parametrize("framework", ["trainer", "lightning", "accelerate", "ddp"])
def test_run_and_verify_leave_real_checkpoints_as_they_were(slurm, world, framework):
    home = world / framework
    project = home / "project"
    project.mkdir(parents=True)
    shutil.copy(TRAININGS / f"with_{framework}.py", project / "train.py")
    for path in (home, project):
        os.chown(path, USER.pw_uid, USER.pw_gid)
    variables = {
        "HOME": str(home),
        "PATH": f"{world}/python/bin:/usr/bin:/bin",
        "LD_LIBRARY_PATH": f"{world}/python/lib",
        **{name: os.environ[name] for name in ("SLURM_CONF", "PYTEST_VERSION")},
    }

    def as_user(*words, **more):
        user = {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": []}
        done = subprocess.run(
            ["python", *words],
            cwd=project,
            env=variables | more,
            capture_output=True,
            text=True,
            **user,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    as_user("train.py", STEPS="10")
    before = snapshot(project)

    for study, sizes in (("here", "--site local --ranks 1,2"), ("nodes", "--nodes 2")):
        run = ["run", *sizes.split(), "--out", study, "--", "python", "train.py"]
        assert "Your own files are as they were. What the" in as_user("-m", "rankscope", *run)
        tables = json.loads((project / study / "report/report.json").read_text())["tables"]
        samples = {row["ranks"]: row["samples_per_step"] for row in tables["scaling"]}
        assert samples == ({1: 4, 2: 8} if study == "here" else {2: 8})
        for attempt in (project / study).glob("runs/*/attempts/1"):
            for log in attempt.glob("logs/rank*.log"):
                assert "resumed from 10\n" in log.read_text()
            assert f"{project}/out/" in (attempt / "deleted.txt").read_text()
            assert any((attempt / "files" / project.relative_to("/") / "out").iterdir())

    study = ["nodes"] if framework == "ddp" else ["here", "--run", "r1-torch-0"]
    as_user("-m", "rankscope", "verify", *study, "--env", "FOO=1", "--repeats", "2")
    assert snapshot(project, without=("here", "nodes")) == before
