"""Collectives and a message that rank 0 begins in step 7, and rank 1 only joins in step 10."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, works = dist.get_rank(), []
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
sums = [torch.ones(1000) for _ in range(3)]
for step in range(14):
    model(torch.ones(4, 8)).sum().backward()
    if step == (7, 10)[rank]:
        works = [dist.all_reduce(tensor, async_op=True) for tensor in sums]
        works.append((dist.irecv, dist.isend)[rank](torch.ones(3), 1 - rank))
    if step == 8:  # Rank 0's profiler has stopped, so its works can only end after that.
        dist.distributed_c10d._get_default_store().set(f"past{rank}", "")
        dist.distributed_c10d._get_default_store().wait(["past0"])
    optimizer.step()
for work in works:
    work.wait()
dist.barrier()
dist.destroy_process_group()
print(int(sum(sums).sum()))
