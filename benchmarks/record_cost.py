"""What `record` adds to a step after its window, and to a rank's memory and disk in a long job."""

import json
import resource
import subprocess
import sys
import time
from itertools import pairwise
from statistics import median

from harness import scratch, verdict

STEPS, STEP_MS, MOST_MB = 1_000_000, 20, 50
PLAIN_STEPS, BLOCK = 100_000, 2000


def train(steps: int) -> None:
    """Take tiny steps, and print their CPU time and the growth of memory after the first block."""
    import torch

    torch.set_num_threads(1)
    model, batch = torch.nn.Linear(4, 1), torch.ones(2, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    marks = []
    for step in range(steps + 1):
        if step and step % BLOCK == 0:
            marks.append((time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
    step_us = median(b[0] - a[0] for a, b in pairwise(marks)) / BLOCK * 1e6
    print(json.dumps([step_us, (marks[-1][1] - marks[0][1]) / 1000]))


def main() -> bool:
    def cost(steps: int, *before: object) -> list[float]:
        words = map(str, [*before, sys.executable, __file__, steps])
        return json.loads(subprocess.run([*words], stdout=subprocess.PIPE, check=True).stdout)

    with scratch() as folder:
        plain_us, _ = cost(PLAIN_STEPS)
        record = (sys.executable, "-m", "rankscope", "record", "--out", folder / "job", "--")
        recorded_us, memory_mb = cost(STEPS, *record)
        disk_mb = sum(path.stat().st_size for path in folder.rglob("rank0.*")) / 1e6
    share = (recorded_us - plain_us) / (1000 * STEP_MS)
    print(f"A step takes {plain_us:.0f} us of CPU time alone, and {recorded_us:.0f} us recorded.")
    results = [
        verdict(f"it adds {share:.2%} to a step of {STEP_MS} ms", share < 0.01),
        verdict(f"memory grows by {memory_mb:.1f} MB", memory_mb < MOST_MB),
        verdict(f"the rank's files take {disk_mb:.2f} MB", disk_mb < MOST_MB),
    ]
    return all(results)


if __name__ == "__main__":
    sys.exit(train(int(sys.argv[1])) if sys.argv[1:] else not main())
