import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from rankscope._pipeline.capture import deploy
from rankscope._pipeline.protection import build, sweep
from rankscope._pipeline.protection.overlay import Overlay


@dataclass(frozen=True)
class Protected:
    """A user's folder, and an overlay as the supervisor makes it."""

    home: Path
    overlay: Overlay

    def start(self, *words, **options):
        line = '. "$0" && PYTHONPATH=$1 && export PYTHONPATH && shift && exec "$@"'
        capture = self.overlay.settings("capture")[0]
        command = ["sh", "-c", line, self.overlay.script, capture, *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, **{"cwd": self.home} | pipes | options)

    def run(self, *words, **options):
        with self.start(*words, **options) as process:
            out, err = process.communicate()
        assert process.returncode == 0, err
        return out

    def end(self, completed=True):
        sweep.local_storage(self.overlay, completed)
        sweep.shared_storage(self.overlay, completed)
        return self.overlay.kept / self.home.relative_to("/")


@pytest.fixture
def protect(tmp_path):
    made = []

    def make(real=(), **options):
        home, capture, attempt = (tmp_path / name for name in ("home", "capture", "attempt"))
        home.mkdir(exist_ok=True)
        attempt.mkdir()
        deploy.deploy(capture)
        build.deploy(capture)
        made.append(Overlay(attempt))
        made[-1].create(capture / build.name(), capture, home, real, **options)
        return Protected(home, made[-1])

    yield make
    for overlay in made:
        sweep.local_storage(overlay, completed=False)


@pytest.fixture
def protected(protect):
    return protect()
