"""How well planted clock offsets come back from real gloo runs on the Slurm sandbox. Needs root."""

import sys
import time
from pathlib import Path

from harness import scratch, verdict
from sandbox import ROOT, Cluster, cluster, rows, run_campaign

SKEWS = {"n1": (0.4, 0), "n2": (2.5, 100), "n3": (-4.25, -100)}
"""Seconds ahead, and drift in ppm."""
LINKS = {
    "unlimited": ("off", None),
    "all at 200 Mbit/s": ("200mbit", None),
    "one at 100 Mbit/s": ("100mbit", 2),
}
WIDTH = 896
"""3.2 MB of gradients."""


def trial(folder: Path, nodes: Cluster, link: tuple[str, int | None]) -> list[tuple[float, float]]:
    """The miss and the stated bound for each rank but the first, in microseconds."""
    nodes.rate("off")
    nodes.rate(*link)
    since = int(time.time())
    for node, (seconds, ppm) in SKEWS.items():
        (nodes.folder / "skew" / node).write_text(f"{seconds} {ppm} {since}\n")
    command = [sys.executable, str(ROOT / "tests/slurm/late_rank.py"), str(WIDTH)]
    run_campaign(folder, command, [len(SKEWS)], window={"warmup": 3, "timed": 3, "profiled": 10})
    first, *others = rows("table", "ranks", folder)
    # The traces end about a second before they are written: 0.2 ms of drift at most.
    elapsed = next(folder.rglob("rank0.trace.json.gz")).stat().st_mtime - since - 1
    ahead_us = {node: 1e6 * seconds + ppm * elapsed for node, (seconds, ppm) in SKEWS.items()}
    return [
        (
            abs(rank["clock_offset_us"] - ahead_us[rank["host"]] + ahead_us[first["host"]]),
            rank["clock_error_us"],
        )
        for rank in others
    ]


def main() -> bool:
    results = []
    with scratch() as folder, cluster(len(SKEWS)) as nodes:
        for at, (name, link) in enumerate(LINKS.items()):
            found = trial(folder / str(at), nodes, link)
            misses = (f"{miss / 1e3:.1f} ms off, bound {bound / 1e3:.1f}" for miss, bound in found)
            print(f"{name}:", "; ".join(misses))
            results += found
    return verdict("every offset within its bound", all(miss <= bound for miss, bound in results))


if __name__ == "__main__":
    sys.exit(not main())
