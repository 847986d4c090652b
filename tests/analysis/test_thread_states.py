"""The states of threads, joined with written traces of the same processes."""

import json

import pytest

from rankscope._pipeline.readers import perf
from rankscope._pipeline.readers.nsys.rows import Batches, Meaning
from rankscope._pipeline.store.handover import Header
from rankscope._pipeline.store.schema import NONE, Kind
from tests.perf_text import Recording
from tests.traces import EPOCH_US, Trace, note_codes, table, values

STRESS = {"pid": 99, "comm": "stress"}
DOING = ("cause", "thread", "state", "os_call", "holder", "idle_us")


def starved(steps=1, host=None):
    """In each step of 10 ms, the GPU waits from 1 to 9 ms for a launch of thread 1."""
    trace = Trace(host=host)
    for step in range(steps):
        at = 10_000 * step
        trace.step(step, at, at + 10_000).operator("aten::mm", at, at + 20)
        trace.kernel("gemm", at + 10, at + 1000, launch=at + 9.5)
        trace.kernel("gemm", at + 9000, at + 10_010, launch=at + 8999.5)
    return trace


def crowded(steps=1, **options):
    """The thread is pre-empted by `stress` from 2 to 7 ms, and sleeps from 7.5 to 8.5."""
    recording = Recording(**options)
    for at in range(0, 10_000 * steps, 10_000):
        recording.runs(at, at + 2000).runs(at + 2000, at + 7000, **STRESS)
        recording.runs(at + 7000, at + 7500, then="").runs(at + 8500, at + 10_000)
    return recording


def test_an_idle_gap_names_what_the_launching_thread_did_and_who_had_its_core(tmp_path):
    sources = starved().write(tmp_path / "torch"), crowded().write(tmp_path / "os")
    assert values(table("idle", *sources), *DOING) == [
        ("no_core", 1, "waiting", None, "stress (99)", 5000),
        ("host_work", 1, "running", None, None, 2000),
        ("host_work", 1, "blocked", None, None, 1000),
    ]
    assert values(table("runs", *sources), "profiler") == ["torch"]
    assert "other_processes" in note_codes(*sources)


def test_a_recording_and_a_second_text_of_it_count_once_under_the_trace(tmp_path):
    starved().write(tmp_path)
    recording = crowded().sample(100, "hot")
    recording.write(tmp_path)
    recording.add(20_000, "PERF_RECORD_COMM: python:1/1").write(tmp_path, "again.txt")
    assert values(table("runs", tmp_path), "profiler") == ["torch+perf"]
    assert values(table("hotspots", tmp_path), "profiler", "self_cost") == [("perf", 0.001)]
    assert values(table("thread_states", tmp_path), "waiting_us") == [5000]


def test_the_finding_blames_the_core_and_not_python(tmp_path):
    starved(60).write(tmp_path)
    assert "python_in_loop" in set(table("findings", tmp_path)["rule"])
    crowded(60).write(tmp_path)
    first, *others = table("findings", tmp_path).to_dict("records")
    assert (first["rule"], first["saving_high"]) == ("descheduled", pytest.approx(0.5))
    assert first["evidence"] == (
        "Rank 0's main thread waits for a core for 300 ms, or 50% of the profiled time, mostly "
        "while stress (99) has core 3. That leaves its GPU idle for 50% of the trace."
    )
    [python] = others
    assert (python["rule"], python["saving_high"]) == ("python_in_loop", pytest.approx(0.3))
    assert python["evidence"].endswith("For 67% of the pauses, the launching thread is running.")


def test_a_wait_for_a_core_costs_nothing_while_the_gpu_has_work(tmp_path):
    Trace().step(0, 0, 10_000).kernel("gemm", 10, 10_000, launch=5).write(tmp_path)
    crowded().write(tmp_path)
    assert values(table("thread_states", tmp_path), "waiting_us") == [5000]
    assert "descheduled" not in set(table("findings", tmp_path)["rule"])


