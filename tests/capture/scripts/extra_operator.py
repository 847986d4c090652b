"""DDP whose rank 1 has a costly operator of its own. 34 parameters are reduced in each step."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(16, 2)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
noise = torch.rand(2_000_000)
for batch in torch.utils.data.DataLoader(torch.randn(400, 16), batch_size=4):
    if dist.get_rank() == 1:
        noise.sort()
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
