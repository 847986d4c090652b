"""Two ranks under mp.spawn, of which the second fails: `spawning.py raises|dies`."""

import os
import signal
import sys
import time
from pathlib import Path

import torch.distributed as dist
import torch.multiprocessing as mp


def train(rank, fault):
    dist.init_process_group("gloo", f"file://{Path.cwd()}/meeting", rank=rank, world_size=2)
    dist.barrier()
    if rank and fault == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if rank:
        raise ValueError("planted")
    time.sleep(600)


if __name__ == "__main__":
    mp.start_processes(train, sys.argv[1:], 2, start_method="fork")
