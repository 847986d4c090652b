"""What the search for a kernel speaks of: a product, a device's figures, and ways to tile it."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Product:
    """A batch of products of `rows` x `depth` by `depth` x `columns`. So is a convolution."""

    batch: int
    rows: int
    columns: int
    depth: int
    item_bytes: int
    least_bytes: int
    """What any kernel must read and write: all inputs and outputs, once."""


@dataclass(frozen=True)
class Cpu:
    threads: int
    registers: int
    lanes: int
    """The floats in a register."""
    l1_bytes: int
    l2_bytes: int
    """Of one core, like L1."""
    flop_s: float
    bytes_s: float
    """From beyond L2. Both rates are those of all threads."""


@dataclass(frozen=True)
class Gpu:
    properties: dict[str, int]
    """Under the names in Kineto's `deviceProperties`."""
    is_amd: bool
    clock_hz: float
    flop_s: float
    bytes_s: float


class CpuTile(NamedTuple):
    """Inductor's three levels: registers, the split among threads, and blocks for the caches."""

    register_rows: int
    register_columns: int
    row_threads: int
    column_threads: int
    rows: int
    columns: int
    depth: int

    def __str__(self) -> str:
        return (
            f"{self.rows} x {self.columns} x {self.depth} in cache, "
            f"{self.register_rows} x {self.register_columns} in registers, "
            f"{self.row_threads} x {self.column_threads} threads"
        )


class GpuTile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int

    def __str__(self) -> str:
        size = f"{self.rows} x {self.columns} x {self.depth}"
        return f"{size}, {self.warps} warps, {self.stages} stages"


Tile = CpuTile | GpuTile


@dataclass(frozen=True)
class Bound:
    tile: Tile
    busy_us: dict[str, float]
    """How long the tile keeps each resource busy. Empty if it does not fit the device."""

    @property
    def least_us(self) -> float:
        """Return the time if all resources worked at once."""
        return max(self.busy_us.values(), default=float("inf"))

    @property
    def serial_us(self) -> float:
        """Return the time if they took turns, which tells tiles with the same bound apart."""
        return sum(self.busy_us.values()) or float("inf")


def blocks(size: int, block: int) -> int:
    return -(-size // block)
