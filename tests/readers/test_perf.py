"""The text of `perf script`, in its many layouts, and folded stacks."""

import gzip
import random
from collections import Counter

import pytest

from rankscope._pipeline.readers import registry
from rankscope._pipeline.readers.stream import Unreadable
from rankscope.errors import RankscopeError
from tests.perf_text import Recording
from tests.profiles import SAMPLES, by_name, read, written
from tests.traces import note_codes, table, values

STACK = (
    "\t            11b5 hot+0x1f (/opt/my prog)\n\t            11f7 main+0x30 (/opt/my prog)\n\n"
)
LEAF = "     55ced51131b5 hot+0x1f (/opt/my prog)\n"
HEADS = {
    "default": ("my prog 2 22616 [000]  1107.652380:    2000000 cpu-clock:u: ", 0.002, "s"),
    "pid, ns": ("a 1/2 22616/22617  1107.652380432:    2000000 task-clock: ", 0.002, "s"),
    "cycles": ("prog 22616  1107.652380:     250000 cycles:ppp: ", 250_000, "cycles"),
    "hybrid": ("prog 22616  1107.652380:     250000 cpu_atom/cycles/P: ", 250_000, "cycles"),
    "no period": ("C2 CompilerThre 22616 [001]  1107.652380: cpu-clock: ", 1, "samples"),
    "no event": ("prog 22616  1107.652380:       4000 ", 4000, "events"),
    "no comm": ("22616  1107.652380:       4000 instructions: ", 4000, "instructions"),
    "no time": ("my prog 2 22616 cpu-clock: ", 1, "samples"),
    "no time or thread": ("my prog 2    2000000 cpu-clock: ", 0.002, "s"),
    "only a thread": ("my prog 2 22616 ", 1, "samples"),
    "only a time": (" 1107.652380: ", 1, "samples"),
    "misc, tod": (
        "#1 7 [000] U     2027-01-01 11:47:54.678203  1107.652380:    2000000 cpu-clock: ",
        *(0.002, "s"),
    ),
    "nothing": ("", 1, "samples"),
}


def only(tmp_path, text):
    [(hotspots, _)] = read(written(tmp_path / "out.txt", text))
    return hotspots


@pytest.mark.parametrize("has_stacks", [True, False])
@pytest.mark.parametrize("fields", HEADS)
def test_any_choice_of_fields_gives_the_function_its_weight(tmp_path, fields, has_stacks):
    head, cost, unit = HEADS[fields]
    sample = f"{head}\n{STACK}" if has_stacks else f"{'       ' * bool(head)}{head}{LEAF}"
    hotspots = only(tmp_path, 3 * sample)
    assert by_name(hotspots) == {"hot": pytest.approx(3 * cost)} | (
        {"main": 0} if has_stacks else {}
    )
    assert (hotspots.profile.unit, hotspots.functions["module"][0]) == (unit, "my prog")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("    7fab3107b000 [unknown] (//anon) ", ""),
        ("    7fab3107b000 table+0x8 (/opt/my prog)      1e05080021 |OP N/A|LVL L1 or N/A ", ""),
        ("", " ABI:2    AX:0x68756e74657232    SP:0x7ffd9970f578 "),
        ("", " ilen: 3 insn: 83 e8 01"),
        ("", " 0x4005b1/0x4005c0/P/-/-/0  0x4005d1/0x400590/P/-/-/0"),
        ("", "       1a2b3c000 4K"),
        ("", "\n|6        while (n--) sink += n;"),
    ],
)
def test_further_fields_are_no_part_of_a_functions_name(tmp_path, before, after):
    sample = f"{HEADS['cycles'][0]}{before}{LEAF.rstrip()}{after}\n"
    [(hotspots, header)] = read(written(tmp_path / "out.txt", 2 * sample))
    assert (by_name(hotspots), header.notes) == ({"hot": 500_000}, [])


def test_registers_after_a_stack_and_records_without_a_time_are_no_samples(tmp_path):
    sample = f"w 7     250000 cycles: \n{STACK[:-1]} ABI:2    AX:0x1 \n\n"
    text = f"w 7 PERF_RECORD_COMM exec: w:7/7\n{2 * sample}"
    [(hotspots, header)] = read(written(tmp_path / "out.txt", text))
    assert (by_name(hotspots), header.notes) == ({"hot": 500_000, "main": 0}, [])


