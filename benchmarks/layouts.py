"""Split models on two nodes of the Slurm sandbox: their layouts, and their savings. Needs root."""

import json
import sys
from pathlib import Path

from harness import scratch, verdict
from sandbox import ROOT, cluster, rows, run_campaign

RATE = "100mbit"
LAYOUTS = {
    "--pipeline=2 --shard=2": (
        16,
        {"pipeline 0,2 2", "pipeline 1,3 2", "shard 0,1 1", "shard 2,3 1"},
    ),
    "--pipeline=2 --tensor=2": (
        8,
        {"pipeline 0,2 2", "pipeline 1,3 2", "tensor 0,1 1", "tensor 2,3 1"},
    ),
    "--shard=2 --tensor=2": (16, {"shard 0,2 2", "shard 1,3 2", "tensor 0,1 1", "tensor 2,3 1"}),
    "--replicate=2 --shard=2": (32, {"data 0,2 2", "data 1,3 2", "shard 0,1 1", "shard 2,3 1"}),
}
"""The samples in a step, and each group's role, members and nodes."""
LONG, WIDE = "--width=64 --length=512 --sleep-ms=40", "--width=256 --sleep-ms=40"
FAULTS = {
    "tensor_across_nodes": f"{LONG} --shard=2 --tensor=2 --tensor-first",
    "exposed_gathers": f"{WIDE} --shard=4",
    "sharded_too_wide": f"{WIDE} --shard=4",
}
REPAIRS = [
    ("tensor_across_nodes", f"{LONG} --shard=2 --tensor=2", None),
    ("exposed_gathers", f"{WIDE} --shard=4 --keep", None),
    ("sharded_too_wide", f"{WIDE} --replicate=4 --ddp", None),
    ("sharded_too_wide", f"{WIDE} --replicate=2 --shard=2", 30e6),
]
"""A rule, the script with its change, and the free memory if there is too little for the model."""


def run(folder: Path, options: str, free_bytes: float | None = None, traced: bool = True) -> Path:
    out = folder / f"{options.replace('--', '').replace(' ', '_')}_{free_bytes}"
    command = [sys.executable, str(ROOT / "benchmarks/faults/split_model.py"), *options.split()]
    settings = {"window": {"warmup": 3, "timed": 6, "profiled": 3}, "ranks_per_node": 2}
    settings |= {} if traced else {"profilers": ["none"]}
    if free_bytes:
        rules = {"sharded_too_wide": {"thresholds": {"harmless_bytes": free_bytes}}}
        (site := folder / "small.yaml").write_text(json.dumps({"advice": {"rules": rules}}))
        settings["site"] = str(site)
    return out if out.exists() else run_campaign(out, command, [2], **settings)


def layout_is_right(folder: Path, options: str) -> bool:
    out, (samples, groups) = run(folder, options), LAYOUTS[options]
    found = {"{role} {members} {nodes}".format(**row) for row in rows("table", "groups", out)}
    (size,) = rows("table", "scaling", out)
    counts = size["samples_per_step"], size["tokens_per_step"]
    is_right = found == groups and counts == (samples, 16 * samples)
    return verdict(f"{options}: {sorted(found)}, samples and tokens {counts}", is_right)


def saving_is_right(folder: Path, rule: str, repair: str, free_bytes: float | None) -> bool:
    faulty, repaired = run(folder, FAULTS[rule], free_bytes), run(folder, repair, traced=False)
    before, after = (rows("table", "scaling", out)[0]["step_us"] for out in (faulty, repaired))
    savings = {row["rule"]: row["saving_share"] for row in rows("table", "findings", faulty)}
    predicted, measured = savings.get(rule, 0), 1 - after / before
    claim = f"{rule} predicts {predicted:.0%}, and {repair} saves {measured:.0%}"
    return verdict(claim, abs(predicted - measured) <= measured / 4)


def main(folder: Path) -> bool:
    with cluster(2) as nodes:
        nodes.rate(RATE)
        results = [saving_is_right(folder, *repair) for repair in REPAIRS]
        return all([*results, *(layout_is_right(folder, options) for options in LAYOUTS)])


if __name__ == "__main__":
    with scratch() as temporary:
        sys.exit(not main(Path(sys.argv[1]) if sys.argv[1:] else temporary))
