"""An ordinary DDP training that knows nothing of rankscope. Each option plants one fault."""

import argparse
import contextlib
import gc
import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from models import MODELS
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.utils.data import DataLoader, Dataset


def options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", choices=MODELS)
    add("--out", type=Path, default=Path())
    add("--only-rank", type=int, help="the one that has the fault; default: all")
    add("--workers", type=int, default=0)
    add("--persistent", action="store_true")
    add("--epoch-steps", type=int, default=1000)
    add("--micro-batches", type=int, default=1)
    add("--table-mb", type=float, default=0, help="of further parameters")
    add("--read-ms", type=float, default=0, help="waiting for storage, for each batch")
    add("--decode", type=int, default=0, help="records parsed for each sample")
    add("--extra-products", type=int, default=0)
    add("--stall-ms", type=float, default=0)
    add("--no-reduce", action="store_true", help="as if transfers took no time")
    add("--sync-always", action="store_true")
    add("--by-hand", type=int, default=0, help="all-reduces of a few numbers")
    add("--collect", type=int, default=0, help="garbage, every so many steps")
    add("--save-every", type=int, default=1)
    add("--save-mb", type=float, default=0)
    add("--adam", action="store_true")
    add("--threads", type=int, default=1)
    add("--one-core", action="store_true")
    add("--log-lines", type=int, default=0)
    add("--clones", type=int, default=0)
    add("--chain", type=int, default=0, help="elementwise passes over the input")
    add("--double", action="store_true")
    add("--anomaly", action="store_true")
    return parser.parse_args()


class Samples(Dataset):
    def __init__(self, shape, length, read_s, records):
        self.data, self.length, self.read_s = torch.randn(64, *shape), length, read_s
        self.text = json.dumps(list(range(records)))

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if self.read_s:
            time.sleep(self.read_s)
        json.loads(self.text)
        return self.data[index % 64], index % 10


class WithTable(nn.Module):
    """Many parameters that take little computing, as an embedding table does."""

    def __init__(self, model, megabytes):
        super().__init__()
        self.model, self.table = model, nn.Parameter(torch.zeros(int(megabytes * 25_000) + 1, 10))

    def forward(self, inputs):
        return self.model(inputs) + self.table[0]


def main():
    args = options()
    if args.one_core:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(args.threads)
    torch.set_default_dtype(torch.float64 if args.double else torch.float32)
    torch.autograd.set_detect_anomaly(args.anomaly)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    is_hit = args.only_rank in (None, rank)

    build, shape, batch = MODELS[args.model]
    model = nn.parallel.DistributedDataParallel(WithTable(build(), args.table_mb))
    if args.no_reduce:
        model.register_comm_hook(None, noop_hook)
    optimizer = (torch.optim.Adam if args.adam else torch.optim.SGD)(model.parameters(), lr=1e-3)
    length = args.epoch_steps * args.micro_batches * batch
    samples = Samples(shape, length, is_hit * args.read_ms / 1000 / batch, is_hit * args.decode)
    loader = DataLoader(
        samples, batch, num_workers=args.workers, persistent_workers=args.persistent
    )
    state = torch.zeros(int(args.save_mb * 250_000))
    square, large = torch.randn(400, 400), torch.randn(2_000_000)

    passes = steps = 0
    for _ in range(10_000):
        for inputs, labels in loader:
            passes += 1
            is_last = passes % args.micro_batches == 0
            for _ in range(args.chain):
                ((large * 0.5 + 1).relu() * large - 2).abs().mul(3).add(large)
            for _ in range(args.clones):
                large.view(1000, -1).t().contiguous()
            with contextlib.nullcontext() if is_last or args.sync_always else model.no_sync():
                loss = nn.functional.cross_entropy(model(inputs), labels)
                for _ in range(is_hit * args.extra_products):
                    square @ square
                loss.backward()
            if not is_last:
                continue
            for _ in range(args.by_hand):
                dist.all_reduce(torch.ones(64))
            optimizer.step()
            optimizer.zero_grad()
            steps += 1
            if is_hit and args.stall_ms:
                time.sleep(args.stall_ms / 1000)
            "\n".join(f"{steps} {line} {passes}" for line in range(args.log_lines))
            if args.collect and is_hit and steps % args.collect == 0:
                gc.collect()
            if args.save_mb and is_hit and steps % args.save_every == 0:
                torch.save({"model": model.state_dict(), "ema": state}, args.out / f"{rank}.pt")


if __name__ == "__main__":
    main()