def test_samples_without_their_addresses_are_refused_with_the_field_that_they_lack(tmp_path):
    with pytest.raises(Unreadable, match="keep `ip`"):
        only(tmp_path, 3 * "               w 11994   561.988978: cpu-clock:ppp: \n")


def test_the_samples_agree_with_perf_report():
    """`perf report --no-children -n` counted 32 and 9 samples in the recording behind both."""
    for name in ("flat.txt", "switches.txt"):
        [(hotspots, _)] = read(SAMPLES / "perf" / name)
        costs = {function: cost for function, cost in by_name(hotspots).items() if cost}
        assert costs == pytest.approx({"hot": 32 / 999, "warm": 9 / 999}, rel=1e-4)


def test_symbols_keep_their_brackets_and_inlined_code_is_its_callers(tmp_path):
    frames = [
        "1184 step+0x2b (inlined)",
        "1184 std::function<void (int)>::operator()(int) const+0x2b (/lib/a (x86)/b.so (deleted))",
        "2000 [unknown] (/usr/lib/libcuda.so.1)",
        "2040 [unknown] (/usr/lib/libcuda.so.1)",
        "ffffffff81000000 do_syscall_64+0x5 ([kernel.kallsyms])",
        "27304 __libc_start_main_impl+0x84 (inlined)",
        "0 [unknown] ([unknown])",
    ]
    lines = "".join(f"\t{f.split()[0]:>16} {f.partition(' ')[2]}\n  a.c:7\n" for f in frames)
    hotspots = only(tmp_path, f"x 1 1.000000: 5 cycles:\n{lines}\n")
    functions = hotspots.functions
    assert list(zip(functions["function"], functions["module"], strict=True)) == [
        ("[unknown]", None),
        ("__libc_start_main_impl", None),
        ("do_syscall_64", "[kernel.kallsyms]"),
        ("[libcuda.so.1]", "libcuda.so.1"),
        ("std::function<void (int)>::operator()(int) const", "b.so"),
    ]
    assert functions["self_cost"].tolist() == [0, 0, 0, 0, 5]
    assert len(hotspots.stacks["parent"]) == 5


