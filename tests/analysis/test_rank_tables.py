import json

import pytest

from tests.traces import Trace, note_codes, table, values, write_all

PARTS = ("compute_us", "wait_us", "transfer_us", "copy_us", "input_us", "host_us")


def test_each_instant_goes_to_the_first_part_that_holds(tmp_path):
    early = Trace(0, 2, "a").step(1, 0, 1000).loading(0, 150).copy(100, 250, launch=90)
    early.kernel("gemm", 200, 500, launch=160).nccl("allreduce", 400, 900)
    late = Trace(1, 2, "a").step(1, 0, 1000).nccl("allreduce", 700, 900)
    steps = table("steps", write_all(tmp_path, [early, late]))
    assert values(steps, "rank", "step_us", *PARTS) == [
        (0, 1000, 300, 200, 200, 100, 100, 100),
        (1, 1000, 0, 0, 200, 0, 0, 800),
    ]


def test_without_every_rank_waiting_counts_as_transfer(tmp_path):
    early = Trace(0, 3, "a").step(1, 0, 1000).nccl("allreduce", 400, 900)
    late = Trace(1, 3, "a").step(1, 0, 1000).nccl("allreduce", 700, 900)
    write_all(tmp_path, [early, late])
    assert values(table("steps", tmp_path), "wait_us", "transfer_us") == [(0, 500), (0, 200)]
    columns = ("last_rank", "wait_us", "busbw_gb_s", "ranks_found")
    assert values(table("collectives", tmp_path), *columns) == [(None, None, None, 2)]
    assert {"missing_ranks", "incomplete_collectives"} <= note_codes(tmp_path)


def test_a_step_follows_the_device_and_leaves_out_earlier_backlog(tmp_path):
    trace = Trace().step(1, 0, 100).step(2, 101, 200)
    trace.kernel("launched before the window", 50, 300)
    trace.kernel("first", 300, 700, launch=10).kernel("second", 750, 1200, launch=110)
    steps = table("steps", trace.write(tmp_path))
    assert values(steps, "step_us", "compute_us", "host_us") == [(400, 400, 0), (500, 450, 50)]


def test_on_a_cpu_only_operators_that_compute_count(tmp_path):
    trace = Trace().step(1, 0, 1000).loading(0, 200).operator("aten::stack", 50, 150)
    trace.operator("aten::linear", 200, 400).operator("aten::addmm", 210, 390)
    trace.operator("autograd::engine::evaluate_function: MmBackward0", 400, 900)
    trace.operator("MmBackward0", 410, 890).operator("aten::mm", 420, 520)
    trace.gloo("allreduce_", "all_reduce", 600, 610, 850, floats=10)
    trace.operator("aten::copy_", 800, 840, tid=101)
    path = trace.write(tmp_path)
    assert values(table("steps", path), *PARTS) == [(300, 0, 240, 0, 200, 260)]
    kernels = table("kernels", path).set_index("name")
    assert kernels.loc["aten::linear", "total_us"] == 20
    assert kernels.loc["MmBackward0", ["kind", "total_us"]].tolist() == ["framework", 379]
    assert table("device_time", path).empty


def test_the_empty_range_left_by_stopping_the_profiler_is_no_step(tmp_path):
    trace = Trace().step(1, 0, 100).operator("aten::mm", 10, 20).step(2, 100, 105)
    assert values(table("steps", trace.write(tmp_path)), "step") == [1]


def test_steps_that_all_bear_one_number_are_kept_and_a_copy_within_one_is_not(tmp_path):
    trace = Trace().step(7, 0, 60).step(7, 0, 100).step(7, 100, 300).step(7, 110, 290)
    path = trace.operator("aten::mm", 10, 50).operator("aten::mm", 120, 200).write(tmp_path)
    assert values(table("steps", path), "step_us", "compute_us") == [(100, 40), (200, 80)]
    assert "repeated_steps" in note_codes(path)


def test_without_marks_steps_run_from_update_to_update(tmp_path):
    trace = Trace()
    for start in (0, 1000, 2100):
        trace.operator("autograd::engine::evaluate_function: MmBackward0", start + 10, start + 500)
        trace.add("user_annotation", "Optimizer.step#SGD.step", start + 600, start + 700)
        trace.add("user_annotation", "Optimizer.step#Adam.step", start + 710, start + 800)
    path = trace.write(tmp_path)
    assert values(table("steps", path), "step_us") == [1000, 1100]
    assert values(table("runs", path), "step_source") == ["optimizer"]


