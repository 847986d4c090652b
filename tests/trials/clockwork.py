"""A program without torch, on a clock of its own, so that every speed-up is known exactly.

`clockwork.py BATCH`: a step takes 10 ms for each sample and 60 ms more. LESS and ALSO_LESS take
milliseconds off. Each start adds a line to `starts.jsonl`.
"""

import json
import os
import socket
import sys
import time
from pathlib import Path

batch, env = int(sys.argv[1]), os.environ
step_ms = 60 + 10 * batch - int(env.get("LESS", 0)) - int(env.get("ALSO_LESS", 0))
with Path("starts.jsonl").open("a") as starts:
    start = {"words": sys.argv[1:], "host": socket.gethostname(), "step_ms": step_ms}
    start |= {name: env.get(name) for name in ("RANK", "SLURM_JOB_ID", "TEXT")}
    starts.write(json.dumps(start) + "\n")
if "BAD_TOKEN" in env:
    raise ValueError(f"cannot log in with {env['BAD_TOKEN']}")
if Path("broken").exists():
    sys.exit(3)
while "WAIT" in env:
    Path("waiting").touch()
    time.sleep(0.2)
env["OVERRIDDEN"] = "by the script"

now_ns = time.perf_counter_ns()
time.perf_counter_ns = lambda: now_ns
for _ in range(10_000):
    now_ns += step_ms * 1_000_000
    time.sleep(0.001)
    sys.rankscope_step(samples=batch)
