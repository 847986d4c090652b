"""The memory that this process holds on its host and its GPU, and the most that it may hold."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .clock import on_gpu

_CGROUPS = Path("/sys/fs/cgroup")


def _statm_bytes() -> list[int]:
    try:
        pages = Path("/proc/self/statm").read_text().split()
    except OSError:
        return [0, 0, 0]
    return [int(count) * os.sysconf("SC_PAGE_SIZE") for count in pages]


def resident_bytes() -> int:
    """Return this process's resident memory, or 0 where there is no /proc."""
    return _statm_bytes()[1]


def private_bytes() -> int:
    """Return that memory without mapped files, which the system can drop at any time."""
    _, resident, shared, *_ = _statm_bytes()
    return resident - shared


def memory_limit_bytes() -> int:
    """Return the lowest limit of this process's control groups, or else the host's memory."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in _limit_files():
        with suppress(OSError, ValueError):  # Without a limit, it says `max`.
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                if not controllers:
                    yield _CGROUPS / folder / "memory.max"
                elif "memory" in controllers.split(","):
                    yield _CGROUPS / "memory" / folder / "memory.limit_in_bytes"


def gpu_bytes(device: Any) -> int:
    """Return the memory that tensors hold on a GPU, or 0 on any other device."""
    return _allocated(device).get("current", 0)


def gpu_limit_bytes(device: Any) -> int:
    """Return how much they can hold between two steps, since a step needs more for a while."""
    if allocated := _allocated(device):
        total: int = sys.modules["torch"].cuda.get_device_properties(device).total_memory
        return total - (allocated["peak"] - allocated["current"])
    return 0


def _allocated(device: Any) -> dict[str, int]:
    if on_gpu(device):
        with suppress(Exception):  # Other allocators than torch's own keep no statistics.
            statistics = sys.modules["torch"].cuda.memory_stats_as_nested_dict(device)
            return dict(statistics["allocated_bytes"]["all"])
    return {}
