"""Runs under each profiler on this machine, in each launch style."""

import json
import os
import pstats
import shlex
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.campaign import tools
from tests.campaign.project import AWKWARD, SHORT_WINDOW, USER_SCRIPTS, Project, until
from tests.campaign.tools import PLANTED, cost_by_rank, hottest
from tests.nsys_tool import path_with_nsys

pytestmark = pytest.mark.slow

WATCHED = ["published", "made by rank 0"]
TWO = {"ranks": [2]}
PYTHON = [sys.executable, PLANTED]
NEW_PYTHON = Path(__file__).parents[2] / ".tools" / "python" / "bin" / "python"


@pytest.fixture
def vtune(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tools.vtune_stand_in(tmp_path)}:{os.environ['PATH']}")


def ranks_of(project):
    [folder] = project.out.glob("runs/*/ranks")
    return folder


def files(project):
    return sorted(path.name for path in ranks_of(project).glob("rank*") if path.suffix != ".json")


def phases(project, rank):
    record = json.loads((ranks_of(project) / f"rank{rank}.record.json").read_text())
    return [step["phase"] for step in record["steps"]]


def test_vtune_collects_over_the_window_alone_and_keeps_ranks_of_one_node_apart(project, vtune):
    project.write(command=[*PYTHON, "--rounds=300"], matrix=TWO, profilers="vtune", launcher="mpi")
    project.run("--profiler-options", "vtune=-knob sampling-mode=hw")
    reports = ("hotspots", "summary", "topdown")
    assert files(project) == [f"rank{r}.vtune.{kind}.csv" for r in (0, 1) for kind in reports]
    seconds = cost_by_rank(project.table("hotspots"), "while_collecting")
    # The set-up, which both ranks have, takes longer than the window's hot spot.
    assert seconds[1] > 0.05
    assert seconds.get(0, 0) < seconds[1] / 2
    state = json.loads((ranks_of(project) / "raw" / "rank1.vtune" / "state").read_text())
    assert state["options"]["knob"] == "sampling-mode=hw"


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"env": {"VTUNE_WRITES_NOTHING": "1"}}, "no profile of rank 0, which ended with status 0"),
        ({"profiler_options": {"vtune": "-no-such"}}, "before it started the program"),
        ({"command": [*PYTHON, "--steps=3"]}, "before the profiled window. Shorten the window"),
    ],
)
def test_a_run_without_a_profile_fails_with_its_reason(project, vtune, settings, said):
    project.write(**{"command": PYTHON, "profilers": "vtune"} | settings)
    assert said in project.run(status=1).stderr
    assert project.verdicts() == {"r1-vtune-0": "no_profile"}


@pytest.mark.parametrize(
    ("refused", "cause", "said"),
    [("resume", "no_profile", "could not be started"), ("pause", "completed", "after the window")],
)
def test_a_tool_that_cannot_be_steered_does_not_cost_the_early_stop(
    project, vtune, refused, cause, said
):
    loop = "for _ in range(50): sys.rankscope_step()\nopen('published', 'w')\n"
    (project.folder / "job.py").write_text(f"import sys\n{loop}")
    env = {"VTUNE_REFUSES": refused}
    project.write(command=[sys.executable, "job.py"], profilers="vtune", env=env, writable=WATCHED)
    assert said in project.run(status=int(cause != "completed")).stderr
    assert project.verdicts() == {"r1-vtune-0": cause}
    assert not (project.folder / "published").exists()


def test_a_tool_that_the_job_lacks_costs_one_short_run_and_holds_back_no_other(project):
    project.write(matrix={"ranks": [1, 2]}, profilers="vtune, none", prologue="true")
    assert "vtune is not on PATH in the job" in project.run(status=1).stderr
    assert project.verdicts() == {
        "r1-none-0": "completed",
        "r1-vtune-0": "missing_tool",
        "r2-none-0": "completed",
        "r2-vtune-0": "pilot",
    }
    assert len(project.starts()) == 1 + 2


@pytest.mark.parametrize(
    "command", [["mpiexec", "bash", "job.sh"], ["torchrun", PLANTED]], ids=["mpiexec", "torchrun"]
)
def test_a_chosen_rank_is_wrapped_behind_a_launcher_and_outlives_the_other(project, vtune, command):
    solver = shlex.join([sys.executable, str(USER_SCRIPTS / "mpi_solver.py"), "--mark"])
    (project.folder / "job.sh").write_text(f"{solver}\ntouch published\n")
    project.write(command=command, matrix=TWO, profilers="vtune", writable=WATCHED)
    project.run("--profiled-ranks", "1")
    assert not (project.folder / "published").exists()
    assert {name.split(".")[0] for name in files(project)} == {"rank1"}
    assert ["profiled" in phases(project, rank) for rank in (0, 1)] == [False, True]


