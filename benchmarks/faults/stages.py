"""A pipeline of torch.distributed.pipelining, with replicas, whose faults are set by flags."""

import argparse
import random
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh

SCHEDULES = {
    "gpipe": pipelining.ScheduleGPipe,
    "1f1b": pipelining.Schedule1F1B,
    "interleaved": pipelining.ScheduleInterleaved1F1B,
    "zero_bubble": pipelining.ScheduleInterleavedZeroBubble,
}
BATCH, TOKENS = 32, 16

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--layers", default="4,4", help="of each stage")
parser.add_argument("--micro-batches", type=int, default=16)
parser.add_argument("--schedule", choices=SCHEDULES, default="1f1b")
parser.add_argument("--slow", type=float, default=1, help="how many times slower rank 1 is")
parser.add_argument("--spread", type=float, default=0, help="of the sequences' lengths")
parser.add_argument("--width", type=int, help="compute at this width, in place of sleeping")
parser.add_argument("--layer-ms", type=float, default=120, help="a batch's forward pass, asleep")
options = parser.parse_args()


class Sleep(torch.autograd.Function):
    """Stands for a device's work, so that more ranks than cores do not slow one another."""

    @staticmethod
    def forward(context, x, seconds):
        context.seconds = seconds
        time.sleep(seconds)
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(2 * context.seconds)
        return gradient, None


class Stage(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers * (options.slow if dist.get_rank() == 1 else 1)
        count = round(self.layers) if options.width else 1
        self.body = nn.Sequential(*(nn.Linear(width, width) for _ in range(count)))

    def forward(self, x):
        if options.width:
            return self.body(x)
        share = x.shape[0] / BATCH * length
        return Sleep.apply(self.body(x), self.layers * options.layer_ms / 1000 * share)


def pipeline_step():
    chunks = 1 if options.schedule in ("gpipe", "1f1b") else 2
    at, count, cpu = mesh["pp"].get_local_rank(), len(layers), torch.device("cpu")
    parts = nn.ModuleList(Stage(layers[at] / chunks) for _ in range(chunks))
    stages = [
        pipelining.PipelineStage(
            part, at + k * count, chunks * count, cpu, group=mesh["pp"].get_group()
        )
        for k, part in enumerate(parts)
    ]
    schedule = SCHEDULES[options.schedule](
        stages if chunks > 1 else stages[0], options.micro_batches, loss_fn=nn.functional.mse_loss
    )
    return parts, lambda x: schedule.step(*[x] * (at == 0), target=x if at == count - 1 else None)


def plain_step():
    whole = Stage(layers[0])
    return whole, lambda x: whole(x).square().mean().backward()


dist.init_process_group("gloo")
torch.set_num_threads(1)
layers, width = [float(count) for count in options.layers.split(",")], options.width or 32
shape = (dist.get_world_size() // len(layers), len(layers))
mesh = init_device_mesh("cpu", shape, mesh_dim_names=("dp", "pp"))
model, passes = pipeline_step() if len(layers) > 1 else plain_step()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
lengths = random.Random(mesh["dp"].get_local_rank())
data = torch.randn(BATCH, 2 * TOKENS, width)
for _ in range(10_000):
    length = 1 + options.spread * lengths.uniform(-1, 1)
    # A pipeline's tensors have one shape, so what varies there is how they are packed.
    tokens = TOKENS if len(layers) > 1 else round(TOKENS * length)
    passes(data[:, :tokens].contiguous())
    if mesh["dp"].size() > 1:
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad, group=mesh["dp"].get_group())
    optimizer.step()
    optimizer.zero_grad()
