"""The roles of process groups, from their names and their traffic."""

import random
from itertools import pairwise, product

import pytest

import rankscope
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import layout as section
from rankscope._pipeline.store.roles import ranks_listed, role_named
from tests.analysis.meshes import Mesh
from tests.traces import Trace, table, values, write_all, write_campaign


def layout(folder, traces):
    return rankscope.open(write_all(folder, traces), workers=1)._campaign.runs[0].layout


def roles(found):
    return sorted((sorted(group.members), group.role) for group in found.groups)


def stepping(rank):
    trace = Trace(rank, 4).step(1, 0, 10_000)
    return trace.add("cpu_op", "autograd::engine::evaluate_function: Mm", 5_000, 6_000)


def reduce_in(trace, members, start):
    trace.nccl(
        "allreduce",
        start,
        start + 100,
        group="".join(map(str, members)),
        members=members,
        launch=start,
    )


def test_groups_that_reduce_in_the_forward_pass_are_tensor_parallel(tmp_path):
    traces = list(map(stepping, range(4)))
    for trace in traces:
        for start in (1_000, 2_000):
            reduce_in(trace, [0, 1] if trace.rank < 2 else [2, 3], start)
        reduce_in(trace, [1, 3] if trace.rank % 2 else [0, 2], 7_000)
    found = layout(tmp_path, traces)
    assert roles(found) == [
        ([0, 1], "tensor"),
        ([0, 2], "data"),
        ([1, 3], "data"),
        ([2, 3], "tensor"),
    ]
    assert found.peers(0) == [1, 2, 3]


def test_in_a_pipeline_the_peers_are_the_replicas_of_a_stage(tmp_path):
    traces = list(map(stepping, range(4)))
    for trace in traces:
        chain = [1, 3] if trace.rank % 2 else [0, 2]
        ops = ["send", "recv"] if trace.rank < 2 else ["recv", "send"]
        for op, at in zip(ops, (1_000, 4_000), strict=True):
            trace.nccl(op, at, at + 100, group="".join(map(str, chain)), members=chain, launch=at)
        reduce_in(trace, [0, 1] if trace.rank < 2 else [2, 3], 7_000)
    found = layout(tmp_path, traces)
    assert [found.peers(rank) for rank in range(4)] == [[1], [0], [3], [2]]
    assert "pipeline" in found.why_not_data_parallel


def test_a_group_of_all_ranks_that_carries_only_metrics_is_not_tensor_parallel(tmp_path):
    traces, everyone = list(map(stepping, range(4))), [0, 1, 2, 3]
    for trace in traces:
        for start in (1_000, 2_000):
            reduce_in(trace, everyone, start)
        trace.nccl("allreduce", 7_000, 8_000, 10**6, "1", everyone, launch=7_000)
    found = layout(tmp_path, traces)
    assert roles(found) == [(everyone, "data")] * 2
    assert found.why_not_data_parallel is None


@pytest.mark.parametrize("seed", range(4))
def test_any_mesh_is_found_from_its_traffic_alone(tmp_path, seed):
    chance = random.Random(seed)
    degrees = dict.fromkeys(chance.sample(["data", "shard", "tensor", "pipeline"], 3), 2)
    mesh = Mesh(degrees | {next(iter(degrees)): chance.choice([2, 3])})
    found = layout(tmp_path, mesh.traces())
    assert roles(found) == sorted((g, role) for role in degrees for g in mesh.groups(role))
    assert {role: found.degree(role) for role in degrees} == mesh.degrees
    assert found.replicas == mesh.degrees.get("data", 1) * mesh.degrees.get("shard", 1)


def test_one_rank_of_a_mesh_shows_its_degrees_but_not_who_shares_samples(tmp_path):
    found = layout(tmp_path, Mesh({"pipeline": 3, "data": 2, "tensor": 2}).traces()[5:6])
    assert roles(found) == [([1, 5, 9], "pipeline"), ([4, 5], "tensor"), ([5, 7], "data")]
    assert (found.stage_of[5], found.replicas) == (1, None)


