"""Findings on scripts with one planted fault, and their savings against the mended scripts.

Needs root, for the cases on the Slurm sandbox. Takes about a quarter of an hour.
"""

import argparse
import re
import statistics
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
from faults.cases import CASES, HEALTHY, SLOW_NODE, Case, Job
from harness import scratch, verdict
from sandbox import ROOT, cluster, run_campaign

import rankscope

LEAST_RIGHT, FALSE_SAVING, MOST_MEDIAN_ERROR = 0.9, 0.1, 0.25


def folder_of(out: Path, job: Job) -> Path:
    return out / re.sub(r"\W+", "_", "_".join(map(str, filter(None, vars(job).values()))))


def record(out: Path, jobs: Iterable[Job]) -> None:
    missing = [job for job in dict.fromkeys(jobs) if not folder_of(out, job).exists()]
    script = [sys.executable, str(ROOT / "benchmarks" / "faults" / "train.py"), "--out={run_dir}"]
    for job in (job for job in missing if not job.nodes):
        local = {"site": "local", "matrix": {"ranks": [2]}}
        run_campaign(folder_of(out, job), [*script, *job.arguments.split()], [], **local)
    if missing := [job for job in missing if job.nodes]:
        with cluster(4) as nodes:
            for job in missing:
                nodes.rate(job.rate)
                nodes.rate(job.slow_rate or job.rate, SLOW_NODE)
                run_campaign(folder_of(out, job), [*script, *job.arguments.split()], [job.nodes])


def judge(out: Path, case: Case) -> tuple[bool, float | None]:
    """Whether the first finding is the planted one, and the error of its saving."""
    faulty, mended = (
        rankscope.open(folder_of(out, job), workers=1) for job in (case.faulty, case.mended)
    )
    measured = 1 - mended.table("runs")["step_us"][0] / faulty.table("runs")["step_us"][0]
    first = next(faulty.table("findings").itertuples(), None)
    rank = None if first is None or pd.isna(first.rank) else first.rank
    is_right = first is not None and (first.cause, rank) == (case.cause, case.rank)
    said = "nothing" if first is None else f"{first.rule}, rank {rank}, {first.saving_share:.0%}"
    print(f"{'right' if is_right else 'WRONG'}: {case.fault} ({measured:.0%}): {said}")
    has_saving = is_right and not pd.isna(first.saving_share)
    return is_right, abs(first.saving_share / measured - 1) if has_saving else None


def largest_saving(out: Path, job: Job) -> float:
    found = rankscope.open(folder_of(out, job), workers=1).table("findings")
    said = ", ".join(f"{row.rule} {row.saving_share:.0%}" for row in found.itertuples())
    print(f"healthy: {folder_of(out, job).name}: {said or 'nothing'}")
    return max(found["saving_share"].dropna(), default=0.0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the campaigns, to use them again")
    keep = parser.parse_args().keep
    with nullcontext(keep.absolute()) if keep else scratch() as out:
        record(out, [*(job for case in CASES for job in (case.mended, case.faulty)), *HEALTHY])
        judged = [judge(out, case) for case in CASES]
        false = max(largest_saving(out, job) for job in HEALTHY)
    right = sum(is_right for is_right, _ in judged)
    error = statistics.median(error for _, error in judged if error is not None)
    kinds = len({case.fault for case in CASES})
    results = [
        verdict(
            f"the first finding is right in {right} of {len(CASES)} cases, of {kinds} kinds",
            right >= LEAST_RIGHT * len(CASES),
        ),
        verdict(f"the largest saving on a healthy script is {false:.0%}", false < FALSE_SAVING),
        verdict(f"savings are off by {error:.0%} at the median", error <= MOST_MEDIAN_ERROR),
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