def test_while_autograds_thread_sleeps_the_main_one_answers_for_the_gap(tmp_path):
    trace = starved()
    trace.events[-2]["tid"] = 2
    trace.write(tmp_path)
    crowded().runs(-20, -10, then="", tid=2, core=4).runs(8400, 9500, tid=2, core=4).write(tmp_path)
    assert values(table("idle", tmp_path), *DOING) == [
        ("no_core", 1, "waiting", None, "stress (99)", 5000),
        ("host_work", 1, "running", None, None, 1500),
        ("host_work", 2, "blocked", None, None, 900),
        ("host_work", 2, "running", None, None, 600),
    ]


def test_a_gap_names_the_outermost_call_into_the_system(tmp_path, monkeypatch):
    def with_calls(path):
        if path.name == "perf.txt":
            yield from original(path)
            return
        calls = [("pthread_mutex_lock", 7400, 8600), ("futex", 7450, 8550), ("read", 1000, 1300)]
        rows = [
            (1000 * a, 1000 * b, NONE, NONE, Meaning(Kind.OS_CALL, n, "1/1")) for n, a, b in calls
        ]
        yield from Batches(0).of(rows)
        yield Header(format="calls", is_trace=False, pid="1", base_ns=1000 * EPOCH_US)

    original = perf.read
    monkeypatch.setattr(perf, "read", with_calls)
    starved().write(tmp_path)
    crowded().write(tmp_path)
    crowded().write(tmp_path, "calls.txt")
    assert values(table("idle", tmp_path), *DOING)[1:] == [
        ("host_work", 1, "running", None, None, 1500),
        ("host_work", 1, "blocked", "pthread_mutex_lock", None, 1000),
        ("host_work", 1, "running", "read", None, 300),
        ("host_work", 1, "running", "pthread_mutex_lock", None, 200),
    ]


@pytest.mark.parametrize(
    ("recording", "why"),
    [
        (crowded(on_wall_clock=False), "not tied to the wall clock; use `perf record -k"),
        (crowded(pid=2), "no trace is of the same process"),
        (crowded(host="n2"), "no trace is of the same process"),
        (Recording().runs(50_000, 60_000), "at the same time"),
    ],
)
def test_states_of_another_process_time_or_clock_are_not_joined(tmp_path, recording, why):
    starved(host="n1").write(tmp_path)
    recording.write(tmp_path)
    assert values(table("idle", tmp_path), *DOING) == [("host_work", None, None, None, None, 8000)]
    notes = table("notes", tmp_path)
    assert why in notes["message"][notes["code"] == "not_joined"].item()


@pytest.mark.parametrize("has_trace", [True, False])
def test_the_export_has_a_row_for_each_threads_state(tmp_path, cli, has_trace):
    folder = crowded().write(tmp_path / "in").parent
    if has_trace:
        starved().write(folder)
    done = cli("export", folder, "--out", tmp_path / "out.json", "--ranks", "0")
    assert done.returncode == 0, done.stderr
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    [row] = [e["tid"] for e in events if e.get("args", {}).get("name") == "thread 1, state"]
    states = [e for e in events if e["tid"] == row and e["ph"] == "X"]
    assert [(e["name"], e["ts"], e["dur"]) for e in states] == [
        ("running", 0, 2000),
        ("waiting for a core", 2000, 5000),
        ("running", 7000, 500),
        ("blocked", 7500, 1000),
        ("running", 8500, 1500),
    ]
    assert states[1]["args"]["holder"] == "stress (99)"


@pytest.mark.parametrize("has_trace", [True, False])
def test_the_timeline_draws_a_lane_that_names_who_had_the_core(tmp_path, show, has_trace):
    folder = crowded().write(tmp_path / "in").parent
    if has_trace:
        starved().write(folder)
    timeline = show(folder).locator(".timeline").first
    timeline.scroll_into_view_if_needed()
    lane = "main 1" if has_trace else "python 1"  # Without steps, it may be any program.
    label, whole = timeline.get_by_text(lane, exact=True).bounding_box(), timeline.bounding_box()
    timeline.page.mouse.move(whole["x"] + whole["width"] / 2, label["y"] + label["height"] / 2)
    assert timeline.locator("output").inner_text().splitlines()[0] == (
        f"rank 0, {lane}, waiting for a core, 5 ms: core 3, taken by stress (99)"
    )
