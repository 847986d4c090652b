"""How well `--profiler perf` tells a rank's wait for a core, beside a busy process on that core."""

import json
import os
import subprocess
import sys
from pathlib import Path

from harness import scratch, tables_of, verdict

STEPS, FIRST = 20, 6
JOBS = {
    "computes": (1, 40_000, 0),
    "sleeps every 2 ms": (20, 2_000, 500),
    "sleeps every 0.2 ms": (100, 200, 100),
}
"""The turns of a step, and the microseconds of work and of sleep in each."""
SCRIPT = """
import os, sys, time
turns, work_us, sleep_us, core = map(int, sys.argv[1:])
os.sched_setaffinity(0, {core})
def count():
    with open("/proc/thread-self/schedstat") as file:
        print(file.read().split()[1], file=counts)
with open("counts", "w", buffering=1) as counts:
    for _ in range(30):
        count()
        for _ in range(turns):
            until_ns = time.thread_time_ns() + 1000 * work_us
            while time.thread_time_ns() < until_ns:
                pass
            if sleep_us:
                time.sleep(sleep_us / 1e6)
        count()
        sys.rankscope_step()
"""


def trial(folder: Path, job: tuple[int, int, int]) -> tuple[float, float, float]:
    """The kernel's count, the table's wait, and the part of it that perf saw, in milliseconds."""
    folder.mkdir()
    core = max(os.sched_getaffinity(0))
    campaign = {
        "command": [sys.executable, "train.py", *map(str, (*job, core))],
        "matrix": {"ranks": [1]},
        "profilers": ["perf"],
        "window": {"warmup": 2, "timed": 3, "profiled": STEPS, "stop": False},
    }
    (folder / "train.py").write_text(SCRIPT)
    (folder / "campaign.yaml").write_text(json.dumps(campaign))
    run = [sys.executable, "-m", "rankscope", "run", "campaign.yaml", "--site=local", "--out=out"]
    with subprocess.Popen(["taskset", "-c", str(core), "sh", "-c", "while :; do :; done"]) as busy:
        try:
            subprocess.run(run, cwd=folder, check=True, capture_output=True)
        finally:
            busy.kill()
    [main] = [row for row in tables_of(folder / "out/report")["thread_states"] if row["is_main"]]
    counts_ns = list(map(int, (folder / "counts").read_text().split()))
    counted_ms = (counts_ns[2 * (FIRST + STEPS) - 1] - counts_ns[2 * FIRST]) / 1e6
    return counted_ms, main["waiting_us"] / 1000, (main["waiting_us"] - main["estimated_us"]) / 1000


def main() -> bool:
    misses = []
    with scratch() as folder:
        for at, (name, job) in enumerate(JOBS.items()):
            counted_ms, told_ms, seen_ms = trial(folder / str(at), job)
            misses.append(told_ms / counted_ms - 1)
            print(
                f"{name}: the kernel counts {counted_ms:.0f} ms; the table is {misses[-1]:+.1%} "
                f"off; perf's switches alone show {seen_ms / counted_ms:.0%}"
            )
    return verdict("within 10% of the kernel's count", max(map(abs, misses)) <= 0.1)


if __name__ == "__main__":
    sys.exit(not main())
