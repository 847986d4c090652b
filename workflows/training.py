"""The training loop of the example workloads: an ordinary one, on DDP or Horovod."""

from __future__ import annotations

import argparse
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

Example = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    device: torch.device


def parse_options(description: str | None, data_help: str, batch_size: int) -> argparse.Namespace:
    """`batch_size` is the default at full size."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--batch-size", type=int, help="samples per step on each rank")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--data", type=Path, help=f"{data_help} (default: synthetic data)")
    parser.add_argument("--framework", choices=["ddp", "horovod"], default="ddp")
    parser.add_argument(
        "--size",
        choices=["full", "small"],
        default="full" if torch.cuda.is_available() else "small",
        help="the model's size (default: full on a GPU, small otherwise)",
    )
    parser.add_argument("--workers", type=int, default=0, help="DataLoader workers on each rank")
    parser.add_argument("--learning-rate", type=float, default=0.01)
    options = parser.parse_args()
    if options.batch_size is None:
        options.batch_size = batch_size if options.size == "full" else 8
    if options.batch_size < 1:
        parser.error("--batch-size must be at least 1")
    torch.manual_seed(0)
    return options


def train(model: nn.Module, dataset: Dataset[Example], options: argparse.Namespace) -> None:
    world = _join_horovod() if options.framework == "horovod" else _join_torch()
    model.to(world.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=options.learning_rate, momentum=0.9)
    if options.framework == "horovod":
        import horovod.torch as hvd

        hvd.broadcast_parameters(model.state_dict(), root_rank=0)
        hvd.broadcast_optimizer_state(optimizer, root_rank=0)
        optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
    else:
        model = DistributedDataParallel(model)

    batches = itertools.islice(_batches(dataset, world, options), options.steps)
    for step, batch in enumerate(batches):
        inputs, targets = (tensor.to(world.device, non_blocking=True) for tensor in batch)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())
        torch.autograd.backward(loss)
        optimizer.step()
        if world.rank == 0 and step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    if dist.is_initialized():
        dist.destroy_process_group()


def _batches(
    dataset: Dataset[Example], world: World, options: argparse.Namespace
) -> Iterator[list[Tensor]]:
    sampler: DistributedSampler[Any] = DistributedSampler(dataset, world.size, world.rank)
    loader = DataLoader(
        dataset,
        options.batch_size,
        sampler=sampler,
        drop_last=True,
        num_workers=options.workers,
        persistent_workers=options.workers > 0,
        pin_memory=world.device.type == "cuda",
    )
    if len(loader) == 0:
        raise SystemExit(f"Each rank gets {len(sampler)} samples, which is less than one batch.")
    for epoch in itertools.count():
        sampler.set_epoch(epoch)
        yield from loader


def _join_torch() -> World:
    device = _device(int(os.environ.get("LOCAL_RANK", 0)))
    backend = "nccl" if device.type == "cuda" else "gloo"
    if "RANK" in os.environ:
        dist.init_process_group(backend)
    else:
        store = dist.HashStore()  # type: ignore[attr-defined]
        dist.init_process_group(backend, store=store, rank=0, world_size=1)
    return World(dist.get_rank(), dist.get_world_size(), device)


def _join_horovod() -> World:
    import horovod.torch as hvd

    hvd.init()
    return World(hvd.rank(), hvd.size(), _device(hvd.local_rank()))


def _device(local_rank: int) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # A scheduler may show each task only its own GPU.
    device = torch.device("cuda", local_rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    torch.backends.cudnn.benchmark = True
    return device
