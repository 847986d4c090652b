"""Merging and reporting 1,024 ranks of 40,000 events, against 102 ranks.

The ranks are copies of the corpus's four ResNet ranks, in one process group, each with a clock of
its own that is up to 5 s off.
"""

import json
import random
import sys
from pathlib import Path

from harness import CORPUS, Cost, load_trace, rankscope, scratch, verdict, write_rank
from isal import igzip

FEW, MANY = 102, 1024


def write_job(folder: Path, ranks: int) -> list[int]:
    """Returns each rank's offset in microseconds."""
    bodies = []
    for path in sorted((CORPUS / "resnet_ddp_rccl_4_ranks").iterdir()):
        events = load_trace(path)["traceEvents"]
        for event in events:
            if "Group size" in event.get("args", ()):
                members = f"[0, 1, ..., {ranks - 1}]"
                event["args"] |= {"Group size": ranks, "Process Group Ranks": members}
        bodies.append(igzip.compress(json.dumps(events).encode()))
    offsets = [0, *random.Random(0).sample(range(-5_000_000, 5_000_000), ranks - 1)]
    for rank, offset in enumerate(offsets):
        header = {
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": ranks},
            "baseTimeNanoseconds": 1_700_000_000_000_000_000 + 1000 * offset,
        }
        write_rank(folder / f"rank{rank}.json.gz", header, bodies[rank % 4])
    return offsets


def report_on(ranks: int) -> Cost:
    with scratch() as folder:
        offsets = write_job(folder / "job", ranks)
        cost = rankscope("report", folder / "job", "--out", folder, cache=folder / "cache")
        tables = json.loads((folder / "report.json").read_text())["tables"]
        page_mb = (folder / "index.html").stat().st_size / 1e6
    assert [row["ranks_found"] for row in tables["collectives"]] == [ranks] * 21
    found = [row["clock_offset_us"] for row in tables["ranks"]]
    worst = max(abs(a - b) for a, b in zip(found, offsets, strict=True))
    print(f"{ranks} ranks: {cost}; page {page_mb:.1f} MB; worst clock miss {worst:.1f} us")
    return cost


def main() -> bool:
    few, many = report_on(FEW), report_on(MANY)
    ratio = many.wall_s / few.wall_s
    linear = verdict(f"at most 11 times the time ({ratio:.1f})", ratio <= 11)
    return verdict("no process above 2 GiB", many.peak_mib <= 2048) and linear


if __name__ == "__main__":
    sys.exit(not main())
