"""How collectives grow with the job: the law, and a centre's own measurements."""

import numpy as np
import pytest

from rankscope._analysis.scaling.forecast.growth import GLOO, NCCL, Shape, swept_us, transfer_growth
from rankscope._pipeline.store.schema import Sweep

RING = (31 / 32) / (7 / 8)
LOSS = 1.15 / 1.05


def from_2_nodes_to_8(algorithm, ops, latency_share=0.0, **more):
    sizes, shares = np.full(len(ops), 2000), np.full(len(ops), latency_share)
    shapes = (Shape(8, 2), Shape(32, 8))
    return transfer_growth(
        algorithm, np.array(ops, object), sizes, shares, *shapes, **more
    ).tolist()


def sweep(nodes, large_us, per_node=4, op="all_reduce"):
    return Sweep(op, per_node * nodes, nodes, "A100", [1000, 3000], [large_us / 3, large_us])


def time_us(sweeps, nodes, size=3000):
    found = swept_us(sweeps, "all_reduce", np.array([size]), Shape(4 * nodes, nodes))
    return found and found[0]


@pytest.mark.parametrize(
    ("algorithm", "ops", "expected"),
    [
        (GLOO, ["all_reduce", "broadcast"], [RING, 5 / 3]),
        (NCCL, ["all_reduce", "broadcast"], [RING * LOSS, LOSS]),
        (NCCL, ["all_gather", "reduce_scatter"], [RING * LOSS] * 2),
        (NCCL, ["all_gather", "all_to_all"], [4 * RING * LOSS, RING * LOSS]),
    ],
)
def test_traffic_from_two_nodes_of_four_ranks_to_eight(algorithm, ops, expected):
    assert from_2_nodes_to_8(algorithm, ops) == pytest.approx(expected)


def test_nccl_reduces_small_messages_in_a_tree_and_gathers_them_in_a_ring():
    found = from_2_nodes_to_8(NCCL, ["all_reduce", "all_gather", "reduce_scatter"], 1.0)
    assert found == pytest.approx([5 / 3, 31 / 7, 31 / 7])


def test_sweeps_replace_the_law_for_their_own_operation():
    sweeps = [sweep(2, 300), sweep(8, 900)]
    found = from_2_nodes_to_8(NCCL, ["all_reduce", "broadcast"], sweeps=sweeps)
    assert found == pytest.approx([3, LOSS])


def test_sweeps_are_interpolated_in_bytes_and_in_doublings():
    sweeps = [sweep(2, 300), sweep(8, 900)]
    assert time_us(sweeps, 4) == pytest.approx(600)
    assert [time_us(sweeps, 2, size) for size in (10, 2000, 30_000)] == [100, 200, 3000]


def test_a_sweep_that_is_slower_than_a_larger_one_is_left_out_and_repeats_give_their_median():
    sweeps = [sweep(2, 300), sweep(2, 290), sweep(2, 800), sweep(4, 2000), sweep(8, 500)]
    assert time_us(sweeps, 4) == pytest.approx(400)


def test_beyond_the_sweeps_their_trend_and_the_law_count_equally():
    by_law = 400 * (5 / 4 / 3 + (31 / 32) / (15 / 16) * 1.15 / 1.1 * 2 / 3)
    assert time_us([sweep(4, 400)], 8) == pytest.approx(by_law)
    assert time_us([sweep(2, 200), sweep(4, 400)], 8) == pytest.approx((by_law + 600) / 2)


def test_sweeps_of_one_node_say_nothing_of_the_network_and_the_nearest_filling_counts():
    assert time_us([sweep(1, 100)], 2) is None
    assert time_us([sweep(2, 900, per_node=1), sweep(2, 300, per_node=8)], 2) == 300
