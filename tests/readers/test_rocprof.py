"""rocprofv3's formats give the same tables, and its files are sorted into the right runs."""

import gzip
import json
import random
from collections import Counter

import pytest

import rankscope
from rankscope._app.report import publish
from rankscope._pipeline.readers import registry
from rankscope._pipeline.readers.json_walk import JsonWalk
from rankscope._pipeline.readers.stream import Unreadable
from tests.rocprof_files import (
    BOOT_NS,
    GEMM,
    RCCL,
    Process,
    training,
    write_csv,
    write_json,
    write_rocpd,
)

WRITERS = {
    "json": lambda folder, *own: write_json(folder / "out_results.json", *own),
    "sorted json": lambda folder, *own: write_json(folder / "a", *own, sort_keys=True, indent=1),
    "csv": lambda folder, *own: write_csv(folder / "out", *own),
    "csv of 6.2": lambda folder, *own: write_csv(folder / "out", *own, is_old=True),
    "rocpd": lambda folder, *own: write_rocpd(folder / "out_results.db", *own),
}
DAY_NS = 86_400 * 10**9


def opened(*paths):
    return rankscope.open(*paths, workers=1)


def rows(profile, table, *columns):
    return [tuple(row) for row in profile.table(table)[list(columns)].to_numpy().tolist()]


@pytest.mark.parametrize("form", WRITERS)
def test_each_format_gives_two_ranks_their_steps_and_the_late_one(form, tmp_path):
    WRITERS[form](tmp_path, training(pid=700, gpu=0), training(150, pid=701))
    profile = opened(tmp_path)
    assert rows(profile, "runs", "profiler", "ranks", "step_source") == [("rocprofv3", 2, "ranges")]
    assert set(profile.table("ranks")["device_name"]) == {"AMD Instinct MI250X"}
    parts = ("rank", "step_us", "copy_us", "compute_us", "wait_us", "transfer_us")
    assert set(rows(profile, "steps", *parts)) == {
        (0, 1000, 50, 300, 150, 250),
        (1, 1000, 50, 300, 0, 250),
    }
    assert rows(profile, "collectives", "op", "last_rank") == [("all_reduce", 1)] * 3
    assert rows(profile, "device_time", "rank", "device") == [(0, 0), (1, 1)]
    assert (GEMM, "gemm", "aten::mm", 6) in rows(
        profile, "families", "name", "family", "op", "calls"
    )
    launched = rows(profile, "launches", "grid", "wave_efficiency", "waves_us")
    assert launched == [("[55, 1, 1]", 0.5, 900)]
    assert rows(profile, "utilisation", "peak_gb_s") == [(1600,)]


@pytest.mark.parametrize("form", ["json", "rocpd"])
def test_neither_command_nor_environment_reaches_the_store(form, tmp_path):
    path = WRITERS[form](tmp_path, training())
    assert b"hunter2" in path.read_bytes()
    assert "hunter2" not in repr(list(registry.read(path)))


def test_any_csv_file_stands_for_its_process_and_a_changed_one_is_read_again(tmp_path):
    kernels = write_csv(tmp_path / "7", training())
    (tmp_path / "7_kernel_stats.csv").write_text('"Name","Calls","TotalDurationNs"\n')
    (tmp_path / "7_rocshmem_api_trace.csv").write_text('"Domain","Function"\n')
    for sources in ([kernels], [tmp_path / "7_agent_info.csv"], sorted(tmp_path.iterdir())):
        profile = opened(*sources)
        assert rows(profile, "ranks", "events") == [(27,)]
        assert "skipped" not in set(profile.table("notes")["code"])
    (tmp_path / "7_memory_copy_trace.csv").unlink()
    assert rows(opened(kernels), "ranks", "events") == [(24,)]


def test_a_process_in_three_formats_counts_once_with_its_host(tmp_path):
    for form in ("csv", "json", "rocpd"):
        WRITERS[form](tmp_path, training())
    assert rows(opened(tmp_path), "ranks", "host", "events") == [("node1", 27)]


