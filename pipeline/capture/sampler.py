"""A light series of what the process, and its GPU, use."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .gpu_sampler import GpuSampler
from .memory import resident_bytes

# torch does not import it, so a script may have a `resource.py` of its own, which must be found.
_known = "resource" in sys.modules
resource = importlib.import_module("resource")
if not _known:
    del sys.modules["resource"]

MOST_SAMPLES = 1000
_IO_COLUMNS = {
    "rchar": "read_bytes",
    "wchar": "written_bytes",
    "read_bytes": "storage_read_bytes",
    "write_bytes": "storage_written_bytes",
}


class Sampler:
    """Samples cumulative counters, so that thinning a long job's series loses only detail."""

    def __init__(self) -> None:
        self._rows: list[dict[str, float]] = []
        self._interval_s = 0.5
        self._due = 0.0
        self._gpu: GpuSampler | None = None

    def watch_gpu(self, properties: Any) -> None:
        self._gpu = self._gpu or GpuSampler(properties)

    def tick(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._interval_s
            self.sample()
            if self._gpu:
                self._gpu.refresh()

    def sample(self) -> None:
        self._rows.append({**_usage(), **(self._gpu.take() if self._gpu else {})})
        if len(self._rows) > MOST_SAMPLES:
            self._rows = self._rows[::2]
            self._interval_s *= 2

    def columns(self) -> dict[str, list[float | None]]:
        rows = list(self._rows)
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}


def _stolen_s() -> float:
    """Return for how long a hypervisor has held back this machine's mean CPU."""
    if _is_virtual():
        with suppress(OSError, ValueError, IndexError), Path("/proc/stat").open() as file:
            return (
                int(file.readline().split()[8]) / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)
            )
    return 0


@functools.cache
def _is_virtual() -> bool:
    """Spare other machines the reading of /proc/stat, which is slow with many cores."""
    with suppress(OSError, IndexError), Path("/proc/stat").open() as file:
        return file.readline().split()[8] != "0"
    return False


def _usage() -> dict[str, float]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    row = {
        "time_ns": time.time_ns(),
        "cpu_user_s": usage.ru_utime,
        "cpu_system_s": usage.ru_stime,
        "voluntary_switches": usage.ru_nvcsw,
        "involuntary_switches": usage.ru_nivcsw,
        "major_faults": usage.ru_majflt,
    }
    if resident := resident_bytes():
        row["resident_bytes"] = resident
    with suppress(OSError):
        for line in Path("/proc/self/io").read_text().splitlines():
            name, _, value = line.partition(": ")
            if name in _IO_COLUMNS:
                row[_IO_COLUMNS[name]] = int(value)
    if stolen_s := _stolen_s():
        row["stolen_s"] = stolen_s
    return row
