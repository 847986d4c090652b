import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import idle
from tests.traces import DAMAGED, Trace, table, values

PAGEABLE = "Memcpy HtoD (Pageable -> Device)"


def results_of(path, *names):
    return Results(None, {name: table(name, path).assign(run="run") for name in names})


def causes(source):
    return table("idle", source).groupby("cause")["idle_us"].sum().to_dict()


def call(trace, name, start, end, tid=1):
    return trace.add("cuda_runtime", name, start, end, tid)


def test_a_gap_is_the_hosts_until_the_launch_returns(tmp_path):
    trace = Trace().kernel("a", 10, 20, launch=0).kernel("b", 55, 60, launch=49.5)
    trace.kernel("c", 62, 70, launch=51).kernel("d", 5070, 5080, launch=5069.5)
    assert causes(trace.write(tmp_path)) == {"launch_bound": 30, "queued": 7, "host_work": 5000}


def test_a_synchronising_call_is_named_with_its_operator_and_place(tmp_path):
    trace = Trace().kernel("a", 10, 1000, launch=0).kernel("b", 1200, 1300, launch=1199.5)
    trace.add("python_function", "train.py(40): log_loss", 90, 1020)
    trace.operator("aten::item", 95, 1015).operator("aten::_local_scalar_dense", 96, 1014)
    call(trace, "cudaStreamSynchronize", 100, 1010)
    columns = ("cause", "call", "operator", "place", "calls", "blocked_us", "idle_us", "share")
    assert values(table("idle", trace.write(tmp_path)), *columns) == [
        (
            "host_sync",
            "cudaStreamSynchronize",
            "aten::item",
            "log_loss (train.py:40)",
            1,
            910,
            200,
            1,
        )
    ]


def test_a_call_answers_for_no_more_than_the_lead_that_it_cost(tmp_path):
    trace = Trace().kernel("a", 10, 100, launch=0).kernel("b", 120, 130, launch=119.5)
    trace.kernel("c", 600, 610, launch=599.5)
    call(trace, "hipDeviceSynchronize", 70, 100)
    assert causes(trace.write(tmp_path)) == {"host_sync": 30, "launch_bound": 460}


def test_the_long_wait_is_blamed_and_not_the_short_one_after_it(tmp_path):
    trace = Trace().kernel("a", 10, 500, launch=0).kernel("b", 700, 710, launch=699.5)
    call(call(trace, "cudaEventSynchronize", 20, 500), "cudaStreamSynchronize", 510, 515)
    assert values(table("idle", trace.write(tmp_path)), "call", "idle_us") == [
        ("cudaEventSynchronize", 195),
        ("cudaStreamSynchronize", 5),
    ]


def test_waiting_for_another_rank_is_no_lead(tmp_path):
    trace = Trace().kernel("a", 10, 50, launch=0).nccl("allreduce", 50, 500, launch=5)
    trace.kernel("b", 700, 710, launch=699.5)
    call(trace, "cudaStreamSynchronize", 20, 500)
    assert causes(trace.write(tmp_path)) == {"host_sync": 30, "launch_bound": 170}


def test_a_long_wait_after_the_launch_is_not_called_its_latency(tmp_path):
    trace = Trace().kernel("a", 10, 20, launch=0).kernel("b", 25, 30, launch=1)
    trace.kernel("c", 9030, 9040, launch=2)
    assert causes(trace.write(tmp_path)) == {"queued": 5, "unknown": 9000}


@pytest.mark.parametrize(("name", "cause"), [("cudaFree", "allocation"), ("cudaFreeAsync", None)])
def test_freeing_memory_goes_with_allocating_it(tmp_path, name, cause):
    trace = Trace().kernel("a", 10, 20, launch=0).kernel("b", 120, 130, launch=119.5)
    assert causes(call(trace, name, 20, 120).write(tmp_path)) == {cause or "launch_bound": 100}


@pytest.mark.parametrize(("in_operator_us", "ending"), [(100, "calls."), (400, "in aten::item.")])
def test_the_opening_names_an_operator_only_if_it_has_most_of_the_cause(
    tmp_path, in_operator_us, ending
):
    trace = Trace().kernel("a", 10, 20, launch=0).kernel("b", 620, 630, launch=619.5)
    trace.operator("aten::item", 19, 20 + in_operator_us)
    call(trace, "cudaStreamSynchronize", 20, 20 + in_operator_us)
    call(trace, "cudaDeviceSynchronize", 21 + in_operator_us, 619)
    (sentence,) = idle.sentences(results_of(trace.write(tmp_path), "idle", "device_time"), "run")
    assert sentence.endswith(ending)