def test_the_folders_of_a_jobs_hosts_are_one_run_though_they_booted_days_apart(tmp_path):
    write_json(tmp_path / "node1" / "700_results.json", training())
    other = training(150, host="node2", boot_ns=BOOT_NS + 3 * DAY_NS)
    write_json(tmp_path / "node2" / "700_results.json", other)
    for sources in ([tmp_path], sorted(tmp_path.glob("*/*.json"))):
        profile = opened(*sources)
        assert rows(profile, "ranks", "rank", "host") == [(0, "node1"), (1, "node2")]
        assert profile.table("ranks")["clock_offset_us"].tolist() == [0, 3 * DAY_NS / 1000]


def test_csv_files_with_ranks_in_their_names_are_one_run_on_any_clocks(tmp_path):
    write_csv(tmp_path / "rank1", training(150))
    write_csv(tmp_path / "rank0", training(boot_ns=BOOT_NS + DAY_NS))
    assert rows(opened(tmp_path), "collectives", "last_rank") == [(1,)] * 3


@pytest.mark.parametrize("write", [write_json, write_csv])
def test_jobs_that_follow_each_other_on_one_host_are_runs_of_their_own(write, tmp_path):
    for pid, later_s in ((700, 0), (701, 0), (800, 60), (801, 60)):
        process = training(pid % 2, pid=pid, boot_ns=BOOT_NS + later_s * 10**9)
        write(tmp_path / str(pid), process)
    assert rows(opened(tmp_path), "runs", "ranks") == [(2,), (2,)]


def test_ranks_with_nothing_but_rccls_one_kernel_are_matched_by_its_ends(tmp_path):
    dice = random.Random(1)
    ends = [1000 * call + dice.randrange(600, 990) for call in range(12)]
    for rank, (host, early_us) in enumerate((("a", 500), ("b", 100))):
        process = Process(host=host, boot_ns=BOOT_NS + rank * DAY_NS)
        for end in ends:
            process.kernel(RCCL, end - early_us, end)
        write_json(tmp_path / f"rank{rank}_results.json", process)
    found = rows(opened(tmp_path), "collectives", "op", "last_rank", "transfer_us")
    assert found == [("unnamed", 1, 100)] * 12


def test_a_report_of_kernels_alone_names_the_late_rank_and_no_occupancy(tmp_path):
    for rank, early_us in enumerate((500, 100)):
        process = Process(pid=700 + rank)
        for step in range(12):
            at = 1000 * step
            process.call("marker", f"step {step}", at + 1, at + 1001)
            process.kernel(GEMM, at + 10, at + 300, blocks=55)
            process.kernel(RCCL, at + 900 - early_us, at + 900)
        write_json(tmp_path / "job" / f"rank{rank}_results.json", process)
    report = publish([tmp_path / "job"], tmp_path / "report", with_details=True)
    assert "100% of the waiting is for rank 1." in " ".join(report.answer + report.details)
    page = report.page.read_text()
    assert "Reaching every compute unit takes 110 blocks, not 55." in page
    assert "nan%" not in page


def test_without_a_trace_of_hip_rccls_calls_still_name_their_kernels(tmp_path):
    process = Process()
    process.call("rccl", "ncclCommGetAsyncError", 1, 2)
    process.kernel(RCCL, 30, 90, process.call("rccl", "ncclAllGather", 10, 20))
    assert rows(opened(write_json(tmp_path / "a", process)), "collectives", "op") == [
        ("all_gather",)
    ]


def test_launches_into_a_graph_are_not_lost_and_impossible_times_are_counted(tmp_path):
    process = training()
    for at, name in enumerate(("hipStreamBeginCapture", "hipLaunchKernel", "hipStreamEndCapture")):
        process.call("hip", name, 4000 + 10 * at, 4005 + 10 * at)
    process.kernels.append((GEMM, 1, [1] * 6, (99, BOOT_NS, 2**64 - 1)))
    notes = dict(rows(opened(write_json(tmp_path / "a", process)), "notes", "code", "count"))
    assert "lost_kernels" not in notes
    assert notes["bad_times"] == 1


