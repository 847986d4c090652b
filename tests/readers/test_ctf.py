"""LTTng's traces, against what babeltrace2 prints and what the kernel counted.

The archives in fixtures/lttng hold two `ctf_job.c`, pinned to cores 0 and 1, beside a process
`hog` that spins on core 1. LTTng 2.13.9 traced the kernel (Linux 6.1, in QEMU) and the locks. Only
user space has contexts, and `counts.txt` is what the jobs printed. In `container` each job has a
pid namespace of its own, and in `lossy` the buffers are too small.
"""

import json
import os
import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pandas as pd
import pytest

import rankscope
from rankscope._pipeline.readers import registry
from rankscope._pipeline.readers.ctf import folders
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.handover import Batch
from tests.profiles import written
from tests.traces import EPOCH_US, Trace, table, values

ARCHIVES = Path(__file__).parents[1] / "fixtures" / "lttng"
RUNNING, WAITING, BLOCKED, LOCK = "running", "waiting for a core", "blocked", "pthread_mutex_lock"
RECORD = """
lttng-sessiond --no-kernel --quiet & trap "kill $!; wait" EXIT
until lttng -n list >/dev/null 2>&1; do sleep 0.05; done
lttng -n create --output session
lttng -n enable-channel --userspace --buffers-pid locks
lttng -n enable-event --userspace --channel locks 'lttng_ust_pthread:*'
lttng -n add-context --userspace -t vpid -t vtid
lttng -n start
LTTNG_UST_REGISTER_TIMEOUT=-1 LD_PRELOAD=liblttng-ust-pthread-wrapper.so.1 ./job > counts.txt
lttng -n destroy
"""


def needs(*tools):
    return pytest.mark.skipif(not all(map(shutil.which, tools)), reason=f"needs {tools}")


def unpacked(name, folder):
    shutil.unpack_archive(ARCHIVES / f"{name}.tar.xz", folder)
    counts = (folder / "counts.txt").read_text().splitlines()
    return folder / "session", [tuple(map(int, line.split())) for line in counts]


def babeltrace(session, *options):
    command = ["babeltrace2", *options, session]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def printed_events(session):
    for line in babeltrace(session, "--clock-seconds", "--no-delta").splitlines():
        if line.startswith("["):
            time, _, name, rest = line.split(" ", 3)
            yield (
                int(time[1:-1].replace(".", "")),
                name[:-1],
                dict(re.findall(r"(\w+) = ([^,]+?)(?=,| })", rest)),
            )


def events_of(path):
    """Every event on the wall clock, with its part's number and process; and the notes' codes."""
    rows, own, strings, codes, part = [], [], [], set(), 0
    for item in registry.read(path):
        if isinstance(item, Batch):
            strings += item.new_strings
            columns = ("start_ns", "duration_ns", "bytes", "name", "thread", "detail")
            own += zip(*(item.columns[name].tolist() for name in columns), strict=True)
            continue
        for start, duration, size, name, thread, detail in own:
            holder = json.loads(strings[detail]).get("holder") if detail >= 0 else None
            named = strings[name], strings[thread], holder
            rows.append((part, int(item.pid), item.base_ns + start, duration, size, *named))
        codes |= {note.code for note in item.notes}
        own, strings, part = [], [], part + 1
    columns = ["part", "pid", "start", "ns", "bytes", "name", "thread", "holder"]
    return pd.DataFrame(rows, columns=columns), codes


def totals(events, thread):
    own = events[events["thread"] == thread].groupby("name")["ns"]
    return {name: (len(times), times.sum()) for name, times in own}


def printed_locks(session):
    asked, found = {}, defaultdict(lambda: (0, 0))
    for ns, name, fields in printed_events(session):
        if name.endswith("lock_req"):
            asked[fields["vtid"]] = ns
        elif name.endswith("lock_acq") and fields["vtid"] in asked:
            count, total = found[thread := f"{fields['vpid']}/{fields['vtid']}"]
            found[thread] = count + 1, total + ns - asked.pop(fields["vtid"])
    return found


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return unpacked("plain", tmp_path_factory.mktemp("plain"))