def test_a_thread_that_launches_no_kernels_may_wait(tmp_path):
    trace = Trace().kernel("a", 10, 500, launch=0).kernel("b", 700, 710, launch=699.5)
    call(trace, "cudaEventSynchronize", 20, 600, tid=2)
    assert causes(trace.write(tmp_path)) == {"launch_bound": 200}


@pytest.mark.parametrize(
    ("copy", "expected"),
    [
        (PAGEABLE, {"pageable_copy": 210, "launch_bound": 90}),
        ("Memcpy HtoD (Pinned -> Device)", {"host_sync": 10, "launch_bound": 290}),
        ("Memcpy DtoH (Device -> Pageable)", {"host_sync": 210, "launch_bound": 90}),
    ],
)
def test_copies_block_by_the_kind_of_host_memory(tmp_path, copy, expected):
    trace = Trace().kernel("a", 10, 100, launch=0).kernel("b", 410, 420, launch=409.5)
    trace.add("cuda_runtime", "cudaMemcpyAsync", 100, 300, correlation=9)
    trace.add("gpu_memcpy", copy, 300, 310, 7, 0, correlation=9)
    call(trace, "cudaStreamSynchronize", 300, 310)
    assert causes(trace.write(tmp_path)) == expected


def test_input_comes_before_the_synchronisation_that_exposed_it(tmp_path):
    trace = Trace().kernel("a", 10, 500, launch=0).kernel("b", 900, 910, launch=899.5)
    call(trace, "cudaStreamSynchronize", 20, 500).loading(550, 850)
    assert causes(trace.write(tmp_path)) == {"input_pipeline": 300, "host_sync": 100}


@pytest.mark.parametrize("launch", ["cudaLaunchKernel", "hipGraphLaunch"])
def test_no_cause_is_claimed_where_a_kernel_was_lost(tmp_path, launch):
    trace = Trace().kernel("a", 10, 100, launch=0).kernel("b", 900, 910, launch=899.5)
    trace.kernel("c", 950, 960, launch=949.5).kernel("launched before the trace", 990, 995)
    trace.add("cuda_runtime", launch, 20, 21, correlation=99)
    call(trace, "cudaStreamSynchronize", 880, 890)
    assert causes(trace.write(tmp_path)) == {"lost_records": 800, "launch_bound": 40, "unknown": 30}


def test_the_time_between_windows_is_not_idle():
    assert sum(causes(DAMAGED / "two_windows").values()) == 900


TIMES = st.integers(1, 3000)
NAMES = st.sampled_from(["cudaStreamSynchronize", "cudaMalloc", "cudaLaunchKernel", "cudaMemcpy"])


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(TIMES, st.integers(0, 300), st.none() | TIMES, st.integers(0, 1)), min_size=2
    ),
    st.lists(st.tuples(NAMES, TIMES, st.integers(0, 900))),
)
def test_the_causes_add_up_to_each_devices_idle_time(tmp_path_factory, kernels, calls):
    trace = Trace()
    for start, length, launch, device in kernels:
        trace.kernel("k", start, start + length, launch, device=device)
    for number, (name, start, length) in enumerate(calls):
        trace.add("cuda_runtime", name, start, start + length, correlation=1000 + number)
    path = trace.write(tmp_path_factory.mktemp("idle"))
    rows = table("idle", path)
    assert (rows["idle_us"] > 0).all()
    for device, idle_us in values(table("device_time", path), "device", "idle_us"):
        assert rows["idle_us"][rows["device"] == device].sum() == pytest.approx(idle_us)


@pytest.mark.parametrize("job", ["dlrm_v100_8_ranks", "qwen_h100_shapes", "mi250_tiny"])
def test_real_traces_agree_with_device_time(corpus, job):
    source = corpus / "torch" / job
    expected = table("device_time", source)["idle_us"].sum()
    assert sum(causes(source).values()) == pytest.approx(expected)
