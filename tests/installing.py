"""Installs the working tree as its users would, and runs the demo from that."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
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


def install(requirement, folder):
    """Returns the options with which `call` runs the installed package in that folder."""
    venv = folder / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    # Borrow the libraries. A folder named in a .pth file does not bring its editable installs.
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    options = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    call(venv / "bin" / "python", "-m", "pip", "install", *options, requirement, cwd=folder)
    assert {path.name for path in packages.glob("*/") if path.suffix == ""} == {"rankscope"}
    env = os.environ | {"PATH": f"{venv / 'bin'}:{os.defpath}", "RANKSCOPE_SITE": "local"}
    here = {"cwd": folder, "env": env}
    imported = call("python", "-c", "import rankscope; print(rankscope.__file__)", **here)
    assert imported.startswith(str(packages))
    return here


@pytest.fixture(scope="session")
def demo_of_the_wheel(repository, tmp_path_factory):
    """The demo's campaign folder, and what it printed."""
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository)
    here = install(next(folder.glob("*.whl")), folder)
    return folder / "out", call("rankscope", "demo", "--out", "out", **here)
