"""How well planted clock offsets come back from real gloo runs on the Slurm sandbox. Needs root."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from harness import scratch, verdict

ROOT = Path(__file__).resolve().parents[1]
SANDBOX = ROOT / "tools" / "slurm-sandbox"
SKEWS = {"n1": (0.4, 0), "n2": (2.5, 100), "n3": (-4.25, -100)}
"""Seconds ahead, and drift in ppm."""
LINKS = {
    "unlimited": ["off"],
    "all at 200 Mbit/s": ["200mbit"],
    "one at 100 Mbit/s": ["100mbit", "2"],
}
WIDTH = 896
"""3.2 MB of gradients."""


def rankscope(*arguments: object) -> str:
    command = [sys.executable, "-m", "rankscope", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def trial(folder: Path, cluster: Path, link: list[str]) -> list[tuple[float, float]]:
    """The miss and the stated bound for each rank but the first, in microseconds."""
    for rate in (["off"], link):
        subprocess.run([SANDBOX, "rate", cluster, *rate], check=True)
    since = int(time.time())
    for node, (seconds, ppm) in SKEWS.items():
        (cluster / "skew" / node).write_text(f"{seconds} {ppm} {since}\n")
    folder.mkdir()
    campaign = {
        "command": [sys.executable, str(ROOT / "tests/slurm/late_rank.py"), str(WIDTH)],
        "matrix": {"nodes": [len(SKEWS)]},
        "window": {"warmup": 3, "timed": 3, "profiled": 10},
    }
    (folder / "campaign.yaml").write_text(json.dumps(campaign))
    rankscope("run", folder / "campaign.yaml", "--out", folder / "out")
    first, *others = json.loads(rankscope("table", "ranks", folder / "out", "--format=json"))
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
    with scratch() as folder:
        folder.chmod(0o755)
        cluster = folder / "slurm"
        subprocess.run([SANDBOX, "up", cluster, str(len(SKEWS))], check=True)
        os.environ["SLURM_CONF"] = str(cluster / "slurm.conf")
        try:
            for at, (name, link) in enumerate(LINKS.items()):
                found = trial(folder / str(at), cluster, link)
                print(
                    f"{name}:",
                    "; ".join(f"{a / 1e3:.1f} ms off, bound {b / 1e3:.1f}" for a, b in found),
                )
                results += found
        finally:
            subprocess.run([SANDBOX, "down", cluster], check=True)
    return verdict("every offset within its bound", all(miss <= bound for miss, bound in results))


if __name__ == "__main__":
    sys.exit(not main())