def test_cprofile_reaches_ranks_that_the_script_spawns(project):
    command = [sys.executable, str(USER_SCRIPTS / "ddp.py"), "--spawn=fork"]
    project.write(command=command, matrix=TWO, profilers="cprofile", launcher="node")
    project.run()
    for rank in (0, 1):
        stats = pstats.Stats(str(ranks_of(project) / f"rank{rank}.pstats")).stats
        assert [calls for (_, _, name), (calls, *_) in stats.items() if name == "sgd"] == [2]


def test_a_script_without_steps_is_profiled_whole_beside_a_module_named_profile(project):
    (project.folder / "profile.py").write_text("def work():\n    return sum(range(9))\n")
    (project.folder / "job.py").write_text("import profile\nfor _ in range(7): profile.work()\n")
    project.write(command=[sys.executable, "job.py"], profilers="cprofile")
    project.run()
    rows = project.table("hotspots")
    assert cost_by_rank(rows, "work", "calls") == {0: 7}
    assert cost_by_rank(rows, "_become_rank", "calls") == {0: 0}


def test_a_module_is_profiled_whole_and_its_unprofiled_ranks_give_no_timing(project, vtune):
    (project.folder / "job").mkdir()
    (project.folder / "job" / "__main__.py").write_text("sum(range(9))\n")
    project.write(command=["env", sys.executable, "-m", "job"], matrix=TWO, profilers="vtune")
    project.run("--profiled-ranks=1")
    assert [phases(project, rank) for rank in (0, 1)] == [["transition"], ["profiled"]]


@pytest.mark.skipif(not NEW_PYTHON.exists(), reason="needs tools/install-foreign-python")
def test_cprofile_of_a_new_python_keeps_to_the_training_thread(project):
    (project.folder / "job.py").write_text(
        "import sys, threading, time\n"
        "asked, answered = threading.Semaphore(0), threading.Semaphore(0)\n"
        "def elsewhere():\n    answered.release()\n"
        "def serve():\n    while asked.acquire(): elsewhere()\n"
        "def work():\n    asked.release()\n    answered.acquire()\n    time.sleep(0.2)\n"
        "threading.Thread(target=serve, daemon=True).start()\n"
        "while True:\n    work()\n    sys.rankscope_step()\n"
    )
    project.write(command=[str(NEW_PYTHON), "job.py"], profilers="cprofile")
    project.run()
    stats = pstats.Stats(str(ranks_of(project) / "rank0.pstats")).stats
    calls = {name: figures[1] for (_, _, name), figures in stats.items()}
    assert (calls["work"], calls["<built-in method time.sleep>"]) == (2, 2)
    assert not calls.keys() & {"elsewhere", "tend"}


def test_time_in_the_loops_own_lines_is_not_lost(project):
    loop = "while True:\n    for i in range(300_000): pass\n    sys.rankscope_step()\n"
    (project.folder / "job.py").write_text(f"import sys\n{loop}")
    project.write(command=[sys.executable, "job.py"], profilers="cprofile")
    project.run()
    assert "the loop around the steps" in hottest(project.table("hotspots"), 0)["function"]


def test_the_early_stop_under_nsys_leaves_a_whole_profile_without_secrets(tmp_path, monkeypatch):
    project = Project.at(tmp_path / AWKWARD)
    monkeypatch.setenv("PATH", path_with_nsys())
    monkeypatch.setenv("HUB_TOKEN", "planted-secret-1f3a")
    script = f'{sys.executable} -c pass\n{sys.executable} "$1"\ntouch published\n'
    (project.folder / "job.sh").write_text(script)
    options = {"nsys": ["--trace=nvtx", f"--env-var=NOTE={AWKWARD}"]}
    command = ["bash", "job.sh", PLANTED]
    project.write(command=command, profilers="nsys", profiler_options=options, writable=WATCHED)
    project.run(umask=0o022)

    assert [row["step"] for row in project.table("steps")] == [6, 7]
    assert not (project.folder / "published").exists()
    export = (ranks_of(project) / "rank0.nsys.sqlite").read_bytes()
    assert AWKWARD.encode() in export
    assert b"planted-secret" not in export
    assert (ranks_of(project) / "raw" / "rank0.nsys-rep").stat().st_mode & 0o077 == 0
    made = project.folder / "made by rank 0"
    assert (made.read_text(), made.stat().st_mode & 0o777) == ("planted-secret-1f3a", 0o644)


def test_nsys_sees_the_calls_of_mpi4py(project, monkeypatch):
    monkeypatch.setenv("PATH", path_with_nsys())
    loop = "while True:\n    MPI.COMM_WORLD.Barrier()\n    sys.rankscope_step()\n"
    (project.folder / "job.py").write_text(f"import sys\nfrom mpi4py import MPI\n{loop}")
    project.write(command=[sys.executable, "job.py"], matrix=TWO, profilers="nsys")
    project.run()
    assert {6, 7} == {row["step"] for row in project.table("collectives")}


