"""Forecasts of 8 nodes against real runs on the Slurm sandbox's rate-limited links. Needs root.

Give a folder to keep the campaigns in, and to reuse those that are there.
"""

import shutil
import sys
from itertools import product
from pathlib import Path

from harness import scratch, verdict
from sandbox import cluster, rows, run_campaign, sleeper

RATES = ("100mbit", "200mbit", "400mbit")
# FSDP's Python does not sleep. With fewer layers, eight ranks crowd two cores less.
WORKLOADS = {
    "plain": ["plain"],
    "buckets": ["buckets"],
    "fsdp": ["fsdp"],
    "fsdp-2-layers": ["fsdp", "--layers=2"],
}
WINDOW = {"warmup": 3, "timed": 12, "profiled": 4}
TARGETS = {(1, 2): 0.07, (1, 2, 4): 0.05}
"""The nodes that the forecast may see, and the error allowed."""


def record(folder: Path) -> None:
    wanted = {
        folder / f"{name}-{rate}": (rate, WORKLOADS[name], [1, 2, 4, 8])
        for rate, name in product(RATES, WORKLOADS)
    } | {folder / "again": ("200mbit", WORKLOADS["plain"], [1, 2, 4])}
    if missing := {out: case for out, case in wanted.items() if not out.exists()}:
        with cluster(8) as nodes:
            for out, (rate, arguments, sizes) in missing.items():
                nodes.rate(rate)
                run_campaign(out, sleeper(*arguments), sizes, window=WINDOW)


def forecast_from(campaign: Path, sizes: tuple[int, ...]) -> dict[str, float]:
    with scratch() as folder:
        shutil.copy(campaign / "campaign.json", folder)
        for size in sizes:
            name = f"runs/r{size}-torch-0"
            shutil.copytree(campaign / name, folder / name)
        (row,) = rows("forecast", folder, "--ranks=8")
    return row


def check(folder: Path) -> bool:
    errors: dict[tuple[int, ...], list[float]] = {sizes: [] for sizes in TARGETS}
    held = []
    for rate, workload in product(RATES, WORKLOADS):
        campaign = folder / f"{workload}-{rate}"
        truth_us = rows("table", "scaling", campaign)[-1]["step_us"]
        print(f"{workload} at {rate}: {truth_us / 1e3:.0f} ms", end="")
        for sizes in TARGETS:
            row = forecast_from(campaign, sizes)
            errors[sizes].append(row["step_us"] / truth_us - 1)
            held.append(row["low_us"] <= truth_us <= row["high_us"])
            interval = f"{row['low_us'] / 1e3:.0f} to {row['high_us'] / 1e3:.0f}"
            print(f"; from {sizes} {errors[sizes][-1]:+.1%} ({interval})", end="")
        print()
    print(f"The interval held the truth {sum(held)} times of {len(held)}.")
    twice = (folder / "plain-200mbit", folder / "again")
    steps = [row["verdict"] for row in rows("compare", *twice) if row["scope"] == "step"]
    results = [
        verdict(f"from {sizes} within {most:.0%}", max(map(abs, errors[sizes])) <= most)
        for sizes, most in TARGETS.items()
    ]
    return all([*results, verdict("a rerun is unchanged", steps == ["unchanged"] * 3)])


def main() -> bool:
    with scratch() as temporary:
        temporary.chmod(0o755)
        folder = Path(sys.argv[1]).absolute() if sys.argv[1:] else temporary
        record(folder)
        return check(folder)


if __name__ == "__main__":
    sys.exit(not main())
