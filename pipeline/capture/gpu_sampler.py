"""Use and power of a rank's own GPU, from nvidia-smi or rocm-smi."""

from __future__ import annotations

import _thread
import json
import shutil
import subprocess
import time
from contextlib import suppress
from typing import Any

INTERVAL_S = 5.0
_TIMEOUT_S = 20.0

Reading = dict[str, float]


class GpuSampler:
    """Reads a GPU now and then. `properties` is what torch.cuda.get_device_properties gave."""

    def __init__(self, properties: Any) -> None:
        self._properties = properties
        self._reading: Reading = {}
        self._due = 0.0

    def refresh(self) -> None:
        # The tools can take seconds, and ranks may be waiting for the calling thread's bid.
        if time.monotonic() >= self._due:
            self._due = float("inf")
            _thread.start_new_thread(self._read, ())

    def take(self) -> Reading:
        """Return the latest reading, only once, so that none is passed off as a later one."""
        reading, self._reading = self._reading, {}
        return reading

    def _read(self) -> None:
        with suppress(Exception):
            self._reading = read_gpu(self._properties)
            if self._reading:
                self._due = time.monotonic() + INTERVAL_S


def read_gpu(properties: Any) -> Reading:
    """Read the GPU with that UUID or PCI bus, since the tools number GPUs otherwise than CUDA."""
    query = "--query-gpu=uuid,utilization.gpu,power.draw,memory.used"
    if text := _output("nvidia-smi", query, "--format=csv,noheader,nounits"):
        return _own(_parse_nvidia(text), str(getattr(properties, "uuid", "")).removeprefix("GPU-"))
    options = ["--showbus", "--showuse", "--showpower", "--showmeminfo", "vram", "--json"]
    if text := _output("rocm-smi", *options):
        parts = [getattr(properties, f"pci_{part}_id", -1) for part in ("domain", "bus", "device")]
        return _own(_parse_rocm(text), "{:04x}:{:02x}:{:02x}.0".format(*parts))
    return {}


def _own(readings: dict[str, Reading], key: str) -> Reading:
    return next(iter(readings.values())) if len(readings) == 1 else readings.get(key, {})


def _parse_nvidia(text: str) -> dict[str, Reading]:
    rows = [[cell.strip() for cell in line.split(",")] for line in text.splitlines()]
    return {
        row[0].removeprefix("GPU-"): _reading(row[1], row[2], row[3], 1 << 20)
        for row in rows
        if len(row) == 4
    }


def _parse_rocm(text: str) -> dict[str, Reading]:
    # Warnings come before the JSON, on the same stream.
    cards, _ = json.JSONDecoder().raw_decode(text[text.index("{") :])
    readings = {}
    for card in cards.values():
        if "PCI Bus" in card:
            # "Average ..." on MI200, and "Current Socket ..." on MI300.
            power = next((v for k, v in card.items() if k.endswith("Package Power (W)")), "")
            use, memory = card.get("GPU use (%)", ""), card.get("VRAM Total Used Memory (B)", "")
            readings[card["PCI Bus"].lower()] = _reading(use, power, memory, 1)
    return readings


def _reading(percent: str, watts: str, memory: str, bytes_per_unit: int) -> Reading:
    reading = {}
    for name, text, scale in (
        ("gpu_use_share", percent, 0.01),
        ("gpu_power_w", watts, 1),
        ("gpu_memory_bytes", memory, bytes_per_unit),
    ):
        with suppress(ValueError):  # "[N/A]" and "[Not Supported]"
            reading[name] = float(text) * scale
    return reading


def _output(program: str, *arguments: str) -> str:
    path = shutil.which(program)
    if path is None:
        return ""
    # With a full path and close_fds off, Python spawns instead of forking a process full of
    # pinned memory.
    done = subprocess.run(
        [path, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_S,
        close_fds=False,
    )
    return done.stdout if done.returncode == 0 else ""