@needs("lttng", "lttng-sessiond", "babeltrace2", "gcc")
def test_a_recording_made_now_has_the_locks_that_babeltrace2_prints():
    # Root's daemon would serve the whole machine. Anyone else's keeps to its LTTNG_HOME.
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, source = Path(name), Path(__file__).with_name("ctf_job.c")
        folder.chmod(0o777)
        subprocess.run(["gcc", "-O1", "-pthread", "-o", folder / "job", source], check=True)
        variables = {"PATH": os.environ["PATH"], "LTTNG_HOME": name}
        subprocess.run(
            ["bash", "-ec", RECORD], cwd=name, env=variables, check=True, timeout=120, **user
        )
        expected = printed_locks(folder / "session")
        table = rankscope.open(folder / "session", workers=1).table("system_calls")
    ((call, calls, threads, total_us),) = table[["call", "calls", "threads", "total_us"]].to_numpy()
    assert (call, threads) == (LOCK, len(expected))
    assert calls == sum(count for count, _ in expected.values()) >= 10
    assert total_us == pytest.approx(sum(ns for _, ns in expected.values()) / 1000, abs=1e-6)


@needs("babeltrace2")
def test_states_calls_and_locks_are_those_that_babeltrace2_prints(plain):
    session, counts = plain
    events, codes = events_of(session)
    assert not codes
    for pid, _, _ in counts:
        found, core, since, state, entered = defaultdict(list), None, None, None, None
        for ns, name, fields in printed_events(session):
            new = state
            if name == "sched_switch" and int(fields["next_tid"]) == pid:
                new, core = RUNNING, fields["cpu_id"]
            elif name == "sched_switch" and int(fields["prev_tid"]) == pid:
                new = {"0": WAITING, "256": WAITING, "1": BLOCKED, "2": BLOCKED}.get(
                    fields["prev_state"]
                )
            elif name.startswith("sched_wak") and int(fields["tid"]) == pid and state != RUNNING:
                new = WAITING
            elif name.startswith("syscall") and (state, fields["cpu_id"]) == (RUNNING, core):
                _, edge, call = name.split("_", 2)
                if edge == "exit" and entered:
                    found[call].append(ns - entered)
                entered = ns if edge == "entry" else None
            if new != state:
                if state:
                    found[state].append(ns - since)
                state, since = new, ns
        expected = {name: (len(times), sum(times)) for name, times in found.items()}
        expected[LOCK] = printed_locks(session)[f"{pid}/{pid}"]
        assert totals(events, f"{pid}/{pid}") == expected
        assert len(expected) > 20
        assert events.query(f"pid == {pid} and thread == 'disk'")["bytes"].tolist() == [65536] * 5
        assert (events.query(f"pid == {pid} and name == 'read'")["bytes"] == 65536).sum() == 5


@needs("babeltrace2")
@pytest.mark.parametrize("name", ["plain", "container"])
def test_times_on_a_core_and_waiting_for_one_are_the_kernels_own(name, tmp_path):
    session, counts = unpacked(name, tmp_path)
    events, _ = events_of(session)
    looks = {
        fields["cpu_id"]: ns
        for ns, _, fields in printed_events(session)
        if fields.get("filename") == '"/proc/thread-self/schedstat"'
    }
    jobs = [own for _, own in events.groupby("part") if (own["name"] == LOCK).any()]
    assert len(jobs) == 2
    for core, (own, (pid, running_ns, waiting_ns)) in enumerate(zip(jobs, counts, strict=True)):
        main = own[own["thread"] == f"{pid}/{pid}"]
        before = main["ns"].clip(upper=looks[str(core)] - main["start"]).clip(lower=0)
        # The kernel's count of this lags until its next tick.
        assert before[main["name"] == RUNNING].sum() == pytest.approx(running_ns, rel=0.1)
        assert before[main["name"] == WAITING].sum() == pytest.approx(waiting_ns, rel=0.05)
        assert (main["name"] == LOCK).sum() == 11
    assert main.groupby("holder")["ns"].sum().idxmax().startswith("hog (")


@needs("babeltrace2")
def test_nothing_is_kept_of_a_stretch_in_which_events_were_lost(tmp_path):
    session, counts = unpacked("lossy", tmp_path)
    events, codes = events_of(session)
    said = babeltrace(session, "--clock-seconds").replace(".", "")
    losses = re.findall(r"discarded .* between \[(\d+)\] and \[(\d+)\]", said)
    of_kernel = events[events["name"] != LOCK]
    assert codes == {"lost_events"}
    assert losses
    assert len(of_kernel) > 100
    for start, end in losses:
        assert not len(of_kernel.query(f"start < {end} and start + ns > {start}"))
    for pid, _, _ in counts:  # User space lost nothing.
        assert totals(events, f"{pid}/{pid}")[LOCK] == printed_locks(session)[f"{pid}/{pid}"]


