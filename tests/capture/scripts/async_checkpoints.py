"""Ranks whose asynchronous checkpoints, one of each kind, are still being written at the stop."""

import time

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType


class SlowStorage(dcp.FileSystemWriter):
    def write_data(self, plan, planner):
        time.sleep(2 * dist.get_rank())
        return super().write_data(plan, planner)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    model = torch.nn.Linear(8, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    state = {f"rank{dist.get_rank()}": torch.full((3,), dist.get_rank() + 1)}
    for step in range(1000):
        model(torch.ones(4, 8)).sum().backward()
        for kind in AsyncCheckpointerType if step == 3 else ():
            dcp.async_save(
                state,
                storage_writer=SlowStorage(kind.value),
                process_group=dist.new_group(backend="gloo"),
                async_checkpointer_type=kind,
            )
        optimizer.step()
