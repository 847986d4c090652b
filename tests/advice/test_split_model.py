"""Savings for a split model, against the same job with the change made."""

import dataclasses

import pandas as pd
import pytest

from rankscope._analysis.replay import sample
from tests.analysis.meshes import ACTIVATIONS, LAYERS, WEIGHTS, Mesh
from tests.traces import table, write_all

RULES = ["tensor_across_nodes", "exposed_gathers", "sharded_too_wide"]


def found(folder, mesh):
    rows = table("findings", write_all(folder, mesh.traces()))
    return {row["rule"]: row for _, row in rows[rows["rule"].isin(RULES)].iterrows()}


def saved(mesh, **changes):
    return pytest.approx(1 - dataclasses.replace(mesh, **changes).step_us / mesh.step_us, abs=0.01)


def test_tensor_groups_are_moved_into_the_nodes_at_the_cost_of_those_that_then_cross(tmp_path):
    mesh = Mesh({"tensor": 2, "pipeline": 2})
    finding = found(tmp_path, mesh)["tensor_across_nodes"]
    assert finding["saving_share"] == saved(mesh, degrees={"pipeline": 2, "tensor": 2})
    assert (finding["cause"], finding["basis"]) == ("communication", "replay")
    assert "2 ranks spans 2 nodes" in finding["evidence"]


def test_the_saving_holds_for_pipelines_of_more_ranks_than_one_graph_replays(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MOST_RANKS", 4)
    mesh = Mesh({"pipeline": 2, "tensor": 4})
    finding = found(tmp_path, mesh)["tensor_across_nodes"]
    # In each of two stages, one after the other, eight reductions take 200 us and not 1,000.
    step_us = table("steps", tmp_path)["step_us"].mean()
    assert finding["saving_share"] == pytest.approx(2 * 8 * 800 / step_us, abs=0.005)


def test_no_regrouping_is_advised_if_as_much_would_then_cross(tmp_path):
    assert not found(tmp_path, Mesh({"tensor": 2, "data": 2}))


def test_tensor_groups_within_nodes_are_left_alone(tmp_path):
    assert not found(tmp_path, Mesh({"data": 2, "tensor": 2}, inside_us=900))


def test_a_tensor_group_wider_than_a_node_is_narrowed_with_a_range_for_the_links(tmp_path):
    mesh = Mesh({"tensor": 4})
    finding = found(tmp_path, mesh)["tensor_across_nodes"]
    assert '"cuda", (2, 2)' in finding["change"]
    assert finding["saving_share"] == saved(mesh, across_us=200)
    assert finding["saving_high"] == saved(mesh, across_us=50)


def test_behind_a_slow_network_a_nodes_links_are_no_slower_than_pcie(tmp_path):
    mesh = Mesh({"tensor": 4}, across_us=6_000)
    # Each link carries 3 MB of a reduction: 600 us at 5 GB/s, and likely 2.5 times less.
    finding = found(tmp_path, mesh)["tensor_across_nodes"]
    assert finding["saving_share"] == saved(mesh, across_us=240)


def test_a_model_that_fits_one_gpu_needs_no_sharding(tmp_path):
    mesh = Mesh({"shard": 4}, per_node=1, peak_bytes=100_000_000)
    findings = found(tmp_path, mesh)
    # An all-reduce takes twice as long as a reduce-scatter.
    assert findings["sharded_too_wide"]["saving_share"] == saved(
        mesh, degrees={"data": 4}, across_us=2_000
    )
    assert findings["sharded_too_wide"]["change"].startswith("DistributedDataParallel")
    assert findings["exposed_gathers"]["saving_share"] == saved(mesh, gathers_twice=False)
    assert "reshard_after_forward=False" in findings["exposed_gathers"]["change"]


def test_a_model_that_fits_one_node_is_sharded_within_nodes(tmp_path):
    # Of 128 MB of state, a rank holds 32 and has room for 50 more.
    finding = found(tmp_path, Mesh({"shard": 4}, peak_bytes=850_000_000))["sharded_too_wide"]
    assert '"cuda", (2, 2)' in finding["change"]
    assert "32 MB more memory on each rank, and 50 MB are free" in finding["evidence"]


def test_full_gpus_get_no_advice_that_takes_memory(tmp_path):
    findings = found(tmp_path, Mesh({"shard": 4}, peak_bytes=895_000_000))
    assert list(findings) == ["exposed_gathers"]
    assert "prefetch" in findings["exposed_gathers"]["change"]


def test_a_ranks_traffic_is_that_of_its_own_group_and_layers_are_no_buckets(tmp_path):
    def overlap(name, **degrees):
        return table("overlap", write_all(tmp_path / name, Mesh(degrees).traces())).iloc[0]

    # Each layer reduces its activations in both passes, and its weights in the backward pass.
    split = overlap("split", data=2, tensor=2)
    assert split["bytes_per_step"] == pytest.approx(LAYERS * (2 * ACTIVATIONS + WEIGHTS))
    assert split["buckets_per_step"] == pytest.approx(LAYERS)
    assert split["smallest_bucket_bytes"] == WEIGHTS
    assert pd.isna(overlap("sharded", shard=4)["buckets_per_step"])


@pytest.mark.parametrize(("replicas", "is_offered"), [(1, False), (2, True)])
def test_placing_ranks_on_nodes_is_no_change_on_one_node(replicas, is_offered, tmp_path):
    degrees = {"data": replicas} if replicas > 1 else {}
    mesh = Mesh(degrees | {"tensor": 2}, inside_us=1_000)
    rows = table("findings", write_all(tmp_path, mesh.traces())).set_index("rule")
    assert ("--distribution" in rows["change"]["model_traffic"]) == is_offered
