"""Who is named when one of four nodes goes wrong, under `run`, `record` and `inspect`.

    python benchmarks/hangs.py [FAULT...]

Needs root, unless SLURM_CONF names a cluster with four nodes.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from harness import scratch, verdict
from sandbox import ROOT, cluster, rows

SCRIPT = ROOT / "benchmarks" / "faults" / "hang.py"
HANGS, CRASHES = ("asleep", "spinning", "blocked", "looping", "wrong"), ("raising", "killed")
RANKSCOPE = f"{sys.executable} -m rankscope"
_STILL_S = 16


def place_of(fault: str) -> str:
    lines = SCRIPT.read_text().splitlines()
    line = next(at for at, text in enumerate(lines, 1) if re.search(rf"  # {fault}\b", text))
    return f"{fault} (hang.py:{line})"


@contextmanager
def job(folder: Path, prefix: str, fault: str) -> Iterator[str]:
    """Run the script on four nodes, until it has ended or has been in its fault for a while."""
    log = folder / "job.log"
    command = (
        "export MASTER_ADDR=$(hostname) MASTER_PORT=$((20000 + SLURM_JOB_ID % 9999)); "
        f"srun {prefix} {sys.executable} {SCRIPT} {fault}"
    )
    submit = ["sbatch", "--parsable", "--nodes=4", "--time=5", f"--output={log}", "--wrap", command]
    job_id = subprocess.check_output(submit, text=True).strip()

    def is_queued() -> bool:
        return bool(subprocess.check_output(["squeue", "-h", f"--jobs={job_id}"]))

    try:
        while is_queued() and not (log.exists() and "the fault" in log.read_text()):
            time.sleep(1)
        time.sleep(_STILL_S)
        yield job_id
    finally:
        subprocess.run(["scancel", job_id], check=False)
        while is_queued():
            time.sleep(1)


def named(out: Path, fault: str) -> bool:
    if fault in CRASHES:
        (run,) = rows("table", "runs", out)
        print(" ", run["reason"])
        return run["cause"] == "crash" and run["reason"].startswith("Rank 2 on n3 ")
    first = next(iter(rows("table", "findings", out)), {})
    print(" ", first.get("evidence"))
    said = [first.get(name) for name in ("cause", "ranks", "hosts", "where")]
    return said == ["hang", "2", "n3", place_of(fault)] and "all_reduce" in first["evidence"]


def under_run(folder: Path, fault: str) -> bool:
    campaign = (
        f"command: {sys.executable} {SCRIPT} {fault}\nmatrix: {{nodes: [4]}}\nhang_after: 60s"
    )
    (folder / "campaign.yaml").write_text(campaign)
    command = [*RANKSCOPE.split(), "run", "campaign.yaml", "--out", "out"]
    subprocess.run(command, cwd=folder, capture_output=True, check=False)
    return named(folder / "out", fault)


def under_record(folder: Path, fault: str) -> bool:
    with job(folder, f"{RANKSCOPE} record --out {folder}/out --", fault):
        pass
    return named(folder / "out", fault)


def under_inspect(folder: Path, fault: str) -> bool:
    with job(folder, "", fault) as job_id:
        parties = rows("inspect", job_id)
    said = [(one["culprit"], one["ranks"], one["hosts"], one["where"]) for one in parties]
    print(" ", said)
    return said[0] == (True, "2", "n3", place_of(fault)) and said[1][:2] == (False, "0,1,3")


def main(*faults: str) -> int:
    results = []
    with nullcontext() if "SLURM_CONF" in os.environ else cluster(4):
        for fault in faults or (*HANGS, *CRASHES):
            for way in (under_run, under_record, *[under_inspect] * (fault in HANGS)):
                with scratch() as folder:
                    claim = f"{fault} is named {way.__name__.replace('_', ' ')}"
                    results.append(verdict(claim, way(folder, fault)))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
