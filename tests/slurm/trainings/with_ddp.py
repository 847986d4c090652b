"""DDP with 4 samples a rank, and asynchronous checkpoints of which it keeps two.

Every rank reads back what all have saved, which fails unless nodes see each other's writes.
"""

import os
import shutil
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
dist.init_process_group("gloo", **alone)
for_saving = dist.new_group()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)


def saved():
    return sorted(int(path.parent.name) for path in Path("out").glob("*/.metadata"))


def load(step):
    state = {"model": model.state_dict(), "step": 0}
    dcp.load(state, checkpoint_id=f"out/{step}")
    assert state["step"] == step
    return step


start, saving = load(saved()[-1]) if saved() else 0, None
print("resumed from", start)
for step in range(start + 1, int(os.environ.get("STEPS", 1000)) + 1):
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 5 == 0:
        if saving:
            saving.result()
            load(step - 5)
        for old in saved()[:-1] if dist.get_rank() == 0 else []:
            shutil.rmtree(f"out/{old}")
        state = {"model": model.state_dict(), "step": step}
        saving = dcp.async_save(state, checkpoint_id=f"out/{step}", process_group=for_saving)
saving.result()
