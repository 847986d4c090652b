"""Plants the faults of a whole job, mildly and severely, under `record` on two ranks.

Name some faults to try only those.
"""

import os
import subprocess
import sys
from pathlib import Path

from harness import scratch, verdict

import rankscope

SCRIPT = Path(__file__).with_name("faults") / "life.py"
CASES = {
    "healthy": (None, (0, 0)),
    "evaluation": ("evaluation", (50, 300)),
    "lone_evaluation": ("evaluation", (70, 300)),
    "slowdown": ("slowdown", (0.35, 1.5)),
    "drift": ("slowdown", (0.5, 2)),
    "leak": ("slowdown", (0.5, 4)),
    "startup": ("startup", (30, 60)),
    "file_system": ("file_system", (0.006, 0.04)),
    "recompilation": ("recompilation", (1, 40)),
    "duplicate_data": ("duplicate_data", (1,)),
}
"""The cause that must come first, and the fault's amounts."""


def causes(fault: str, amount: float) -> list[str]:
    with scratch() as folder:
        launch = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
        record = ["-m", "rankscope", "record", "--out", folder / "job", "--", sys.executable]
        words = map(str, [sys.executable, *record, *launch, SCRIPT, fault, amount])
        variables = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run([*words], env=variables, capture_output=True, check=True)
        profile = rankscope.open(folder / "job", workers=1)
        findings, checks = profile.table("findings"), profile.table("checks")
    for reason in checks.query("status == 'unchecked' and cause == 'slowdown'")["reason"]:
        print(f"  not checked: {reason}")
    for rule, evidence in findings[["rule", "evidence"]].to_numpy():
        print(f"  {rule}: {evidence}", flush=True)
    return findings["cause"].tolist()


def main() -> bool:
    planted, results = {cause for cause, _ in CASES.values()}, []
    for fault in sys.argv[1:] or CASES:
        cause, amounts = CASES[fault]
        for amount in amounts:
            found = causes(fault, amount)
            holds = found[:1] == [cause] if cause else planted.isdisjoint(found)
            results.append(verdict(f"{fault} {amount}: {found}", holds))
    print(f"{sum(results)} of {len(results)} cases hold.")
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
