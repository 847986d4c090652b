"""The roles of process groups, from their traffic."""

import rankscope
from tests.traces import Trace, write_all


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
