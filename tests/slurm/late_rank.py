"""DDP in which rank 1 is 60 ms late in every step. The argument is the model's width."""

import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
width = int(sys.argv[1])
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(width, width))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(100):
    time.sleep(0.02 + 0.06 * (dist.get_rank() == 1))
    model(torch.ones(4, width)).mean().backward()
    optimizer.step()