def test_a_c_program_completes_under_each_profiler_that_can_see_it(project, vtune):
    tools.need("valgrind")
    program = tools.planted_in_c(project.folder)
    project.write(
        command=["mpiexec", program, "python"], matrix=TWO, profilers="callgrind, vtune, none"
    )
    project.run("--profiled-ranks=1")
    assert {(run.state, run.reason) for run in project.runs().values()} == {("completed", None)}
    rows = project.table("hotspots")
    assert {(row["profiler"], row["rank"]) for row in rows} == {("callgrind", 1), ("vtune", 1)}
    [row] = project.table("scaling")
    assert (row["ranks"], row["steps"]) == (2, 1)
    sizes = {run.profiler: run.output_bytes for run in project.runs().values()}
    assert sizes["none"] == 0 < sizes["vtune"] < sizes["callgrind"]


@pytest.mark.parametrize(
    ("word", "cause", "said"),
    [("_exit", "no_profile", "returns from main or calls exit"), ("fail", "crash", "status 7")],
)
def test_a_c_program_that_ends_badly_is_named(project, word, cause, said):
    project.write(command=[tools.planted_in_c(project.folder, "-pg"), word], profilers="gprof")
    assert said in project.run(status=1).stderr
    assert project.verdicts() == {"r1-gprof-0": cause}


def test_gprof_finds_the_mpi_program_that_a_shell_script_starts(project):
    tools.planted_in_c(project.folder, "-pg")
    (project.folder / "job.sh").write_text("ulimit -c 0\n./planted\n")
    project.write(command=["bash", "job.sh"], matrix=TWO, profilers="gprof")
    project.run()
    assert cost_by_rank(project.table("hotspots"), "hot_spot", "calls") == {0: 0, 1: 3}


def test_a_late_signal_of_gprofs_timer_does_not_kill_a_program_under_callgrind(project):
    tools.need("valgrind")
    project.write(command=["sh", "-c", "kill -s PROF $$"], profilers="callgrind")
    project.run()
    assert project.verdicts() == {"r1-callgrind-0": "completed"}


def test_cprofile_covers_a_torch_script_that_turns_out_to_have_no_steps(project):
    source = "from torch import nn\ndef train(): pass\nfor _ in range(3): train()\n"
    (project.folder / "job.py").write_text(source)
    project.write(command=[sys.executable, "job.py"], profilers="cprofile")
    project.run()
    stats = pstats.Stats(str(ranks_of(project) / "rank0.pstats")).stats
    assert [calls for (_, _, name), (calls, *_) in stats.items() if name == "train"] == [3]


def test_a_python_built_for_gprof_is_profiled_over_the_window(project):
    tools.need("gcc")
    library = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("LDLIBRARY"))
    if library.suffix != ".so" or not library.exists():
        pytest.skip("this Python has no shared library to build with")
    # gprof counts calls from the program's own code only, and so not those of ctypes.
    source = "void counted(void) {}\nvoid probe(void) { counted(); }\n"
    source += "int Py_BytesMain(int, char **);\n"
    source += "int main(int count, char **words) { return Py_BytesMain(count, words); }\n"
    (project.folder / "main.c").write_text(source)
    flags = ["-pg", "-rdynamic", "-o", "python3", "main.c", library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["gcc", *flags], cwd=project.folder, check=True)
    loop = "while True:\n    ctypes.CDLL(None).probe()\n    sys.rankscope_step()\n"
    (project.folder / "job.py").write_text(f"import ctypes, sys\n{loop}")
    project.write(
        command=["./python3", "job.py"], profilers="gprof", env={"PYTHONHOME": sys.base_prefix}
    )
    project.run()
    calls = cost_by_rank(project.table("hotspots"), "counted", "calls")
    assert calls == {0: SHORT_WINDOW["profiled"]}
    assert "timed" not in phases(project, 0)


def test_record_hands_over_the_profile_while_the_program_runs_on(project):
    tools.need("valgrind")
    (project.folder / "job.py").write_text(
        "import signal, sys, time\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit(143))\n"
        "while True:\n    time.sleep(0.01)\n    sys.rankscope_step()\n"
    )
    words = ["record", "--out", "out", "--profiler", "callgrind", "--", sys.executable, "job.py"]
    with project.running(*words) as process:
        until(lambda: list(project.out.glob("runs/*/ranks/rank0.callgrind.out")))
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 143
    assert list(project.verdicts().values()) == ["completed"]


def test_record_runs_the_program_although_the_tool_is_missing(project):
    done = project.cli("record", "--out=out", "--profiler=vtune", "--", *PYTHON, "--steps=1")
    assert "vtune is not on PATH" in done.stderr
    assert (project.folder / "made by rank 0").exists()
    assert list(project.verdicts().values()) == ["missing_tool"]
