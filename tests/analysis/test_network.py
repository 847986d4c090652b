import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope._analysis.core.link_fit import fit_link
from tests.analysis.jobs import campaign, job
from tests.traces import EPOCH_US, Trace, table, values, write_all


@given(st.floats(5, 500), st.floats(1, 300))
def test_a_fit_finds_the_latency_and_bandwidth_that_made_the_times(latency_us, gb_s):
    sizes = 4.0 ** np.arange(3, 18)
    fit = fit_link(np.ones(15), sizes, latency_us + sizes / gb_s / 1000)
    assert (fit.latency_us, fit.bandwidth_gb_s) == pytest.approx((latency_us, gb_s))


def test_a_fit_reports_no_term_that_the_sizes_cannot_show():
    ones = np.ones(3)
    alike = fit_link(ones, np.array([1e6, 2e6, 3e6]), np.array([100, 200, 300]))
    tiny = fit_link(ones, np.array([4, 64, 1024]), np.array([20, 20, 20.1]))
    assert (alike.latency_us, alike.bandwidth_gb_s) == (None, 10)
    assert (tiny.latency_us, tiny.bandwidth_gb_s) == (pytest.approx(20, rel=0.01), None)


@given(st.floats(1.1, 50))
def test_small_messages_that_pass_faster_do_not_raise_the_bandwidth(faster):
    sizes = np.array([4e3, 16e3, 64e3, 256e3])
    gb_s = np.array([2 * faster, 2 * faster, 2, 2])
    fit = fit_link(np.ones(4), sizes, sizes / gb_s / 1000)
    assert (fit.latency_us, fit.bandwidth_gb_s) == (None, pytest.approx(2))


def test_large_messages_that_take_less_time_than_small_ones_show_only_a_latency():
    fit = fit_link(np.ones(2), np.array([2e3, 32e3]), np.array([22, 18]))
    assert (fit.latency_us, fit.bandwidth_gb_s) == (pytest.approx(20), None)


def test_groups_within_and_between_nodes_are_fitted_apart(tmp_path):
    traces = [Trace(rank, 4, host=f"n{rank // 2}").step(1, 0, 90_000) for rank in range(4)]
    for trace in traces:
        for at, floats in enumerate((250, 25_000, 2_500_000)):
            start, own_node = 100 + 20_000 * at, [trace.rank & 2, trace.rank | 1]
            # 5 us and 100 GB/s in a pair; 30 us and 10 GB/s among four, for 1.5 times the bytes.
            group = str(1 + trace.rank // 2)
            trace.nccl("allreduce", start, start + 5 + 4 * floats / 1e5, floats, group, own_node)
            trace.nccl("allreduce", start + 9000, start + 9030 + 6 * floats / 1e4, floats)
    rows = table("links", write_all(tmp_path / "job", traces)).sort_values("group").round(2)
    assert values(rows, "scope", "latency_us", "bandwidth_gb_s") == [
        ("between nodes", 30, 10),
        *[("within a node", 5, 100)] * 2,
    ]


def test_collectives_that_share_the_link_are_timed_together(tmp_path):
    traces = [Trace(rank, 2, host="n1", groups={"0": [0, 1]}).step(1, 0, 3000) for rank in range(2)]
    for trace in traces:
        for worker in (101, 102):
            trace.gloo("allreduce_", "all_reduce", worker - 10, 100, 2100, 250_000, worker)
    folder = write_all(tmp_path / "job", traces)
    assert values(table("bandwidth", folder), "calls", "busbw_gb_s") == [(2, 0.5)]
    assert values(table("links", folder), "bandwidth_gb_s") == [1.0]


def test_overlap_buckets_and_the_share_of_the_sites_link(tmp_path):
    folder = campaign(tmp_path / "campaign", job(2, transfer_ms=80, buckets=2, link_gb_s=0.1))
    row = table("overlap", folder).iloc[0]
    columns = ["comm_us", "overlap_share", "buckets_per_step", "bytes_per_step"]
    assert row[columns].tolist() == pytest.approx([80_000, 0.5, 2, 2e6], rel=0.001)
    assert values(table("bandwidth", folder), "busbw_gb_s", "share_of_link") == [(0.025, 0.25)]


def test_the_probe_gives_a_curve_and_each_nodes_rate(tmp_path):
    sweep = [[1000, 51_000], [1_000_000, 1_050_000]]
    contexts = [
        {"link_probe": {"all_reduce": sweep, "received": [[1 - rank, 10**6, ns]]}}
        for rank, ns in enumerate((4_000_000, 1_000_000))
    ]
    folder = campaign(tmp_path / "campaign", job(2, transfer_ms=8, contexts=contexts, link_gb_s=2))
    fits = table("links", folder).round(3).set_index("source")
    assert fits.loc["probe", ["latency_us", "bandwidth_gb_s", "share_of_link"]].tolist() == [
        50,
        1,
        0.5,
    ]
    assert values(table("node_links", folder), "sender", "receiver", "gb_s") == [
        ("n1", "n2", 1),
        ("n2", "n1", 0.25),
    ]


def test_the_clock_probe_bounds_an_offset_that_slow_transfers_cannot(tmp_path):
    # A second after the trace's middle, in which the clocks may have drifted 200 us apart.
    at_ns = (EPOCH_US + 1_000_000 + 1_500_000) * 1000
    contexts = [{"clock_probe": [[at_ns + ns, at_ns + ns + 100_000]]} for ns in (0, 7_000_000)]
    runs = [
        job(2, transfer_ms=890, contexts=own, repeat=at) for at, own in enumerate((None, contexts))
    ]
    rows = table("ranks", campaign(tmp_path / "campaign", *runs))
    assert values(rows[rows["rank"] == 1].round(), "clock_offset_us", "clock_error_us") == [
        (0, 89_000),
        (7000, 300),
    ]
