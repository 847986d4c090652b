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
from .imports import call_before
from .nccl_log import NcclLog

CLASSES = Path("/sys/class")
OPEN_FILES = Path("/proc/self/fd")
_FABRIC_FILES = ("/dev/infiniband/uverbs", "/dev/cxi", "/dev/hfi1")
_NCCL_LOG = NcclLog()


def watch_nccl(torch: Any) -> None:
    """Call it before anything else wraps init_process_group."""

    def ask(*_: Any, **__: Any) -> None:
        if torch.distributed.is_nccl_available() and _cards():
            _NCCL_LOG.ask()

    if torch.distributed.is_available():
        call_before(torch.distributed.distributed_c10d, "init_process_group", ask)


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
    _NCCL_LOG.close()
    return facts


def _gpus(cuda: Any, device: Any) -> dict[str, Any]:
    own = cuda.get_device_properties(device)
    used = [at for at in range(cuda.device_count()) if cuda.max_memory_reserved(at)]
    # MIG's parts of one card have UUIDs of their own.
    names = [str(cuda.get_device_properties(at).uuid) for at in used]
    return {"used": [zlib.crc32(name.encode()) for name in names], "near_cores": near_cores(own)}


def near_cores(properties: Any) -> list[int]:
    """Return the CPUs beside a GPU, if /sys tells."""
    spans = ""
    with suppress(OSError):
        spans = (gpu_sampler.pci_folder(properties) / "local_cpulist").read_text().strip()
    ends = (span.split("-") for span in spans.split(",") if span)
    return [number for own in ends for number in range(int(own[0]), int(own[-1]) + 1)]


def _cards() -> list[str]:
    ports = CLASSES.glob("infiniband/*/ports/*/state")
    cards = {port.parents[2].name for port in ports if "ACTIVE" in port.read_text()}
    return sorted(cards | {card.name for card in CLASSES.glob("cxi/cxi*")})


def _fabric() -> dict[str, Any] | None:
    """Name the node's fast cards and NCCL's network, and tell whether any card is open here."""
    targets = []
    for file in OPEN_FILES.iterdir():
        with suppress(OSError):
            targets.append(os.readlink(file))  # noqa: PTH115
    is_open = any(target.startswith(_FABRIC_FILES) for target in targets)
    cards = _cards()
    return {"cards": cards, "is_open": is_open, "network": _NCCL_LOG.network()} if cards else None
