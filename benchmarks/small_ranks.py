"""`rankscope report`, cold, on 10,240 ranks of 3,300 events, against a tenth of the ranks.

The ranks are copies of the corpus's eight DLRM ranks. With --slurm, which needs root, the larger
job is also reported through dask-jobqueue on the sandbox, and must give the same tables.
"""

import argparse
import os
import sys
from pathlib import Path

import sandbox
from harness import CORPUS, Cost, rankscope, scratch, tables_of, verdict, write_copies


def report_on(ranks: int, folder: Path) -> Cost:
    offsets = write_copies(folder / "job", CORPUS / "dlrm_v100_8_ranks", ranks)
    cost = rankscope("report", folder / "job", "--out", folder / "local", cache=folder / "cache")
    tables = tables_of(folder / "local")
    assert {row["ranks_found"] for row in tables["collectives"]} == {ranks}
    found = [row["clock_offset_us"] for row in tables["ranks"]]
    worst = max(abs(a - b) for a, b in zip(found, offsets, strict=True))
    print(f"{ranks:,} ranks: {cost}; worst clock miss {worst:.1f} us")
    return cost


def is_same_on_slurm(folder: Path) -> bool:
    with sandbox.cluster(nodes=2) as cluster:
        os.environ["DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS"] = str({"host": cluster.address})
        report = ("report", folder / "job", "--out", folder / "slurm", "--slurm-jobs=2")
        print(f"through dask-jobqueue: {rankscope(*report, cache=folder / 'slurm-cache')}")
    return tables_of(folder / "slurm") == tables_of(folder / "local")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=10_240)
    parser.add_argument("--slurm", action="store_true")
    options = parser.parse_args()
    with scratch() as small, scratch() as large:
        few, many = report_on(options.ranks // 10, small), report_on(options.ranks, large)
        ratio = many.wall_s / few.wall_s
        holds = verdict(
            f"ten times the ranks take at most 11 times as long ({ratio:.1f})", ratio <= 11
        )
        holds &= verdict("every process stays under 1 GiB", many.peak_mib < 1024)
        if options.slurm:
            holds &= verdict("dask-jobqueue gives the same tables", is_same_on_slurm(large))
    return holds


if __name__ == "__main__":
    sys.exit(not main())
