"""gprof and callgrind."""

import math
import re
import shutil
import subprocess

import pytest

from rankscope._pipeline.readers.stream import Unreadable
from tests.profiles import PROGRAMS, SAMPLES, by_name, read, written
from tests.traces import note_codes, table, values

GPROF = (SAMPLES / "gprof" / "gnu.txt").read_text()
CALLGRIND = (SAMPLES / "callgrind" / "calls.out").read_text()


def run(folder, *command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def arcs(found):
    names, table = found.functions["function"], found.arcs
    ends = zip(names[table["caller"]], names[table["callee"]], strict=True)
    return dict(zip(ends, table["calls"].tolist(), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        GPROF,
        GPROF.replace("\n", "\r\n").encode("utf-16"),
        re.sub(r"(\d)\.(\d)", r"\1,\2", GPROF),
        GPROF[GPROF.index("Call graph") :],
    ],
    ids=["plain", "utf-16", "decimal commas", "call graph alone"],
)
def test_gprof_gives_self_time_and_calls_and_nothing_that_it_guessed(tmp_path, content):
    ((found, header),) = read(written(tmp_path / "report", content))
    assert {name: cost for name, cost in by_name(found).items() if cost} == {"planted": 0.19}
    calls = {"planted": 1, "spin": 6, "even": 5, "odd": 4, "fib": 1, "main": -1}
    assert by_name(found, "calls") == calls
    assert (arcs(found)["even", "spin"], arcs(found)["fib", "fib"]) == (5, 176)
    assert all(map(math.isnan, [*found.functions["inclusive_cost"], *found.arcs["cost"]]))
    assert header.notes == []


def test_a_cut_flat_profile_says_so(tmp_path):
    text = GPROF[: GPROF.index("  0.00      0.19")].replace("100.16", " 60.00")
    ((found, header),) = read(written(tmp_path / "report", text))
    assert (found.profile.total, [note.code for note in header.notes]) == (None, ["cut_short"])


STATIC_NAMESAKES = """ time   seconds   seconds    calls  ms/call  ms/call  name
 40.00      0.40     0.40        1   400.00   400.00  slow{}
 35.00      0.75     0.35        2   175.00   175.00  helper{}
 25.00      1.00     0.25        1   250.00   250.00  helper{}
"""


def test_functions_that_gprof_names_alike_are_added_up_with_a_warning(tmp_path):
    ((found, header),) = read(written(tmp_path / "report", STATIC_NAMESAKES.format("", "", "")))
    assert by_name(found) == {"slow": 0.4, "helper": 0.6}
    (note,) = header.notes
    assert re.search("helper.*--inline-file-names", note.message)


@pytest.mark.parametrize("address", ["", " @ 11c9"], ids=["--inline-file-names", "--line"])
def test_gprofs_files_and_lines_tell_such_functions_apart(tmp_path, address):
    places = (f" ({place}{address})" for place in ("a.c:7", "b.c:2", "a.c:3"))
    report = written(tmp_path / "report", STATIC_NAMESAKES.format(*places))
    assert values(table("hotspots", report), "function", "file", "line", "self_cost") == [
        ("slow", "a.c", 7, 0.4),
        ("helper", "b.c", 2, 0.35),
        ("helper", "a.c", 3, 0.25),
    ]
    assert not note_codes(report)


def test_raw_samples_of_gprof_get_the_command_to_run(tmp_path):
    run(tmp_path, "gcc", "-pg", str(PROGRAMS / "calls.c"))
    run(tmp_path, str(tmp_path / "a.out"))
    with pytest.raises(Unreadable, match=r"gprof -b PROGRAM gmon\.out"):
        read(tmp_path / "gmon.out")
    ((found, _),) = read(written(tmp_path / "report", run(tmp_path, "gprof")))
    assert by_name(found, "calls")["spin"] == 6


def test_callgrinds_context_compression_and_events(tmp_path):
    text = """positions: instr line
events: Dr Ir
ob=(1) app
fl=(1) a.c
fn=(1) main
0x10 1 7 10
fi=(2) inline.h
+2 +1 0 0x10
cfn=(2) small
calls=0 0x20 3
* * 0 4
fe=(1)
cob=(2) lib
cfl=(3) b.c
cfn=(3) big
calls=2 0x30 9
+1 -1 1 100
jcnd=1/2 +4 +4
+1 *
+1 * 5
fl=(2)
fn=(2)
0x20 3 0 4
ob=(2)
fl=(3)
fn=(3)
0x30 9 1 100
"""
    ((found, header),) = read(written(tmp_path / "out", text))
    assert by_name(found) == {"main": 26, "small": 4, "big": 100}
    assert by_name(found, "inclusive_cost") == {"main": 130, "small": 4, "big": 100}
    assert by_name(found, "module") == {"main": "app", "small": "app", "big": "lib"}
    assert by_name(found, "file") == {"main": "a.c", "small": "inline.h", "big": "b.c"}
    assert (found.profile.unit, header.notes) == ("instructions", [])


def test_recursion_is_one_function_whose_inclusive_cost_counts_once():
    ((found, _),) = read(SAMPLES / "callgrind" / "calls.out")
    own, inclusive = by_name(found), by_name(found, "inclusive_cost")
    assert by_name(found, "calls")["fib"] == 177
    assert inclusive["fib"] == own["fib"]
    assert inclusive["main"] == sum(own.values()) == 11484
    assert inclusive["main"] - inclusive["even"] - inclusive["fib"] > own["main"]
    assert own["even"] + own["odd"] < inclusive["even"] < own["even"] + own["odd"] + own["spin"]


@pytest.mark.parametrize(
    "text", [CALLGRIND[: CALLGRIND.rindex("\nfn=")], CALLGRIND.replace("ls: 11484", "ls: 11485")]
)
def test_a_callgrind_file_that_misses_its_totals_says_so(tmp_path, text):
    ((found, header),) = read(written(tmp_path / "out", text))
    assert (found.profile.total, [note.code for note in header.notes]) == (None, ["cut_short"])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    run(folder, "gcc", "-g", "-static", str(PROGRAMS / "calls.c"))
    return str(folder / "a.out")


def profiled(folder, program, *options):
    folder.mkdir()
    run(folder, "valgrind", "--tool=callgrind", "--toggle-collect=main", *options, program)
    rows = table("hotspots", folder)
    assert set(values(rows, "run", "rank")) == {(folder.name, 0)}
    return rows[rows["self_cost"] > 0].set_index("function").sort_index()


@pytest.mark.parametrize(
    "options",
    [
        ["--cache-sim=yes", "--branch-sim=yes", "--dump-instr=yes", "--collect-jumps=yes"],
        ["--compress-strings=no", "--compress-pos=no", "--separate-recs=5"],
        ["--dump-before=fib"],
        ["--dump-before=fib", "--combine-dumps=yes"],
        ["--separate-threads=yes"],
    ],
    ids=" ".join,
)
def test_callgrinds_options_change_no_cost(tmp_path, program, options):
    usual, other = profiled(tmp_path / "a", program), profiled(tmp_path / "b", program, *options)
    assert len(usual) == 6
    for column in ("self_cost", "inclusive_cost"):
        assert other[column].to_dict() == usual[column].to_dict()
    assert note_codes(tmp_path / "b") <= {"skipped"}


def test_a_cycle_whose_recursion_is_not_marked_has_no_inclusive_cost(tmp_path, program):
    usual = profiled(tmp_path / "a", program)["inclusive_cost"]
    flat = profiled(tmp_path / "b", program, "--separate-recs=1")["inclusive_cost"]
    assert flat.dropna().to_dict() == usual.drop(["even", "odd"]).to_dict()


def test_a_profile_that_records_no_calls_has_no_inclusive_costs(tmp_path):
    cachegrind = "cmd: ./a.out\nevents: Ir\nfl=a.c\nfn=main\n1 5\nfn=spin\n2 90\nsummary: 95\n"
    ((found, _),) = read(written(tmp_path / "out", cachegrind))
    assert by_name(found) == {"main": 5, "spin": 90}
    assert all(map(math.isnan, found.functions["inclusive_cost"]))


def test_a_cachegrind_profile_that_is_cut_short_says_so(tmp_path, program):
    run(tmp_path, "valgrind", "--tool=cachegrind", "--cachegrind-out-file=whole", program)
    lines = (tmp_path / "whole").read_text().splitlines(keepends=True)
    assert table("hotspots", tmp_path / "whole")["self_cost"].sum() == int(lines[-1].split()[1])
    assert not note_codes(tmp_path / "whole")
    half = lines[: len(lines) // 2]
    assert note_codes(written(tmp_path / "cut", "".join(half))) == {"cut_short"}
    assert note_codes(written(tmp_path / "holed", "".join(half + lines[-1:]))) == {"cut_short"}


def test_the_text_of_callgrind_annotate_points_to_the_file_behind_it(tmp_path):
    text = run(tmp_path, "callgrind_annotate", SAMPLES / "callgrind" / "calls.out")
    with pytest.raises(Unreadable, match=r"give the callgrind\.out file"):
        read(written(tmp_path / "report", text))
