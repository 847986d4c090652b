"""A solver without torch that marks its steps: `marked.py STEPS [SECONDS_PER_STEP]`."""

import os
import sys
import time

rank = int(os.environ.get("RANK", 0))
steps = [int(count) for count in sys.argv[1].split(",")]
pauses = [float(pause) for pause in (sys.argv[2] if len(sys.argv) > 2 else "0").split(",")]
try:
    for step in range(steps[rank % len(steps)]):
        print(f"rank {rank} step {step}")
        time.sleep(pauses[rank % len(pauses)])
        getattr(sys, "rankscope_step", lambda **_: None)(samples=7)
finally:
    print(f"rank {rank} unwound")
