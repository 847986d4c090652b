"""A program without torch, so quick to start, that marks its steps and fails on request.

`solver.py [FAULT] [WORDS...]`. A fault strikes the last rank in step 2, unless the working folder
has a file named `mended`. Every start is noted in `starts/`, with the arguments and variables.
"""

import json
import os
import signal
import socket
import sys
import time
import uuid
from pathlib import Path

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
fault = "".join(sys.argv[1:2]) if not Path("mended").exists() else ""
start = {"words": sys.argv[1:], "host": socket.gethostname(), "pid": os.getpid()}
start |= {"env": dict(os.environ), "began": time.time()}
Path("starts").mkdir(exist_ok=True)
draft = Path("starts", uuid.uuid4().hex)
draft.write_text(json.dumps(start))
draft.rename(draft.with_suffix(".json"))
if fault == "wait":
    signal.signal(signal.SIGTERM, lambda *_: (Path("saved on SIGTERM").touch(), os._exit(143)))

for step in range(10_000):
    if step == 2 and rank == size - 1:
        print(f"rank {rank} reached the fault")
        if fault == "crash":
            raise ValueError("planted")
        if fault == "leak":
            sys.exit(f"cannot log in with {os.environ['HUB_TOKEN']}")
        if fault == "echo":
            sys.exit(f"bad login: {sys.argv} {os.environ['MY_TOKEN']} {os.environ['DB']}")
        if fault == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if fault == "greedy":
            held = [b"x" * 10_000_000 for _ in range(60)]
        while fault in ("hang", "greedy"):
            time.sleep(1)
        while fault == "wait" and not Path("mended").exists():
            print("waiting")
            time.sleep(0.2)
    time.sleep(0.01)
    getattr(sys, "rankscope_step", lambda **_: None)(samples=4)
    if step == 20 and "RANKSCOPE_CAPTURE" not in os.environ:
        break
