"""DDP on CPUs in which one rank goes wrong at step 10: `hang.py FAULT [RANK]`."""

import ctypes
import os
import re
import signal
import sys
import time

import torch
import torch.distributed as dist


def asleep():
    password = "hunter2-in-a-local"  # noqa: F841  It must reach no file.
    time.sleep(10**5)  # asleep


def spinning():
    re.match(r"(a+)+b", "a" * 99)  # spinning


def blocked():
    ctypes.PyDLL(None).sleep(10**5)  # blocked


def looping():
    while time.time(): pass  # looping  # fmt: skip  # noqa: E701


def wrong():
    dist.barrier()  # wrong


def raising():
    raise ValueError("planted")


def killed():
    os.kill(os.getpid(), signal.SIGKILL)


def main(fault, culprit="2"):
    if "RANK" not in os.environ:
        os.environ |= {"RANK": os.environ["SLURM_PROCID"], "WORLD_SIZE": os.environ["SLURM_NTASKS"]}
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    try:
        for step in range(1000):
            if step == 10 and dist.get_rank() == int(culprit):
                print("Here comes the fault.", flush=True)
                globals()[fault]()
            time.sleep(0.01)
            model(torch.ones(4, 8)).sum().backward()
            optimizer.step()
    finally:
        if fault == "raising" and dist.get_rank() == int(culprit):
            # The others lose it and exit while it is still tidying up.
            del model
            dist.destroy_process_group()
            time.sleep(1.5)


if __name__ == "__main__":
    main(*sys.argv[1:])
