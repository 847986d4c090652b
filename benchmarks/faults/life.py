"""A DDP training with one fault that takes a longer look, or none: life.py FAULT AMOUNT."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

FAULT, AMOUNT = sys.argv[1], float(sys.argv[2])
STEPS, BATCH, WIDTH = 400, 128, 512
EARLY = 20


def amount(fault: str) -> float:
    return AMOUNT if fault == FAULT else 0


class Samples(torch.utils.data.Dataset):
    """Batches from memory, or from a file whose server takes a while to answer."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def __len__(self) -> int:
        return STEPS

    def __getitem__(self, index: int) -> torch.Tensor:
        if delay_s := amount("file_system"):
            self.file.read_bytes()
            time.sleep(delay_s)
        grows = index if index < 8 * amount("recompilation") else 0
        return torch.randn(BATCH + grows // int(amount("recompilation") or 1), WIDTH)


def evaluate(model: torch.nn.Module, batches: int) -> None:
    with torch.no_grad():
        for _ in range(batches):
            model(torch.ones(BATCH, WIDTH))


def main(file: Path) -> None:
    time.sleep(amount("startup"))
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0 if amount("duplicate_data") else rank)
    layer = torch.nn.Linear(WIDTH, WIDTH)
    bare = torch.nn.Sequential(*[layer] * 8)
    model = torch.nn.parallel.DistributedDataParallel(bare)
    if amount("recompilation"):
        model = torch.compile(model, backend="aot_eager", dynamic=False)
    optimizer, kept, early_s = torch.optim.SGD(bare.parameters(), lr=1e-6), [], []
    for step, batch in enumerate(torch.utils.data.DataLoader(Samples(file), batch_size=None)):
        began = time.perf_counter()
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        lateness = amount("slowdown") * (step >= 150) + amount("drift") * step / STEPS
        # Later steps hold the wait for the other rank's sleep, which would feed on itself.
        if step < EARLY:
            early_s.append(time.perf_counter() - began)
        else:
            time.sleep(lateness * statistics.median(early_s))
        kept.append(os.urandom(int(amount("leak") * 1e6)))
        if step % 50 == 49:
            evaluate(bare, int(amount("evaluation") + amount("lone_evaluation") * (rank == 0)))
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile() as sample:
        sample.truncate(100_000)
        main(Path(sample.name))
