"""The `hotspots` and `profilers` tables, and the call tree."""

import json
import statistics
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankscope._analysis.kernels.drilldown.call_tree import MOST_FRAMES, call_tree
from rankscope._analysis.tables import hotspots as hotspots_table
from rankscope._pipeline.readers.tally import Tally
from tests.profiles import SAMPLES, by_name, read, write_callgrind, write_pstats
from tests.traces import Trace, table, values, write_campaign


def test_a_hot_spot_on_one_rank_stands_out(tmp_path):
    write_pstats(tmp_path / "rank0.pstats", train=10.0, log=0.01)
    write_pstats(tmp_path / "rank4.pstats", train=11.0, log=0.2, planted=3.0)
    rows = table("hotspots", tmp_path)
    spread = ("min_cost", "median_cost", "max_cost", "max_rank", "stands_out")
    assert values(rows[rows["rank"] == 4], "function", *spread) == [
        ("train", 10, 10, 11, 4, False),
        ("planted", 0, 0, 3, 4, True),
        ("log", 0.01, 0.01, 0.2, 4, False),
    ]


def test_a_function_that_a_summary_does_not_list_is_not_taken_to_cost_nothing():
    rows = table("hotspots", SAMPLES / "vtune" / "slurm.out")
    assert values(rows, "function", "min_cost", "stands_out") == [
        ("relax", 15, False),
        ("memcpy", None, None),
        ("relax", 15, False),
    ]


_COSTS = st.dictionaries(st.sampled_from("abcdef"), st.integers(1, 50), min_size=1)


@settings(max_examples=15)
@given(st.lists(_COSTS, min_size=2, max_size=5))
def test_spread_against_plain_statistics(tmp_path_factory, ranks):
    folder = tmp_path_factory.mktemp("job")
    for rank, counts in enumerate(ranks):
        write_callgrind(folder / f"rank{rank}.out", rank + 1, **counts)
    columns = ("function", "min_cost", "median_cost", "max_cost", "max_rank")
    for name, *found in values(table("hotspots", folder), *columns):
        own = [counts.get(name, 0) for counts in ranks]
        assert found == [min(own), statistics.median_low(own), max(own), own.index(max(own))]


def test_past_the_limit_the_cheapest_functions_share_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(hotspots_table, "MOST_ROWS", 100)
    counts = {f"f{n}": n for n in range(1, 201)}
    write_callgrind(tmp_path / "rank0.out", 1, **counts)
    write_callgrind(tmp_path / "rank1.out", 2, **counts | {"f1": 9001})
    rows = table("hotspots", tmp_path)
    assert rows.groupby("rank")["self_cost"].sum().tolist() == [20100, 29100]
    assert len(rows) == 2 * 51
    assert values(rows[rows["function"] == "f1"], "self_cost", "stands_out") == [
        (1, False),
        (9001, True),
    ]


def paths(found):
    named = []
    for frame in call_tree(found):
        above = named[frame.parent][0] + "/" if frame.parent >= 0 else ""
        name = found.functions["function"][frame.function]
        named.append((above + name, frame.cost, frame.is_estimate))
    return {path: (cost, is_estimate) for path, cost, is_estimate in named}


@given(st.dictionaries(st.text("abc", min_size=1, max_size=5), st.integers(1, 9), max_size=20))
def test_stacks_give_exact_trees_and_inclusive_costs(stacks):
    tally, below, inclusive = Tally(), Counter(), Counter()
    for stack, cost in stacks.items():
        tally.add_stack([tally.function(name) for name in stack], cost)
        below.update({"/".join(stack[: n + 1]): cost for n in range(len(stack))})
        inclusive.update(dict.fromkeys(stack, cost))
    found = tally.finish("s")
    assert by_name(found, "inclusive_cost") == inclusive
    assert paths(found) == {path: (cost, False) for path, cost in below.items()}


def test_below_a_function_with_two_callers_costs_are_marked_as_estimates():
    tally = Tally()
    main, a, shared, leaf = map(tally.function, ("main", "a", "shared", "leaf"))
    for function, own, inclusive in ((main, 1, 10), (a, 1, 7), (shared, 4, 8), (leaf, 4, 4)):
        tally.add(function, own, inclusive)
    for caller, callee, cost in (
        (main, a, 7),
        (main, shared, 2),
        (a, shared, 6),
        (shared, leaf, 4),
    ):
        tally.add_arc(caller, callee, 1, cost)
    assert paths(tally.finish("s")) == {
        "main": (10, False),
        "main/a": (7, False),
        "main/a/shared": (6, False),
        "main/a/shared/leaf": (3, True),
        "main/shared": (2, False),
        "main/shared/leaf": (1, True),
    }


