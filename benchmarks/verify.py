"""`verify` on a script that waits for its loader, and on a change that does nothing.

Takes about a quarter of an hour.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from harness import scratch, verdict
from sandbox import ROOT, rankscope, rows

LEAST_SPEEDUP, MOST_FALSE_SHARE = 1.3, 1 / 20
ROUNDS = 4
"""The default. A try that was cut short has fewer, and is made again."""
AT_ONCE = 2
"""The idle tries disturb one another, as on a busy machine."""


def campaign(out: Path, script: str, *arguments: str) -> Path:
    if not out.exists():
        command = [sys.executable, ROOT / "benchmarks" / script, *arguments]
        rankscope("run", "--site=local", "--ranks=1", "--out", out, "--", *command)
    return out


def described(row: dict[str, Any]) -> str:
    figures = ("predicted_speedup", "measured_speedup", "speedup_low", "speedup_high")
    said = ", ".join(f"{name} {row[name]:.3f}" for name in figures if row[name])
    return f"{row['verdict']}: {row['trial']}: {said}"


def by_itself(out: Path) -> float:
    """The lower end of the interval of the change to keep."""
    folder = campaign(out / "loader", "loader_bound.py")
    if not rows("table", "trials", folder):
        rankscope("verify", folder)
    trials = rows("table", "trials", folder)
    print(*map(described, trials), sep="\n")
    return next((row["speedup_low"] for row in trials if row["keep"]), 0.0)


def idle_tries(out: Path, numbers: range) -> list[dict[str, Any]]:
    """Each is a `verify` of its own, with its own baselines, of a variable that nothing reads."""
    folder = campaign(out / f"idle{numbers.start}", "faults/train.py", "mlp")
    names = [f"NOTHING={number}" for number in numbers]
    done = {row["trial"] for row in rows("table", "trials", folder) if row["repeats"] == ROUNDS}
    for name in names:
        if name not in done:
            rankscope("verify", folder, "--env", name)
    return [row for row in rows("table", "trials", folder) if row["trial"] in names]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the campaigns, to carry on later")
    parser.add_argument("--tries", type=int, default=20, help="of the change that does nothing")
    options = parser.parse_args()
    with nullcontext(options.keep.absolute()) if options.keep else scratch() as out:
        low = by_itself(out)
        shares = [range(first, options.tries, AT_ONCE) for first in range(AT_ONCE)]
        with ThreadPoolExecutor(AT_ONCE) as pool:
            idle = [row for own in pool.map(idle_tries, [out] * AT_ONCE, shares) for row in own]
    print(*map(described, idle), sep="\n")
    counts = Counter(row["verdict"] for row in idle)
    measured = [row for row in idle if row["speedup_low"]]
    held = sum(row["speedup_low"] <= 1 <= row["speedup_high"] for row in measured)
    results = [
        verdict(f"the change to keep gains at least {low:.2f} times", low >= LEAST_SPEEDUP),
        verdict(
            f"{len(measured)} idle tries gave {dict(counts)}, and {held} intervals held 1",
            len(measured) == options.tries
            and counts["confirmed"] + counts["worse"] <= MOST_FALSE_SHARE * options.tries,
        ),
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
