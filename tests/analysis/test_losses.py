import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analysis.jobs import campaign, job
from tests.traces import Trace, table, values, write_all


def lost_ms(folder, *jobs):
    rows = table("losses", campaign(folder / "campaign", *jobs))
    return {
        part: round(us / 1000, 1) for part, us in values(rows, "part", "lost_us") if abs(us) > 60
    }


def test_weak_scaling_loses_what_each_part_grew_by(tmp_path):
    # One of two ranks loads for 20 ms, while the other waits: 10 ms of each on the mean rank.
    larger = job(2, compute_ms=105, transfer_ms=30, input_ms=[0, 20])
    assert lost_ms(tmp_path, job(1), larger) == {
        "compute": 5,
        "wait": 10,
        "transfer": 30,
        "input": 10,
    }


def test_strong_scaling_loses_the_work_that_did_not_shrink(tmp_path):
    # Ideally 110 / 4 = 27.5 ms, but the update takes its 10 ms on every rank.
    larger = job(4, compute_ms=25, transfer_ms=12, samples=8)
    assert lost_ms(tmp_path, job(1), larger) == {"compute": 7.5, "transfer": 12}


def test_transfer_that_compute_hides_is_no_loss(tmp_path):
    assert lost_ms(tmp_path, job(1), job(2, transfer_ms=80, buckets=2)) == {"transfer": 40}


def test_host_work_during_a_collective_is_no_loss_either(tmp_path):
    jobs = job(1), job(2, transfer_ms=80, buckets=2)
    for trace in (trace for run in jobs for trace in run["traces"]):
        trace.events = [event for event in trace.events if event["name"] != "aten::mm"]
    assert lost_ms(tmp_path, *jobs) == {"transfer": 40}


def test_the_profilers_cost_comes_off_the_host_and_is_no_loss(tmp_path):
    larger = job(2, compute_ms=120, transfer_ms=30, timed_ms=140)
    for event in (e for trace in larger["traces"] for e in trace.events):
        event["dur"] -= 20_000 * (event["name"] == "aten::mm")
    assert lost_ms(tmp_path, job(1), larger) == {"transfer": 30}


def test_with_a_rank_untraced_its_lateness_is_not_called_transfer_alone(tmp_path):
    larger = job(4, transfer_ms=3, input_ms=[0, 0, 0, 60])
    larger["traces"].pop()
    rows = table("losses", campaign(tmp_path / "campaign", job(1), larger)).round(-3)
    assert values(rows[rows["part"].isin(["wait", "transfer"])], "lost_us") == [None, 63_000]


def test_repeats_that_differ_widen_the_interval(tmp_path):
    repeats = (job(2, transfer_ms=ms, repeat=at) for at, ms in enumerate((28, 30, 32)))
    rows = table("losses", campaign(tmp_path / "campaign", job(1), *repeats)).set_index("part")
    low, lost, high = rows.loc["transfer", ["low_us", "lost_us", "high_us"]] / 1000
    # Student's 4.303 times 2 / sqrt(3), and a little for the step's own interval.
    assert (lost, high - lost, lost - low) == pytest.approx((30, 4.99, 4.99), abs=0.02)
    assert rows.loc["input", "high_us"] == 0


@settings(max_examples=8)
@given(
    st.integers(2, 4), st.integers(20, 150), st.integers(1, 90), st.floats(0.7, 1.3), st.booleans()
)
def test_the_parts_add_up_to_what_the_scaling_table_lost(
    tmp_path_factory, ranks, compute_ms, transfer_ms, timed_ratio, is_strong
):
    larger = job(
        ranks,
        compute_ms=compute_ms,
        transfer_ms=transfer_ms,
        buckets=2,
        input_ms=[7],
        timed_ms=timed_ratio * (compute_ms + transfer_ms),
        samples=12 // ranks if is_strong else 12,
    )
    folder = campaign(tmp_path_factory.mktemp("losses"), job(1, samples=12), larger)
    step_us, efficiency = values(table("scaling", folder), "step_us", "efficiency")[1]
    assert table("losses", folder)["lost_us"].sum() == pytest.approx(step_us * (1 - efficiency))


@pytest.mark.parametrize("timed", [1, 0.7, 1.3])
def test_pop_efficiencies_on_cpus_however_long_the_timed_steps(tmp_path, timed):
    # Useful: 110 and 130 of 160 ms. Without the 30 ms of transfer the step would take 130.
    larger = job(2, transfer_ms=30, input_ms=[0, 20], timed_ms=160 * timed)
    folder = campaign(tmp_path / "campaign", job(1, timed_ms=110 * timed), larger)
    row = table("efficiencies", folder).iloc[1]
    expected = {
        "load_balance": 120 / 130,
        "communication": 130 / 160,
        "parallel": 120 / 160,
        "transfer": 130 / 160,
        "serialisation": 1,
        "computation_scaling": 110 / 120,
        "global": 110 / 160,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=0.002)


def test_a_waiting_nccl_kernel_is_not_useful_work(tmp_path):
    traces = [Trace(rank, 2, host="n1").step(1, 0, 1000) for rank in range(2)]
    for trace, end in zip(traces, (400, 700), strict=True):
        trace.kernel("gemm", 100, end, launch=90).nccl("allreduce", end, 900)
    row = table("efficiencies", write_all(tmp_path / "job", traces)).iloc[0]
    columns = ["load_balance", "communication", "orchestration", "parallel"]
    assert row[columns].tolist() == pytest.approx([450 / 600, 600 / 800, 0.8, 0.45])
