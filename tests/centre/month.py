"""A month of accounting with five planted kinds of waste, among jobs that waste nothing."""

import base64
import gzip
import json
import random
from collections import Counter, defaultdict

from tests.centre.dumps import COLUMNS, clock, job, step

ALL_COLUMNS = [*COLUMNS[:-1], "TRESUsageInTot", "AdminComment"]
USERS = {
    "physics": ["ada", "emmy", "lise"],
    "biology": ["barbara", "rosalind"],
    "vision": ["fei", "kunihiko"],
    "language": ["karen", "noam"],
}
PLANTS = [
    ("timed_out", "physics", "ada", {"State": "TIMEOUT"}, 12, 16),
    ("timed_out", "physics", "emmy", {"State": "TIMEOUT"}, 3, 8),
    ("timed_out", "vision", "fei", {"State": "TIMEOUT"}, 2, 8),
    ("idle_gpus", "vision", "kunihiko", {}, 20, 8),
    ("failed", "biology", "rosalind", {"State": "FAILED"}, 18, 4),
    ("failed", "physics", "lise", {"State": "FAILED"}, 4, 4),
    ("out_of_memory", "language", "noam", {"State": "OUT_OF_MEMORY"}, 6, 4),
    ("preempted", "biology", "barbara", {"State": "PREEMPTED"}, 5, 2),
]
"""The cause, its owner, how the jobs end, how many they are, and their GPUs."""


def jobstats(*percents, cpu_s=None):
    node = {"gpu_utilization": {str(at): percent for at, percent in enumerate(percents)}}
    summary = {"nodes": {"n1": node | ({"total_time": cpu_s} if cpu_s else {})}}
    return "JS1:" + base64.b64encode(gzip.compress(json.dumps(summary).encode())).decode()


def month(seed, healthy=300):
    """Return the rows, each cause's GPU hours by account, and its jobs' hours by id."""
    draw, rows = random.Random(seed), []
    hours, jobs = defaultdict(Counter), defaultdict(dict)
    owners = [(account, user) for account, users in USERS.items() for user in users]
    kinds = [(None, *draw.choice(owners), {}, draw.choice([0, 1, 4, 8])) for _ in range(healthy)]
    kinds += [(*plant[:4], plant[5]) for plant in PLANTS for _ in range(plant[4])]
    draw.shuffle(kinds)
    for id, (cause, account, user, ending, gpus) in enumerate(kinds, 810_000):
        length = draw.randrange(18 * 60, 24 * 60) / 60
        busy = draw.randrange(5, 20) if cause == "idle_gpus" else draw.randrange(60, 100)
        own = {"Account": account, "User": user, "JobName": f"{user}-run-{id % 7}", **ending}
        own |= {"TotalCPU": clock(length * 32 * 0.9), "Timelimit": "1-00:00:00"}
        start = round((id - 810_000) * 29.5 * 24 / len(kinds), 1)
        row = job(id, start, length, 1 + gpus // 9, 32, gpus, **own)
        usage = f"cpu=00:00:01,gres/gpumem=9G,gres/gpuutil={busy * gpus},mem=6G"
        if gpus and id % 2:
            row["AdminComment"], usage = jobstats(*[busy] * gpus), "cpu=00:00:01,mem=6G"
        rows += [row, step(row, "0", NTasks=gpus or 1, TRESUsageInTot=usage, AdminComment="")]
        if cause:
            jobs[cause][str(id)] = gpus * length * (1 - busy / 100 if cause == "idle_gpus" else 1)
            hours[cause][account] += jobs[cause][str(id)]
    return rows, hours, jobs
