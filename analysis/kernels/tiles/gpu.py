"""Tiles for a Triton product, and how long each keeps a multiprocessor's resources busy."""

import math
from itertools import product as combinations

from rankscope._analysis.kernels.hardware import occupancy
from rankscope._base.aten.tiles import Bound, Gpu, GpuTile, Product, blocks

_SIDES, _LEAST_SIDE = (32, 64, 128, 256), 16
"""`tl.dot` takes no smaller side in some versions of Triton, and no smaller depth in any."""
_DEPTH_BYTES, _WARPS = (64, 128, 256), (4, 8)
_MOST_REGISTERS = 255
_OTHER_REGISTERS = 24
"""The fewest that a thread needs beside its sums, for addresses and operands."""
# For each multiprocessor and cycle.
_SHARED_BYTES, _L2_BYTES = 128, 64
_L2_LATENCY_CYCLES = 200


def bounds(product: Product, gpu: Gpu) -> list[Bound]:
    depths = (size // product.item_bytes for size in _DEPTH_BYTES)
    sizes = combinations(
        {_capped(side, product.rows) for side in _SIDES},
        {_capped(side, product.columns) for side in _SIDES},
        {_capped(depth, product.depth) for depth in depths},
        _WARPS,
        (2, 3, 4) if _copies_ahead(gpu) else (1, 2),
    )
    tiles = sorted(GpuTile(*each) for each in sizes)
    return [Bound(tile, _busy_us(product, gpu, tile)) for tile in tiles]


def shared_bytes(product: Product, gpu: Gpu, tile: GpuTile) -> int:
    """Return the least shared memory of a pipelined block: a copy of both sides a stage ahead."""
    return (tile.rows + tile.columns) * tile.depth * product.item_bytes * max(1, tile.stages - 1)


def _capped(side: int, size: int) -> int:
    return max(_LEAST_SIDE, min(side, 1 << (size - 1).bit_length()))


def _copies_ahead(gpu: Gpu) -> bool:
    """Tell whether loads can go straight to shared memory, without which more stages are idle."""
    return not gpu.is_amd and gpu.properties["computeMajor"] >= 8


def _resident(product: Product, gpu: Gpu, tile: GpuTile) -> int:
    """Count the blocks that a multiprocessor can hold. With none, sums would spill or it fails."""
    sizes, shared = gpu.properties, shared_bytes(product, gpu, tile)
    threads = tile.warps * sizes["warpSize"]
    registers = blocks(tile.rows * tile.columns, threads) + _OTHER_REGISTERS
    # AMD's matrix cores have as many registers again for sums.
    if registers > _MOST_REGISTERS * (1 + gpu.is_amd) or shared > sizes["sharedMemPerBlockOptin"]:
        return 0
    if not gpu.is_amd and (sm := occupancy.multiprocessors(sizes)):
        launch = occupancy.Launch((1,), (threads,), registers, shared)
        return min(occupancy.limits(sm, launch).values())
    most_threads = sizes["maxThreadsPerMultiprocessor"]
    return min(most_threads // threads, sizes["sharedMemPerMultiprocessor"] // shared)


def _busy_us(product: Product, gpu: Gpu, tile: GpuTile) -> dict[str, float]:
    """Follow the busiest multiprocessor. A tile at an edge costs as much as a full one."""
    if not (resident := _resident(product, gpu, tile)):
        return {}
    count, cycle_us = gpu.properties["numSms"], 1e6 / gpu.clock_hz
    grid = blocks(product.rows, tile.rows) * blocks(product.columns, tile.columns)
    own, steps = blocks(product.batch * grid, count), blocks(product.depth, tile.depth)
    swept = own * steps * tile.depth
    loaded = swept * (tile.rows + tile.columns) * product.item_bytes
    # Each warp reads its own rows and columns, which are fewest if its share is square.
    # From Hopper on, four warps read them as one.
    readers = (
        tile.warps // 4 if gpu.properties["computeMajor"] >= 9 and not gpu.is_amd else tile.warps
    )
    read = swept * 2 * math.sqrt(tile.rows * tile.columns * readers) * product.item_bytes
    # Stages that load ahead, and other blocks, hide the wait for a load.
    waits = blocks(own, resident) * blocks(steps, max(1, tile.stages - 1))
    return {
        "arithmetic": 1e6 * 2 * swept * tile.rows * tile.columns * count / gpu.flop_s,
        "shared memory": (loaded + read) / _SHARED_BYTES * cycle_us,
        "L2": loaded / _L2_BYTES * cycle_us,
        "latency": waits * _L2_LATENCY_CYCLES * cycle_us,
        "memory": 1e6 * product.least_bytes / gpu.bytes_s,
    }
