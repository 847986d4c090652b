import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.traces import Trace, note_codes, table, values, write_all


def job(ranks=2, steps=4, sizes=(300, 200, 100), late=1, skews=None, seed=0, keep=None, **options):
    """Each step has a broadcast and all-reduces, at which rank `late` arrives 200 us late.

    `keep(rank, step, place)` thins the traces, and `label(rank, step)` numbers their steps.
    """
    label, host = options.get("label", lambda rank, step: step), options.get("host")
    chance, skews = random.Random(seed), skews or [0] * ranks
    traces = [Trace(rank, ranks, host, ahead_us=skews[rank]) for rank in range(ranks)]
    time = 0
    for step in range(steps):
        begin = time
        for place, floats in enumerate((7, *sizes)):
            time += chance.uniform(600, 1400)
            for trace in traces:
                if keep is None or keep(trace.rank, step, place):
                    start = time - 100 - (0 if trace.rank == late else 200)
                    op = "allreduce" if place else "broadcast"
                    trace.nccl(op, start, time + chance.uniform(0, 4), floats)
        time += 50
        for trace in traces:
            number = label(trace.rank, step)
            if number is not None and (keep is None or keep(trace.rank, step, len(sizes))):
                trace.step(number, begin, time)
    return traces


def whole(folder, ranks=2):
    collectives = table("collectives", folder)
    return collectives[collectives["ranks_found"] == ranks]


def test_wait_transfer_and_bus_bandwidth_by_hand(tmp_path):
    traces = [Trace(rank, 4, "a").step(5, 0, 9000) for rank in range(4)]
    for trace, start in zip(traces, (100, 300, 900, 500), strict=True):
        for at, op in enumerate(("allreduce", "_allgather_base", "_reduce_scatter_base")):
            trace.nccl(op, 2000 * at + start, 2000 * at + 1000, floats=250_000)
        trace.nccl("broadcast", 6000 + start, 7000, floats=250_000)
    collectives = table("collectives", write_all(tmp_path, traces))
    # 1 MB in 100 us is 10 GB/s.
    assert values(collectives, "seq", "op", "bytes", "busbw_gb_s") == [
        (0, "all_reduce", 1_000_000, 15),
        (1, "all_gather", 4_000_000, 30),
        (2, "reduce_scatter", 1_000_000, 7.5),
        (3, "broadcast", 1_000_000, 10),
    ]
    columns = ("step", "group_size", "last_rank", "wait_us", "transfer_us", "lead_us")
    assert set(values(collectives, *columns)) == {(5, 4, 2, 450, 100, 400)}


@pytest.mark.parametrize("skew", [0, 2_345_678, -4000])
@pytest.mark.parametrize(
    "label",
    [lambda rank, step: step, lambda rank, step: step - rank + 1, lambda rank, step: None],
    ids=["true numbers", "own numbers", "no steps"],
)
def test_windows_that_start_a_step_apart(tmp_path, skew, label):
    def keep(rank, step, place):
        return step != (4, 0)[rank]

    matched = whole(write_all(tmp_path, job(steps=5, skews=[0, skew], keep=keep, label=label)))
    assert values(matched, "last_rank") == [1] * 12
    assert matched["wait_us"].tolist() == pytest.approx([100] * 12, abs=5)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    sizes=st.sampled_from([(100, 100, 100), (300, 200, 100)]),
    skew=st.sampled_from([0, 777, -3_000_000]),
    first=st.integers(0, 6),
    lost=st.sets(st.tuples(st.integers(0, 1), st.integers(0, 23)), max_size=3),
)
def test_lost_records_never_lead_to_a_wrong_match(tmp_path_factory, seed, sizes, skew, first, lost):
    def keep(rank, step, place):
        return (rank, 4 * step + place) not in lost and 4 * step + place >= first * rank

    traces = job(steps=6, sizes=sizes, skews=[0, skew], seed=seed, keep=keep)
    matched = whole(write_all(tmp_path_factory.mktemp("job"), traces))
    assert matched["wait_us"].tolist() == pytest.approx([100] * len(matched), abs=8)
    shared = [keep(0, *divmod(at, 4)) and keep(1, *divmod(at, 4)) for at in range(24) if at % 4]
    assert (matched["op"] == "all_reduce").sum() == sum(shared)


