"""A user's folder, from which the tests run the real command line."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from rankscope._pipeline.campaign.folder import read_runs

USER_SCRIPTS = Path(__file__).parents[1] / "capture" / "scripts"
SHORT_WINDOW = {"warmup": 2, "timed": 3, "profiled": 2}
AWKWARD = "a b 'c' \"d\" $HOME; `e` #f"


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


@dataclass(frozen=True)
class Project:
    folder: Path

    @classmethod
    def at(cls, folder):
        folder.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("solver.py"), folder)
        return cls(folder)

    @property
    def out(self):
        return self.folder / "out"

    def write(self, *words, **settings):
        """A campaign of `solver.py WORDS` on one rank, unless `settings` say otherwise."""
        campaign = {
            "command": [sys.executable, "solver.py", *words],
            "matrix": {"ranks": [1]},
            "window": SHORT_WINDOW,
            "writable": ["starts", "saved on SIGTERM", "published"],
        }
        text = yaml.safe_dump(campaign | settings, sort_keys=False)
        (self.folder / "campaign.yaml").write_text(text)

    def command(self, *arguments):
        return [sys.executable, "-m", "rankscope", *map(str, arguments)]

    def cli(self, *arguments, status=0, **options):
        done = subprocess.run(
            self.command(*arguments),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr.replace("| Traceback", "").replace(": Traceback", "")
        return done

    def run(self, *arguments, **options):
        return self.cli("run", "campaign.yaml", "--out", "out", *arguments, **options)

    @contextmanager
    def running(self, *arguments):
        command = self.command(*(arguments or ("run", "campaign.yaml", "--out", "out")))
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.folder, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def runs(self):
        return {run.name: run for run in read_runs(self.out)}

    def verdicts(self):
        """The cause where there is one, and otherwise the state."""
        return {name: run.cause or run.state for name, run in self.runs().items()}

    def starts(self):
        starts = [json.loads(path.read_text()) for path in self.folder.glob("starts/*.json")]
        return sorted(starts, key=lambda start: start["began"])

    def table(self, name):
        return json.loads(self.cli("table", name, "out", "--format", "json").stdout)

    def mend(self):
        (self.folder / "mended").touch()
