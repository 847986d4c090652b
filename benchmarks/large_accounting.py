"""`rankscope allocation` on two million rows of accounting, against the release.

One dump has jobs of 200 accounts with their steps. The other is the hardest for memory: only
jobs, all of one account and each with a name of its own. With `--reports`, it measures
instead how the cost of `--out` grows with the rows.
"""

import json
import math
import random
import sys
import time
from collections import Counter
from pathlib import Path

from harness import RELEASE, measure, rankscope, scratch, unpack_release, verdict

HEADER = (
    "JobID|JobIDRaw|JobName|User|Account|Partition|QOS|State|ExitCode|Submit|Start|End|Elapsed|"
    "ElapsedRaw|Timelimit|NNodes|NTasks|AllocCPUS|TotalCPU|CPUTimeRAW|MaxRSS|ReqMem|AllocTRES|"
    "TRESUsageInTot|NodeList|Comment"
)
DUMPS = (
    ("jobs with steps", 2_000_000, 200, ["batch", "extern", "0"], 4),
    ("only jobs", 1_000_000, 1, [], 3),
)
"""A title, the rows, the accounts, each job's steps, and the speed-up to reach."""
NEW_YEAR = 1767225600
STATES = {"COMPLETED": 70, "FAILED": 12, "TIMEOUT": 8, "CANCELLED by 512": 9, "NODE_FAIL": 1}


def clock(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    return f"{days}-" * bool(days) + time.strftime("%H:%M:%S", time.gmtime(rest))


def write_dump(path: Path, rows: int, accounts: int, steps: list[str]) -> Counter[str]:
    """Write a dump, and return each account's GPU seconds."""
    draw, used, jobs = random.Random(1), Counter[str](), rows // (1 + len(steps))
    with path.open("w") as file:
        print(HEADER, file=file)
        for job in range(jobs):
            account = f"project{int(accounts * draw.random() ** 2)}"
            nodes, elapsed = 1 << int(7 * draw.random() ** 4), int(172800 * draw.random() ** 3)
            submit = NEW_YEAR + job * 270 * 86400 // jobs
            start = submit + int(draw.expovariate(1 / 3000))
            (state,) = draw.choices(list(STATES), list(STATES.values()))
            times = [
                time.strftime("%FT%T", time.gmtime(t)) for t in (submit, start, start + elapsed)
            ]
            shared = f"{state}|0:0|{'|'.join(times)}|{clock(elapsed)}|{elapsed}"
            cpus, busy = 64 * nodes, clock(int(elapsed * 64 * nodes * draw.random()))
            tres = f"cpu={cpus},gres/gpu:a100={4 * nodes},gres/gpu={4 * nodes},mem={240 * nodes}G"
            name = f"train-{job}" + draw.choices(["", "|lr=3e-4", "\nagain"], [98, 1.5, 0.5])[0]
            print(
                f"{job}|{job}|{name}|{account}-user{draw.randrange(8)}|{account}|gpu|normal|{shared}"
                f"|2-00:00:00|{nodes}||{cpus}|{busy}|{cpus * elapsed}||{240 * nodes}G"
                f"|billing={cpus},{tres},node={nodes}||n[1-{nodes}]|",
                file=file,
            )
            for step in steps:
                peak, cpu = draw.randrange(1 << 25), busy if step == "0" else "00:00:00"
                print(
                    f"{job}.{step}|{job}.{step}|python||{account}|||{shared}||{nodes}|{4 * nodes}"
                    f"|{cpus}|{cpu}|{cpus * elapsed}|{peak}K|"
                    f"|{tres},node={nodes}|cpu={cpu},mem={peak * 4 * nodes}K|n[1-{nodes}]|",
                    file=file,
                )
            used[account] += elapsed * 4 * nodes
    return used


def against_release() -> bool:
    holds = True
    for title, rows, accounts, steps, least_ratio in DUMPS:
        with scratch() as folder:
            used = write_dump(folder / "dump", rows, accounts, steps)
            command = ("allocation", f"--sacct={folder / 'dump'}", "--format=json")
            release = rankscope(*command, cache=folder, source=unpack_release(folder))
            today = rankscope(*command, cache=folder)
        print(f"{title}, {rows:,} rows\n  {RELEASE}: {release}\n  today: {today}")
        table = json.loads(today.output)
        found = {row["account"]: row["gpu_hours"] for row in table}
        is_right = all(math.isclose(found[name] * 3600, used[name]) for name in used)
        holds &= verdict("every account has the GPU hours that were written", is_right)
        pairs = zip(json.loads(release.output), table, strict=True)
        is_same = all(old.items() <= new.items() for old, new in pairs)
        holds &= verdict(f"the table holds that of {RELEASE}", is_same)
        ratio = release.cpu_s / today.cpu_s
        holds &= verdict(
            f"{ratio:.1f} times as fast in CPU time, at least {least_ratio}", ratio >= least_ratio
        )
        holds &= verdict("it needs less memory", today.peak_mib < release.peak_mib)
    return holds


def growth_of_reports() -> bool:
    """Write the reports on a million rows and on a tenth of that, and compare their costs."""
    holds = True
    for title, accounts, steps in (("with steps", 200, ["batch", "extern", "0"]), ("jobs", 1, [])):
        costs = []
        for rows in (100_000, 1_000_000):
            with scratch() as folder:
                used = write_dump(folder / "dump", rows, accounts, steps)
                options = [f"--sacct={folder / 'dump'}", f"--out={folder / 'out'}", "--format=json"]
                costs.append(measure(sys.executable, "-m", "rankscope", "allocation", *options))
            print(f"{title}, {rows:,} rows: {costs[-1]}")
            found = {row["account"]: row["gpu_hours"] for row in json.loads(costs[-1].output)}
            is_right = all(math.isclose(found[name] * 3600, used[name]) for name in used)
            holds &= verdict("every account has the GPU hours that were written", is_right)
        ratio = costs[1].wall_s / costs[0].wall_s
        holds &= verdict(
            f"ten times the rows take {ratio:.1f} times as long, at most 11", ratio <= 11
        )
        holds &= verdict("a million rows need at most 2 GiB", costs[1].peak_mib <= 2048)
    return holds


if __name__ == "__main__":
    sys.exit(not (growth_of_reports() if "--reports" in sys.argv else against_release()))
