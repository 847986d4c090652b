"""Trainings in which a sleep stands for the GPU, so that two cores can run eight ranks.

The gradients are real. `plain` reduces them after backward, `buckets` during it, and `fsdp`
shards the model.
"""

import argparse
import os
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

BATCH = 4


class Work(torch.autograd.Function):
    """A third of the time in forward, and the rest in backward."""

    @staticmethod
    def forward(context, activations, seconds):
        context.seconds = seconds
        time.sleep(seconds / 3)
        return activations.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(context.seconds * 2 / 3)
        return gradient, None


class Layer(torch.nn.Linear):
    def __init__(self, width, seconds):
        super().__init__(width, width)
        self.seconds = seconds

    def forward(self, activations):
        return Work.apply(super().forward(activations), self.seconds)


class Samples(torch.utils.data.Dataset):
    def __init__(self, width, seconds_a_batch):
        self.width, self.seconds = width, seconds_a_batch / BATCH

    def __len__(self):
        return 1000 * BATCH

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.ones(self.width)


def build(workload, layers, megabytes, seconds):
    """The model, and its width."""
    layers = 1 if workload == "plain" else layers
    width = round((megabytes * 1e6 / 4 / layers) ** 0.5 / 8) * 8
    model = torch.nn.Sequential(*(Layer(width, seconds / layers) for _ in range(layers)))
    if workload == "fsdp":
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for part in [*model, model]:
            fully_shard(part, mesh=mesh)
        return model, width
    bucket_mb = 25 if workload == "plain" else 0.9 * 4 * width**2 / 2**20
    return torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=bucket_mb), width


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["plain", "buckets", "fsdp"])
    parser.add_argument("--layers", type=int, default=4, help="of buckets and fsdp")
    parser.add_argument("--megabytes", type=float, default=3.2, help="of gradients")
    parser.add_argument("--work-ms", type=float, default=150)
    parser.add_argument("--slow-rank", type=int, help="the one with the extras; default: all")
    parser.add_argument("--extra-work-ms", type=float, default=0)
    parser.add_argument("--extra-input-ms", type=float, default=0)
    options = parser.parse_args()

    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    is_slow = options.slow_rank in (None, int(os.environ["RANK"]))
    seconds = (options.work_ms + is_slow * options.extra_work_ms) / 1000
    model, width = build(options.workload, options.layers, options.megabytes, seconds)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    samples = Samples(width, is_slow * options.extra_input_ms / 1000)
    for batch in torch.utils.data.DataLoader(samples, batch_size=BATCH):
        model(batch).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
