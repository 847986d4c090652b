"""From step 40 on, the loader is slow. The job ends soon after its second window."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1500

    def __getitem__(self, index):
        time.sleep(0.25 if index >= 40 and sys.argv[1] == "slows" else 0.02)
        return torch.rand(4)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.utils.data.DataLoader(Samples()):
    model(batch).sum().backward()
    optimizer.step()
    traces = torch.tensor(len(list(Path().glob("**/snapshots/*/rank*.trace.json.gz"))))
    dist.broadcast(traces, 0)
    if traces >= int(os.environ["WORLD_SIZE"]):
        break
dist.destroy_process_group()
