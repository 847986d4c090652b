"""Real jobs that end in every way, through `share` and sacct to the pages for staff.

Needs root, for the Slurm sandbox. Takes about three minutes.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from harness import scratch, tables_of, verdict
from sandbox import ROOT, cluster, rankscope, rows, run_campaign

from rankscope._pipeline.store.accounting import FULL_FORMAT

CAUSES = {"FAILED": "failed", "TIMEOUT": "timed_out", "PREEMPTED": "preempted"}
TOTALS = ("jobs", "attempts", "node_hours", "cpu_hours", "gpu_hours", "charge", "cpu_efficiency")
SACCT = ("sacct", "--allusers", "--duplicates", "--starttime=now-1day")


def ask(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()


def submit(account: str, script: str, *options: str) -> str:
    common = ("--parsable", "--output=/dev/null", "--gres=gpu:2", f"--account={account}")
    return ask("sbatch", *common, *options, "--wrap", script)


def run_jobs(out: Path) -> None:
    script = [sys.executable, str(ROOT / "benchmarks" / "faults" / "train.py"), "--out={run_dir}"]
    settings = {"account": "physics", "gpus_per_node": 1, "ranks_per_node": 1}
    run_campaign(out / "study", [*script, "sleeper", "--read-ms=200"], [2], **settings)
    rankscope("share", out / "study", "--out", out / "inbox" / "study.json")
    late, yielding = submit("physics", "sleep 600", "--time=5"), submit("biology", "sleep 9")
    time.sleep(6)
    submit("biology", "sleep 4; exit 3", "--partition=urgent", "--nodelist=" + node_of(yielding))
    ask("scontrol", "update", f"job={late}", "endtime=now+2")  # A limit is at least a minute.
    while "PENDING" not in ask("squeue", "-h", "-o%T", f"--jobs={yielding}"):
        time.sleep(0.5)
    ask("scontrol", "update", f"job={yielding}", "starttime=now")
    while ask("squeue", "-h") or ask(*SACCT, "-nX", "--endtime=now", "-oState").count("RUNNING"):
        time.sleep(1)


def node_of(job: str) -> str:
    return ask("squeue", "-h", "-o%N", f"--jobs={job}")


def lost_gpu_s() -> Counter[tuple[str, str]]:
    lost = Counter[tuple[str, str]]()
    for line in ask(*SACCT, "-nXP", "-oAccount,State,ElapsedRaw").splitlines():
        account, state, seconds = line.split("|")
        if state in CAUSES:
            lost[account, CAUSES[state]] += 2 * int(seconds)
    return lost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder for the campaign and pages")
    keep = parser.parse_args().keep
    with nullcontext(keep.absolute()) if keep else scratch() as out, cluster(2):
        ask("sacctmgr", "-i", "modify", "account", "physics", "set", "GrpTRESMins=gres/gpu=600")
        run_jobs(out)
        (out / "dump.txt").write_text(
            ask(*SACCT, "-P", "--noconvert", f"-o{','.join(FULL_FORMAT)}")
        )
        (out / "dump.json").write_text(ask(*SACCT, "--json"))
        command = ("allocation", out / "inbox")
        live = rows(*command, "--since=yesterday", "--out", out / "reports")
        dumped = [rows(*command, "--sacct", out / name) for name in ("dump.txt", "dump.json")]
        rankscope("guidelines", out / "inbox", "--since=yesterday", "--out", out / "guide")
        waste, lost = tables_of(out / "reports")["waste"], lost_gpu_s()
        print(*json.loads((out / "reports" / "report.json").read_text())["summary"], sep="\n")
    pairs = [
        (ours[name], theirs[name], 0.02 if name == "cpu_efficiency" else 1e-9)
        for table in dumped
        for ours, theirs in zip(live, table, strict=True)
        for name in TOTALS
    ]
    are_equal = all(math.isclose(a, b, rel_tol=tolerance) for a, b, tolerance in pairs)
    holds = verdict("Slurm asked, its text and its JSON give equal totals", are_equal)
    found = {(row["account"], row["cause"]): row["hours"] * 3600 for row in waste}
    profiled = found.pop(("physics", "findings"), 0)
    is_right = len(lost) == len(CAUSES) and {key: round(s) for key, s in found.items()} == lost
    holds &= verdict(f"the GPU-seconds lost are sacct's: {dict(lost)}", is_right)
    holds &= verdict(f"the shared profile finds {profiled:.1f} GPU-seconds", profiled > 0)
    physics = next(row for row in live if row["account"] == "physics")
    grant = physics["grant"], physics["grant_unit"]
    holds &= verdict("GrpTRESMins is the grant", grant == (10, "gpu_hours"))
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