@needs("babeltrace2")
@pytest.mark.parametrize("name", ["plain", "lossy"])
def test_the_saved_text_reads_as_the_folder_does(name, tmp_path):
    session, _ = unpacked(name, tmp_path)
    text = "\ufeff" + babeltrace(session, "--clock-seconds").replace("\n", "\r\n")
    from_text, from_folder = events_of(written(tmp_path / "t", text)), events_of(session)
    pd.testing.assert_frame_equal(from_text[0], from_folder[0])
    assert from_text[1] == from_folder[1]
    with pytest.raises(Unreadable, match="babeltrace2 --clock-seconds"):
        events_of(written(tmp_path / "t", babeltrace(session)))


@needs("babeltrace2")
def test_what_cannot_be_read_is_named(tmp_path, monkeypatch):
    session, _ = unpacked("lossy", tmp_path)

    def refusal(source):
        with pytest.raises(rankscope.RankscopeError) as error:
            rankscope.open(source, workers=1).table("runs")
        return str(error.value)

    for file in ("metadata", "k_0"):
        assert "give the trace's whole folder" in refusal(session / "kernel" / file)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        assert "babeltrace2 is not on PATH" in refusal(session)
        patch.setattr(folders, "MAX_BYTES", 1000)
        assert "past the limit" in refusal(session)
    assert len(rankscope.open(session, workers=1).table("system_calls"))
    os.truncate(session / "kernel" / "k_0", 10_000)
    assert re.search("babeltrace2 failed .*k_0", refusal(session))


def line(us, name, core=0, contexts=None, **fields):
    groups = [{"cpu_id": core}, *([contexts] if contexts else []), fields]
    text = ", ".join(
        "{ "
        + "".join(f"{key} = {value}, " for key, value in group.items()).removesuffix(", ")
        + " }"
        for group in groups
    )
    seconds, micros = divmod(EPOCH_US + us, 10**6)
    return f"[{seconds}.{micros * 1000:09d}] node1 {name}: {text}\n"


def switch(us, old, new, state=0, **more):
    names = {"prev_comm": f'"task{old}"', "next_comm": f'"task{new}"'}
    return line(us, "sched_switch", prev_tid=old, prev_state=state, next_tid=new, **names | more)


def read_lines(tmp_path, *lines):
    return events_of(written(tmp_path / "trace.txt", "".join(lines)))


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        *((pre_empted, WAITING) for pre_empted in (0, 256, 1024, 2048, 4096)),
        *((asleep, BLOCKED) for asleep in (1, 2, 130, 1026)),
        ('( "TASK_INTERRUPTIBLE" : container = 1 )', BLOCKED),
        ("( <unknown> : container = 256 )", WAITING),
    ],
)
def test_the_state_after_a_switch_in_any_version_of_linux(state, expected, tmp_path):
    events, _ = read_lines(tmp_path, switch(0, 0, 7), switch(10, 7, 0, state), switch(30, 0, 7))
    assert totals(events, "7/7") == {RUNNING: (1, 10_000), expected: (1, 20_000)}


def test_a_tasks_name_cannot_pass_for_a_field(tmp_path):
    name = r'"\", next_tid = 9 }, {"'
    events, _ = read_lines(tmp_path, switch(0, 0, 7, next_comm=name), switch(10, 7, 0))
    assert events[["thread", "name", "ns"]].to_numpy().tolist() == [["7/7", RUNNING, 10_000]]


def test_calls_before_a_cores_first_switch_are_of_the_thread_that_then_leaves(tmp_path):
    call = [line(2, "syscall_entry_read"), line(5, "syscall_exit_read", ret=-11)]
    events, _ = read_lines(tmp_path, *call, switch(10, 7, 0))
    assert totals(events, "7/7") == {RUNNING: (1, 8000), "read": (1, 3000)}
    assert (events["bytes"] == -1).all()


def test_a_thread_that_never_leaves_its_core_is_known_by_its_contexts(tmp_path):
    def call(ids):
        return line(2, "syscall_entry_write", 0, ids), line(5, "syscall_exit_write", 0, ids, ret=9)

    events, codes = read_lines(tmp_path, *call({"pid": 70, "tid": 71, "vpid": 1, "vtid": 2}))
    assert (totals(events, "1/2"), codes) == ({RUNNING: (1, 3000), "write": (1, 3000)}, set())
    with pytest.raises(Unreadable, match="lttng add-context"):
        read_lines(tmp_path, *call(None))


