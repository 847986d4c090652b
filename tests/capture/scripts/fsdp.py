"""FSDP2, whose device mesh joins the group, 6 samples a step on each rank."""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

mesh = init_device_mesh("cpu", (int(os.environ["WORLD_SIZE"]),))
model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(3)))
for part in [*model, model]:
    fully_shard(part, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters())

for step in range(300):
    print(f"rank {dist.get_rank()} step {step}")
    model(torch.randn(6, 32)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
