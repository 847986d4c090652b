"""The package works away from its checkout, where the links in rankscope/ no longer exist."""

import os
import shutil
import site
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_conda_environment_has_every_dependency():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    renamed = [str(entry).replace("-core", "").removeprefix("python-") for entry in listed]
    assert [entry for entry in needed if entry not in renamed] == []


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository, so that changes not yet committed are tested too."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    copy = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=snapshot"]):
        call(*git, *arguments, cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_package_runs_and_reports(repository, tmp_path, source):
    requirement = f"git+file://{repository}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, repository)
        requirement = next(tmp_path.glob("*.whl"))
    venv = tmp_path / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    # Borrow the libraries. A folder named in a .pth file does not bring its editable installs.
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    install = ["install", "--no-deps", "--no-build-isolation", "--ignore-installed", requirement]
    call(venv / "bin" / "python", "-m", "pip", *install, cwd=tmp_path)
    assert {path.name for path in packages.glob("*/") if path.suffix == ""} == {"rankscope"}

    env = os.environ | {"PATH": f"{venv / 'bin'}:{os.defpath}", "RANKSCOPE_SITE": "local"}
    here = {"cwd": tmp_path, "env": env}
    imported = call("python", "-c", "import rankscope; print(rankscope.__file__)", **here)
    assert imported.startswith(str(packages))
    if source == "wheel":
        printed = call("rankscope", "demo", "--out", "out", **here)
    else:
        shutil.copy(ROOT / "tests" / "capture" / "scripts" / "ddp.py", tmp_path / "train.py")
        sizes = ["--ranks", "1,2", "--out", "out"]
        printed = call("rankscope", "run", *sizes, "--", "python", "train.py", **here)
    assert printed.splitlines()[-1] == str(tmp_path / "out" / "report" / "index.html")
    call("rankscope", "report", "out/runs/r2-torch-0/ranks", "--out", "report", **here)
    assert "all_reduce" in (tmp_path / "report" / "report.json").read_text()
