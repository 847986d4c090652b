"""Ranks 0 and 1 load the same samples, and rank 2 takes another part of the same batches."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.utils.data.DataLoader(torch.randn(400, 8), 8, shuffle=True):
    model(batch[dist.get_rank() // 2 :: 2]).sum().backward()
    optimizer.step()
