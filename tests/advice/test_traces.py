"""Findings from traces. True savings come from running the imagined job again, mended."""

import pytest

from rankscope._analysis.model.counters import COUNTERS
from tests.advice.counted import found, status
from tests.analysis.jobs import campaign, job
from tests.analysis.test_memory import training_step
from tests.hardware.test_limits import A100, HALF, call, on, product, shape
from tests.replay.jobs import Job, wall_ns, write_record
from tests.traces import Trace, table, write_all


def of_cause(source, cause, *columns):
    rows = found(source, "cause", *(columns or ("rule", "rank", "saving_high")))
    return [row[1:] for row in rows if row[0] == cause]


@pytest.mark.parametrize("run", [Job.on_gloo, Job.on_gpus])
@pytest.mark.parametrize(
    ("what", "rule"), [("input", "slow_input_on_some"), ("layer", "slow_rank")]
)
def test_a_late_rank_is_one_finding_at_its_root(tmp_path, run, what, rule):
    quick = {"transfer_us": 1000, "input_us": 10}
    true = 1 - run(Job(**quick)) / run(Job(**quick, extra={(what, 2, None): 30_000}), tmp_path)
    assert found(tmp_path) == [(rule, 2, pytest.approx(true, abs=0.005))]


def test_a_slow_node_is_to_be_left_out(tmp_path):
    extra = {("layer", rank, None): 9_000 for rank in (2, 3)}
    Job(per_node=2, transfer_us=100, extra=extra).on_gpus(tmp_path)
    assert found(tmp_path, "ranks", "change") == [("2,3", "#SBATCH --exclude=n1")]


def test_ranks_that_are_late_in_turns_name_no_rank(tmp_path):
    extra = {("layer", step % 4, step): 15_000 for step in range(5)}
    Job(transfer_us=100, extra=extra).on_gpus(tmp_path)
    assert found(tmp_path, "rule", "rank") == [("uneven_steps", None)]


@pytest.mark.parametrize(
    ("late_in", "late_us", "rules"),
    [
        ("host", 80_000, ["python_in_loop"]),
        ("host", 200_000, ["uneven_steps", "python_in_loop"]),
        ("layer", 2_500, ["python_in_loop", "uneven_steps"]),
    ],
)
def test_python_of_varying_length_is_one_finding(tmp_path, late_in, late_us, rules):
    extra = {("host", rank, None): 130_000 for rank in range(4)}
    extra |= {(late_in, step % 4, step): late_us for step in range(5)}
    quick = {"layers": 30, "layer_us": 900, "transfer_us": 100}
    true = 1 - Job(**quick).on_gloo() / Job(**quick, extra=extra).on_gloo(tmp_path)
    pauses = {f"{name.removesuffix('_us')}_ns": [0] * 5 for name in COUNTERS}
    for rank in range(4):
        write_record(tmp_path, rank, 4, pauses=pauses | {"cpu_ns": [250_000_000] * 5})
    names, savings = zip(*found(tmp_path, "rule", "saving_high"), strict=True)
    assert (list(names), sum(savings)) == (rules, pytest.approx(true, abs=0.01))


