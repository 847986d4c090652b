"""What protecting the user's files costs: a step, a loader of small files, and a save.

Two processes do the same work in turns on one core, one of them protected, so that the machine's
drift meets both. Each figure is the median of the rounds' ratios.

    python benchmarks/protection.py [FOLDER]
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

CLASSES, FILES_IN_CLASS, FILE_BYTES, ROUNDS = 200, 50, 4096, 101


def workloads() -> dict[str, Callable[[], None]]:
    import numpy as np
    import safetensors.torch
    import torch

    torch.set_num_threads(1)
    names = sorted(map(str, Path("data").glob("*/*.npy")))
    random.Random(0).shuffle(names)
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8)))
    optimizer, batch = torch.optim.SGD(model.parameters(), 1e-3), torch.randn(256, 256)
    weights = {"weights": torch.ones(4 << 20)}

    def step() -> None:
        for _ in range(5):
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            with Path("log.csv").open("a") as log:
                print(loss.item(), file=log)

    def loader(read: Callable[[str], object], start: str = "") -> Callable[[], None]:
        class Files(torch.utils.data.Dataset):
            def __len__(self) -> int:
                return 2000

            def __getitem__(self, index: int) -> object:
                return read(start + names[index])

        def epoch() -> None:
            for _ in torch.utils.data.DataLoader(Files(), batch_size=50):
                pass

        return epoch

    def read_bytes(name: str) -> bytes:
        with open(name, "rb") as file:  # noqa: PTH123
            return file.read()

    def read_tensor(name: str) -> object:
        return torch.frombuffer(bytearray(read_bytes(name)), dtype=torch.uint8)

    return {
        "a step that appends to a log": step,
        "a loader of .npy files": loader(np.load),
        "a loader of raw tensors": loader(read_tensor),
        "the same, through a link": loader(read_tensor, f"{Path.cwd()}/link/"),
        "a loader that only reads the bytes": loader(read_bytes),
        "torch.save of 16 MB": lambda: torch.save(weights, "last.pt"),
        "safetensors of 16 MB": lambda: safetensors.torch.save_file(weights, "last.safetensors"),
    }


def serve() -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    work = workloads()
    print(*work, sep="|", flush=True)
    for name in sys.stdin:
        began = time.process_time()
        work[name.strip()]()
        print(time.process_time() - began, flush=True)


def make_data(home: Path) -> None:
    import numpy as np

    for label in range(CLASSES):
        (folder := home / "data" / f"class{label:04}").mkdir(parents=True)
        for index in range(FILES_IN_CLASS):
            np.save(folder / f"sample{index:06}.npy", np.zeros(FILE_BYTES, np.uint8))
    (home / "link").symlink_to(".")


def main(root: Path) -> None:
    from rankscope._pipeline.capture import deploy
    from rankscope._pipeline.protection import build, sweep
    from rankscope._pipeline.protection.overlay import Overlay

    home = root / "project"
    make_data(home)
    capture, overlay = home / "study/capture", Overlay(home / "study/runs/r1-torch-0/attempts/1")
    deploy.deploy(capture)
    build.deploy(capture)
    overlay.create(capture / build.name(), capture, home, real=[])
    (overlay.attempt / "plain.sh").touch()
    workers = [
        subprocess.Popen(
            ["sh", "-c", '. "$0"; exec "$@"', script, sys.executable, __file__, "--serve"],
            cwd=home,
            env=os.environ | {"PYTHONPATH": str(capture)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        for script in (overlay.attempt / "plain.sh", overlay.script)
    ]

    def seconds(worker: subprocess.Popen[str], name: str) -> float:
        print(name, file=worker.stdin)
        return float(worker.stdout.readline())

    names = [worker.stdout.readline() for worker in workers][0].strip().split("|")  # noqa: RUF015
    for name in names:
        rounds = []
        for turn in range(ROUNDS):
            order = -1 if turn % 2 else 1
            rounds.append([seconds(worker, name) for worker in workers[::order]][::order])
        plain_ms = 1e3 * statistics.median(plain for plain, _ in rounds)
        ratio = statistics.median(protected / plain for plain, protected in rounds)
        print(f"{name:36} {plain_ms:7.1f} ms a round  {ratio - 1:+.1%}")
    for worker in workers:
        worker.communicate()
    sweep.local_storage(overlay, completed=False)


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        serve()
    else:
        with tempfile.TemporaryDirectory(dir="".join(sys.argv[1:]) or None) as folder:
            main(Path(folder).resolve())
