"""A store that a release wrote opens in every later one. Never write these files anew.

0.1.0.h5 was merged from these in tests/fixtures: damaged/minified_rank_2_missing, and in samples/
nsys/two_ranks.sqlite.gz, callgrind/calls.out and rank_record. 0.2.0.h5 was merged from the samples
of the formats that were new in that release.
"""

from pathlib import Path

import pytest

import rankscope
from rankscope._analysis.model.rank_trace import traces
from tests.traces import DAMAGED, values

STORE = Path(__file__).parents[1] / "fixtures" / "stores" / "0.1.0.h5"
TORCH, NSYS, CALLGRIND, RECORD = "minified_rank_2_missing", "two_ranks", "calls.out", "rank_record"


@pytest.fixture(scope="module", params=["alone", "merged with new traces"])
def rows(request):
    more = [] if request.param == "alone" else [DAMAGED / "clean.json"]
    profile = rankscope.open(STORE, *more, workers=1)

    def of(table, run, *columns, where="run == run"):
        found = profile.table(table).query(where)
        return values(found[found["run"] == run], *columns)

    return of


def test_runs_ranks_and_notes(rows):
    assert rows("runs", TORCH, "profiler", "state", "ranks") == [("torch", "completed", 4)]
    assert rows("runs", RECORD, "step_source", "step_us") == [("optimizer", 2000)]
    assert rows("ranks", TORCH, "rank", "world_size") == [(0, 4), (1, 4), (3, 4)]
    assert rows("ranks", NSYS, "host", "clock_offset_us") == [("node1", 0)] * 2
    assert "missing_ranks" in rows("notes", TORCH, "code")


def test_events(rows):
    """In each of two steps of 1000 us: a GEMM at 100-400, NCCL at 300-700, a copy at 800-850."""
    columns = ("span_us", "compute_us", "comm_us", "exposed_comm_us", "idle_us")
    assert rows("device_time", TORCH, *columns) == [(1750, 600, 800, 600, 450)] * 3
    columns = ("step", "compute_us", "transfer_us", "copy_us", "host_us")
    assert rows("steps", TORCH, *columns) == [(1, 300, 300, 50, 350), (2, 300, 300, 50, 350)] * 3
    kernels = rows("kernels", TORCH, "name", "calls", "total_us")
    assert ("ampere_sgemm_128x64_nn", 6, 1800) in kernels


def test_collectives(rows):
    """By the export's MPI table, the first all-reduce of 100 doubles starts at 799,971,894 ns on
    rank 0, and lasts from 1,009,171,330 to 1,011,997,430 ns on rank 1."""
    columns = ("step", "bytes", "last_rank", "wait_us", "transfer_us")
    first, *_ = rows("collectives", NSYS, *columns, where="op == 'all_reduce'")
    assert first == pytest.approx((5, 800, 1, 209_199.436 / 2, 2826.1))


def test_hot_spots(rows):
    """The export has 28 and 3 samples of 2 ms. callgrind_annotate gives the instructions."""
    yielding = rows("hotspots", NSYS, "self_cost", where="function == '__sched_yield'")
    assert yielding == pytest.approx([0.056, 0.006])
    costliest, *_ = rows("hotspots", CALLGRIND, "function", "self_cost", "unit", "calls")
    assert costliest == ("spin", 8472, "instructions", 6)
    assert rows("hotspots", CALLGRIND, "inclusive_cost", where="function == 'main'") == [11_484]


def test_callers_and_stacks():
    campaign = rankscope.open(STORE, workers=1)._campaign
    ranks = (campaign.run(name).ranks[0] for name in (CALLGRIND, NSYS))
    counted, sampled = (trace.events.hotspots() for trace in traces(ranks))
    names, arcs = counted.functions["function"], counted.arcs
    calls = zip(names[arcs["caller"]], names[arcs["callee"]], arcs["calls"], strict=True)
    assert {("even", "spin", 5), ("fib", "fib", 176)} <= set(calls)
    is_yield = sampled.functions["function"][sampled.stacks["function"]] == "__sched_yield"
    assert sampled.stacks["self_cost"][is_yield].sum() == pytest.approx(0.056)


@pytest.mark.parametrize("more", [[], [DAMAGED / "clean.json"]], ids=["alone", "merged"])
def test_the_formats_of_0_2_0(more):
    """Each value can be read off its sample."""
    profile = rankscope.open(STORE.with_name("0.2.0.h5"), *more, workers=1)

    def first(table, where, *columns):
        return values(profile.table(table).query(where), *columns)[0]

    assert first("hotspots", "run == 'folded'", "function", "self_cost") == ("hot", 42)
    assert first("thread_states", "is_main", "thread", "name") == (4775, "solver")
    assert first("system_calls", "rank == 0", "call", "calls") == ("pthread_mutex_lock", 12)
    assert first("kernels", "library == 'rocBLAS'", "run", "total_us") == ("700_results", 300)
    assert first("fallbacks", "splits", "delegate", "op") == ("XNNPACK", "CUMSUM")
    assert first("bandwidth", "bytes == 1000000", "transfer_us") == 120
    assert first("scaling", "config == 'small' and ranks == 8", "step_us") == 230_000
    assert first("findings", "cause == 'hang'", "run", "rank") == ("flight_recorder", 2)
