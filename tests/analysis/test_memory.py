import gzip
import json
import subprocess
import sys

import pytest

from tests.traces import Trace, table, values


def allocate(trace, time, change, address, total):
    args = {"Bytes": change, "Device Type": 1, "Device Id": 0}
    if address is not None:
        args |= {"Addr": address, "Total Allocated": total, "Total Reserved": 9000}
    trace.add("cpu_instant_event", "[memory]", time, time, **args)
    trace.events[-1]["ph"] = "i"
    del trace.events[-1]["dur"]


def training_step(rank=0, addresses=True, activation=3000):
    """1,000 bytes are in use at first, of which 100 are then released."""
    trace = Trace(rank, 20).step(3, 0, 100).operator("aten::linear", 10, 20)
    trace.operator("aten::empty", 11, 13).operator("aten::relu", 30, 40)
    trace.header["deviceProperties"] = [{"id": 0, "totalGlobalMem": 10_000}]
    total = 1000
    changes = [(5, -100, 9), (12, activation, 1), (15, 50, 2), (18, -50, 2), (35, 600, 2)]
    for time, change, address in [*changes, (50, -activation, 1)]:
        total += change
        allocate(trace, time, change, address if addresses else None, total)
    return trace


def test_the_peak_and_what_was_live_at_it(tmp_path):
    path = training_step().write(tmp_path)
    columns = ("device", "peak_bytes", "earlier_bytes", "reserved_bytes", "peak_share", "step")
    assert values(table("memory", path), *columns, "basis") == [
        (0, 4500, 900, 9000, 0.45, 3, "total")
    ]
    assert values(table("memory_holders", path), "origin", "operator", "bytes") == [
        ("window", "aten::linear", 3000),
        ("earlier", None, 900),
        ("window", "aten::relu", 600),
    ]
    timeline = values(table("memory_timeline", path), "time_us", "allocated_bytes")
    assert timeline == [(0, 900), (7, 3900), (10, 3950), (13, 3900), (30, 4500), (45, 1500)]


def test_without_the_allocators_totals_only_growth_is_known(tmp_path):
    path = training_step(addresses=False).write(tmp_path)
    columns = ("peak_bytes", "earlier_bytes", "peak_share", "basis")
    assert values(table("memory", path), *columns) == [(3600, None, None, "window")]
    assert table("memory_holders", path).empty


def test_without_totals_each_window_starts_from_nothing(tmp_path):
    for window in range(2):
        trace = Trace().step(window, 1000 * window, 1000 * window + 100)
        allocate(trace, 1000 * window + 10, 500 + window, None, None)
        trace.write(tmp_path, f"{window}.json")
    assert values(table("memory", tmp_path), "peak_bytes", "step") == [(501, 1)]


def test_the_rank_with_the_highest_peak_is_never_sampled_away(tmp_path):
    for rank in range(20):
        training_step(rank, activation=5000 if rank == 1 else 3000).write(tmp_path)
    assert len(table("memory", tmp_path)) == 20
    assert (1, 5000) in values(table("memory_holders", tmp_path), "rank", "bytes")


def test_nothing_is_said_where_memory_was_not_recorded(tmp_path):
    assert table("memory", Trace().operator("aten::mm", 1, 2).write(tmp_path)).empty


@pytest.mark.parametrize("job", ["qwen_h100_shapes", "v100_large"])
def test_the_timeline_holds_the_allocators_own_totals(corpus, job):
    (path,) = (corpus / "torch" / job).iterdir()
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    recorded = [e["args"] for e in events if e.get("name") == "[memory]"]
    totals = {args["Total Allocated"] for args in recorded if args["Device Type"] == 1}
    assert table("memory", path)["peak_bytes"].max() == max(totals)
    assert set(table("memory_timeline", path).dropna()["allocated_bytes"]) <= totals


TWO_RECORDINGS = """
import torch
torch.set_num_threads(1)  # a parallel sum takes a buffer with a number for each thread
with torch.profiler.profile(profile_memory=True):
    released_unseen = torch.ones(10_000_000)
del released_unseen
with torch.profiler.profile(profile_memory=True) as profile:
    kept = torch.ones(1_000_000)
    kept.cos().sum()
    kept[:500_000].sin()
    del kept
profile.export_chrome_trace("trace.json")
"""


def test_tensors_of_a_real_run_on_the_cpu(tmp_path):
    pytest.importorskip("torch")
    subprocess.run([sys.executable, "-c", TWO_RECORDINGS], cwd=tmp_path, check=True)
    # Two tensors, and the sum.
    assert values(table("memory", tmp_path), "peak_bytes", "basis") == [(8_000_004, "window")]
    holders = values(table("memory_holders", tmp_path), "operator", "bytes")
    assert sorted(holders[:2]) == [("aten::cos", 4_000_000), ("aten::ones", 4_000_000)]
    assert "aten::sin" not in dict(holders)
