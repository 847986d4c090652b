"""`rankscope export`. Times are microseconds."""

import gzip
import io
import json
import random
from collections import defaultdict
from itertools import combinations

import pytest

import rankscope
from rankscope._analysis.model.timeline import excerpts
from rankscope._analysis.report import perfetto
from tests.replay.jobs import write_record
from tests.traces import NCCL, Trace, table, values, write_all


def job(folder, ahead_us=(0, 0)):
    """Steps of 1,000, whose all-reduce ends 100 after the host's part."""
    traces = [Trace(rank, 2, f"n{rank}", ahead) for rank, ahead in enumerate(ahead_us)]
    for trace in traces:
        for step, at in enumerate(range(0, 12_000, 1000)):
            trace.step(step, at, at + 1000).operator("aten::mm", at + 110, at + 130)
            trace.kernel("gemm", at + 150, at + 400, launch=at + 120)
            trace.nccl("allreduce", at + 1000 + 50 * trace.rank, at + 1100, launch=at + 500)
    return write_all(folder, traces)


def placed(document):
    """Slices, each with the names of its `process` and `row`."""
    events = document["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    slices = (event for event in events if event["ph"] == "X")
    return [each | {"process": names[each["pid"]], "row": names[each["tid"]]} for each in slices]


def exported(source, ranks=None, steps=None):
    file, run = io.BytesIO(), rankscope.open(source, workers=1)._campaign.runs[0]
    perfetto.write(file, excerpts(run, ranks, steps))
    return placed(json.loads(file.getvalue()))


def times(slices, name):
    found = (each for each in slices if each["name"] == name)
    return [(each["process"], round(each["ts"]), round(each["dur"])) for each in found]


def test_ranks_whose_clocks_differ_by_seconds_share_one(tmp_path):
    slices = exported(job(tmp_path, (0, 3_000_000)))
    assert times(slices, "gemm") == [
        (f"rank {rank}, GPU 0", at, 250) for rank in (0, 1) for at in range(150, 12_000, 1000)
    ]


def test_a_step_lasts_until_its_device_work_ends(tmp_path):
    slices = exported(job(tmp_path), {1}, range(3, 4))
    assert times(slices, "step 3") == [("rank 1, n1", 100, 1000)]
    assert times(slices, NCCL) == [("rank 1, GPU 0", 50, 50), ("rank 1, GPU 0", 1050, 50)]
    assert times(slices, "ProfilerStep#4") == [("rank 1, n1", 1000, 100)]
    assert not times(slices, "ProfilerStep#2")


def test_what_capture_saw_before_the_trace_is_left_out(tmp_path):
    write_record(job(tmp_path), 0, 2, [("gc", -900_000, -800_000), ("gc", 200, 300)])
    assert times(exported(tmp_path), "gc") == [("rank 0, n0", 200, 100)]


def test_an_arrow_leads_from_each_launch_to_its_own_kernel(tmp_path):
    ends = defaultdict(list)
    for each in exported(job(tmp_path)):
        if "bind_id" in each:
            ends[each["bind_id"]].append(each)
    assert len(ends) == 2 * 12 * 2
    for launch, kernel in ends.values():
        assert (launch["flow_out"], kernel["flow_in"]) == (True, True)
        assert launch["process"][:6] == kernel["process"][:6]
        assert round(kernel["ts"] - launch["ts"]) in (30, 500, 550)


@pytest.mark.parametrize("seed", range(5))
def test_no_slice_is_lost_and_none_crosses_another_of_its_row(tmp_path, seed):
    draw, trace = random.Random(seed), Trace()
    spans = [(start, start + draw.randrange(30)) for start in draw.choices(range(100), k=60)]
    for start, end in spans:
        trace.operator("aten::mm", start, end)
    rows = defaultdict(list)
    for each in exported(trace.write(tmp_path)):
        rows[each["tid"]].append((each["ts"], each["ts"] + each["dur"]))
    zero = min(spans)[0]
    found = sorted((start + zero, end + zero) for row in rows.values() for start, end in row)
    assert found == sorted(spans)
    for row in rows.values():
        assert not any(a < c < b < d for (a, b), (c, d) in combinations(sorted(row), 2))


def test_the_kernels_of_a_real_job_keep_their_time(corpus):
    source = corpus / "torch" / "resnet_mi300_shapes"
    on_gpu = [each["dur"] for each in exported(source) if "GPU" in each["process"]]
    (file,) = source.glob("*.json.gz")
    events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    work = [e["dur"] for e in events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    assert (len(on_gpu), sum(on_gpu)) == (len(work), pytest.approx(sum(work)))


def test_an_export_beside_its_traces_is_replaced_and_never_read_as_a_rank(cli, tmp_path):
    out = job(tmp_path) / "timeline.json.gz"
    for ranks in ("0\u20131", "0; 1", "1"):
        done = cli("export", tmp_path, "--ranks", ranks, "--steps", "2-3", "--out", out)
        assert done.stdout == f"{out}\n", done.stderr
    slices = placed(json.loads(gzip.decompress(out.read_bytes())))
    assert [each["name"] for each in slices if each["row"] == "steps"] == ["step 2", "step 3"]
    assert values(table("ranks", tmp_path), "rank") == [0, 1]


def test_clocks_that_nothing_ties_are_named(cli, tmp_path):
    write_all(tmp_path / "in", [Trace(r, 2, f"n{r}").operator("aten::mm", 0, 9) for r in (0, 1)])
    done = cli("export", tmp_path / "in", "--out", tmp_path / "out.json")
    assert "nothing ties the clock of rank 1 to that of rank 0" in done.stderr


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--ranks=1-3", "no trace of ranks 2, 3, only of ranks 0, 1"),
        ("--ranks=0-99999999999", "--ranks: `0-99999999999` names no ranks"),
        ("--steps=50", "Its profiled steps: 0-11"),
        ("--steps=3-1", "no number or range"),
        ("--run=other", "there is no run `other`"),
        ("--out=trace-0.json", "no earlier export"),
        ("--out=trace-0.json/x", "not a folder"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(cli, tmp_path, option, message):
    before = {path: path.read_bytes() for path in job(tmp_path).iterdir()}
    done = cli("export", ".", "--out=out.json", option, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
