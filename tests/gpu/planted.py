"""A training with one planted fault, or with its cure. Only the sizes depend on the device."""

import argparse
import contextlib
import fcntl
import json
import os
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

SIZES = {
    "slow_loader": (4096, 4096, 4),
    "fp32": (4096, 4096, 4),
    "item": (16384, 1024, 32),
    "tiny_kernels": (64, 64, 12),
}
"""Rows, width and layers on a GPU. For `item`, the host takes about as long as an H100."""
SIZES_ON_CPU = {"slow_loader": (64, 64, 2), "fp32": (256, 512, 2), "item": (64, 64, 4)}
BATCH, READ_S = 16, 0.002


class SlowFiles(Dataset):
    def __init__(self, width):
        self.sample = torch.randn(width)

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(READ_S)
        return self.sample


class Model(torch.nn.Module):
    def __init__(self, width, layers, activation):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(layers))
        self.activation = activation

    def forward(self, values):
        for layer in self.layers:
            values = self.activation(layer(values))
        return values.float().square().mean()


def gelu_by_hand(x):
    return 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.045 * x * x * x)))


def take_turn():
    """Have the device alone until this process ends. Other runs may start Python meanwhile."""
    if path := os.environ.get("DEVICE_LOCK"):
        fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX)


def join(backend):
    alone = {"store": torch.distributed.HashStore(), "rank": 0, "world_size": 1}
    torch.distributed.init_process_group(backend, **({} if "RANK" in os.environ else alone))
    torch.distributed.all_reduce(torch.ones(1, device="cuda" if backend == "nccl" else "cpu"))


def batches(fault, fixed, rows, width, device):
    if fault == "slow_loader":
        workers = (16 if device == "cuda" else 4) if fixed else 0
        loader = DataLoader(SlowFiles(width), BATCH, num_workers=workers)
        for batch in loader:
            yield batch.to(device).repeat(rows // BATCH, 1)
    resident = torch.randn(rows, width, device=device)
    while True:
        yield resident


def train(fault, fixed, device, steps, leak_mb=0, seconds=None):
    """Return when each step ended on the host. The middle one and the last wait for the device."""
    on_gpu = device == "cuda"
    rows, width, layers = (SIZES if on_gpu else SIZES | SIZES_ON_CPU)[fault]
    with torch.device(device):
        model = Model(width, layers, gelu_by_hand if fault == "tiny_kernels" else torch.relu)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    if fault == "tiny_kernels" and fixed:
        model = torch.compile(model, mode="reduce-overhead")
    half = torch.float16 if on_gpu and torch.cuda.get_device_capability() < (8,) else torch.bfloat16
    halves = fixed if fault == "fp32" else on_gpu and fault != "tiny_kernels"
    ends_s, kept = [], []
    for step, batch in zip(range(steps), batches(fault, fixed, rows, width, device), strict=False):
        optimizer.zero_grad()
        with torch.autocast(device, half) if halves else contextlib.nullcontext():
            loss = model(batch)
        loss.backward()
        if fault == "item":
            log_gradients(model, fixed)
        optimizer.step()
        if leak_mb:
            kept.append(torch.ones(leak_mb * 250_000, device=device))
        if on_gpu and step in (steps // 2, steps - 1):
            torch.cuda.synchronize()
        ends_s.append(time.perf_counter())
        if seconds and ends_s[-1] - ends_s[0] > seconds:
            break
    return ends_s


def log_gradients(model, fixed):
    norms = (parameter.grad.norm() for parameter in model.parameters())
    return list(norms) if fixed else [norm.item() for norm in norms]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", choices=SIZES)
    parser.add_argument("device", choices=["cuda", "cpu"])
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--ends", type=Path, help="gets the wall time at the end of each step")
    parser.add_argument("--leak-mb", type=int, default=0, help="that each step keeps")
    parser.add_argument("--seconds", type=float, help="after which to stop")
    parser.add_argument("--backend", help="of a process group to join")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)], 0.1)  # The first optimizer imports for seconds.
    if os.environ.get("RANK", "0") == "0":
        take_turn()
    if options.backend:
        join(options.backend)
    ends = train(
        options.fault,
        options.fixed,
        options.device,
        options.steps,
        options.leak_mb,
        options.seconds,
    )
    if options.ends:
        options.ends.write_text(json.dumps(ends))
