"""What the tests of real hangs share."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

RANKS = Path(__file__).with_name("ranks.py")


def place_of(fault, script=RANKS):
    lines = script.read_text().splitlines()
    line = next(at for at, text in enumerate(lines, 1) if text.endswith(f"  # {fault}"))
    return f"{fault} ({script.name}:{line})"


@contextmanager
def tasks(folder, command, size=3, **variables):
    """Start a command for each rank, as srun would, each in a process group of its own."""
    started = [
        subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | {"RANK": str(rank), "WORLD_SIZE": str(size)} | variables,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        for rank in range(size)
    ]
    try:
        yield started
    finally:
        send(started, signal.SIGKILL)
        for task in started:
            task.wait()


def send(started, number):
    for task in started:
        if task.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(task.pid, number)
