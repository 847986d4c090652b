"""The drilldown table. Expected times are worked out by hand."""

import marshal
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankscope._analysis.kernels.drilldown import trees
from tests.analysis.test_operators import ENGINE, numbered, training
from tests.profiles import SAMPLES
from tests.traces import Trace, table, values, write_all, write_campaign

MAIN = "Main thread and autograd"
STEP = "step (train.py:3)"
_PROFILED = {"steps_ms": [[1, 1]], "phases": ["profiled"] * 2}


def by_path(rows, *columns):
    paths = {None: ()}
    for node, parent, name in values(rows, "node", "parent", "name"):
        paths[node] = (*paths[parent], name)
    return dict(zip(list(paths.values())[1:], values(rows, *columns), strict=True))


def assert_adds_up(rows):
    for _, tree in rows.groupby("run"):
        for side in ("host", "device"):
            below = tree.groupby("parent")[f"{side}_us"].sum().reindex(tree["node"], fill_value=0)
            total = tree[f"{side}_self_us"].to_numpy() + below.to_numpy()
            assert total == pytest.approx(tree[f"{side}_us"].to_numpy(), nan_ok=True)
            assert not (tree[f"{side}_self_us"] < 0).any()


def test_from_function_to_kernel_with_backward_under_forward(tmp_path):
    rows = table("drilldown", training().write(tmp_path))
    found = by_path(rows, "host_us", "host_self_us", "device_us")
    linear = (MAIN, STEP, "Linear_0", "aten::linear")
    assert found[(MAIN,)] == (1000, 105, 310)
    # 845 long, less the module, 110 of waiting for autograd, the optimizer and two operators.
    assert found[MAIN, STEP] == (845, 845 - 140 - 110 - 100 - 20, 310)
    assert found[linear] == (90 + 110, 25, 300)
    assert found[*linear, "aten::addmm", "cudaLaunchKernel", "gemm"] == (0, 0, 100)
    assert found[*linear, "AddmmBackward0", "aten::mm", "cuLaunchKernel"] == (10, 10, 200)
    assert by_path(rows, "backward_host_us", "backward_device_us")[linear] == (110, 200)
    assert found["Device work whose launch was not recorded", "stray"] == (0, 0, 10)
    assert rows["os_us"].isna().all()
    assert_adds_up(rows)


def test_costs_are_for_one_step_of_one_rank_and_name_the_slowest(tmp_path):
    traces = [Trace(rank, 2).step(1, 100, 200).step(2, 200, 300) for rank in range(2)]
    for trace in traces:
        for start in (0, 100, 200):
            trace.operator("aten::mm", start, start + 10 + 40 * trace.rank)
            trace.kernel("gemm", start + 150, start + 170, launch=start + 1)
    rows = table("drilldown", write_all(tmp_path, traces))
    columns = ("calls", "host_us", "device_us", "max_host_us", "max_rank", "ranks", "steps")
    assert by_path(rows, *columns)[MAIN, "aten::mm"] == (1, 30, 20, 50, 1, "0,1", 2)


def test_work_left_over_from_before_the_trace_is_not_counted(tmp_path):
    trace = Trace().step(1, 0, 100).kernel("backlog", 10, 50).kernel("own", 50, 60, launch=5)
    assert table("drilldown", trace.write(tmp_path))["device_self_us"].sum() == 10


def test_without_steps_times_are_totals_and_without_a_device_null(tmp_path):
    trace = Trace().operator("aten::mm", 0, 10).operator("aten::mm", 20, 30)
    rows = table("drilldown", trace.operator("aten::pin", 0, 99, tid=5).write(tmp_path))
    assert by_path(rows, "calls", "host_us", "device_us", "steps") == {
        (MAIN,): (None, 30, None, None),
        (MAIN, "aten::mm"): (2, 20, None, None),
        ("Other threads",): (None, 99, None, None),
        ("Other threads", "aten::pin"): (1, 99, None, None),
    }


def test_a_bushy_or_deep_trace_is_bounded_and_still_adds_up(tmp_path):
    trace = Trace().step(1, 0, 100_000)
    for at in range(5000):
        trace.operator(f"op::{at}", 10 * at, 10 * at + 1 + at / 1000)
    for at in range(2000):
        trace.operator("op::again", 60_000 + at, 70_000 - at)
    rows = table("drilldown", trace.write(tmp_path))
    assert (len(rows), rows["depth"].max(), rows["host_us"][0]) == (4001, 100, 100_000)
    # The root and 100 levels leave room for 3,899 of the 5,000.
    assert values(rows[rows["level"] == "rest"], "name", "host_us") == [
        ("1,101 smaller entries", pytest.approx(1101 + 1100 * 1101 / 2000))
    ]
    assert_adds_up(rows)


_EVENT = st.tuples(
    st.sampled_from(["aten::a", "aten::b", "nn.Module: M", "a.py(1): f", ENGINE + "ABackward0"]),
    st.integers(1, 120),
    st.integers(0, 60),
    st.integers(0, 2),
)


@settings(max_examples=25)
@given(st.lists(_EVENT, min_size=1, max_size=15))
def test_however_events_overlap_a_thread_adds_up_to_its_step(events):
    trace = Trace().step(1, 10, 110)
    for name, start, length, number in events:
        category = "python_function" if ".py" in name else "cpu_op"
        trace.add(category, name, start, start + length, **numbered(number))
    with tempfile.TemporaryDirectory() as folder:
        rows = table("drilldown", trace.write(Path(folder)))
    assert rows["host_self_us"].sum() == pytest.approx(100)
    assert_adds_up(rows)


