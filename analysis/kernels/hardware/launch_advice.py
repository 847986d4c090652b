"""What a launch's shape leaves unused, and the nearest shape that would leave less."""

import math
import re
from dataclasses import dataclass, replace

from rankscope._analysis.kernels.hardware.attribution import Signature
from rankscope._analysis.kernels.hardware.occupancy import (
    WARP,
    Launch,
    Multiprocessors,
    Occupancy,
    limits,
)

# Proposals of this project, not a vendor's guidelines.
LOW_WAVE_EFFICIENCY = 0.8
LOW_OCCUPANCY = 0.5
SHORTEST_KERNEL_US = 5
"""A kernel with next to no work still takes a few microseconds, which no shape gives back."""
BY_SAMPLE = ("convolution", "attention", "pooling")
"""Families whose first dimension is the batch."""
_MOST_GROWTH = 8

# Tensor Cores want multiples of 16 bytes:
# https://docs.nvidia.com/deeplearning/performance/dl-performance-matrix-multiplication/index.html
_MULTIPLES = {"fp8": 16, "int8": 16, "fp16": 8, "bf16": 8, "tf32": 4}
_TILE = re.compile(r"(?:_|tilesize)(\d{2,3})x(\d{2,3})")


@dataclass(frozen=True)
class Loss:
    share: float | None
    """The largest share of the kernel's time, or None where only a roofline can bound it."""
    suggestion: str
    size: int | None = None
    """The operator's first dimension."""
    smaller: int | None = None
    larger: int | None = None
    dimensions: str | None = None
    """The dimensions that are misaligned."""


def misaligned(signature: Signature, precision: str | None) -> Loss | None:
    multiple = _MULTIPLES.get(precision or "", 1)
    sizes = [size for _, size, _ in signature.cost.dimensions]
    odd = [
        (name, size, size + -size % multiple, is_row)
        for name, size, is_row in signature.cost.dimensions
        if size % multiple
    ]
    # A product with a vector does not run on Tensor Cores, padded or not.
    if not odd or min(sizes) <= 1:
        return None
    padded = ", ".join(f"{name} from {size} to {better}" for name, size, better, _ in odd)
    # An odd number of rows wastes only the padding. An odd length of them slows every load.
    padding = 1 - math.prod(size / better for _, size, better, _ in odd)
    share = None if any(is_row for *_, is_row in odd) else padding
    return Loss(share, f"Pad {padded}.", dimensions=", ".join(f"{n}={s}" for n, s, *_ in odd))


def underfilled(
    sm: Multiprocessors, launch: Launch, filled: Occupancy, name: str, rows: Signature | None
) -> Loss | None:
    """Judge the last wave. `rows` is the operator, if the grid grows with its first dimension."""
    # A persistent kernel gives every SM the same number of blocks, and loops over its work.
    if filled.wave_efficiency == 1 or (filled.waves == 1 and launch.blocks % sm.count == 0):
        return None
    slots = sm.count * filled.resident_blocks
    targets = [slots * waves for waves in (filled.waves - 1, filled.waves)]
    said = f"Whole waves take {either(targets)} blocks, not {launch.blocks:,}"
    loss = Loss(1 - filled.wave_efficiency, said + ".")
    if rows is None or not rows.cost.output:
        return loss
    size = rows.cost.output[0]
    smaller, larger = (_size_for(blocks, launch, name, rows) for blocks in targets)
    larger *= size < larger <= _MOST_GROWTH * size
    if sizes := either([smaller, larger]):
        what = "batch" if rows.family in BY_SAMPLE else "first dimension"
        said += f": a {what} of about {sizes}, not {size:,}"
    return Loss(loss.share, said + ".", size, smaller or None, larger or None)


def either(numbers: list[int]) -> str:
    return " or ".join(f"{number:,}" for number in numbers if number)


def _size_for(blocks: int, launch: Launch, name: str, signature: Signature) -> int:
    """Find the largest first dimension that needs no more blocks than these."""
    output, tile = signature.cost.output or (0,), _TILE.search(name)
    if tile and len(output) == 2 and signature.cost.dimensions and int(tile[1]) * int(tile[2]):
        # cuBLAS counts by columns, so its first side of a tile usually runs along N.
        for wide, high in ((int(tile[1]), int(tile[2])), (int(tile[2]), int(tile[1]))):
            down, across = math.ceil(output[0] / high), math.ceil(output[1] / wide)
            if down * across and launch.blocks % (down * across) == 0:
                return blocks // (launch.blocks // down) * high
    return output[0] * blocks // launch.blocks


def crowded(sm: Multiprocessors, launch: Launch, filled: Occupancy) -> Loss | None:
    """Suggest the least change that lets an SM hold more threads, where it holds under half."""
    if filled.most_occupancy >= LOW_OCCUPANCY or filled.limiter == "grid":
        return None
    share, wanted = 1 - filled.most_occupancy, filled.resident_blocks + 1
    scarce = [name for name, blocks in limits(sm, launch).items() if blocks < wanted]
    if "blocks" in scarce or "threads" in scarce:
        threads = math.ceil(sm.threads / sm.blocks / WARP) * WARP
        return Loss(share, f"Use blocks of {threads} threads or more, not {launch.threads}.")
    changes = []
    if "registers" in scarce:
        most = next(
            count
            for count in range(min(launch.registers, 255), -1, -1)
            if limits(sm, replace(launch, registers=count)).get("registers", wanted) >= wanted
        )
        changes.append(f"{most} registers a thread, not {launch.registers}")
    if "shared_memory" in scarce:
        most = sm.shared_bytes // wanted // sm.shared_unit * sm.shared_unit - sm.reserved_bytes
        changes.append(f"{most:,} bytes of shared memory, not {launch.shared_bytes:,}")
    return Loss(share, f"One more block fits with {', and '.join(changes)}.")