def test_long_python_in_three_places_is_not_mostly_in_one(tmp_path):
    trace = Trace()
    for start in range(0, 500_000, 100_000):
        trace.step(start // 100_000, start, start + 100_000)
        for name, at in (("mm", 0), ("add", 40_000), ("mul", 70_000), ("sum", 99_900)):
            trace.operator(f"aten::{name}", start + at, start + at + 100)
    trace.write(tmp_path)
    pauses = {f"{name.removesuffix('_us')}_ns": [0] * 5 for name in COUNTERS}
    write_record(tmp_path, 0, 1, pauses=pauses | {"cpu_ns": [100_000_000] * 5})
    ((evidence,),) = of_cause(tmp_path, "host_overhead", "evidence")
    assert evidence.endswith("40% of that between aten::mm and aten::add.")


@pytest.mark.parametrize("run", [Job.on_gloo, Job.on_gpus])
def test_only_the_transfers_that_nothing_hides_can_be_saved(tmp_path, run):
    true = 1 - run(Job(transfer_us=0)) / run(Job(transfer_us=30_000), tmp_path)
    assert found(tmp_path, "cause", "saving_share") == [
        ("communication", pytest.approx(true, abs=0.005))
    ]


def test_transfers_that_a_late_rank_hides_are_not_promised(tmp_path):
    slow = {"extra": {("layer", 2, None): 20_000}}
    true = 1 - Job(transfer_us=0, **slow).on_gpus() / Job(transfer_us=30_000, **slow).on_gpus(
        tmp_path
    )
    assert of_cause(tmp_path, "communication", "rule", "saving_share") == [
        ("exposed_communication", pytest.approx(true, abs=0.005))
    ]


def test_a_balanced_job_that_hides_its_transfers_has_no_finding(tmp_path):
    Job(transfer_us=4000).on_gpus(tmp_path)
    assert found(tmp_path) == []
    assert [status(tmp_path, cause) for cause in ("straggler", "communication")] == ["passed"] * 2


def test_with_one_rank_of_many_waiting_is_not_called_a_slow_transfer(tmp_path):
    Job(transfer_us=1000, extra={("layer", 2, None): 30_000}).on_gpus(tmp_path)
    assert found(tmp_path / "trace-0.json", "rule", "basis") == [
        ("time_in_collectives", "estimate")
    ]


@pytest.mark.parametrize(
    ("link_gb_s", "cause", "saving"),
    # 1 MB takes 100 of the step's 210 ms. At 80% of 0.1 GB/s it would take 12.5.
    [(0.1, "slow_link", 87.5 / 210), (0.011, "communication", 100 / 210)],
)
def test_the_sites_link_rate_tells_a_slow_network_from_much_traffic(
    tmp_path, link_gb_s, cause, saving
):
    campaign(tmp_path, job(2, transfer_ms=100, link_gb_s=link_gb_s))
    assert found(tmp_path, "cause", "saving_share") == [(cause, pytest.approx(saving, abs=0.005))]


def two_on_gloo(folder, call, span, floats, transfer_us=20_000, **context):
    """On one machine. Steps of 100 ms that end in one collective."""
    traces = [Trace(rank, 2, "n1") for rank in range(2)]
    for trace in traces:
        for step, at in enumerate(range(0, 500_000, 100_000)):
            asked = at + 100_000 - transfer_us
            trace.step(step, at, at + 100_000).operator("aten::mm", at, asked)
            trace.gloo(call, span, asked, asked + 2, at + 99_995, floats)
        write_record(folder, trace.rank, 2, host="n1", **context)
    return write_all(folder, traces)


def test_barriers_are_not_taken_for_the_models_traffic(tmp_path):
    two_on_gloo(tmp_path, "barrier", "barrier", 1)
    assert found(tmp_path) == [("barriers_in_loop", None, pytest.approx(0.2, abs=0.005))]


@pytest.mark.parametrize(("floats", "word"), [(1000, "batch_size"), (10**7, "reduce gradients in")])
def test_only_large_messages_are_worth_compressing(tmp_path, floats, word):
    (change,) = found(two_on_gloo(tmp_path, "allreduce_", "all_reduce", floats), "change")
    assert word in change


@pytest.mark.parametrize(
    ("cores", "floats", "transfer_us", "expected"),
    [
        (2, 1000, 20_000, "unchecked"),
        (4, 1000, 20_000, "found"),
        (2, 10**7, 20_000, "found"),
        (2, 1000, 40_000, "found"),
        (2, 1000, 2_000, "passed"),
    ],
)
def test_a_slow_little_transfer_without_a_spare_core_is_in_doubt(
    tmp_path, cores, floats, transfer_us, expected
):
    affinity = {"cpu_affinity": list(range(cores))}
    two_on_gloo(tmp_path, "allreduce_", "all_reduce", floats, transfer_us, **affinity)
    assert status(tmp_path, "communication") == expected


@pytest.mark.parametrize(
    ("queued_ms", "others_ms", "threads", "saving"),
    # Of a step's 100 ms, 40 have a transfer, all beside compute.
    [(20, 30, 1, 0.2), (30, 15, 1, 0.15), (50, 50, 1, 0.4), (1, 30, 1, None), (20, 30, 2, None)],
)
def test_a_hidden_transfer_costs_the_time_for_which_it_takes_the_core(
    tmp_path, queued_ms, others_ms, threads, saving
):
    counted_ms = {"queued": queued_ms, "cpu": 100 - queued_ms}
    counted_ms["process_cpu"] = counted_ms["cpu"] + others_ms
    names = [name.removesuffix("_us") for name in COUNTERS]
    pauses = {f"{name}_ns": [counted_ms.get(name, 0) * 10**6] * 110 for name in names}
    for rank in range(2):
        trace = Trace(rank, 2, f"n{rank}")
        for step, at in enumerate(range(0, 500_000, 100_000)):
            trace.step(step, at, at + 100_000).operator("aten::mm", at + 20, at + 99_990)
            trace.gloo("allreduce_", "all_reduce", at + 2, at + 10, at + 40_010, 10**7)
        trace.write(tmp_path)
        write_record(tmp_path, rank, 2, [], [100_000] * 10, pauses=pauses, torch_threads=threads)
    expected = [("exposed_communication", pytest.approx(saving, abs=0.005))] if saving else []
    assert of_cause(tmp_path, "communication", "rule", "saving_share") == expected


def computes_then_reduces(rank, work_us, step_us):
    """Five steps of one rank of two."""
    trace = Trace(rank, 2, f"n{rank}")
    for step, at in enumerate(range(0, 5 * step_us, step_us)):
        trace.step(step, at, at + step_us).operator("aten::mm", at, at + work_us)
        trace.gloo("allreduce_", "all_reduce", at + work_us, at + work_us + 5, at + step_us - 10, 9)
    return trace


@pytest.mark.parametrize(("queued_ms", "rule"), [(1, "slow_rank"), (100, "descheduled")])
def test_a_rank_with_more_work_is_found_although_the_others_spin(tmp_path, queued_ms, rule):
    for rank, work_us in enumerate([50_000, 150_000]):
        computes_then_reduces(rank, work_us, step_us=160_000).write(tmp_path)
        samples = {"time_ns": [wall_ns(0), wall_ns(800_000)], "cpu_system_s": [0, 0]}
        samples |= {"cpu_user_s": [0, 0.8], "involuntary_switches": [0, 1000]}
        pauses = {name.replace("_us", "_ns"): [0] * 110 for name in COUNTERS}
        in_line_ns = rank * queued_ms * 10**6
        pauses["queued_ns"] = [in_line_ns] * 5 + [0] * 105
        pauses["cpu_ns"] = [160 * 10**6 - ns for ns in pauses["queued_ns"]]
        write_record(tmp_path, rank, 2, timed_us=[160_000] * 10, samples=samples, pauses=pauses)
    assert found(tmp_path) == [(rule, 1, pytest.approx(100 / 160, abs=0.005))]


@pytest.mark.parametrize("pause", ["checkpoint_ns", "gc_ns", "input_ns"])
@pytest.mark.parametrize("on_core", [True, False], ids=["computes", "blocks"])
@pytest.mark.parametrize("extra_ms", [0, 40], ids=["by chance", "always"])
def test_a_ranks_pause_does_not_confirm_that_it_computes_for_longer(
    tmp_path, pause, on_core, extra_ms
):
    """Profiled, rank 1 computes 40 ms more. Unprofiled, it pauses 20 ms and has `extra_ms` more."""
    for rank, work_us in enumerate([100_000, 140_000]):
        computes_then_reduces(rank, work_us, step_us=141_000).write(tmp_path)
        pauses = {name.replace("_us", "_ns"): [0] * 110 for name in COUNTERS}
        pauses[pause] = [0] * 5 + [rank * 20 * 10**6] * 105
        busy_ms = [work_us // 1000] * 5 + [100 + rank * (extra_ms + 20 * on_core)] * 105
        pauses["cpu_ns"] = [ms * 10**6 for ms in busy_ms]
        write_record(tmp_path, rank, 2, timed_us=[(121 + extra_ms) * 1000] * 10, pauses=pauses)
    expected = [("slow_rank", 1, pytest.approx(40 / 161, abs=0.01))] if extra_ms else []
    assert of_cause(tmp_path, "straggler") == expected


@pytest.mark.parametrize(
    ("around", "rules"),
    [("my_model", ["tensor_copies"]), ("autograd::engine::evaluate_function: Unbind", [])],
)
def test_copies_that_autograd_makes_are_not_the_scripts(tmp_path, around, rules):
    trace = Trace()
    for step, start in enumerate(range(0, 60_000, 20_000)):
        for at in range(start, start + 20_000, 1000):
            trace.add("cpu_op" if "::" in around else "user_annotation", around, at, at + 402)
            trace.operator("aten::cat", at + 1, at + 401).operator("aten::mm", at + 403, at + 999)
        trace.step(step, start, start + 20_000)
    assert found(trace.write(tmp_path), "rule") == rules


def accumulating(folder, reductions, update_between=False):
    """Three backward passes of 10 ms. After each, so many all-reduces of 10 ms."""
    traces = [Trace(rank, 2, "n1") for rank in range(2)]
    for trace in traces:
        now = node = 0
        for step in range(4):
            began = now
            for at, count in enumerate(reductions):
                for later in (1, 0):
                    name = "autograd::engine::evaluate_function: MmBackward0"
                    trace.operator(name, now, now + 5000, **{"Sequence number": node + later})
                    trace.operator("aten::mm", now + 1, now + 4999)
                    now += 5000
                node += 2
                for _ in range(count):
                    trace.gloo("allreduce_", "all_reduce", now, now + 2, now + 10_000, 10**6)
                    now += 10_000
                if update_between or at == len(reductions) - 1:
                    trace.add("user_annotation", "Optimizer.step#SGD.step", now + 1, now + 5)
                    now += 6
            trace.step(step, began, now)
    return write_all(folder, traces)


def test_reducing_after_every_micro_batch_is_the_root_of_its_communication(tmp_path):
    assert found(accumulating(tmp_path, [1, 1, 1])) == [
        ("sync_every_micro_step", None, pytest.approx(20 / 60, abs=0.005))
    ]


@pytest.mark.parametrize(
    ("reductions", "update_between"),
    [([0, 0, 1], False), ([0, 0, 3], False), ([1, 1, 1], True)],
    ids=["no_sync", "three like buckets", "an update after each"],
)
def test_reductions_that_are_needed_are_not_redundant(tmp_path, reductions, update_between):
    accumulating(tmp_path, reductions, update_between)
    assert status(tmp_path, "redundant_allreduce") == "passed"


def looping(folder, each, count=20, period_us=1000, steps=3):
    """On an A100. `each(trace, at)` fills one period, and every step ends synchronised."""
    trace = on(A100)
    for step in range(steps):
        start = step * count * period_us
        for at in range(start, start + count * period_us, period_us):
            each(trace, at)
        end = start + count * period_us
        trace.step(step, start, end).add("cuda_runtime", "cudaDeviceSynchronize", end - 3, end - 1)
    return trace.write(folder)


def queued(folder, *kernels, gpu=A100):
    """A host far ahead of its GPU. Each kernel is a name, its time, and its shape or operator."""
    trace, now = on(gpu), 0
    for step in range(3):
        began, now = now, now + 20
        for number, (name, took_us, more) in enumerate(kernels * 20):
            launch = began + 1 + 4 * number
            if "op" in more:
                shapes = {"Input Dims": more["dims"], "Input type": [more["type"]] * 2}
                trace.operator(more["op"], launch - 0.5, launch + 1, **shapes)
            trace.kernel(name, now, now := now + took_us, launch, **more.get("launch", {}))
        trace.add("cuda_runtime", "cudaDeviceSynchronize", launch + 3, now + 1)
        trace.step(step, began, now := now + 2)
    return trace.write(folder)


def test_a_gpu_that_waits_for_launches(tmp_path):
    path = looping(tmp_path, lambda t, at: t.kernel("a", at + 6, at + 31, at + 5), 100, 100)
    assert found(path) == [("launch_bound", None, pytest.approx(0.75, abs=0.02))]


def test_a_value_read_in_every_layer(tmp_path):
    def each(trace, at):
        trace.kernel("a", at + 300, at + 990, launch=at + 299)
        trace.operator("aten::item", at + 301, at + 996)
        trace.add("cuda_runtime", "cudaStreamSynchronize", at + 302, at + 995)

    ((rule, saving, evidence),) = found(looping(tmp_path, each), "rule", "saving_high", "evidence")
    assert (rule, saving) == ("host_sync", pytest.approx(0.3, abs=0.02))
    assert "cudaStreamSynchronize in aten::item" in evidence


@pytest.mark.parametrize(
    ("operator", "call", "word"),
    [
        ("aten::item", "cudaStreamSynchronize", "loss.detach()"),
        ("aten::to", "cudaStreamSynchronize", "non_blocking=True"),
        ("aten::nonzero", "cudaStreamSynchronize", "torch.where"),
        (None, "cudaDeviceSynchronize", "# torch.cuda.synchronize()"),
    ],
)
def test_the_change_fits_the_call_that_blocks(tmp_path, operator, call, word):
    def each(trace, at):
        trace.kernel("a", at + 300, at + 990, launch=at + 299)
        trace.add("cuda_runtime", call, at + 302, at + 995)
        if operator:
            trace.operator(operator, at + 301, at + 996)

    (change,) = found(looping(tmp_path, each), "change")
    assert word in change
    assert "\n" not in change


@pytest.mark.parametrize(
    ("kernel", "call", "change"),
    [
        ("a", "cudaEventQuery", 'model = torch.compile(model, mode="reduce-overhead")'),
        ("triton_poi_fused_add_0", "cudaEventQuery", 'mode="reduce-overhead"  #'),
        ("a", "cudaGraphLaunch", None),
    ],
)
def test_a_job_is_not_told_to_compile_or_to_replay_graphs_twice(tmp_path, kernel, call, change):
    def each(trace, at):
        trace.kernel(kernel, at + 6, at + 31, at + 5).add("cuda_runtime", call, at + 8, at + 9)

    (offered,) = found(looping(tmp_path, each, 100, 100), "change")
    assert offered.startswith(change) if change else not offered


def test_double_precision_saves_at_most_half(tmp_path):
    mm = {"op": "aten::mm", "dims": [[512, 512]] * 2, "type": "double"}
    path = queued(tmp_path, ("ampere_dgemm_64x64_nn", 1000, mm))
    assert of_cause(path, "precision") == [("double_precision", None, pytest.approx(0.5, abs=0.01))]


def test_layout_conversions(tmp_path):
    path = queued(tmp_path, (HALF, 900, {}), ("cudnn::ops::nchwToNhwcKernel<half>", 100, {}))
    assert found(path) == [("layout_conversions", None, pytest.approx(0.1, abs=0.005))]


@pytest.mark.parametrize(
    ("norm", "is_offered"),
    [("cudnn::bn_fw_tr_1C11_kernel_NCHW", True), ("cudnn::batchnorm_fwtr_nhwc_semiPersist", False)],
)
def test_channels_last_is_not_offered_to_a_model_that_has_it(tmp_path, norm, is_offered):
    path = queued(tmp_path, (HALF, 800, {}), ("nhwcToNchwKernel", 100, {}), (norm, 100, {}))
    assert list(map(bool, found(path, "change"))) == [is_offered]


def test_pinning_shortens_a_batchs_copy_but_does_not_remove_it(tmp_path):
    copy = ("Memcpy HtoD (Pageable -> Device)", 300, {"launch": {"category": "gpu_memcpy"}})
    path = queued(tmp_path, copy, (HALF, 700, {}))
    assert found(path, "rule", "saving_share") == [
        ("pageable_copies", pytest.approx(0.3 * 0.55, abs=0.01))
    ]


@pytest.mark.parametrize(("took_us", "savings"), [(50, []), (300, [0.3])])
def test_pinned_copies_that_no_compute_hides(tmp_path, took_us, savings):
    pinned = ("Memcpy HtoD (Pinned -> Device)", took_us, {"launch": {"category": "gpu_memcpy"}})
    path = queued(tmp_path, pinned, (HALF, 1000 - took_us, {}))
    assert found(path) == [("exposed_copies", None, pytest.approx(s, abs=0.005)) for s in savings]


def test_a_last_wave_that_is_nearly_empty(tmp_path):
    # One block of 1,024 threads and 64 registers fits an SM, so 109 blocks take two waves of 108.
    path = queued(tmp_path, ("a_kernel", 1000, {"launch": shape(109, 1024, 64)}))
    assert found(path) == [("underfilled_waves", None, pytest.approx(1 - 109 / 216, abs=0.01))]


def test_a_misaligned_product_is_to_be_padded(tmp_path):
    mm = {"op": "aten::mm", "dims": [[4096, 1024], [1024, 5001]], "type": "c10::Half"}
    ((rule, advice),) = of_cause(
        queued(tmp_path, (HALF, 1000, mm)), "kernel_shape", "rule", "advice"
    )
    assert rule == "misaligned_gemm"
    assert "from 5001 to 5008" in advice


@pytest.mark.parametrize(("activation", "rules"), [(3000, []), (8000, ["memory_nearly_full"])])
def test_memory_above_nine_tenths(tmp_path, activation, rules):
    trace = call(product(training_step(activation=activation), 8, 8, 8, 5), "a", [], "", "k", 1, 40)
    assert found(trace.write(tmp_path), "rule") == rules


def test_a_trace_of_a_few_kernels_is_not_judged(tmp_path):
    path = Trace().step(0, 0, 1000).kernel("a", 5, 6, 1).kernel("b", 900, 901, 899).write(tmp_path)
    assert found(path) == []
    checks = table("checks", path).set_index("cause")
    assert checks["status"]["host_overhead"] == "unchecked"
    assert "rankscope run" in checks["remedy"]["garbage_collection"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_benchmark_of_collectives_has_no_precision_to_judge(tmp_path):
    trace = on(A100).step(0, 0, 6100).operator("aten::empty", 1, 2)
    for start in range(10, 6000, 100):
        trace.nccl("allreduce", start, start + 90)
    assert status(trace.write(tmp_path), "precision") == "not_applicable"


@pytest.mark.parametrize(("kernel_us", "lost"), [(20_000, 0.6), (80_000, None)])
def test_a_generator_costs_only_what_the_gpu_does_not_hide(tmp_path, kernel_us, lost):
    """The host launches a kernel, fetches for 50 ms, and then waits for the kernel."""
    trace, step_us = Trace(), max(kernel_us, 50_000) + 100
    starts = [step * step_us for step in range(5)]
    for step, start in enumerate(starts):
        trace.step(step, start, start + step_us).operator("aten::mm", start, start + 20)
        trace.kernel("gemm", start + 10, start + 10 + kernel_us, launch=start + 5)
        trace.add("cuda_runtime", "cudaDeviceSynchronize", start + 50_050, start + step_us - 40)
    trace.write(tmp_path)
    pauses = {name.replace("_us", "_ns"): [0] * 110 for name in COUNTERS}
    pauses["input_ns"] = [50_000_000] * 110
    spans = [("input", start + 30, start + 50_030) for start in starts]
    context = {"pauses": pauses, "feed": {"source": "code"}}
    write_record(tmp_path, 0, 1, spans, timed_us=[step_us] * 10, **context)
    expected = [("slow_feed", None, pytest.approx(lost, abs=0.01))] if lost else []
    assert of_cause(tmp_path, "input_pipeline") == expected
    assert ("input_pipeline" in set(table("idle", tmp_path)["cause"])) == bool(lost)
