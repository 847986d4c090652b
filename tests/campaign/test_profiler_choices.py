"""What is refused before a job is spent, and what a program is taken for."""

import os
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope._pipeline.campaign import documents, overrides, profiler_values
from rankscope._pipeline.campaign.programs import Program
from rankscope._pipeline.campaign.wrapper import Wrapping
from rankscope._pipeline.capture.profilers import PROFILERS
from rankscope.errors import RankscopeError
from tests.campaign import tools
from tests.nsys_tool import nsys

BASE = "command: python solver.py\nmatrix: {ranks: [1, 2]}\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (BASE + "profilers: vtune", r":3: profilers: `vtune` is not on PATH\. Load VTune"),
        (BASE + "profilers: gprof", "not built with -pg.*plain Python, use cprofile"),
        (BASE + "profilers: nsight", "`nsight` is not known"),
        (BASE + "profiled_ranks: 1", "a run of size 1 has none of these"),
        (BASE + "profiled_ranks: 3-1", "`3-1` names no ranks"),
        (BASE + "profiled_ranks: 0-999999999", "names no ranks"),
        (BASE + "profiler_options: {nsys: -s none}", "nsys is not among the profilers"),
        (BASE + "profiler_options: {torch: -x}", "torch takes no options"),
        (BASE + "profiler_options: {nsys: --output=x}", "rankscope sets --output of nsys"),
        (BASE + "profiler_options: -s none", "say whose options"),
        (BASE + "profilers: nsys\nlauncher: node", "spawns its ranks itself"),
        (BASE.replace("python solver.py", "sleep 1"), "torch profiles Python.*compiled program"),
        (BASE.replace("python solver.py", "sleep 1") + "profilers: gprof", "Compile and link"),
        (BASE.replace("python solver.py", "sh x") + "profilers: none\nlauncher: once", "behind"),
    ],
)
def test_a_profiler_that_could_give_nothing_is_refused(draft, text, said):
    with pytest.raises(RankscopeError, match=said):
        draft(text)


def test_a_tool_that_modules_may_bring_is_left_to_the_job(draft):
    notes = draft(BASE + "profilers: vtune, gprof\nmodules: [oneapi]").notes
    assert sum("cannot be seen from here" in note for note in notes) == 1
    assert sum("not built with -pg" in note for note in notes) == 1


def test_flags_replace_the_files_profilers_and_their_options():
    in_file = {"profiler_options": {"nsys": "-s none", "vtune": "-q", "gprof": ["-p", "a b"]}}
    flags = {("profilers",): "nsys,gprof", ("profiler_options",): ["nsys=-t 'c d'"]}
    typed = overrides.with_flags(documents.Document("file", in_file), flags).values[
        "profiler_options"
    ]
    assert profiler_values.options(typed) == {"gprof": ["-p", "a b"], "nsys": ["-t", "c d"]}


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 5)), min_size=1))
def test_ranges_of_ranks_give_their_union(ranges):
    text = ", ".join(f"{first}-{first + more}" if more else str(first) for first, more in ranges)
    expected = [rank for rank in range(105) if any(0 <= rank - a <= n for a, n in ranges)]
    assert profiler_values.ranks(text) == expected


@pytest.mark.parametrize(
    ("command", "native"),
    [
        ("python -m pkg", False),
        ("uv run train", False),
        ("./console-script", False),
        ("bash calls-python.sh", False),
        ("numactl -l sleep 1", True),
        ("bash calls-c.sh", True),
        ("./not-built-yet --out /data/python/", True),
    ],
)
def test_a_program_is_native_unless_python_shows(tmp_path, command, native):
    (tmp_path / "calls-python.sh").write_text('"$PYTHON" -m pkg\n')
    (tmp_path / "calls-c.sh").write_text("#!/bin/sh\n# See plot.py\n./solver\n")
    (tmp_path / "console-script").write_text("#!/opt/env/bin/python3.12\n")
    (tmp_path / "console-script").chmod(0o755)
    program = Program(shlex.split(command), tmp_path, os.defpath, "tasks")
    assert Wrapping(program, PROFILERS["nsys"], [], None).native == native


def test_an_mpi_program_is_found_among_wrappers_options_and_its_own_arguments(tmp_path):
    tools.planted_in_c(tmp_path)
    path = f"{tmp_path}:{os.defpath}"
    for command in (
        "timeout 60 ./planted",
        "stdbuf -oL planted --plot-with plot.py",
        "mpirun --oversubscribe planted test",
        "planted python",
    ):
        program = Program(command.split(), tmp_path, path, "mpi")
        assert program.executable == tmp_path / "planted", command
        assert Wrapping(program, PROFILERS["nsys"], [], None).native, command


def test_a_scripts_argument_is_not_taken_for_the_program(tmp_path):
    program = Program(["bash", "job.sh", "test"], tmp_path, os.defpath, "tasks")
    assert not Wrapping(program, PROFILERS["torch"], [], None).native


