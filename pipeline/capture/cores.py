"""A rank's share of a node's cores. The threads of one core have numbers that lie far apart."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

CPUS = Path("/sys/devices/system/cpu")


def own_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def share_of(cpus: Collection[int], local_rank: int, ranks: int) -> list[int]:
    """Return the CPUs of a rank's whole cores, or single CPUs where cores are too few."""
    core_of = {cpu: _first_sibling(cpu) for cpu in cpus}
    if len(set(core_of.values())) < ranks:
        core_of = {cpu: cpu for cpu in cpus}
    cores = sorted(set(core_of.values()))
    count = len(cores) // ranks
    own = cores[local_rank * count : (local_rank + 1) * count]
    return sorted(cpu for cpu in cpus if core_of[cpu] in own)


def _first_sibling(cpu: int) -> int:
    try:
        siblings = (CPUS / f"cpu{cpu}/topology/thread_siblings_list").read_text()
        return int(re.split("[,-]", siblings)[0])
    except (OSError, ValueError):
        return cpu


def queued_ns(thread: str = "thread-self") -> int:
    """Return how long a thread has been ready to run without a core, by Linux's sched-stats."""
    try:
        file = os.open(f"/proc/{thread}/schedstat", os.O_RDONLY)
        try:
            return int(os.read(file, 100).split()[1])
        finally:
            os.close(file)
    except (OSError, ValueError, IndexError):
        return 0
