"""Findings on real pipelines with one fault, and their savings against the mended scripts.

Then ByteDance's three jobs, with all their steps. Takes about ten minutes.
"""

import argparse
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from harness import CORPUS, REPOSITORY, scratch, verdict
from sandbox import run_campaign

import rankscope

sys.path.append(str(REPOSITORY))
from tests.replay.megatron import convert

MOST_ERROR, MOST_ERROR_OF_SLOWDOWN = 0.25, 0.05
_WINDOW = {"warmup": 2, "timed": 6, "profiled": 5}


class Case(NamedTuple):
    rule: str
    ranks: int
    mended: str
    fault: str
    """Added to the mended job's arguments. A bubble is mended as its finding says."""


_GPIPE, _1F1B = (f"--micro-batches=8 --schedule={name}" for name in ("gpipe", "1f1b"))
CASES = [
    Case("pipeline_imbalance", 2, _GPIPE, "--layers=2,6"),
    Case("pipeline_imbalance", 4, _1F1B, "--layers=6,2"),
    Case("pipeline_bubble", 2, _GPIPE, "--micro-batches=2"),
    Case("pipeline_bubble", 4, _1F1B, "--micro-batches=2"),
    Case("slow_rank", 4, _GPIPE, "--slow=1.8"),
    Case("slow_rank", 4, _1F1B, "--slow=1.8"),
]
PUBLISHED = {
    "long_last_stage": ("pipeline_imbalance", 1.179),
    "uneven_sequences": ("uneven_work", 1.537),
    "one_slow_worker": ("straggler", 1.973),
}


def profile(out: Path, ranks: int, arguments: str) -> rankscope.Profile:
    folder = out / re.sub(r"\W+", "_", f"{ranks} {arguments}")
    if not folder.exists():
        script = [sys.executable, str(REPOSITORY / "benchmarks" / "faults" / "stages.py")]
        local = {"site": "local", "matrix": {"ranks": [ranks]}, "window": _WINDOW}
        run_campaign(folder, [*script, *arguments.split()], [], **local)
    return rankscope.open(folder, workers=1)


def judge(out: Path, case: Case) -> bool:
    name = f"{case.ranks} ranks, {case.mended} {case.fault}"
    faulty = profile(out, case.ranks, f"{case.mended} {case.fault}")
    first = next(faulty.table("findings").itertuples(), None)
    if first is None or first.rule != case.rule:
        return verdict(f"{name}: the first finding is {first and first.rule}", False)
    advised = re.findall(r"^n_microbatches=(\d+)", first.change)
    arguments = re.sub(r"\d+", advised[0], case.mended, count=1) if advised else case.mended
    mended = profile(out, case.ranks, arguments)
    measured = 1 - mended.table("runs")["step_us"][0] / faulty.table("runs")["step_us"][0]
    left = ", ".join(mended.table("findings")["rule"]) or "nothing"
    return verdict(
        f"{name}: {first.rule} saves {first.saving_share:.1%}, measured {measured:.1%} "
        f"(then found: {left})",
        abs(first.saving_share / measured - 1) <= MOST_ERROR,
    )


def judge_published(out: Path, job: str, cause: str, slowdown: float) -> bool:
    operations = pd.read_parquet(CORPUS.parent / "pipeline" / f"{job}.parquet")
    found = rankscope.open(convert(operations, out / job))
    first = found.table("findings").iloc[0]
    ours = found.table("what_if").set_index("change")["speedup"]["all_work_even"]
    return verdict(
        f"{job}: {first['rule']} saves {first['saving_share']:.1%}, and the slowdown is "
        f"{ours:.3f}, published {slowdown}",
        first["cause"] == cause and abs(ours / slowdown - 1) <= MOST_ERROR_OF_SLOWDOWN,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the campaigns, to use them again")
    parser.add_argument("--only", default="", help="a part of the names of the rules or jobs")
    options = parser.parse_args()
    with nullcontext(options.keep.absolute()) if options.keep else scratch() as out:
        results = [judge(out, case) for case in CASES if options.only in case.rule]
        results += [
            judge_published(out, job, *published)
            for job, published in PUBLISHED.items()
            if options.only in job
        ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
