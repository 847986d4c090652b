"""DDP in 10 steps of 2 micro-batches, which tells how it finds itself set up."""

import argparse
import gc
import json
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--stream", action="store_true")
parser.add_argument("--own-hook", action="store_true")
parser.add_argument("--short-step", type=int, help="a step of only one micro-batch")
parser.add_argument("--epoch", type=int, help="batches, after which the loader starts again")
parser.add_argument("--search", action="store_true", help="for unused parameters")
options = parser.parse_args()
seen = {"reductions": [], "ahead": [], "samples": [], "workers": [], "graphs": 0}


def sample(index):
    worker = get_worker_info()
    return index, -1 if worker is None else worker.id, torch.get_num_threads()


class Samples(Dataset):
    def __getitem__(self, index):
        return sample(index)


class Stream(IterableDataset):
    def __iter__(self):
        return map(sample, range(100))


class Order:
    handed_out = 0

    def __iter__(self):
        for index in range(100):
            self.handed_out += 1
            yield index


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, inputs):
        outputs = self.layer(inputs)
        seen["computed_in"] = str(outputs.dtype)
        return outputs


def counted(state, bucket):
    seen["reductions"][-1] += 1
    return allreduce_hook(state, bucket)


def count_graphs(graph, _):
    seen["graphs"] += 1
    return graph.forward


def all_reduce(tensor, *args, real=dist.all_reduce, **kwargs):
    seen["sent_as"] = str(tensor.dtype)
    return real(tensor, *args, **kwargs)


# The real compiler, without the half minute that its code generator takes.
torch.compile = lambda call, real=torch.compile, **_: real(call, backend=count_graphs)
dist.all_reduce = all_reduce
os.environ["SET_BY_THE_SCRIPT"] = "1"
torch.set_num_threads(3)
torch.autograd.set_detect_anomaly(True)
torch.manual_seed(0)
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(Model(), find_unused_parameters=options.search)
if options.own_hook:
    model.register_comm_hook(None, counted)
optimizer = torch.optim.SGD(model.parameters(), 0.01, foreach=False)
order = Order()
if options.stream:
    batches = iter(DataLoader(Stream()))
elif options.epoch:
    loader = DataLoader(Samples(), sampler=range(options.epoch))
    batches = (batch for _ in range(2) for batch in loader)
else:
    batches = iter(DataLoader(Samples(), 1, False, order, None, options.workers))
for step in range(10):
    seen["reductions"].append(0)
    optimizer.zero_grad()
    for _ in range(1 if step == options.short_step else 2):
        index, worker, threads = (int(value) for value in next(batches))
        seen["samples"].append(index)
        seen["workers"].append([worker, threads])
        outputs = model(torch.full((1, 4), index / 10 + dist.get_rank()))
        outputs.square().mean().backward()
    seen["ahead"].append(order.handed_out - len(seen["samples"]))
    optimizer.step()
seen |= {
    "returned": str(outputs.dtype),
    "weights": model.module.layer.weight.flatten().tolist(),
    "bucket_bytes": model.bucket_bytes_cap,
    "searches": model.find_unused_parameters,
    "static_graph": model.static_graph,
    "fused": optimizer.defaults["fused"],
    "threads": torch.get_num_threads(),
    "anomaly": torch.is_anomaly_enabled(),
    "gc": [gc.get_threshold()[0], gc.get_freeze_count() > 0],
    "cores": sorted(os.sched_getaffinity(0)),
}
sys.stdout.write(json.dumps([dist.get_rank(), seen]) + "\n")
dist.destroy_process_group()
