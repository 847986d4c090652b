"""Tiles for Inductor's C++ GEMM template, and how long each keeps a core's resources busy.

The template's loops are, from the outside in: blocks of rows, of columns and of depth, then a
block's panels of columns, and a panel's register tiles.
"""

from itertools import product as combinations

from rankscope._base.aten.tiles import Bound, Cpu, CpuTile, Product, blocks

# Rows by vectors, for 32 and for 16 registers: Inductor's own three, then others that fill the
# registers with sums and leave room for a row of the right side.
_REGISTER_TILES = {
    32: ((8, 3), (8, 2), (16, 1), (6, 4), (12, 2)),
    16: ((4, 3), (4, 2), (8, 1), (6, 2)),
}
_ROWS, _COLUMNS, _DEPTHS = (48, 192, 768), (1, 384), (64, 128, 256, 1024)
"""The largest blocks. Inductor's own choice is mostly one panel of columns."""
_MOST_SPLITS = 4
# A server core starts two multiply-adds and two loads a cycle, and has each sum after four.
_PORTS, _LATENCY = 2, 4
_LINE_BYTES = 64
"""L2 delivers at most one a cycle."""
_SUM_BYTES = 4


def bounds(product: Product, cpu: Cpu) -> list[Bound]:
    return [Bound(tile, _busy_us(product, cpu, tile)) for tile in _tiles(product, cpu)]


def _tiles(product: Product, cpu: Cpu) -> list[CpuTile]:
    """List each tile once: blocks larger than a thread's share are all the same."""
    found = []
    for rows, vectors in _REGISTER_TILES[cpu.registers]:
        columns = vectors * cpu.lanes
        down, across = blocks(product.rows, rows), blocks(product.columns, columns)
        for split in _splits(product, cpu.threads, down, across):
            found += [
                CpuTile(
                    rows,
                    columns,
                    *split,
                    rows * _evened(blocks(down, split[0]), blocks(most_rows, rows)),
                    columns * _evened(blocks(across, split[1]), blocks(most_columns, columns)),
                    _evened(product.depth, most_depth),
                )
                for most_rows, most_columns, most_depth in combinations(_ROWS, _COLUMNS, _DEPTHS)
            ]
    return list(dict.fromkeys(found))


def _evened(size: int, most: int) -> int:
    """Return a block of at most that size which leaves no sliver at the end."""
    return blocks(size, blocks(size, most))


def _splits(product: Product, threads: int, down: int, across: int) -> list[tuple[int, int]]:
    """List the ways to share register tiles among threads that load them most evenly."""
    if product.batch % threads == 0:  # Each thread takes whole products.
        return [(1, 1)]
    splits = [(by, threads // by) for by in range(1, threads + 1) if threads % by == 0]
    splits.sort(key=lambda by: blocks(down, by[0]) * blocks(across, by[1]))
    return splits[:_MOST_SPLITS]


def _busy_us(product: Product, cpu: Cpu, tile: CpuTile) -> dict[str, float]:
    """Follow the busiest thread: whole products while all threads have one, then its shares."""
    whole, shared = divmod(product.batch, cpu.threads)
    alone = _work(product, cpu, tile._replace(row_threads=1, column_threads=1))
    cycles, l2_bytes, far_bytes = (
        whole * of_whole + shared * of_share
        for of_whole, of_share in zip(alone, _work(product, cpu, tile), strict=True)
    )
    cycle_us = 1e6 * cpu.threads * _PORTS * 2 * cpu.lanes / cpu.flop_s
    return {
        "arithmetic": cycles * cycle_us,
        "L2": l2_bytes / _LINE_BYTES * cycle_us,
        "memory": 1e6 * far_bytes * cpu.threads / cpu.bytes_s,
    }


def _work(product: Product, cpu: Cpu, tile: CpuTile) -> tuple[float, float, float]:
    """Count a thread's cycles in one product, and the bytes that it fetches into L1 and L2."""
    height, width, depth, item = *tile[:2], product.depth, product.item_bytes
    rows = min(product.rows, height * blocks(blocks(product.rows, height), tile.row_threads))
    panels = blocks(blocks(product.columns, width), tile.column_threads)
    columns, vectors, passes = panels * width, width // cpu.lanes, blocks(depth, tile.depth)

    def cycles_of(height: int) -> float:
        step = max(height * vectors / _PORTS, (height + vectors) / _PORTS, _LATENCY)
        # Each pass loads and stores the sums.
        return depth * step + passes * height * vectors * 2 if height else 0

    cycles = panels * (rows // height * cycles_of(height) + cycles_of(rows % height))
    left, right, sums = rows * depth * item, depth * columns * item, rows * columns * _SUM_BYTES
    row_blocks = blocks(rows, tile.rows)

    panel_stays = (width + height) * tile.depth * item <= cpu.l1_bytes
    l2_bytes = left * panels + right * (row_blocks if panel_stays else blocks(rows, height))
    l2_bytes += sums * (2 * passes - 1)

    block = min(rows, tile.rows) * (depth * item + tile.columns * _SUM_BYTES)
    left_stays = block + depth * tile.columns * item <= cpu.l2_bytes
    far_bytes = (
        left * (1 if left_stays else blocks(columns, tile.columns)) * _lines(tile.depth * item)
        + right * (1 if right + block <= cpu.l2_bytes else row_blocks)
        + rows * columns * item * _lines(tile.columns * item)
    )
    return cycles, l2_bytes, far_bytes


def _lines(run_bytes: int) -> float:
    """Return the bytes fetched for each one used, as a prefetcher runs a line past each run."""
    return 1 + _LINE_BYTES / run_bytes