def test_each_device_has_its_own_row(tmp_path):
    trace = Trace().kernel("a", 0, 100).kernel("a", 50, 400, device=1).kernel("b", 150, 200)
    trace.kernel("zero length", 300, 300)
    path = trace.write(tmp_path)
    rows = values(table("device_time", path), "device", "span_us", "compute_us", "idle_us")
    assert rows == [(0, 300, 150, 150), (1, 350, 350, 0)]
    top = values(table("kernels", path), "name", "calls", "total_us", "mean_us", "max_us")[0]
    assert top == ("a", 2, 450, 225, 350)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ncclKernel_AllReduce_RING_LL_Sum_float(ncclWorkElem)", "communication"),
        ("void rccl_main_kernel<false>(ncclDevComm*)", "communication"),
        ("void deep_ep::intranode::dispatch<8>(int4*)", "communication"),
        ("void dpsk::ep::internode_ll::combine<3>()", "communication"),
        ("void vllm::cross_device_reduce_1stage<half, 2>()", "communication"),
        ("void (anonymous namespace)::two_shot_all_reduce_kernel<float>()", "communication"),
        ("barrier_on_stream_kernel_threadgroup<nvshmemi_threadgroup_block>", "communication"),
        ("void at::native::reduce_kernel<512, 1>()", "compute"),
        ("void cccl::cub::DeviceScanKernel<int>()", "compute"),
    ],
)
def test_communication_kernels_are_known_by_name(tmp_path, name, kind):
    assert values(table("kernels", Trace().kernel(name, 0, 5).write(tmp_path)), "kind") == [kind]


def test_launches_without_kernels_are_counted(tmp_path):
    trace = Trace().step(1, 0, 100)
    for start in (10, 20, 30):
        trace.kernel("gemm", start + 1, start + 5, launch=start)
    del trace.events[4]
    notes = table("notes", trace.write(tmp_path))
    assert values(notes, "code", "count") == [("lost_kernels", 1), ("spoilt_steps", 1)]


def test_a_gpu_trace_that_lost_all_its_kernels_is_not_taken_for_a_cpu_run(tmp_path):
    trace = Trace().step(1, 0, 100).operator("aten::mm", 5, 50).kernel("gemm", 20, 90, launch=10)
    del trace.events[-1]
    path = trace.write(tmp_path)
    assert table("steps", path).empty
    assert "no_device_work" in note_codes(path)


def test_fractions_of_epoch_microseconds_are_kept(tmp_path):
    event = '{"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": %s, "dur": 1}'
    events = [event % "1700000000000000.001", event % "1700000000000002.104"]
    path = tmp_path / "trace.json"
    path.write_text(json.dumps({"traceEvents": ["A"]}).replace('"A"', ",".join(events)))
    assert values(table("device_time", path), "span_us") == [3.103]


def test_waiting_inside_compiled_code_is_not_compute(tmp_path):
    trace = Trace().step(1, 0, 1000).operator("Torch-Compiled Region: 0/0", 0, 1000)
    trace.operator("_c10d_functional::wait_tensor", 200, 900)
    trace.gloo("allreduce_", "all_reduce", 199, 200, 900, floats=10)
    assert values(table("steps", trace.write(tmp_path)), "compute_us", "transfer_us") == [
        (299, 700)
    ]


def three_steps(rank=0, world_size=1):
    """In Kineto's order: the host's events first, then launches with their kernels."""
    trace = Trace(rank, world_size)
    for step in range(3):
        trace.step(step, 100 * step, 100 * step + 100).operator(
            "aten::mm", 100 * step, 100 * step + 90
        )
    for start in range(1, 300, 10):
        trace.kernel("gemm", start + 1, start + 5, launch=start)
    return trace


@pytest.mark.parametrize(
    ("kernels", "steps"), [(0, []), (4, []), (15, [0]), (22, [0, 1]), (29, [0, 1, 2])]
)
def test_steps_that_a_cut_has_emptied_are_left_out(tmp_path, kernels, steps):
    cut = three_steps(1, 2)
    del cut.events[6 + 2 * kernels :]
    three_steps(0, 2).write(tmp_path)
    (tmp_path / "cut.json").write_text(cut.text()[:-2])
    found = table("steps", tmp_path)
    assert values(found[found["rank"] == 1], "step") == steps
    assert ("spoilt_steps" in note_codes(tmp_path)) == (0 < kernels < 29)


def test_a_step_that_lost_most_of_its_kernels_is_left_out(tmp_path):
    trace = three_steps()
    del trace.events[6 + 21 : 6 + 37 : 2]
    assert values(table("steps", trace.write(tmp_path)), "step") == [0, 2]