@pytest.mark.parametrize(
    ("traffic", "name", "role"),
    [
        ("shard", "CONTEXT_PARALLEL_GROUP", "context"),
        ("shard", "mesh_dp", "shard"),
        ("data", "mesh_dp", "data"),
        ("tensor", "mesh_dim_1", "tensor"),
    ],
)
def test_a_name_gives_the_role_unless_it_leaves_one_open(tmp_path, traffic, name, role):
    assert roles(layout(tmp_path, Mesh({traffic: 2}, {traffic: name}).traces())) == [([0, 1], role)]


def test_the_names_of_megatron_and_of_meshes():
    names = {
        "TENSOR_MODEL_PARALLEL_GROUP": "tensor",
        "PIPELINE_MODEL_PARALLEL_GROUP": "pipeline",
        "DATA_PARALLEL_GROUP_WITH_CP_GLOO": "data",
        "EXPERT_DATA_PARALLEL_GROUP": "data",
        "EXPERT_MODEL_PARALLEL_GROUP": "expert",
        "mesh_dp_shard_cp": "shard",
        "mesh_dp_replicate": "data",
    }
    names |= dict.fromkeys(("MODEL_PARALLEL_GROUP", "TENSOR_AND_DATA_PARALLEL_GROUP", "default_pg"))
    assert {name: role_named(name) for name in names} == names


@pytest.mark.parametrize(
    ("text", "ranks"),
    [
        ("0-2,8", (0, 1, 2, 8)),
        ("[1, 3, ..., 9]", (1, 3, 5, 7, 9)),
        ("[0, 1, 4, ..., 9]", ()),
        ("[0, 1, ..., 999999999]", ()),
    ],
)
def test_a_list_that_was_cut_short_is_completed_only_if_it_is_even(text, ranks):
    assert ranks_listed(text) == ranks


def test_stages_are_ordered_by_the_first_message_and_not_by_rank(tmp_path):
    traces, chain = list(map(stepping, range(4))), [2, 0, 3, 1]
    for at, pair in enumerate([*pairwise(chain), *pairwise(chain[::-1])]):
        start = 1_000 + 500 * at
        traces[pair[0]].nccl("send", start, start + 100, **{"Dst Rank": pair[1]})
        traces[pair[1]].nccl("recv", start, start + 100, **{"Src Rank": pair[0]})
    assert layout(tmp_path, traces).pipelines == [(2, 0, 3, 1)]


def test_keys_that_go_round_inside_the_backward_pass_are_context_parallel(tmp_path):
    traces = list(map(stepping, range(4)))
    for trace, start in product(traces, (1_000, 2_000, 5_200, 5_600)):
        trace.nccl("send", start, start + 50, **{"Dst Rank": (trace.rank + 1) % 4})
        trace.nccl("recv", start + 50, start + 100, **{"Src Rank": (trace.rank - 1) % 4})
    assert roles(layout(tmp_path, traces)) == [([0, 1, 2, 3], "context")]


@pytest.mark.parametrize(("before", "role"), [("topk", "expert"), ("embedding_bag", "unknown")])
def test_all_to_alls_are_of_experts_only_after_routing(tmp_path, before, role):
    traces = list(map(stepping, range(4)))
    for trace in traces:
        trace.operator(f"aten::{before}", 500, 600)
        for op, start in (("all_to_allv", 1_000), ("all_to_allv", 2_000), ("allreduce", 7_000)):
            trace.nccl(op, start, start + 100)
    assert roles(layout(tmp_path, traces)) == [([0, 1, 2, 3], "data"), ([0, 1, 2, 3], role)]


def test_gloo_threads_and_peers_are_placed_by_the_names_of_a_mesh(tmp_path):
    groups = {"0": [0, 1, 2, 3], "1": [0, 2], "2": [1, 3], "3": [0, 1], "4": [2, 3]}
    traces = [Trace(rank, 4, "n1", groups=groups).step(1, 0, 10_000) for rank in range(4)]
    for trace in traces:
        config = trace.header["distributedInfo"]["pg_config"]
        for group, name in zip(config, ("default_pg", "mesh_pp", "mesh_tp"), strict=True):
            group["pg_desc"] = name
        for worker, at in ((105, 1_000), (106, 2_000)):
            trace.gloo("allreduce_", "all_reduce", at, at + 5, at + 100, 1_000, worker)
        call, span = ("send", "send") if trace.rank < 2 else ("recv_", "recv")
        trace.gloo(call, span, 3_000, 3_002, 3_100, 1_000, worker=1)
        trace.events[-2]["args"]["Concrete Inputs"] = ["", "", str(int(trace.rank < 2)), "0"]
    rows = table("groups", write_all(tmp_path, traces))
    assert values(rows, "role", "members", "collectives") == [
        *(("tensor", members, 2) for members in ("0,1", "2,3")),
        *(("pipeline", members, 1) for members in ("0,2", "1,3")),
    ]


