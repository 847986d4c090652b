"""Waits for gloo's worker threads, which must close their records before the profiler stops.

A worker wakes the training first and ends its record second (`finishWorkGloo`). If the profiler
stops in between, the collective has no end in the trace.
"""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

_POLL_S = 0.002
_QUIET_POLLS = 3
_LONGEST_S = 2.0


def gloo_threads() -> list[int]:
    """Return the ids of gloo's threads, whose order shows their groups, as no trace does."""
    found = []
    for comm in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):
            if comm.read_text().strip() == "pt_gloo_runloop":
                found.append(int(comm.parent.name))
    return sorted(found)


def let_finish() -> None:
    workers, quiet = gloo_threads(), 0
    deadline = time.monotonic() + _LONGEST_S
    while workers and quiet < _QUIET_POLLS and time.monotonic() < deadline:
        time.sleep(_POLL_S)
        quiet = 0 if any(map(_is_running, workers)) else quiet + 1


def _is_running(thread: int) -> bool:
    try:
        return Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(") ")[2][:1] in "RD"
    except OSError:
        return False
