"""The GPUs and the network cards that a rank is attached to, as torch and /sys show them."""

from __future__ import annotations

import os
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import gpu_sampler
from .clock import on_gpu

CLASSES = Path("/sys/class")
OPEN_FILES = Path("/proc/self/fd")
_FABRIC_FILES = ("/dev/infiniband/uverbs", "/dev/cxi", "/dev/hfi1")


def describe(device: Any) -> dict[str, Any]:
    """Call it after some steps, since NCCL connects in its first collective."""
    facts: dict[str, Any] = {"trains_on_cpu": device is not None and device.type == "cpu"}
    if on_gpu(device):
        with suppress(Exception):
            facts["gpus"] = _gpus(sys.modules["torch"].cuda, device)
        with suppress(Exception):
            distributed = sys.modules["torch.distributed"]
            if distributed.is_initialized() and "nccl" in str(distributed.get_backend()):
                facts["fabric"] = _fabric()
    return facts


def _gpus(cuda: Any, device: Any) -> dict[str, Any]:
    own = cuda.get_device_properties(device)
    used = [at for at in range(cuda.device_count()) if cuda.max_memory_reserved(at)]
    near = ""
    with suppress(OSError):
        near = (gpu_sampler.pci_folder(own) / "local_cpulist").read_text().strip()
    # MIG's parts of one card have UUIDs of their own.
    names = [str(cuda.get_device_properties(at).uuid) for at in used]
    return {"used": [zlib.crc32(name.encode()) for name in names], "near_cores": _numbers(near)}


def _numbers(spans: str) -> list[int]:
    ends = (span.split("-") for span in spans.split(",") if span)
    return [number for own in ends for number in range(int(own[0]), int(own[-1]) + 1)]


def _fabric() -> dict[str, Any] | None:
    """Name the node's fast cards, and tell whether this process has opened any."""
    ports = CLASSES.glob("infiniband/*/ports/*/state")
    cards = {port.parents[2].name for port in ports if "ACTIVE" in port.read_text()}
    cards |= {card.name for card in CLASSES.glob("cxi/cxi*")}
    targets = []
    for file in OPEN_FILES.iterdir():
        with suppress(OSError):
            targets.append(os.readlink(file))  # noqa: PTH115
    is_open = any(target.startswith(_FABRIC_FILES) for target in targets)
    return {"cards": sorted(cards), "is_open": is_open} if cards else None
