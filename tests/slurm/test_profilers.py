"""Each real profiler on two ranks under srun, one of which has a planted hot spot."""

import json
import shlex
import sys

from tests.campaign import tools
from tests.campaign.project import USER_SCRIPTS
from tests.campaign.tools import PLANTED, cost_by_rank, hottest
from tests.nsys_tool import nsys, path_with_nsys

TWO_NODES = {"nodes": [2]}


def test_cprofile_finds_the_python_function(project):
    project.write(command=[sys.executable, PLANTED], matrix=TWO_NODES, profilers="cprofile")
    project.run()
    rows = project.table("hotspots")
    assert "adler32" in hottest(rows, rank=1)["function"]
    assert cost_by_rank(rows, "adler32", "calls") == {0: 0, 1: 2 * 20}
    assert cost_by_rank(rows, "crc32", "calls") == {0: 0, 1: 0}


def test_callgrind_finds_the_native_function_below_python(project):
    tools.need("valgrind")
    command = [sys.executable, PLANTED, "--rounds=2"]
    project.write(command=command, matrix=TWO_NODES, profilers="callgrind")
    project.run()
    rows = project.table("hotspots")
    assert "adler32" in hottest(rows, rank=1)["function"]
    # 4 MiB in the window, at a few instructions a byte. All eight steps would give 16 MiB.
    costs = cost_by_rank(rows, "adler32")
    assert costs[0] == 0
    assert 2 < costs[1] / 2**22 < 6
    assert cost_by_rank(rows, "crc32") == {0: 0, 1: 0}


def test_gprof_finds_the_function_of_a_c_program(project):
    project.write(
        command=[tools.planted_in_c(project.folder, "-pg")], matrix=TWO_NODES, profilers="gprof"
    )
    project.run()
    rows = project.table("hotspots")
    assert hottest(rows, rank=1)["function"] == "hot_spot"
    assert cost_by_rank(rows, "hot_spot", "calls") == {0: 0, 1: 3}
    assert len({row["host"] for row in project.table("ranks")}) == 2


def test_nsys_finds_the_steps_and_the_native_code_of_an_operator(project):
    project.write(
        command=[sys.executable, str(USER_SCRIPTS / "extra_operator.py")],
        matrix=TWO_NODES,
        profilers="nsys",
        prologue=f"PATH={shlex.quote(str(nsys().parent))}:$PATH",
    )
    project.run()
    steps = project.table("steps")
    assert sorted((row["rank"], row["step"]) for row in steps) == [(0, 6), (0, 7), (1, 6), (1, 7)]
    if rows := project.table("hotspots"):  # The kernel may forbid sampling.
        assert "sort" in hottest(rows, rank=1)["function"]
    # The tests' torch has no CUDA, so it names no operators, and the run must say so.
    assert "cannot name its operators" in project.table("runs")[0]["reason"]
    assert {row["code"] for row in project.table("notes")} >= {"no_operators"}


def test_nsys_samples_a_c_program_in_the_users_own_job(project, slurm, monkeypatch):
    monkeypatch.setenv("PATH", path_with_nsys())
    record = project.command("record", "--out", project.out, "--profiler", "nsys", "--")
    slurm.ask("srun", "--nodes=2", "--mpi=pmi2", *record, tools.planted_in_c(project.folder))
    assert list(project.verdicts().values()) == ["completed"]
    assert [row["last_rank"] for row in project.table("collectives")] == [1, 1, 1]
    # Where the kernel forbids sampling there are no rows, and the calls above are the evidence.
    if rows := project.table("hotspots"):
        assert hottest(rows, rank=1)["function"] == "hot_spot"
        assert cost_by_rank(rows, "hot_spot")[0] == 0


def test_perf_finds_the_native_function_and_the_threads_states(project):
    tools.need("perf")
    project.write(command=[sys.executable, PLANTED], matrix=TWO_NODES, profilers="perf")
    project.run()
    tables = json.loads((project.out / "report" / "report.json").read_text())["tables"]
    assert "adler32" in hottest(tables["hotspots"], rank=1)["function"]
    assert not any(cost_by_rank(tables["hotspots"], "crc32").values())
    mains = [row for row in tables["thread_states"] if row["is_main"]]
    assert [(row["rank"], row["running_us"] > 0) for row in mains] == [(0, True), (1, True)]
