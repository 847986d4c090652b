"""One kind of dependency at a time, in graphs small enough to replay by hand."""

import pytest

from rankscope._analysis.replay import changes
from tests.replay.jobs import by_change, model, write_record
from tests.traces import NCCL, Trace, table, write_all

BACKWARD = "autograd::engine::evaluate_function: MmBackward0"


def halved(tmp_path, trace, *names):
    """The step as it is, and with those kernels twice as fast."""
    replayed = model(trace.write(tmp_path))
    return pytest.approx(
        [replayed.step_us(), replayed.step_us(changes.kernels_faster(names, 2))], abs=1
    )


def call(trace, name, start, end, **args):
    return trace.add("cuda_runtime", name, start, end, **args)


@pytest.mark.parametrize("name", ["cudaDeviceSynchronize", "hipStreamSynchronize", "cudaFree"])
def test_a_synchronising_call_shrinks_with_the_kernel_that_it_waits_for(tmp_path, name):
    trace = Trace().step(0, 0, 1500).kernel("a", 10, 1010, launch=5)
    assert halved(tmp_path, call(trace, name, 20, 1012), "a") == [1500, 1000]


def test_a_blocking_copy_waits_for_the_kernels_before_it(tmp_path):
    trace = Trace().step(0, 0, 1500).kernel("a", 10, 1010, launch=5)
    call(trace, "cudaMemcpyAsync", 20, 1020, correlation=9)
    name = "Memcpy DtoH (Device -> Pageable)"
    trace.add("gpu_memcpy", name, 1011, 1015, 7, 0, device=0, stream=7, correlation=9)
    assert halved(tmp_path, trace, "a") == [1500, 1000]


def test_a_host_that_never_waits_gains_nothing_from_faster_kernels(tmp_path):
    trace = Trace().step(0, 0, 1500).kernel("a", 10, 1010, launch=5)
    assert halved(tmp_path, trace, "a") == [1500, 1500]


def test_a_wait_is_inferred_where_the_trace_has_no_synchronising_calls(tmp_path):
    trace = Trace().step(0, 0, 1500).kernel("a", 10, 1010, launch=5)
    assert halved(tmp_path, trace.operator("aten::item", 1015, 1500), "a") == [1500, 1000]


def test_autograds_thread_hands_back_to_the_main_one(tmp_path):
    trace = Trace().step(0, 0, 1000).operator("aten::relu", 0, 100)
    trace.operator(BACKWARD, 110, 810, tid=2).operator("aten::mm", 150, 750, tid=2)
    trace.operator("aten::add_", 820, 1000)
    # A thread that works beside the program is no part of it.
    trace.operator("aten::mm", 0, 1000, tid=3)
    assert halved(tmp_path, trace, "aten::mm") == [1000, 700]


def test_without_operators_the_thread_that_synchronises_is_still_part_of_the_program(tmp_path):
    # Autograd's thread makes most of the calls, and the main one waits for the device.
    trace = Trace().kernel("a", 10, 20, launch=5)
    for at in (30, 40, 50):
        trace.kernel("a", at, 1050 if at == 50 else at + 5, launch=at - 2)
        trace.events[-2]["tid"] = 2
    call(trace, "cudaDeviceSynchronize", 60, 1052).write(tmp_path)
    path = table("critical_path", tmp_path)
    assert path["path_us"][path["part"] == "compute"].sum() == pytest.approx(1000)


def test_a_trace_without_steps_is_replayed_without_its_start_up_and_clean_up(tmp_path):
    trace = call(Trace(), "cudaMalloc", 0, 9000).kernel("a", 9010, 10_005, launch=9005)
    call(call(trace, "cudaDeviceSynchronize", 9020, 10_007), "cudaFree", 11_000, 20_000)
    assert model(trace.write(tmp_path)).step_us() == pytest.approx(1000)


def test_streams_inside_a_cuda_graph_wait_for_each_other(tmp_path):
    trace = call(Trace().step(0, 0, 50), "cudaGraphLaunch", 0, 10, correlation=1)
    for name, start, end, stream in (("a", 10, 1010, 7), ("b", 1012, 1412, 8)):
        trace.add("kernel", name, start, end, stream, 0, device=0, stream=stream, correlation=1)
    assert halved(tmp_path, trace, "a") == [1412, 912]