def test_the_table_has_each_groups_nodes_bytes_and_exposed_time(tmp_path):
    mesh = Mesh({"data": 2, "tensor": 2})
    rows = table("groups", write_all(tmp_path, mesh.traces()))
    # Four layers reduce 2 MB in both passes within a node, and 4 MB across nodes in one.
    assert values(rows, "role", "members", "nodes", "collectives", "bytes", "exposed_us") == [
        *(("tensor", members, 1, 8, 16e6, 8 * 100) for members in ("0,1", "2,3")),
        *(("data", members, 2, 4, 16e6, 4 * 2_000) for members in ("0,2", "1,3")),
    ]
    assert rows["exposed_share"].iloc[-1] == pytest.approx(8_000 / mesh.step_us)


def test_a_run_without_traces_has_its_stated_layout_and_counts_tokens_once(tmp_path):
    def context(rank):
        chain, copies = ("0,2", "1,3")[rank % 2], ("0,1", "2,3")[rank // 2]
        exchanges = [{"op": "pipeline", "members": chain}, {"op": "shard", "members": copies}]
        schedule = {"name": "Schedule1F1B", "micro_batches": 4, "stages": 2}
        return {"exchanges": exchanges, "schedule": schedule}

    run = {"steps_ms": [[500] * 4] * 4, "samples": 8, "contexts": list(map(context, range(4)))}
    folder = write_campaign(
        tmp_path / "campaign", {"r4": run | {"tokens": [1024, 1024, None, None]}}
    )
    found = rankscope.open(folder, workers=1)._campaign.runs[0].layout
    assert (found.pipelines, found.degree("shard")) == ([(0, 2), (1, 3)], 2)
    assert (found.schedule.micro_batches, found.peers(2)) == (4, [3])
    columns = ("samples_per_s", "tokens_per_step", "tokens_per_s", "tokens_per_s_per_gpu")
    assert values(table("scaling", folder), *columns) == [(32, 2048, 4096, 1024)]


@pytest.mark.parametrize(("traced", "flops"), [((0, 1, 3), (1 + 2 * 2 + 7) / 4), ((0, 1), None)])
def test_the_flops_of_a_pipeline_weigh_its_ends_once(tmp_path, traced, flops):
    traces = Mesh({"pipeline": 4}).traces()
    for trace, rows in zip(traces, (1, 2, 2, 7), strict=True):
        for event in trace.events:
            if event["name"] == "aten::mm":
                event["args"] = {"Input Dims": [[rows, 8], [8, 8]], "Input type": ["float"] * 2}
    use = table("utilisation", write_all(tmp_path, [traces[rank] for rank in traced]))
    assert values(use, "flops_per_step") == [flops and flops * 8 * 128]


def test_the_report_draws_each_rank_in_its_groups_on_its_node(tmp_path):
    folder = write_all(tmp_path, Mesh({"tensor": 2, "data": 2}).traces())
    campaign = rankscope.open(folder, workers=1)._campaign
    results = Results(campaign, {"groups": table("groups", folder)})
    lead, drawing, by_role, _ = section._of_run(results, campaign.runs[0].name)
    assert lead.text.endswith("2-way tensor parallelism. Its tensor groups cross nodes.")
    assert drawing.figure["data"][0]["text"] == list("AABB") * 2
    assert values(drawing.data.sort_values(["role", "rank"]), "number") == [0, 0, 1, 1, 0, 1, 0, 1]
    frames = [(box["x0"], box["x1"]) for box in drawing.figure["layout"]["shapes"]]
    assert frames == [(-0.5, 1.5), (1.5, 3.5)]
    assert values(by_role.data, "role", "exposed_us") == [("tensor", 8_000), ("data", 800)]
