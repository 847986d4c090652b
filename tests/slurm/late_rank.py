"""DDP in which rank 1 is late in every step: late_rank.py WIDTH [SECONDS], by default 60 ms."""

import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
width, late_s = int(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 0.06
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(width, width))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(100):
    time.sleep(0.02 + late_s * (dist.get_rank() == 1))
    model(torch.ones(4, width)).mean().backward()
    optimizer.step()