@pytest.mark.parametrize(("waits_on", "expected_us"), [(7, 1402), (9, 1202)])
def test_a_record_tells_which_stream_an_event_was_on(tmp_path, waits_on, expected_us):
    # b follows both a and c in time, but waits for one. Only c gets faster.
    trace = Trace().step(0, 0, 50).kernel("a", 10, 1000, launch=2)
    trace.kernel("c", 600, 1000, launch=4, stream=9).kernel("d", 10, 600, launch=3, stream=9)
    call(trace, "cudaEventRecord", 6, 7, correlation=50)
    call(trace, "cudaStreamWaitEvent", 8, 9, correlation=51)
    awaited = {"wait_on_stream": waits_on, "wait_on_cuda_event_record_corr_id": 50}
    trace.add("cuda_sync", "Stream Wait Event", 8, 9, 8, 0, correlation=51, stream=8, **awaited)
    trace.kernel("b", 1002, 1402, launch=12, stream=8)
    assert halved(tmp_path, trace, "c") == [1402, expected_us]


def test_a_head_start_on_the_device_is_not_gained_in_every_step(tmp_path):
    trace = Trace().kernel("a", -10, 1000, launch=-20)
    for step in range(2):
        trace.step(step, 800 * step, 800 * step + 800)
        trace.kernel("a", 1000 + 1000 * step, 2000 + 1000 * step, launch=800 * step + 10)
    assert halved(tmp_path, trace, "a") == [1000, 800]


@pytest.mark.parametrize(("queued", "expected_us"), [(600, 5_600), (100, 10_050)])
def test_a_slow_launch_is_waiting_only_if_the_queue_is_full(tmp_path, queued, expected_us):
    trace = Trace().step(0, 0, 10_050).kernel("a", 2, 10_002, launch=0)
    for at in range(1, queued):
        trace.kernel("b", 10_001 + at, 10_002 + at, launch=at)
    call(trace, "cudaLaunchKernel", 601, 10_002.5)
    call(trace, "cudaStreamSynchronize", 0.6, 0.7)
    faster = model(trace.write(tmp_path)).step_us(changes.kernels_faster(["a"], 2))
    assert faster == pytest.approx(expected_us, abs=60)


def test_an_unexplained_wait_shows_as_an_error_and_stops_predictions(tmp_path):
    trace = Trace().step(0, 0, 50).kernel("a", 10, 110, launch=5).kernel("b", 900, 1000, launch=7)
    rows = by_change(table("what_if", trace.write(tmp_path)))
    assert rows.loc["none", "error_share"] == pytest.approx(-0.79, abs=0.01)
    assert rows["step_us"].drop("none").isna().all()
    assert table("critical_path", tmp_path).empty


def test_device_work_without_launches_is_not_replayed(tmp_path):
    trace = Trace().step(0, 0, 100).kernel("a", 10, 90)
    assert "no launch" in model(trace.write(tmp_path)).reason


def test_the_root_of_a_broadcast_does_not_wait_for_the_others(tmp_path):
    root = Trace(0, 2, "a").step(0, 0, 50).nccl("broadcast", 10, 20)
    root.kernel("a", 21, 2021, launch=9, stream=20)
    other = Trace(1, 2, "a").step(0, 0, 50).kernel("b", 5, 1005, launch=2)
    other.nccl("broadcast", 1006, 1016, launch=8)
    replayed = model(write_all(tmp_path, [root, other]))
    assert replayed.step_us(changes.kernels_faster(["b"], 0.6)) == replayed.step_us()


def test_a_receive_waits_for_its_send(tmp_path):
    sender = Trace(0, 2, "a").step(0, 0, 50).kernel("a", 5, 1005, launch=2)
    sender.nccl("send", 1006, 1106, launch=8, **{"Dst Rank": 1})
    receiver = Trace(1, 2, "a").step(0, 0, 50).nccl("recv", 10, 1106, **{"Src Rank": 0})
    receiver.kernel("b", 1107, 1507, launch=20)
    replayed = model(write_all(tmp_path, [sender, receiver]))
    path = replayed.critical_path().query("end_ns - start_ns > 50_000")
    assert list(zip(path["rank"], path["name"], strict=True)) == [(0, "a"), (1, NCCL), (1, "b")]
    ratio = replayed.step_us(changes.kernels_faster(["a"], 2)) / replayed.step_us()
    assert ratio == pytest.approx(1007 / 1507, abs=1e-3)


