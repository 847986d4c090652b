"""Ranks without torch, so quick to start, that meet through files: `ranks.py FAULT`.

The fault strikes rank 1 in step 3.
"""

import ctypes
import os
import re
import signal
import sys
import time
from pathlib import Path

rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
size = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])


class Communicator:
    def meet(self, step):
        Path(f"at.{step}.{rank}").touch()
        while len(list(Path().glob(f"at.{step}.*"))) < size:
            if Path("gone").exists():
                raise RuntimeError("Connection closed by peer")
            time.sleep(0.05)

    def Barrier(self, step):
        """Like MPI's, it leaves no frame while it waits for a rank that never comes."""
        self.meet(step)
        return time.sleep if step == 2 and rank != 1 and FAULT in HANGS else lambda _: None


def asleep():
    password = "hunter2"[::-1]  # noqa: F841
    time.sleep(600)  # asleep


def spinning():
    re.match(r"(a+)+b", "a" * 99)  # spinning


def blocked():
    ctypes.PyDLL(None).sleep(600)  # blocked


def pausing():
    # A signal would cut this short.
    assert ctypes.PyDLL(None).sleep(7) == 0


def raising():
    try:
        raise ValueError("planted")
    finally:
        Path("gone").touch()
        time.sleep(1)


def killed():
    Path("gone").touch()
    time.sleep(1)
    os.kill(os.getpid(), signal.SIGKILL)


HANGS = ("asleep", "spinning", "blocked")
FAULT, comm = sys.argv[1], Communicator()
for step in range(6):
    if step == 3 and rank == 1:
        Path("struck").touch()
        globals()[FAULT]()
    wait = comm.Barrier(step)
    getattr(sys, "rankscope_step", lambda **_: None)(samples=4)
    wait(600)  # as in comm.Barrier()
