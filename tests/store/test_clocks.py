import random

import h5py
import pytest

from tests.traces import EPOCH_US, Trace, note_codes, table, values, write_all


def all_reduces(traces, count=20, every_us=10_000, late_us=300, group="0", first_us=0):
    """The last of the traces arrives last. Ends agree within 3 us."""
    chance, members = random.Random(count), [trace.rank for trace in traces]
    for at in range(1, count + 1):
        end = first_us + at * every_us + chance.uniform(0, every_us / 4)
        for trace in traces:
            start = end - 100 - (0 if trace is traces[-1] else late_us)
            trace.nccl("allreduce", start, end + chance.uniform(0, 3), 10, group, members)
    return traces


def test_offset_and_drift_over_a_long_trace(tmp_path):
    traces = [Trace(0, 2), Trace(1, 2, ahead_us=-3e6, drift=80e-6)]
    for trace in traces:
        trace.operator("aten::mm", 0, 1).operator("aten::mm", 59_999_999, 60_000_000)
    write_all(tmp_path, all_reduces(traces, count=50, every_us=1_000_000))
    ranks = table("ranks", tmp_path)
    # In the middle, at 30 s, the clock has gained 2,400 us.
    assert values(ranks, "clock_offset_us") == [0, pytest.approx(-2_997_600, abs=3)]
    assert values(ranks, "clock_drift_ppm") == [0, pytest.approx(80, abs=0.2)]
    assert table("collectives", tmp_path)["lead_us"].tolist() == pytest.approx([300] * 50, abs=5)


def test_noise_is_taken_for_neither_offset_nor_drift(tmp_path):
    write_all(tmp_path, all_reduces([Trace(0, 2), Trace(1, 2, ahead_us=4)]))
    offset, error, drift = values(
        table("ranks", tmp_path), "clock_offset_us", "clock_error_us", "clock_drift_ppm"
    )[1]
    assert (offset, drift) == (0, 0)
    assert 4 <= error <= 20


def test_faulty_timestamps_do_not_move_the_estimate(tmp_path):
    traces = all_reduces([Trace(0, 2), Trace(1, 2, ahead_us=50_000)])
    for kernel in [event for event in traces[1].events if event["cat"] == "kernel"][3::8]:
        kernel["dur"] += 2500
    ranks = table("ranks", write_all(tmp_path, traces))
    assert values(ranks, "clock_offset_us")[1] == pytest.approx(50_000, abs=3)


def test_clocks_chain_through_subgroups_and_their_errors_add_up(tmp_path):
    traces = [Trace(rank, 3, ahead_us=ahead) for rank, ahead in enumerate((0, 1e6, -2e6))]
    all_reduces(traces[:2], group="1")
    all_reduces(traces[1:], group="2", first_us=5000)
    ranks = table("ranks", write_all(tmp_path, traces))
    assert ranks["clock_offset_us"].tolist() == pytest.approx([0, 1e6, -2e6], abs=5)
    assert values(ranks, "clock_error_us") == [0, 10, 20]


def test_ranks_on_one_host_share_a_clock(tmp_path):
    traces = [Trace(rank, 4, "ab"[rank // 2], ahead_us=7000 * (rank // 2)) for rank in range(4)]
    ranks = table("ranks", write_all(tmp_path, all_reduces(traces, late_us=2)))
    first, second, third, fourth = values(ranks, "clock_offset_us", "clock_error_us")
    assert first == second == (0, 0)
    assert third == fourth == (pytest.approx(7000, abs=3), 10)
    assert set(values(table("collectives", tmp_path), "last_rank")) == {None}


def test_broadcasts_align_nothing(tmp_path):
    traces = [Trace(rank, 2).step(1, 0, 9000) for rank in range(2)]
    for trace in traces:
        trace.nccl("broadcast", 100 + 3000 * trace.rank, 150 + 3000 * trace.rank)
    write_all(tmp_path, traces)
    assert values(table("ranks", tmp_path), "clock_offset_us") == [0, None]
    assert values(table("collectives", tmp_path), "ranks_found", "wait_us") == [(2, None)]
    assert "unaligned_clocks" in note_codes(tmp_path)


def test_gloo_ends_that_differ_by_a_millisecond_are_no_offset(tmp_path):
    traces = [Trace(rank, 2, f"n{rank}") for rank in range(2)]
    for step in range(6):
        for trace in traces:
            start, late = 50_000 * step, trace.rank
            trace.step(step, start, start + 50_000)
            arrival, end = start + 10 + 20_000 * late, start + 30_000 + 1000 * late
            trace.gloo("allreduce_", "all_reduce", arrival - 5, arrival, end, floats=9)
    write_all(tmp_path, traces)
    assert values(table("ranks", tmp_path), "clock_offset_us", "clock_error_us")[1] == (0, 3000)
    assert values(table("collectives", tmp_path), "last_rank") == [1] * 6


def test_a_slow_link_that_lets_one_rank_leave_early_is_no_offset(tmp_path):
    traces = [Trace(rank, 2, f"n{rank}") for rank in range(2)]
    for step in range(6):
        for trace in traces:
            start = 500_000 * step
            trace.step(step, start, start + 500_000)
            end = start + (400_000, 310_000)[trace.rank]
            trace.gloo("allreduce_", "all_reduce", start + 5, start + 10, end, floats=9)
    assert values(table("ranks", write_all(tmp_path, traces)), "clock_offset_us") == [0, 0]


def test_plain_h5py_gets_the_raw_times_back(tmp_path, cli):
    traces = [Trace(0, 2), Trace(1, 2, ahead_us=1e6).operator("aten::mm", 12.345, 20)]
    cli("merge", write_all(tmp_path / "job", all_reduces(traces)), "--out", tmp_path / "s.h5")
    with h5py.File(tmp_path / "s.h5") as store:
        assert store.attrs["format_version"] == 1
        parts = store["runs/0/parts"]
        part, base_ns = store[f"parts/{parts['part'][1]}"], parts["base_ns"][1]
        assert base_ns + part["events/start_ns"][0] == (EPOCH_US + 1_000_012) * 1000 + 345
        ends, code = part["strings/lengths"][:].cumsum(), part["events/name"][0]
        assert part["strings/utf8"][ends[code - 1] : ends[code]].tobytes() == b"aten::mm"


def test_one_host_name_does_not_outweigh_clocks_that_plainly_differ(tmp_path):
    write_all(tmp_path, all_reduces([Trace(0, 2, "a"), Trace(1, 2, "a", ahead_us=3e6)]))
    assert values(table("ranks", tmp_path), "clock_offset_us")[1] == pytest.approx(3e6, abs=3)
    assert "host_clocks_differ" in note_codes(tmp_path)
