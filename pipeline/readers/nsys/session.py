"""What an export says of the recording as a whole: clock, host, launch and GPUs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rankscope._base.wording import printable
from rankscope._pipeline.readers.nsys.database import Database, pid_of
from rankscope._pipeline.store.schema import MAX_RANKS, NONE, Note

_EPOCH_NS = 10**17
"""Three years: a later time counts from 1970, as after `nsys export --ts-normalize`."""
_AFTER_STOP_NS = 10**9

# The innermost launcher comes first. SLURM_NTASKS is also set where no srun started anything.
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PALS_RANKID", None),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMIX_RANK", None),
)
_VARIABLE = re.compile(r'(?:^|;)(\w+)="?([0-9]{1,7})"?(?=;|$)')
_LOSS = re.compile(r"\b(dropped|lost|overflow\w*|throttled)\b", re.IGNORECASE)

# Kineto's key in `deviceProperties`, and the column of TARGET_INFO_GPU.
_PROPERTIES = {
    "name": "name",
    "totalGlobalMem": "totalMemory",
    "computeMajor": "computeMajor",
    "computeMinor": "computeMinor",
    "maxThreadsPerBlock": "maxThreadsPerBlock",
    "regsPerBlock": "maxRegistersPerBlock",
    "regsPerMultiprocessor": "maxRegistersPerSm",
    "warpSize": "threadsPerWarp",
    "sharedMemPerBlock": "maxShmemPerBlock",
    "sharedMemPerBlockOptin": "maxShmemPerBlockOptin",
    "sharedMemPerMultiprocessor": "maxShmemPerSm",
    "numSms": "smCount",
}


@dataclass(frozen=True)
class Session:
    start_ns: int | None
    """On the wall clock."""
    base_ns: int | None
    shift_ns: int
    """What the export added to the times of events."""
    host: str | None
    rank: int | None
    """Of the process that nsys started, which may be a launcher of further ranks."""
    world_size: int | None
    unconverted_ns: int
    """nsys 2026.1 leaves a range that was never closed on the machine's own clock, which has
    usually run for far longer than the session. No real event starts this late."""


def session_of(database: Database, first_ns: int) -> Session:
    starts = database.select("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")
    start_ns = next((time for (time,) in starts if 0 < time < 2**62), None)
    is_normalised = first_ns > _EPOCH_NS
    shifts = database.settings("META_DATA_EXPORT", "EXPORT_CONFIG_TIME_SHIFT").values()
    shift_ns = next((int(text) for text in shifts if re.fullmatch(r"-?[0-9]{1,19}", text)), None)
    shift_ns = shift_ns or (start_ns or first_ns) * is_normalised
    ends = [
        max(clock_ns, shift_ns + duration_ns + _AFTER_STOP_NS)
        for duration_ns, clock_ns in database.select("ANALYSIS_DETAILS", "duration startTime")
        if duration_ns > 0
    ]
    host = database.settings("TARGET_INFO_SYSTEM_ENV", "Hostname").get("Hostname")
    return Session(
        start_ns,
        0 if is_normalised else start_ns,
        shift_ns,
        printable(host) if host else None,
        *_launch(database),
        unconverted_ns=max(ends, default=2**63),
    )


def _launch(database: Database) -> tuple[int | None, int | None]:
    """Return the rank and the world size. Nothing else of the environment leaves this function."""
    own = "name = 'PROCESS_0:ENVIRONMENT_VARIABLE'"
    texts = [
        *database.settings("TARGET_INFO_SYSTEM_ENV", "DeviceEnvironment").values(),
        *(text for _, text in database.select("META_DATA_CAPTURE", "name value", where=own)),
    ]
    numbers = {name: int(value) for text in texts for name, value in _VARIABLE.findall(text or "")}
    for rank_name, size_name in _RANK_VARIABLES:
        if numbers.get(rank_name, MAX_RANKS) < MAX_RANKS:
            rank, size = numbers[rank_name], numbers.get(size_name or "", 0)
            return rank, size if rank < size <= MAX_RANKS else None
    return None, None


def devices_of(database: Database, owner: int) -> list[dict[str, Any]]:
    """Return a process's GPUs, numbered as CUDA and the kernels do in that process."""
    mapping = database.select("TARGET_INFO_CUDA_DEVICE", "pid gpuId cudaId")
    visible = {gpu: number for pid, gpu, number in mapping if pid == pid_of(owner) and gpu != NONE}
    devices = []
    names = f"id cuDevice maxWarpsPerSm {' '.join(_PROPERTIES.values())}"
    for gpu, number, warps, *values in database.select("TARGET_INFO_GPU", names):
        if visible and gpu not in visible:
            continue
        known = {k: v for k, v in zip(_PROPERTIES, values, strict=True) if v not in (None, NONE)}
        if "name" in known:
            known["name"] = printable(known["name"]).strip()
        if warps > 0 and "warpSize" in known:
            known["maxThreadsPerMultiprocessor"] = warps * known["warpSize"]
        devices.append({"id": visible.get(gpu, gpu if number == NONE else number)} | known)
    return sorted(devices, key=lambda device: device["id"])


def losses(database: Database) -> Iterator[Note]:
    warnings = database.select("DIAGNOSTIC_EVENT", "severity text", where="severity IN (2, 3)")
    said = dict.fromkeys(" ".join(text.split()) for _, text in warnings if _LOSS.search(text or ""))
    for text in list(said)[:3]:
        yield Note("lost_records", f"Nsight Systems warns: {printable(text[:300])}")
