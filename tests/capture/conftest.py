import gzip
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest

from rankscope._pipeline.capture.deploy import deploy, environment
from rankscope._pipeline.capture.settings import Settings
from rankscope._pipeline.readers.rank_record import RankRecord

SCRIPTS = Path(__file__).parent / "scripts"
SHORT_WINDOW = {"warmup_steps": 2, "timed_steps": 3, "profiled_steps": 2}
"""Steps 0 and 1 warm up, 2 to 4 are timed, 5 is the transition, and 6 and 7 are profiled."""


@dataclass(frozen=True)
class Job:
    folder: Path
    codes: list[int]
    stdout: str
    stderr: str

    @property
    def files(self):
        return sorted(path.name for path in self.folder.glob("[!.]*"))

    def record(self, rank=0):
        content = (self.folder / f"rank{rank}.record.json").read_bytes()
        msgspec.json.decode(content, type=RankRecord)
        return json.loads(content)

    def steps(self, phase, rank=0):
        return [step["step"] for step in self.record(rank)["steps"] if step["phase"] == phase]

    def samples(self, rank=0):
        return [step["samples"] for step in self.record(rank)["steps"]]

    def trace(self, rank=0):
        return json.loads(gzip.decompress((self.folder / self.record(rank)["trace"]).read_bytes()))

    def events(self, prefix, rank=0):
        trace = self.trace(rank)
        events = trace["traceEvents"] if isinstance(trace, dict) else trace
        found = [event for event in events if event.get("name", "").startswith(prefix)]
        return sorted(found, key=lambda event: event["ts"])

    def ranges(self, rank=0):
        return [int(event["name"].split("#")[1]) for event in self.events("ProfilerStep#", rank)]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


@pytest.fixture(scope="session")
def capture(tmp_path_factory):
    """Run a script under capture, one process for each rank or through `launcher`."""
    deployed = tmp_path_factory.mktemp("deployed")
    deploy(deployed)

    def run(script, *arguments, ranks=1, launcher=None, env=(), captured=True, **settings):
        work = tmp_path_factory.mktemp("job")
        variables = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": free_port(),
            **dict(env),
        }
        variables.pop("PYTHONUNBUFFERED", None)
        if captured:
            chosen = Settings(str(work / "ranks"), **{**SHORT_WINDOW, **settings})
            variables |= environment(deployed, chosen, variables)
        command = [*(launcher or [sys.executable]), SCRIPTS / script, *map(str, arguments)]
        places = [
            {"RANK": str(r), "LOCAL_RANK": str(r), "WORLD_SIZE": str(ranks)} for r in range(ranks)
        ]
        with (work / "out").open("a") as out, (work / "err").open("a") as err:
            processes = [
                subprocess.Popen(
                    command,
                    env=variables | ({} if launcher else place),
                    cwd=work,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
                for place in places
            ]
        try:
            codes = [process.wait(280) for process in processes]
        except subprocess.TimeoutExpired:
            for process in processes:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            raise
        job = Job(work / "ranks", codes, (work / "out").read_text(), (work / "err").read_text())
        print(job.stderr)
        return job

    return run