def two_ranks(tmp_path, step_of):
    traces = [Trace(rank, 2, f"n{rank}") for rank in range(2)]
    for trace in traces:
        for step in range(5):
            step_of(trace.step(step, 100_000 * step, 100_000 * (step + 1)), step, 100_000 * step)
    return write_all(tmp_path, traces)


def all_reduce(trace, start, end, is_async):
    trace.gloo("allreduce_", "all_reduce", start, start + 5, end, 1000)
    trace.events[-2]["args"]["Concrete Inputs"] = ["", "", "", "", str(is_async), "-1"]


@pytest.mark.parametrize(("is_async", "expected_us"), [(False, 60_000), (True, 100_000)])
def test_a_sleep_after_a_collective_is_host_time(tmp_path, is_async, expected_us):
    folder = two_ranks(tmp_path, lambda t, _, at: all_reduce(t, at + 10, at + 40_015, is_async))
    assert model(folder).step_us(changes.ideal_network()) == pytest.approx(expected_us, abs=20)


def test_a_sleep_that_once_ends_with_a_collective_is_still_a_sleep(tmp_path):
    def step_of(trace, step, at):
        all_reduce(trace, at + 10, at + (89_990 if step == 2 else 30_000), True)
        trace.operator("aten::add", at + 90_000, at + 100_000)

    replayed = model(two_ranks(tmp_path, step_of))
    assert replayed.step_us(changes.ideal_network()) == pytest.approx(100_000)


@pytest.mark.parametrize("late_us", [{2: 18_000}, {4: 18_000}, {0: 7000, 2: 3000, 3: 4000}])
def test_a_wait_is_found_although_its_record_was_closed_late(tmp_path, late_us):
    def step_of(trace, step, at):
        all_reduce(trace, at + 10, at + 90_000 + late_us.get(step, 0), True)
        trace.events[-1]["tid"] += step % 2
        trace.operator("aten::zero_", at + 20, at + 30)
        trace.operator("aten::add", at + 90_010, at + 100_000)

    replayed = model(two_ranks(tmp_path, step_of))
    assert replayed.step_us() == pytest.approx(100_000, abs=20)
    assert replayed.step_us(changes.ideal_network()) == pytest.approx(10_030, abs=20)


def test_a_late_record_is_not_explained_by_a_brief_pause_at_the_windows_end(tmp_path):
    def step_of(trace, step, at):
        all_reduce(trace, at + 10, at + (101_500 if step == 4 else 98_000), True)
        trace.operator("aten::zero_", at + 20, at + 30)
        trace.operator("aten::add", at + 98_010, at + 99_700)
        trace.operator("aten::item" if step == 4 else "aten::mul", at + 99_700, at + 99_800)

    replayed = model(two_ranks(tmp_path, step_of))
    assert replayed.step_us(changes.ideal_network()) == pytest.approx(2_030, abs=50)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_wait_that_may_hold_a_sleep_makes_gains_a_bound(tmp_path, is_async):
    def step_of(trace, step, at):
        all_reduce(trace, at + 10, at + 90_000, is_async)
        trace.operator("aten::add", at + 90_010, at + 100_000)

    rows = by_change(table("what_if", two_ranks(tmp_path, step_of)))
    assert rows.loc["ideal_network", "upper_bound"] == is_async


def test_steps_in_which_nothing_of_the_program_was_recorded_are_not_replayed(tmp_path):
    def step_of(trace, step, at):
        trace.add("user_annotation", "gloo:all_reduce", at + 5_000, at + 80_000, 101)

    assert "neither operators" in model(two_ranks(tmp_path, step_of)).reason


def test_horovods_wait_is_found_although_garbage_is_collected_during_it(tmp_path):
    def step_of(trace, step, at):
        trace.operator("aten::mm", at, at + 30_000).operator(
            "aten::add_", at + 90_100, at + 100_000
        )

    two_ranks(tmp_path, step_of)
    facts = {"name": "allreduce.weight", "op": "all_reduce", "bytes": 400}
    starts = range(0, 500_000, 100_000)
    spans = [("collective", at + 30_000, at + 90_000, facts) for at in starts]
    spans += [("gc", at + 60_000, at + 61_000) for at in starts]
    for rank in range(2):
        write_record(tmp_path, rank, 2, spans)
    row = by_change(table("what_if", tmp_path)).loc["links_faster"]
    assert (row["step_us"], row["upper_bound"]) == (pytest.approx(70_000), True)
