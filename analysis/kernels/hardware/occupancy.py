"""How a launch fills an NVIDIA GPU, by the rules of cuda_occupancy.h in CUDA 12.9."""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from rankscope._analysis.kernels.hardware.peaks import Properties

WARP = 32
_REGISTER_UNIT = 256
# By compute capability, or by its major number.
_MOST_BLOCKS: dict[object, int] = {
    **{5: 32, 6: 32, 7: 32, 8: 16, 9: 32, 10: 32, 12: 24},
    **{(7, 5): 16, (8, 0): 32, (8, 9): 24, (10, 1): 24},
}
_SM_PROPERTIES = (
    *("numSms", "maxThreadsPerMultiprocessor", "regsPerMultiprocessor"),
    "sharedMemPerMultiprocessor",
)


@dataclass(frozen=True)
class Multiprocessors:
    count: int
    threads: int
    registers: int
    shared_bytes: int
    blocks: int
    partitions: int
    shared_unit: int
    reserved_bytes: int
    """Shared memory that the driver takes in every block."""


@dataclass(frozen=True)
class Grid:
    grid: tuple[int, ...]
    block: tuple[int, ...]

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        return math.prod(self.block)


@dataclass(frozen=True)
class Launch(Grid):
    registers: int
    shared_bytes: int


@dataclass(frozen=True)
class Occupancy:
    blocks_per_sm: float
    resident_blocks: int
    """The blocks that one SM can hold at once."""
    most_occupancy: float
    occupancy: float
    limiter: str
    waves: int
    last_wave_share: float
    wave_efficiency: float


_Shape = TypeVar("_Shape", bound=Grid)


def multiprocessors(gpu: Properties) -> Multiprocessors | None:
    """Describe a GPU's SMs, if it is NVIDIA's, of a known generation, and fully recorded."""
    major, minor, *sizes = (gpu.get(k) for k in ("computeMajor", "computeMinor", *_SM_PROPERTIES))
    if not _counts([major, minor, *sizes]) or not all(sizes) or gpu.get("warpSize", WARP) != WARP:
        return None
    blocks = _MOST_BLOCKS.get((major, minor)) or _MOST_BLOCKS.get(major)
    if blocks is None:
        return None
    count, threads, registers, shared = (int(gpu[key]) for key in _SM_PROPERTIES)
    partitions = 2 if (major, minor) == (6, 0) else 4
    unit, reserved = (128, 1024) if gpu["computeMajor"] >= 8 else (256, 0)
    return Multiprocessors(count, threads, registers, shared, blocks, partitions, unit, reserved)


def compute_units(gpu: Properties) -> int | None:
    """Count an AMD GPU's, if rocprofv3 described it. Kineto's grids there have no one unit."""
    return gpu["numSms"] if "gfxTarget" in gpu and _counts([gpu.get("numSms")]) else None


def launch(detail: str | None) -> Launch | None:
    """Parse the launch shape in a kernel's `detail`, if all of it was recorded."""
    found = _parsed(detail, Launch)
    return found if found and _counts([found.registers, found.shared_bytes]) else None


def grid(detail: str | None) -> Grid | None:
    return _parsed(detail, Grid)


def _parsed(detail: str | None, shape: type[_Shape]) -> _Shape | None:
    try:
        found = msgspec.json.decode(detail or "{}", type=shape)
    except msgspec.DecodeError:
        return None
    sound = _counts([*found.grid, *found.block])
    sound &= 0 < len(found.grid) <= 3 and 0 < len(found.block) <= 3
    return found if sound and found.blocks and found.threads else None


def limits(sm: Multiprocessors, launch: Launch) -> dict[str, int]:
    """Count the blocks that each resource lets an SM hold. Of equals, the earlier is named."""
    warps = math.ceil(launch.threads / WARP)
    found = {"threads": sm.threads // WARP // warps, "blocks": sm.blocks}
    if launch.registers:
        per_warp = _rounded_up(launch.registers * WARP, _REGISTER_UNIT)
        found["registers"] = sm.registers // sm.partitions // per_warp * sm.partitions // warps
    if shared := _rounded_up(launch.shared_bytes + sm.reserved_bytes, sm.shared_unit):
        found["shared_memory"] = sm.shared_bytes // shared
    return found


def occupancy(sm: Multiprocessors, launch: Launch) -> Occupancy | None:
    """Rate a launch, unless it cannot have run. Threads count as in Kineto, not in warps."""
    limiter, resident = min(limits(sm, launch).items(), key=lambda limit: limit[1])
    if not resident:
        return None
    per_sm, slots = launch.blocks / sm.count, sm.count * resident
    waves = -(-launch.blocks // slots)
    return Occupancy(
        blocks_per_sm=per_sm,
        resident_blocks=resident,
        most_occupancy=resident * launch.threads / sm.threads,
        occupancy=min(per_sm, resident) * launch.threads / sm.threads,
        limiter="grid" if per_sm < resident else limiter,
        waves=waves,
        last_wave_share=launch.blocks / slots - (waves - 1),
        wave_efficiency=launch.blocks / (slots * waves),
    )


def _rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def _counts(values: list[Any]) -> bool:
    return all(type(value) is int and 0 <= value < 2**40 for value in values)
