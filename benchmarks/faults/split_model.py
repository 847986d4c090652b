"""A small language model on a mesh of pipeline stages, replicas, shards and tensor-parallel ranks.

Each replica takes 8 sequences of 16 tokens in a step. Its layers compute mostly by sleeping.
"""

import argparse
import time

import torch
from torch import nn
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

BATCH, VOCABULARY, LAYERS, MICRO_BATCHES = 8, 96, 4, 4

parser = argparse.ArgumentParser(description=__doc__)
for name in ("pipeline", "replicate", "shard", "tensor"):
    parser.add_argument(f"--{name}", type=int, default=1)
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--length", type=int, default=16)
parser.add_argument("--sleep-ms", type=float, default=0, help="of a layer, in each pass")
parser.add_argument("--schedule", default="Schedule1F1B")
parser.add_argument("--tensor-first", action="store_true", help="as the mesh's outer dimension")
parser.add_argument("--keep", action="store_true", help="parameters for the backward pass")
parser.add_argument("--ddp", action="store_true", help="for the replicas, in place of FSDP")
options = parser.parse_args()


class Work(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        time.sleep(options.sleep_ms / 1000)
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        time.sleep(options.sleep_ms / 1000)
        return gradient


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return Work.apply(x + self.down(self.up(x).relu()))


def loss_of(logits, target):
    return nn.functional.cross_entropy(logits.flatten(0, 1), target.flatten())


def part(stage, stages):
    layers = [Layer(options.width) for _ in range(LAYERS // stages)]
    first = [nn.Embedding(VOCABULARY, options.width)] * (stage == 0)
    last = [nn.Linear(options.width, VOCABULARY)] * (stage == stages - 1)
    model = nn.Sequential(*first, *layers, *last)
    for layer in layers if options.tensor > 1 else []:
        plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
        parallelize_module(layer, mesh["d"], plan)
    if options.ddp:
        return nn.parallel.DistributedDataParallel(model, process_group=mesh.get_group("b"))
    for module in [*layers, model] if options.replicate * options.shard > 1 else []:
        own = mesh["b", "c"] if options.replicate > 1 else mesh["c"]
        fully_shard(module, mesh=own, reshard_after_forward=not options.keep)
    return model


# The names say nothing, so that the roles must come from what is done with the dimensions.
degrees = {"a": options.pipeline, "b": options.replicate, "c": options.shard, "d": options.tensor}
names = tuple("dabc" if options.tensor_first else "abcd")
mesh = init_device_mesh("cpu", tuple(degrees[name] for name in names), mesh_dim_names=names)
place, schedule_class = mesh.get_local_rank("a"), getattr(pipelining, options.schedule)
stages = options.pipeline * (2 if "Interleaved" in options.schedule else 1)
parts = {stage: part(stage, stages) for stage in range(place, stages, options.pipeline)}
parameters = [parameter for model in parts.values() for parameter in model.parameters()]
optimizer = torch.optim.SGD(parameters, lr=1e-3, foreach=False)
if stages > 1:
    group, device = mesh.get_group("a"), torch.device("cpu")
    own = [pipelining.PipelineStage(m, at, stages, device, group=group) for at, m in parts.items()]
    schedule = schedule_class(own if own[1:] else own[0], MICRO_BATCHES, loss_fn=loss_of)
torch.manual_seed(mesh.get_local_rank("b") * options.shard + mesh.get_local_rank("c"))
for _ in range(500):
    tokens = torch.randint(VOCABULARY, (BATCH, options.length))
    if stages == 1:
        loss_of(parts[0](tokens), tokens).backward()
    else:
        is_last = place == options.pipeline - 1
        schedule.step(*[tokens] * (place == 0), target=tokens if is_last else None)
    optimizer.step()
    optimizer.zero_grad()
