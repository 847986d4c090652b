"""Two ranks on a core each, which note the kernel's count of their waiting: `crowded.py LIBRARY`.

Rank 1 has most to do, in the library's `hot` and `warm`.
"""

import ctypes
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

SCHEDSTAT = Path("/proc/thread-self/schedstat")

dist.init_process_group("gloo")
rank, library = dist.get_rank(), ctypes.CDLL(sys.argv[1])
core = sorted(os.sched_getaffinity(0))[-rank]
for thread in Path("/proc/self/task").iterdir():
    os.sched_setaffinity(int(thread.name), {core})
torch.set_num_threads(1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
with Path(f"counts/{rank}").open("w", buffering=1) as counts:
    while True:
        print(SCHEDSTAT.read_text().split()[1], file=counts)
        library.work(16_000_000 * rank)
        model(torch.ones(8, 64)).sum().backward()
        print(SCHEDSTAT.read_text().split()[1], file=counts)
        optimizer.step()