def test_windows_that_share_nothing_are_not_matched(tmp_path):
    write_all(tmp_path, job(steps=8, keep=lambda rank, step, place: step // 4 == rank))
    assert whole(tmp_path).empty
    assert {"incomplete_collectives", "unaligned_clocks"} <= note_codes(tmp_path)


def test_sequence_numbers_settle_a_match(tmp_path):
    traces = [Trace(0, 2), Trace(1, 2, ahead_us=1_000_000)]
    for trace, numbers in zip(traces, ((4, 5, 6), (6, 7, 8)), strict=True):
        for seq in numbers:
            trace.nccl("allreduce", 1000 * seq + 300 * trace.rank, 1000 * seq + 500, Seq=seq)
    assert values(whole(write_all(tmp_path, traces)), "last_rank", "match") == [(1, "sequence")]


def test_a_match_by_order_alone_is_never_silent(tmp_path):
    traces = [Trace(rank, 2, ahead_us=rank * 1e6).nccl("allreduce", 0, 500) for rank in range(2)]
    assert values(whole(write_all(tmp_path, traces)), "match") == ["order"]
    assert "matched_by_order" in note_codes(tmp_path)


def test_process_groups_are_matched_apart(tmp_path):
    traces = [Trace(rank, 4, "a") for rank in range(4)]
    for trace, start in zip(traces, (100, 200, 400, 150), strict=True):
        members = [0, 1] if trace.rank < 2 else [2, 3]
        trace.nccl("allreduce", start, 500, group=str(1 + trace.rank // 2), members=members)
    collectives = table("collectives", write_all(tmp_path, traces))
    rows = values(collectives, "group", "group_size", "last_rank", "wait_us")
    assert rows == [("1", 2, 1, 50), ("2", 2, 2, 125)]


def test_sends_pair_with_their_receives_and_give_no_bandwidth(tmp_path):
    traces = [Trace(rank, 3, "a").step(1, 0, 2000) for rank in range(3)]
    traces[0].nccl("send", 400, 500, **{"Dst Rank": 1})
    traces[1].nccl("recv", 100, 500, **{"Src Rank": 0}).nccl("send", 900, 1000, **{"Dst Rank": 2})
    traces[2].nccl("recv", 100, 1000, **{"Src Rank": 1})
    collectives = table("collectives", write_all(tmp_path, traces))
    rows = values(collectives, "group", "op", "last_rank", "wait_us", "busbw_gb_s")
    assert rows == [("0->1", "send", 0, 150, None), ("1->2", "send", 1, 400, None)]


def test_gloo_is_matched_by_its_calls_not_by_its_workers(tmp_path):
    first, second = Trace(0, 2, "a").step(1, 0, 9000), Trace(1, 2, "a").step(1, 0, 9000)
    first.gloo("allreduce_", "all_reduce", 100, 110, 5000, floats=10, worker=101)
    first.gloo("allreduce_", "all_reduce", 200, 210, 6000, floats=20, worker=102)
    second.gloo("allreduce_", "all_reduce", 1000, 1310, 5000, floats=10, worker=101)
    second.gloo("allreduce_", "all_reduce", 1100, 1110, 6000, floats=20, worker=102)
    collectives = table("collectives", write_all(tmp_path, [first, second]))
    assert values(collectives, "bytes", "wait_us", "transfer_us") == [
        (40, 600, 3690),
        (80, 450, 4890),
    ]


def gloo_pairs(workers):
    groups = {"0": [0, 1, 2, 3], "1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}
    traces = [Trace(rank, 4, "a", groups=groups) for rank in range(4)]
    for trace in traces:
        for at, worker in enumerate(workers):
            start = 10_000 * at + 100 * trace.rank
            trace.gloo("allreduce_", "all_reduce", start, start + 5, 10_000 * at + 900, 8, worker)
    return traces


def test_gloo_groups_are_told_from_their_worker_threads(tmp_path):
    collectives = table(
        "collectives", write_all(tmp_path, gloo_pairs([101, 103, 105, 106, 111, 108]))
    )
    rows = values(collectives, "group", "last_rank")
    assert rows == [("0", 3)] * 2 + [("1", 1), ("2", 3)] * 2 + [("3", 2), ("4", 3)] * 2


def test_gloo_groups_that_cannot_be_told_are_not_guessed(tmp_path):
    collectives = table("collectives", write_all(tmp_path, gloo_pairs([105, 107, 111])))
    assert set(values(collectives, "group", "wait_us", "ranks_found")) == {(None, None, 1)}
    assert "unmatched_collectives" in note_codes(tmp_path)


def test_a_batch_of_nccls_is_split_into_the_messages_that_were_asked_for(tmp_path):
    traces = [Trace(rank, 3, "n1") for rank in range(3)]
    batches = [[("send", 1)], [("recv", 0), ("send", 2)], [("recv", 1)]]
    for trace, batch, start in zip(traces, batches, (100, 400, 300), strict=True):
        # An earlier batch, of all-gathers, whose range stays open.
        trace.add("user_annotation", "nccl:coalesced", 0, 900)
        trace.kernel("ncclDevKernel_AllGather_RING_LL", 10, 20, launch=1, stream=20)
        for at, (op, peer) in enumerate(batch):
            facts = {"Collective name": op, "Dst Rank" if op == "send" else "Src Rank": peer}
            trace.operator("record_param_comms", 30 + 5 * at, 33 + 5 * at, **facts)
        trace.add("user_annotation", "nccl:coalesced", 50, 60)
        trace.kernel("ncclDevKernel_SendRecv", start, 450, launch=55, stream=21).step(1, 0, 1000)
    found = table("collectives", write_all(tmp_path, traces))
    assert values(found, "op", "group", "wait_us", "transfer_us") == [
        ("all_gather", "default", 0, 10),
        ("send", "0->1", 150, 50),
        ("send", "1->2", 50, 50),
    ]