def pstats(functions):
    """Each function has its own seconds, and the inclusive seconds of each caller's one call."""
    return marshal.dumps(
        {
            function: (
                *[len(callers) or 1] * 2,
                own,
                sum(callers.values()) or own,
                {caller: (1, 1, 0.0, cost) for caller, cost in callers.items()},
            )
            for function, (own, callers) in functions.items()
        }
    )


def test_a_shared_function_is_not_shared_out_by_guess(tmp_path):
    top, left, right, shared = (("/home/u/a.py", 1, name) for name in ("top", "l", "r", "shared"))
    leaf = ("~", 0, "<built-in method sleep>")
    functions = {
        top: (1.0, {}),
        left: (1.0, {top: 5.0}),
        right: (1.0, {top: 7.0}),
        shared: (4.0, {left: 2.0, right: 6.0}),
        leaf: (6.0, {left: 2.0, shared: 4.0}),
    }
    (tmp_path / "a.prof").write_bytes(pstats(functions))
    rows = table("drilldown", tmp_path / "a.prof")
    found = {
        " ".join(name.split()[0] for name in path[1:]): time_us / 1e6
        for path, time_us in by_path(rows, "host_us").items()
    }
    assert found == {
        **{"": 13, "top": 13, "top r": 1},
        **{"top l": 3, "top l <built-in": 2, "top shared": 8, "top shared <built-in": 4},
    }
    assert dict(values(rows, "name", "cprofile_us"))["r (a.py:1)"] == 7e6


def joined_campaign(folder):
    runs = {name: _PROFILED | {"profiler": name} for name in ("torch", "cprofile")}
    runs["larger"] = runs["torch"] | {"ranks": 2}
    write_campaign(folder, runs)
    for name in ("torch", "larger"):
        training().write(folder / "runs" / name / "ranks", "rank0.json")
    functions = {("/home/u/train.py", 3, "step"): (0.004, {})}
    functions["/home/u/retrain.py", 3, "step"] = (9.0, {})
    (folder / "runs/cprofile/ranks/rank0.pstats").write_bytes(pstats(functions))
    return folder


def test_only_the_same_function_in_a_run_of_the_same_size_is_joined(tmp_path):
    rows = table("drilldown", joined_campaign(tmp_path))
    joined = rows[rows["cprofile_us"].notna() & (rows["profiler"] == "torch")]
    assert values(joined, "run", "name", "cprofile_us") == [("torch", STEP, 2000)]


@pytest.mark.parametrize("job", ["resnet50_v100_2021_format", "mi210_device_only", "no_rank"])
def test_real_traces_add_up(corpus, job):
    assert_adds_up(table("drilldown", corpus / "torch" / job))


def test_device_time_is_that_of_the_kernels_table(corpus):
    source = corpus / "torch" / "alexnet_no_steps"
    total_us = table("kernels", source)["total_us"].sum()
    assert table("drilldown", source)["device_self_us"].sum() == pytest.approx(total_us)


def test_nsys_figures_stand_beside_the_same_path_only(tmp_path):
    runs = {name: _PROFILED | {"profiler": name} for name in ("torch", "nsys")}
    write_campaign(tmp_path, runs)
    training().write(tmp_path / "runs/torch/ranks", "rank0.json")
    other = Trace().step(1, 0, 500).add("user_annotation", "Optimizer.step#SGD.step", 100, 130)
    other.operator("aten::add_", 110, 120).operator("aten::linear", 0, 50)
    # The same path as in the other run, but without its backward work.
    other.add("user_annotation", "nn.Module: Linear_0", 200, 300).operator("aten::linear", 210, 290)
    other.operator(ENGINE + "AddmmBackward0", 400, 410).write(
        tmp_path / "runs/nsys/ranks", "rank0.json"
    )
    rows = table("drilldown", tmp_path)
    joined = rows[rows["nsys_host_us"].notna()]
    assert values(joined, "run", "name", "nsys_host_us", "nsys_device_us") == [
        ("torch", MAIN, 500, None),
        ("torch", "Optimizer.step#SGD.step", 30, None),
        ("torch", "aten::add_", 10, None),
    ]


def test_a_blocking_mpi_call_is_one_row():
    rows = table("drilldown", SAMPLES / "nsys" / "two_ranks.sqlite.gz")
    call = rows[rows["name"] == "MPI_Allreduce"]
    assert call["host_self_us"].sum() > 0
    assert "mpi:Allreduce" not in set(rows["name"])


def test_a_kernel_that_is_scattered_over_many_small_paths_is_not_pruned():
    """Fifty callers of 1 µs each launch it, and it outweighs each of fifty kernels of 2 µs."""
    rows = [(-1, "root", "root", 0)] + [(0, "kernel", f"own {at}", 2) for at in range(50)]
    for at in range(50):
        rows += [(0, "operator", f"caller {at}", 0), (len(rows), "kernel", "scattered", 1)]
    tree = pd.DataFrame(rows, columns=["parent", "level", "name", "device_self_us"])
    costs = dict.fromkeys(trees.COSTS.keys() - {"device_self_us"}, 0.0)
    small = trees.pruned(trees.mean({0: tree.assign(calls=1, **costs)}), 10)
    assert "scattered" in small["name"].tolist()
    assert small["device_self_us"].sum() == 150


def test_ranges_that_are_named_after_their_step_share_a_row(tmp_path):
    trace = Trace()
    for at in range(2):
        trace.step(at, 100 * at, 100 * at + 100).operator("aten::mm", 100 * at + 20, 100 * at + 30)
        trace.add("user_annotation", f"step {at}", 100 * at + 10, 100 * at + 50)
    found = by_path(table("drilldown", trace.write(tmp_path)), "calls", "host_us")
    assert (found[MAIN, "step N"], found[MAIN, "step N", "aten::mm"]) == ((1, 40), (1, 10))
