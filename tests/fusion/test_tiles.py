"""Which products are searched, which tiles are listed for them, and their bounds."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope._app import search
from rankscope._base.aten.tiles import Cpu, CpuTile, Gpu, GpuTile, Product
from rankscope._cli import terminal
from tests.traces import Trace

# At 1 GHz, two ports of 16 lanes make 64 GFLOP/s a thread.
CPU = Cpu(2, 32, 16, l1_bytes=32 << 10, l2_bytes=1 << 20, flop_s=128e9, bytes_s=20e9)
A100 = {
    **{"computeMajor": 8, "computeMinor": 0, "numSms": 108, "warpSize": 32},
    **{"maxThreadsPerMultiprocessor": 2048, "regsPerMultiprocessor": 65536},
    **{"sharedMemPerBlockOptin": 163 << 10, "sharedMemPerMultiprocessor": 164 << 10},
}
MI300 = A100 | {"computeMajor": 9, "computeMinor": 4, "numSms": 304, "warpSize": 64}
MI300 |= dict.fromkeys(("sharedMemPerBlockOptin", "sharedMemPerMultiprocessor"), 64 << 10)
NVIDIA, AMD = Gpu(A100, False, 1e9, 312e12, 2e12), Gpu(MI300, True, 2e9, 1e15, 5e12)


def busy_us(product, device):
    return {bound.tile: bound.busy_us for bound in search.bounds(product, device)}


def test_a_cpus_tile_is_bounded_as_by_hand():
    found = busy_us(Product(1, 96, 64, 128, 4, 0), CPU)[CpuTile(6, 64, 2, 1, 48, 64, 64)]
    # A thread has 8 register tiles of 24 sums: 128 steps of 12 cycles, and 2 passes over them.
    assert found["arithmetic"] == pytest.approx(8 * (128 * 12 + 2 * 24 * 2) / 1000)
    left, right, sums = 48 * 128 * 4, 128 * 64 * 4, 48 * 64 * 4
    assert found["L2"] == pytest.approx((left + right + 3 * sums) / 64 / 1000)
    # Runs of 256 bytes each cost a line more, at 10 bytes a nanosecond.
    assert found["memory"] == pytest.approx((1.25 * left + right + 1.25 * sums) / 10 / 1000)


def test_a_panel_that_outgrows_l1_is_fetched_for_every_register_tile():
    found = busy_us(Product(1, 96, 64, 128, 4, 0), CPU)[CpuTile(6, 64, 2, 1, 48, 64, 128)]
    assert found["L2"] == pytest.approx((48 * 128 + 8 * 128 * 64 + 48 * 64) * 4 / 64 / 1000)


def test_a_gpus_tile_pays_for_its_last_wave():
    tile = GpuTile(128, 128, 32, 4, 3)
    full, over = (busy_us(Product(1, 128 * n, 128, 4096, 2, 0), NVIDIA)[tile] for n in (108, 109))
    assert full["arithmetic"] == pytest.approx(2 * 108 * 128 * 128 * 4096 / 312e6)
    assert full["L2"] == pytest.approx(256 * 4096 * 2 / 64 / 1000)
    assert over["arithmetic"] == pytest.approx(2 * full["arithmetic"])


@pytest.mark.parametrize(
    ("gpu", "tile", "fits"),
    [
        (NVIDIA, GpuTile(128, 256, 64, 8, 4), True),  # 144 KiB
        (NVIDIA, GpuTile(128, 256, 128, 8, 3), False),  # 192 KiB
        (NVIDIA, GpuTile(128, 256, 32, 4, 2), False),  # 256 sums a thread
        (AMD, GpuTile(256, 256, 64, 4, 2), True),  # 64 KiB
        (AMD, GpuTile(256, 256, 128, 8, 2), False),
    ],
)
def test_a_tile_must_fit_the_shared_memory_and_the_registers(gpu, tile, fits):
    assert bool(busy_us(Product(1, 4096, 4096, 4096, 2, 0), gpu)[tile]) == fits


@given(
    st.integers(1, 40),
    st.tuples(*[st.integers(1, 5000)] * 3),
    st.sampled_from([CPU, Cpu(12, 16, 8, 32 << 10, 512 << 10, 1e12, 1e11), NVIDIA, AMD]),
)
def test_tiles_are_distinct_and_no_bound_beats_the_peak(batch, sizes, device):
    bounds = search.bounds(Product(batch, *sizes, 4, 0), device)
    assert len({bound.tile for bound in bounds}) == len(bounds)
    assert all(size > 0 for bound in bounds for size in bound.tile)
    at_peak_us = 2e6 * batch * sizes[0] * sizes[1] * sizes[2] / device.flop_s
    assert at_peak_us * 0.999 <= min(bound.least_us for bound in bounds) < float("inf")


def test_products_come_costliest_first_with_what_can_finish_their_tiles(tmp_path):
    trace, start = Trace(), 0
    for name, time_us, *shapes in (
        ("mm", 10, [8, 4], [4, 6]),
        ("relu", 1, [8, 6]),
        ("sum", 1, [8, 6]),
        ("bmm", 30, [2, 3, 4], [2, 4, 5]),
        ("mm", 10, [8, 4], [4, 6]),
        ("relu", 1, [8, 6]),
        ("mm", 5, [2, 4], [4, 2]),
        ("exp", 1, [7]),
        ("mm", 2, [0, 4], [4, 2]),
        ("mm", 2, [4, 0], [0, 2]),
    ):
        given = {"Input Dims": shapes, "Input type": ["float"] * len(shapes)}
        trace.operator(f"aten::{name}", start, start + time_us, **given)
        start += time_us + 1
    rows = [found.row for found in search.find_products([trace.write(tmp_path)], 1, terminal)]
    assert [(row["ops"], row["calls"], row["total_us"]) for row in rows] == [
        ("aten::bmm", 1, 30),
        ("aten::mm > aten::relu", 2, 22),
        ("aten::mm", 1, 5),
    ]


def test_a_product_that_the_backward_pass_repeats_counts_as_forward(tmp_path):
    trace, given = Trace(), {"Input Dims": [[8, 4], [4, 6]], "Input type": ["float"] * 2}
    trace.operator("autograd::engine::evaluate_function: CheckpointFunctionBackward", 0, 20)
    for start in (5, 30):
        trace.operator("aten::mm", start, start + 10, **given)
    (found,) = search.find_products([trace.write(tmp_path)], 1, terminal)
    assert (found.row["phase"], found.row["calls"]) == ("forward", 2)
