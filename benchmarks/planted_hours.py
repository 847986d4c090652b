"""Six campaigns with planted faults, under two accounts, through `share` to the pages for staff.

The hours planted are measured against each script's mended twin, not taken from a finding.
Needs root, for the Slurm sandbox. Takes about five minutes.
"""

import argparse
import json
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from harness import scratch, verdict
from sandbox import ROOT, cluster, rankscope, rows, run_campaign

NODES, WARMUP, PROFILED = 2, 3, 3
ACCUMULATING = "sleeper --micro-batches=2 --table-mb=3"


@dataclass(frozen=True)
class Plant:
    cause: str
    account: str
    fault: str
    gpus_per_node: int
    timed: int
    mended: str = "sleeper"

    @property
    def steps(self) -> int:
        return WARMUP + self.timed + 1 + PROFILED


# The largest share of a step is not the most hours, and the accounts take turns.
PLANTS = [
    Plant("straggler", "physics", "--stall-ms=80 --only-rank=1", 2, 120),
    Plant("garbage_collection", "biology", "--collect=1", 1, 55),
    Plant("redundant_allreduce", "physics", "--sync-always", 2, 22, ACCUMULATING),
    Plant("input_pipeline", "biology", "--read-ms=200", 1, 15),
    Plant("host_overhead", "physics", "--log-lines=300000", 1, 10, "cnn"),
    Plant("checkpoint_io", "biology", "--save-mb=60 --only-rank=0", 1, 10),
]


def step_s(out: Path, arguments: str, timed: int, **settings: object) -> float:
    script = [sys.executable, str(ROOT / "benchmarks" / "faults" / "train.py"), "--out={run_dir}"]
    window = {"warmup": WARMUP, "timed": timed, "profiled": PROFILED}
    command = [*script, *arguments.split()]
    run_campaign(out, command, [NODES], window=window, ranks_per_node=1, **settings)
    return float(rows("table", "runs", out)[0]["step_us"]) / 1e6


def planted_gpu_s(out: Path) -> dict[str, float]:
    """Runs the campaigns, and hands in those with a fault."""
    twins = {
        arguments: step_s(out / f"mended-{at}", arguments, 20, account="physics", profilers="none")
        for at, arguments in enumerate(dict.fromkeys(plant.mended for plant in PLANTS))
    }
    planted = {}
    for plant in PLANTS:
        own = {"account": plant.account, "gpus_per_node": plant.gpus_per_node}
        faulty_s = step_s(out / plant.cause, f"{plant.mended} {plant.fault}", plant.timed, **own)
        gpus = NODES * plant.gpus_per_node
        planted[plant.cause] = (faulty_s - twins[plant.mended]) * plant.steps * gpus
        rankscope("share", out / plant.cause, "--out", out / "inbox" / f"{plant.cause}.json")
    return planted


def reported_gpu_s(folder: Path, table: str) -> list[tuple[str, float]]:
    found = json.loads((folder / "report.json").read_text())["tables"][table]
    return [(row["cause"], 3600 * (row["gpu_hours"] or 0)) for row in found]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder for the campaigns and pages")
    keep = parser.parse_args().keep
    with nullcontext(keep.absolute()) if keep else scratch() as out, cluster(NODES) as nodes:
        nodes.rate("200mbit")
        planted = planted_gpu_s(out)
        print(rankscope("allocation", out / "inbox", "--since=yesterday", "--out", out / "reports"))
        rankscope("guidelines", out / "inbox", "--since=yesterday", "--out", out / "guide")
        guide = reported_gpu_s(out / "guide", "recommendations")
        reports = {
            account: reported_gpu_s(out / "reports" / account, "causes")
            for account in ("physics", "biology")
        }
    for cause, seconds in guide:
        print(f"{cause}: {seconds:.1f} GPU-seconds reported, {planted.get(cause, 0):.1f} planted")
    order = sorted(planted, key=planted.__getitem__, reverse=True)
    is_in_order = [cause for cause, _ in guide if cause in planted] == order
    holds = verdict("the guide has the six causes in the order of the hours planted", is_in_order)
    for account, found in reports.items():
        own = {plant.cause for plant in PLANTS if plant.account == account}
        holds &= verdict(
            f"{account}'s report has its own three in that order, and none of the others",
            [cause for cause, _ in found if cause in planted] == [c for c in order if c in own],
        )
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
