"""`rankscope table device_time`, cold, against Holistic Trace Analysis on 16 ranks.

The ranks are copies of one trace: first of 239,000 events, then of 109,000.

HTA needs pandas 2, so it gets an environment of its own: made here, or given as its Python.

    python benchmarks/versus_hta.py [HTA_PYTHON]
"""

import gzip
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from harness import (
    CORPUS,
    DIFFUSION,
    REPOSITORY,
    compile_source,
    load_trace,
    measure,
    rankscope,
    scratch,
    verdict,
    write_rank,
)

RANKS = 16
TARGETS = {DIFFUSION: 20, CORPUS / "a100_rank_3_of_8" / "control.json.gz": 11}
"""Each trace, and how many times as fast as HTA rankscope must be on it."""
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
table = TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
print(table.to_json(orient="records"))
"""


def install_hta(folder: Path) -> Path:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    packages = ["holistictraceanalysis==0.5.0", "pandas<3"]
    subprocess.run([folder / "bin" / "pip", "install", "--quiet", *packages], check=True)
    return folder / "bin" / "python"


def compare(path: Path, target: int, hta_python: Path | str) -> bool:
    with scratch() as folder:
        trace = load_trace(path)
        events = gzip.compress(json.dumps(trace.pop("traceEvents")).encode(), 6)
        for rank in range(RANKS):
            trace["distributedInfo"] = {"backend": "nccl", "rank": rank, "world_size": RANKS}
            write_rank(folder / "job" / f"rank{rank}.json.gz", trace, events)

        question = ("table", "device_time", folder / "job", "--format=json")
        cold = [rankscope(*question, cache=folder / f"cache{at}") for at in range(2)]
        peer = measure(hta_python, "-c", HTA, folder / "job")
        cold.append(rankscope(*question, cache=folder / "cache"))
        again = rankscope(*question, cache=folder / "cache")

    ours, theirs = json.loads(again.output), json.loads(peer.output.splitlines()[-1])
    assert len(ours) == len(theirs) == RANKS
    print(
        path.parent.name, f"HTA: {peer}", *(f"rankscope, cold: {cost}" for cost in cold), sep="\n"
    )
    print(f"rankscope, asked again: {again}")
    print(f"compute on rank 0: {ours[0]['compute_us']} us; HTA {theirs[0]['compute_time(us)']} us")
    wall = peer.wall_s / median(cost.wall_s for cost in cold)
    cpu = peer.cpu_s / median(cost.cpu_s for cost in cold)
    claim = f"at least {target} times as fast ({wall:.1f} in wall time, {cpu:.1f} in CPU)"
    return verdict(claim, wall >= target)


def main() -> bool:
    compile_source(REPOSITORY)
    with scratch() as folder:
        hta_python = sys.argv[1] if len(sys.argv) > 1 else install_hta(folder / "hta")
        results = [compare(path, target, hta_python) for path, target in TARGETS.items()]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