def test_events_in_different_units_are_not_added(tmp_path):
    events = ["7 instructions:u"] * 3 + ["100 cpu_core/cycles/", "20 cpu_atom/cycles/"]
    text = "".join(f"x 1 1.000000: {event}: \n{STACK}" for event in events)
    text += f"x 1 [000] 1.000000: syscalls:sys_enter_read: fd: 0x3, count: 0x10\n{STACK}"
    assert by_name(only(tmp_path, text))["hot"] == 120
    [message] = table("notes", tmp_path)["message"]
    assert message == "hotspots count cycles, and not instructions, syscalls:sys_enter_read"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.expandtabs().encode(),
        lambda text: "\n".join(map(str.strip, text.splitlines())).rstrip().encode(),
    ],
)
@pytest.mark.parametrize("sample", ["perf/switches.txt", "perf/flat.txt", "folded/solver.folded"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved, sample):
    [(whole, _)] = read(SAMPLES / sample)
    [(copy, header)] = read(written(tmp_path / "copy", saved((SAMPLES / sample).read_text())))
    assert by_name(copy, "inclusive_cost") == by_name(whole, "inclusive_cost")
    assert header.notes == []


def test_a_symbol_that_is_cut_off_is_no_function(tmp_path):
    head = HEADS["cycles"][0]
    hotspots = only(tmp_path, f"{head}\n{STACK}{head}\n\t            11b5 ho")
    assert by_name(hotspots) == {"main": 0, "hot": 250_000, "[unknown]": 250_000}
    assert note_codes(tmp_path) == {"cut_short"}


def test_the_processes_of_a_file_are_one_run_unless_its_name_makes_it_a_rank(tmp_path):
    recording = Recording().sample(0, "launch", pid=10, comm="mpirun")
    for us in range(1, 9):
        recording.sample(us, "solve", pid=12).sample(us, "wait", pid=11, tid=13)
    rows = table("hotspots", recording.write(tmp_path / "a"))
    assert values(rows, "rank", "function") == [(0, "wait"), (1, "solve"), (2, "launch")]
    assert rows["run"].nunique() == 1
    rows = table("hotspots", recording.write(tmp_path / "b", "rank3.txt"))
    assert (set(rows["rank"]), rows["self_cost"].sum()) == ({3}, pytest.approx(0.017))


STATES = ("thread", "running_us", "waiting_us", "blocked_us", "holder", "hides_waits")


def raw_switch(old, state, new):
    return (
        f"sched:sched_switch: prev_comm={old[0]} prev_pid={old[1]} prev_prio=120 "
        f"prev_state={state} ==> next_comm={new[0]} next_pid={new[1]} next_prio=120"
    )


def short_switch(old, state, new):
    return f"sched:sched_switch: {old[0]}:{old[1]} [120] {state} ==> {new[0]}:{new[1]} [120]"


@pytest.mark.parametrize(
    ("switch", "wake_up"),
    [
        (raw_switch, "sched:sched_waking: comm=my job pid=7 prio=120 target_cpu=003"),
        (short_switch, "sched:sched_wakeup: my job:7 [120] success=1 CPU:003"),
    ],
)
def test_tracepoints_tell_the_wait_after_a_wake_up_and_who_had_the_core(tmp_path, switch, wake_up):
    job, other = ("my job", 7), ("kworker/3:1", 9)
    recording = Recording()
    for us, task, text in [
        (0, other, switch(other, "I", job)),
        (100, job, switch(job, "R+", other)),
        (130, other, switch(other, "R", job)),
        (200, job, switch(job, "S", other)),
        (250, other, wake_up),
        (270, other, switch(other, "I", job)),
        (300, job, switch(job, "Z", other)),
        (900, other, switch(other, "I", ("swapper/3", 0))),
    ]:
        recording.add(us, text, pid=task[1], comm=task[0])
    rows = table("thread_states", recording.write(tmp_path))
    assert values(rows, *STATES)[0] == (7, 200, 50, 50, "kworker/3:1 (9)", False)


def test_the_tracepoints_of_one_task_give_no_states_since_they_miss_its_returns(tmp_path):
    recording = Recording()
    for us in (0, 100, 200):
        recording.add(us, raw_switch(("python", 1), "R", ("other", 9)))
    with pytest.raises(Unreadable, match="record it with -a"):
        read(recording.write(tmp_path))
    assert table("thread_states", recording.sample(250, "f").write(tmp_path)).empty
    assert note_codes(tmp_path) == {"partial_switches"}


def test_switch_records_leave_a_wake_up_unknown_and_say_so(tmp_path):
    recording = Recording().runs(0, 100).runs(130, 200, then="").runs(270, 300)
    assert values(table("thread_states", recording.write(tmp_path)), *STATES) == [
        (1, 200, 30, 70, None, True)
    ]


def test_a_thread_does_not_run_on_after_its_last_sign(tmp_path):
    recording = Recording().runs(0, 1000).add(0, "PERF_RECORD_SWITCH IN", tid=2, core=4)
    rows = table("thread_states", recording.sample(40, "f", tid=2, core=4).write(tmp_path))
    assert values(rows, "thread", "running_us") == [(1, 1000), (2, 40)]


def test_the_main_thread_of_a_rank_is_the_programs_and_not_its_shells(tmp_path):
    recording = (
        Recording().runs(0, 10, then="", comm="bash").runs(10, 900, pid=2).sample(20, "f", pid=2)
    )
    rows = table("thread_states", recording.write(tmp_path, "rank0.txt"))
    assert values(rows, "thread", "is_main") == [(2, True), (1, False)]


def test_lost_records_leave_a_gap_and_a_warning(tmp_path):
    recording = Recording().runs(0, 100).add(500, "PERF_RECORD_LOST lost 12").runs(600, 700)
    assert values(table("thread_states", recording.write(tmp_path)), *STATES[1:4]) == [(200, 0, 0)]
    assert note_codes(tmp_path) == {"lost_samples"}


def test_the_kernels_count_supplies_the_waits_after_wake_ups_within_the_window(tmp_path):
    recording = Recording().runs(-500, -400).runs(-50, 100).runs(130, 200, then="")
    recording.runs(210, 300, then="").runs(600, 1200)
    recording.sample(-450, "set_up").sample(50, "step").sample(1100, "save")
    # 30 after pre-emption. Of the other 90, the short block can hold only 10.
    recording.captured(0, 1000, queued_us={0: 7000, 1000: 7120}).write(tmp_path)
    assert values(table("thread_states", tmp_path), *STATES, "estimated_us") == [
        (1, 660, 120, 220, None, False, 90)
    ]
    assert values(table("hotspots", tmp_path), "function") == ["step"]


@pytest.mark.parametrize(
    ("neighbour", "holder"),
    [
        ({}, "stress (99)"),
        ({"core": 4}, None),
        ({"all_others": 0.9}, None),
        ({"share": 0.1, "all_others": 0.1}, None),
    ],
)
def test_a_neighbour_is_named_only_if_it_took_most_of_that_core(tmp_path, neighbour, holder):
    busy = {"thread": 99, "name": "stress", "core": 3, "share": 0.4, "all_others": 0.4} | neighbour
    Recording().runs(0, 300).runs(700, 1000).captured(0, 1000, neighbours=[busy]).write(tmp_path)
    assert values(table("thread_states", tmp_path), "waiting_us", "holder") == [(400, holder)]


def test_waiting_equals_the_kernels_count_whatever_the_switches(tmp_path):
    dice, recording, us, queued = random.Random(21), Recording(), 0, {0: 0}
    waited = 0
    for turn in range(300):
        run, sleep, wait = dice.randint(2, 50), dice.choice([0, 40, 900]), dice.randint(1, 30)
        recording.runs(us, us + run, then="" if sleep else "preempt")
        if turn % 37 == 36 or turn == 299:
            queued[us + 1] = waited
        us, waited = us + run + sleep + wait, waited + wait
    recording.captured(0, max(queued), queued).write(tmp_path)
    [row] = table("thread_states", tmp_path).to_dict("records")
    assert row["waiting_us"] == pytest.approx(queued[max(queued)])
    assert row["running_us"] + row["waiting_us"] + row["blocked_us"] == pytest.approx(max(queued))


def test_without_perf_its_recording_is_named_with_the_command_that_converts_it(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RankscopeError, match=r"recording of Linux's perf.*`perf script -i FILE"):
        table("hotspots", written(tmp_path / "perf.data", b"PERFILE2" + bytes(200)))


def test_a_log_that_quotes_a_stack_is_no_profile(tmp_path):
    log = "".join(f"epoch {n} loss 0.25; lr 0.1; step {n}\n" for n in range(30)) + STACK
    with pytest.raises(Unreadable, match="not a trace"):
        registry.read(written(tmp_path / "train.log", log))


def test_folded_stacks_add_up_by_function_with_recursion_counted_once(tmp_path):
    dice, names = random.Random(5), ["main", "void f<a, b>(int)", "g 2", "h"]
    stacks = [(dice.choices(names, k=dice.randint(1, 6)), dice.randint(1, 99)) for _ in range(200)]
    hotspots = only(tmp_path, "".join(f"{';'.join(stack)} {count}\n" for stack, count in stacks))
    own, inclusive = Counter(), Counter()
    for stack, count in stacks:
        own[stack[-1]] += count
        inclusive.update(dict.fromkeys(stack, count))
    assert (by_name(hotspots), by_name(hotspots, "inclusive_cost")) == (own, inclusive)


def test_py_spys_lines_of_one_function_are_one_function(tmp_path):
    text = (
        "<module> (train.py:9);load (data/io.py:3) 2\n<module> (train.py:9);load (data/io.py:4) 5\n"
    )
    hotspots = only(tmp_path, f"{text} 1\n")
    assert by_name(hotspots) == {"<module>": 0, "load": 7, "[unknown]": 1}
    assert hotspots.functions["file"].tolist() == ["train.py", "data/io.py", None]


def test_a_comparison_of_folded_stacks_is_refused(tmp_path):
    with pytest.raises(Unreadable, match="two counts"):
        read(written(tmp_path / "diff", "a;b 1 2\na;c 3 0\n"))


@pytest.mark.parametrize(
    "command", ["python a.py --key=hunter2", 'python -c s="a";n = 1\n\n# b\nk="hunter2";f(k) 2']
)
def test_the_commands_that_py_spy_puts_in_its_stacks_are_left_out(tmp_path, command):
    parent, child = f'process 7:"{command}"', f'process 8:"{command}"'
    text = f"{parent};wait (a.py:1) 2\n{parent};{child};load (a.py:2) 5\n{parent} 1\n"
    expected = {"process 7": 1, "process 8": 0, "wait": 2, "load": 5}
    assert by_name(only(tmp_path, text)) == expected
    cut = 9 * text + f'{parent};process 8:"python --key=hunter2 --epochs 3\n'
    assert by_name(only(tmp_path, cut)) == {name: 9 * cost for name, cost in expected.items()}