def test_a_trace_of_hip_alone_has_lost_no_kernels(tmp_path):
    process = Process()
    process.call("hip", "hipLaunchKernel", 10, 20)
    profile = opened(write_json(tmp_path / "a", process))
    assert rows(profile, "ranks", "events") == [(1,)]
    assert "lost_kernels" not in set(profile.table("notes")["code"])


def test_a_csv_file_that_is_cut_keeps_its_whole_rows(tmp_path):
    kernels = write_csv(tmp_path / "7", training())
    for other in set(tmp_path.iterdir()) - {kernels}:
        other.unlink()
    kernels.write_bytes(kernels.read_bytes()[:-40])
    profile = opened(kernels)
    assert rows(profile, "ranks", "events") == [(5,)]
    assert "cut_short" in set(profile.table("notes")["code"])


def test_a_call_whose_last_digits_are_cut_off_is_left_out(tmp_path):
    write_csv(tmp_path / "7", training())
    calls = tmp_path / "7_hip_api_trace.csv"
    calls.write_bytes(calls.read_bytes()[:-3])
    assert rows(opened(calls), "ranks", "events") == [(26,)]


def test_times_that_a_spreadsheet_rounded_are_refused(tmp_path):
    kernels = write_csv(tmp_path / "7", training())
    kernels.write_text(kernels.read_text().replace(str(BOOT_NS + 100_000), "5.00E+13"))
    with pytest.raises(Unreadable, match=r"line 2 .* `5.00E\+13`.* a spreadsheet has rounded it"):
        list(registry.read(kernels))


def test_json_is_walked_alike_wherever_its_blocks_end():
    dice = random.Random(2)
    whole = {"skip": {"a": [1, {"b": "]}"}], "c": 2}, "take": [12345, 'é"', {"x": [1.5e3]}, []]}
    text = json.dumps(whole, indent=1, ensure_ascii=False).encode()
    for _ in range(200):
        cuts = sorted(dice.choices(range(len(text)), k=dice.randrange(30)))
        walk = JsonWalk(text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        found = [list(walk.items()) if key == "take" else walk.skip() for key in walk.members()]
        assert found == [None, whole["take"]]


@pytest.mark.slow
def test_the_real_recording_has_its_kernels_their_times_its_steps_and_a_finding(corpus):
    path = corpus / "rocprof" / "908_results.json.gz"
    [whole] = json.loads(gzip.decompress(path.read_bytes()))["rocprofiler-sdk-tool"]
    names = {s["kernel_id"]: s["formatted_kernel_name"] for s in whole["kernel_symbols"]}
    expected_us = Counter()
    for record in whole["buffer_records"]["kernel_dispatch"]:
        length_ns = record["end_timestamp"] - record["start_timestamp"]
        expected_us[names[record["dispatch_info"]["kernel_id"]]] += length_ns / 1000
    profile = opened(path)
    kernels = profile.table("kernels")
    assert kernels["calls"].sum() == 43_915
    assert dict(rows(profile, "kernels", "name", "total_us")) == pytest.approx(expected_us)
    assert kernels["total_us"][kernels["family"].isna()].sum() < 0.001 * kernels["total_us"].sum()
    # The command had max_steps=50, and a step lies between two updates.
    assert rows(profile, "coverage", "profiled_steps") == [(49,)]
    # Start-up, in which the GPU idles for most of the trace, is in no step.
    assert profile.table("coverage")["unexplained_share"][0] < 0.25
    assert rows(profile, "ranks", "device_name") == [("AMD Instinct MI350X",)]
    finding = rows(profile, "findings", "cause", "where")[0]
    assert finding == ("communication", "the communication kernels")
