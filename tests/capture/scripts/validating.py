"""Rank 0 validates with a period: `validating.py PERIOD STEPS FIRST`."""

import sys
import time

import torch
import torch.distributed as dist

period, steps, first = map(int, sys.argv[1:])
dist.init_process_group("gloo")
model = torch.nn.Linear(4, 1)
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(steps):
    if step >= first and step % period == 0 and dist.get_rank() == 0:
        with torch.no_grad():
            for _ in range(5):
                model(torch.ones(2, 4))
    time.sleep(0.01)
    parallel(torch.ones(2, 4)).sum().backward()
    optimizer.step()
print("trained to the end")
dist.destroy_process_group()