def test_the_wrapper_goes_between_mpiruns_options_and_the_program(tmp_path):
    words = ["mpirun", "-wdir", "/tmp", "-x", "sleep", "nice", "sleep", "1"]
    wrapping = Wrapping(Program(words, tmp_path, os.defpath, "once"), PROFILERS["none"], [], None)
    completed = ["mpirun", "-np", "2", *words[1:]]
    assert wrapping.command(completed, "sh", "w") == [*completed[:-2], "sh", "w", "sleep", "1"]


@pytest.mark.parametrize("shell", ["/bin/sh", "bash"])
def test_a_tool_gets_its_options_as_typed_and_the_program_its_whole_environment(tmp_path, shell):
    """The tool is a script that notes what it was given. A container may have only /bin/sh."""
    noting = f'printf "%s\\0" "$@" >{tmp_path}/words; env >{tmp_path}/seen\n'
    bin_folder = tools.install(tmp_path, "nsys", noting + 'shift $(($# - 7)); exec "$@"')
    awkward = ["--a=$(touch x) `touch x`", "b 'c' \"d\"\ne; *"]
    command = [sys.executable, "-c", "import os; print(os.environ['MY_TOKEN'], end='')"]
    wrapping = Wrapping(Program(command, tmp_path, None, "tasks"), PROFILERS["nsys"], awkward, None)
    script = wrapping.script(tmp_path, shell, "$SCRATCH/a b", stops=True, must_run=False)
    (tmp_path / "wrap.sh").write_text(script)
    env = {"PATH": f"{bin_folder}:{os.defpath}", "MY_TOKEN": awkward[1], "SCRATCH": str(tmp_path)}
    printed = subprocess.check_output(
        [shell, "wrap.sh", *command], cwd=tmp_path, env=env, text=True
    )

    assert printed == awkward[1]
    words = (tmp_path / "words").read_text().split("\0")
    assert words[-10:-8] == awkward
    assert words[-11].startswith(f"--output={tmp_path}/a b/rankscope-")
    assert "MY_TOKEN" not in (tmp_path / "seen").read_text()
    assert not list((tmp_path / "a b").iterdir())


@pytest.mark.parametrize(
    ("text", "noted"),
    [("profilers: cprofile", True), ("window: {stop: false}", True), ("profilers: none", False)],
)
def test_a_probe_that_cannot_run_is_announced(draft, text, noted):
    notes = draft(f"{BASE}probe: true\n{text}").notes
    assert any("probe will not run" in note for note in notes) == noted


NODES, EVENTS = "--cuda-graph-trace=node", "--cuda-event-trace=auto"


@pytest.mark.parametrize(
    ("said", "options", "expected"),
    [
        (None, [], [NODES, EVENTS]),
        (None, ["--cuda-graph-trace=graph"], [EVENTS, "--cuda-graph-trace=graph"]),
        ("--cuda-event-trace=\n\ntrue or false\n--cuda-graph-trace=", [], [NODES]),
        ("--cuda-memory-usage=", [], []),
    ],
)
@pytest.mark.slow
def test_nsys_gets_only_the_options_that_its_own_help_lists(tmp_path, said, options, expected):
    """Without `said`, the help is that of the real nsys."""
    helping = f"exec echo '{said}'" if said else f'exec {nsys()} "$@"'
    noting = f'[ "$2" != --help ] || {helping}\necho "$@" >{tmp_path}/words\n'
    bin_folder = tools.install(tmp_path, "nsys", noting + 'shift $(($# - 5)); exec "$@"')
    wrapping = Wrapping(
        Program(["true"], tmp_path, None, "tasks"), PROFILERS["nsys"], options, None
    )
    (tmp_path / "wrap.sh").write_text(wrapping.script(tmp_path, "/bin/sh", None, False, False))
    env = {"PATH": f"{bin_folder}:{os.defpath}", "TMPDIR": str(tmp_path)}
    subprocess.run(["/bin/sh", "wrap.sh", "true"], cwd=tmp_path, env=env, check=True)
    words = (tmp_path / "words").read_text().split()
    assert [word for word in words if word.startswith("--cuda-")] == expected


@pytest.mark.parametrize(
    ("named", "runs"),
    [
        ("none, perf, cprofile, torch", ["none", "torch+perf", "cprofile"]),
        ("torch, torch+perf", ["torch", "torch+perf"]),
        ("perf, cprofile", ["perf", "cprofile"]),
    ],
)
def test_torch_and_perf_share_a_run_and_perfs_options(draft, named, runs):
    tools.need("perf")
    text = "command: python solver.py\nmatrix: {ranks: [1]}\nprofiler_options: {perf: -F 99}\n"
    plan = draft(f"{text}profilers: [{named}]").plan
    assert plan.campaign.profilers == runs
    assert [plan.wrapping(name, 1).options for name in runs if "perf" in name] == [["-F", "99"]]