def test_a_process_that_ran_before_the_trace_has_its_innermost_ids(tmp_path):
    listed = [
        line(0, "lttng_statedump_process_state", tid=71, pid=70, type=0),
        line(0, "lttng_statedump_process_pid_ns", tid=71, vtid=6, vpid=5, ns_level=1),
        line(0, "lttng_statedump_process_pid_ns", tid=71, vtid=71, vpid=70, ns_level=0),
        line(0, "lttng_statedump_process_state", tid=3, pid=3, type=1),
    ]
    events, codes = read_lines(tmp_path, *listed, switch(4, 71, 3), switch(9, 3, 71, 128))
    assert (set(events["thread"]), codes) == ({"5/6"}, set())
    assert events["holder"].dropna().tolist() == ["task3 (3)"]


def test_a_trace_of_one_tracked_process_has_calls_but_no_states(tmp_path):
    call = [line(22, "syscall_entry_poll"), line(25, "syscall_exit_poll")]
    events, codes = read_lines(tmp_path, switch(10, 7, 0, 1), *call, switch(30, 7, 0, 1))
    assert totals(events, "7/7") == {"poll": (1, 3000)}
    assert "missing_switches" in codes


@pytest.mark.parametrize("seed", range(10))
def test_any_schedule_gives_each_thread_its_times(seed, tmp_path):
    dice, cores, lines, expected = random.Random(seed), [0, 0, 0], [], Counter()
    states = {}
    for us in range(400):
        core, thread = dice.randrange(3), dice.randrange(10, 16)
        if states.get(thread) in (BLOCKED, None):
            lines.append(line(us, "sched_waking", core, tid=thread))
            states[thread] = WAITING
        else:
            old, new = cores[core], thread if states[thread] == WAITING else 0
            state = dice.choice((0, 1, 256))
            lines.append(switch(us, old, new, state, core=core))
            states |= {old: BLOCKED if state == 1 else WAITING, new: RUNNING}
            cores[core] = new
        if us < 399:
            expected.update((f"{t}/{t}", state) for t, state in states.items() if t)
    events, _ = read_lines(tmp_path, *lines)
    assert (events.groupby(["thread", "name"])["ns"].sum() // 1000).to_dict() == expected


def test_calls_explain_an_idle_gpu_and_count_within_the_steps(tmp_path):
    trace = Trace().step(0, 1000, 11_000).operator("aten::mm", 1000, 10_500)
    trace.kernel("gemm", 1010, 2000, launch=1009.5).kernel("gemm", 10_000, 11_000, launch=9999.5)
    trace.write(tmp_path)
    alone = table("drilldown", tmp_path)

    def read(start_us, end_us, size):
        return line(start_us, "syscall_entry_read"), line(end_us, "syscall_exit_read", ret=size)

    entry, done = read(3000, 9000, 4096)
    asleep = switch(3500, 1, 0, 2), line(8000, "sched_waking", tid=1), switch(8500, 0, 1)
    lines = [switch(0, 0, 1), *read(100, 200, 7), *read(1100, 1200, 10), entry, *asleep, done]
    text = "".join([*lines, switch(12_000, 1, 0, 1)])
    written(tmp_path / "lttng.txt", text)
    written(tmp_path / "again.txt", text + switch(13_000, 0, 9))
    columns = ("call", "calls", "total_us", "main_us", "longest_us", "bytes")
    assert values(table("system_calls", tmp_path), *columns) == [
        ("read", 2, 6100, 6100, 6000, 4106)
    ]
    assert set(values(table("idle", tmp_path), "cause", "state", "os_call", "idle_us")) >= {
        ("host_work", "blocked", "read", 4500),
        ("no_core", "waiting", "read", 500),
        ("host_work", "running", "read", 1000),
        ("host_work", "running", None, 2000),
    }
    pd.testing.assert_frame_equal(table("drilldown", tmp_path), alone)


@needs("babeltrace2")
def test_a_whole_machine_alone_names_its_processes_and_promises_no_saving(plain):
    session, counts = plain
    profile = rankscope.open(session, workers=1)
    mains = profile.table("thread_states").query("is_main").set_index("rank")
    assert mains.loc[:2, "name"].tolist() == ["hog", "job", "job"]
    assert not mains["name"].str.startswith("lttng").any()
    assert mains.loc[1, "holder"].startswith("lttng-consumerd")
    assert mains.loc[1:2, "thread"].tolist() == [pid for pid, _, _ in counts]
    (finding,) = profile.table("findings").to_dict("records")
    assert finding["rule"] == "descheduled"
    assert pd.isna(finding["saving_share"])
    assert re.search(r"Rank 2's main thread \(job\) waits .* while hog", finding["evidence"])
    assert mains["waiting_share"].max() > 0.8  # Of a process that lives for 16 ms.
    assert not re.search(r"[89]\d%", finding["evidence"])