def test_a_recursive_function_that_was_entered_from_outside_the_profile_is_a_root():
    """As a module's call is: its nested entries, from two callers, add up to more than itself."""
    tally = Tally()
    call, net, block = map(tally.function, ("call", "net", "block"))
    for function, own, inclusive, calls in ((call, 8, 10, 3), (net, 1, 10, 1), (block, 1, 9, 1)):
        tally.add(function, own, inclusive, calls)
    for caller, callee, cost in (
        (call, net, 10),
        (net, call, 9),
        (call, block, 9),
        (block, call, 8),
    ):
        tally.add_arc(caller, callee, 1, cost)
    assert paths(tally.finish("s"))["call"] == (10, False)


def test_a_tree_is_bounded_and_gprof_has_none():
    tally = Tally()
    tally.add_stack([tally.function(f"f{depth}") for depth in range(5000)], 1)
    assert len(call_tree(tally.finish("s"))) == MOST_FRAMES
    assert call_tree(read(SAMPLES / "gprof" / "gnu.txt")[0][0]) == []


def profiled(profiler, *steps_ms, **more):
    return {"profiler": profiler, "steps_ms": steps_ms, "phases": ["profiled"] * 9, **more}


def test_profilers_are_compared_with_the_unprofiled_run_of_their_size(tmp_path):
    runs = {
        "none": {"profiler": "none", "steps_ms": [[8, 8], [10, 10]]},
        "python": profiled("cprofile", [12, 12], [9, 9]),
        "python again": profiled("cprofile", [13, 13], [9, 9], repeat=1),
        "trace": profiled("torch", [9, 9], [9, 9], output_bytes=777),
        "crashed": profiled("callgrind", [500], [500], state="failed", cause="crash"),
        "alone": profiled("gprof", [20]),
    }
    write_campaign(tmp_path, runs)
    for name in ("python", "python again"):
        path = write_pstats(tmp_path / "runs" / name / "ranks" / "rank1.pstats", work=1.0)
    trace = Trace(0, 2).step(0, 0, 100)
    trace.operator("aten::mm", 1, 9)
    trace.kernel("gemm", 5, 20, launch=2)
    trace.write(tmp_path / "runs" / "trace" / "ranks")

    rows = table("profilers", tmp_path).set_index("profiler")
    columns = ("slowdown", "overhead_share", "output_bytes", "profiled_ranks", "repeats", "layers")
    assert values(rows.loc[["none", "cprofile", "torch"]], *columns) == [
        (1, 0, 0, 0, 1, None),
        (1.25, pytest.approx(0.2), path.stat().st_size, 1, 2, "python"),
        (0.9, 0, 777, 1, 1, "operator, runtime, device"),
    ]
    assert rows.at["cprofile", "slowdown_low"] < 1.25 < rows.at["cprofile", "slowdown_high"]
    assert values(rows.loc[["callgrind", "gprof"]], "slowdown", "reason") == [
        (None, "the run did not complete (crash)"),
        (None, "no run without a profiler: add `none` to --profiler"),
    ]


@pytest.mark.parametrize(("unprofiled", "slowdown"), [("whole", 30), ("optimizer", None)])
def test_a_whole_program_is_compared_only_with_a_whole_program(tmp_path, unprofiled, slowdown):
    runs = {"a": {"profiler": "none", "steps_ms": [[10]]}, "b": profiled("callgrind", [300])}
    write_campaign(tmp_path, runs)
    for name, source in (("a", unprofiled), ("b", "whole")):
        path = tmp_path / "runs" / name / "ranks" / "rank0.record.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"step_source": source}))
    assert values(table("profilers", tmp_path)[1:], "slowdown", "basis") == [(slowdown, "program")]


def test_a_run_that_was_slow_before_its_profiler_started_leaves_the_slowdown_in_doubt(tmp_path):
    slow = {"steps_ms": [[50, 50, 55, 55]], "phases": ["timed"] * 2 + ["profiled"] * 2}
    write_campaign(tmp_path, {"a": {"profiler": "none", "steps_ms": [[10, 10]]}, "b": slow})
    row = table("profilers", tmp_path)[1:]
    assert values(row, "slowdown", "slowdown_low", "slowdown_high") == [(5.5, 1.1, 5.5)]
