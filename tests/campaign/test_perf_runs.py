"""The real perf, without privileges."""

import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.campaign import tools
from tests.campaign.project import AWKWARD, Project
from tests.campaign.test_protected_runs import WITHOUT_ROOT
from tests.campaign.tools import PLANTED, cost_by_rank, hottest
from tests.traces import table

pytestmark = pytest.mark.slow

CROWDED = str(Path(__file__).with_name("crowded.py"))
SECRET = "hf_Zx81kq0SECRET"
LIBRARY = """
static volatile double sink;
void hot(int n) { while (n--) sink += n; }
void warm(int n) { while (n--) sink -= n; }
void work(int n) { hot(n); warm(n / 3); }
"""
BUSY = "until [ -e counts/1 ]; do sleep 0.1; done; until [ -e out/store.h5 ]; do :; done"


class Unprivileged(Project):
    def command(self, *arguments):
        return [*WITHOUT_ROOT, *super().command(*arguments)]


def in_private(folder):
    """Returns a project, and variables by which all that perf might leave lies below its folder."""
    tools.need("perf")
    project = Unprivileged.at(folder)
    for name in ("home", "tmp", "counts"):
        (folder / name).mkdir()
    places = {"HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp")}
    return project, os.environ | places | {"RANKSCOPE_SITE": "local", "HUB_TOKEN": SECRET}


def assert_nothing_is_left(project):
    assert not (project.folder / "home" / ".debug").exists()
    assert not [path for path in (project.folder / "tmp").iterdir() if "rankscope" in path.name]
    profiles = list(project.out.glob("runs/*/ranks/**/rank*.perf.*"))
    assert {path.suffix for path in profiles} == {".gz", ".data"}
    for path in profiles:
        content = path.read_bytes()
        assert SECRET.encode() not in (
            gzip.decompress(content) if path.suffix == ".gz" else content
        )
        assert not path.stat().st_mode & 0o077


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A job under torchrun, and the id of a busy process on the core of its rank 1."""
    tools.need("gcc")
    project, variables = in_private(tmp_path_factory.mktemp("crowded"))
    library = project.folder / "libwork.so"
    build = ["gcc", "-O1", "-fno-inline", "-fno-omit-frame-pointer", "-shared", "-fPIC", "-xc", "-"]
    subprocess.run([*build, "-o", library], input=LIBRARY, text=True, check=True)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    project.write(
        command=[*torchrun, CROWDED, str(library)],
        matrix={"ranks": [2]},
        profilers="perf,torch",
        window={"warmup": 2, "timed": 3, "profiled": 5},
        writable=["counts"],
    )
    core = str(max(os.sched_getaffinity(0)))
    # Linux shares a core out by session, so in this one it would divide a share with other tests.
    pinned = ["taskset", "-c", core, "sh", "-c", BUSY]
    with subprocess.Popen(pinned, cwd=project.folder, start_new_session=True) as busy:
        try:
            project.run(env=variables)
        finally:
            busy.kill()
    return project, busy.pid


def tables_of(project):
    return json.loads((project.out / "report" / "report.json").read_text())["tables"]


def facts_of(project):
    with gzip.open(next(project.out.glob("runs/*/ranks/rank1.perf.txt.gz")), "rt") as file:
        return json.loads(file.readline().partition(":")[2])


def counts_us(project):
    """Rank 1's wait for a core so far, as its script read it early and late in each step."""
    counts = [int(ns) / 1000 for ns in (project.folder / "counts" / "1").read_text().split()]
    return counts[::2], counts[1::2]


def test_a_rank_waits_for_its_core_as_long_as_the_kernel_counts_and_the_finding_says_so(crowded):
    project, busy = crowded
    tables = tables_of(project)
    assert project.verdicts() == {"r2-torch+perf-0": "completed"}
    [main] = [row for row in tables["thread_states"] if row["rank"] == 1 and row["is_main"]]
    steps, (early_us, late_us) = [row["step"] for row in tables["steps"]], counts_us(project)
    assert main["waiting_us"] == pytest.approx(late_us[max(steps)] - early_us[min(steps)], rel=0.1)
    assert main["waiting_us"] > main["running_us"] / 2
    evidence = {finding["rule"]: finding["evidence"] for finding in tables["findings"]}
    assert "Rank 1's main thread waits for a core for " in evidence["descheduled"]
    assert "python_in_loop" not in evidence
    # It is the holder unless other tests, all together, took even more of that core.
    [seen] = [other for other in facts_of(project)["neighbours"] if other["thread"] == busy]
    if seen["share"] > 0.6 * seen["all_others"]:
        assert f"mostly while sh ({busy}) has core {seen['core']}" in evidence["descheduled"]


def test_the_timeline_shows_that_wait(crowded):
    project, _ = crowded
    page = (project.out / "report" / "index.html").read_text()
    charts = re.findall(
        r'<span>[^<]*step: step (\d+),.*?type="application/json">(.*?)</script>', page, re.DOTALL
    )
    last = max(row["step"] for row in tables_of(project)["steps"])
    step, figure = next((int(n), json.loads(text)) for n, text in charts if int(n) != last)
    [lane] = [r for r in figure["rows"] if r["rank"] == 1 and r.get("lane", "").startswith("main")]
    waiting = [name for name, _ in figure["parts"]].index("waiting for a core")
    drawn = zip(lane["lengths"], lane["parts"], strict=True)
    drawn_us = sum(ns for ns, part in drawn if part == waiting) / 1000
    # The step's edges lie between the script's readings, and so may a whole time slice.
    early_us, late_us = counts_us(project)
    least_us, most_us = late_us[step] - early_us[step], early_us[step + 1] - late_us[step - 1]
    assert 0 < 0.9 * least_us < drawn_us < 1.1 * most_us


def test_the_native_hot_function_is_first_with_the_share_that_perf_report_gives(crowded):
    project, _ = crowded
    [data] = project.out.glob("runs/*/ranks/raw/rank1.perf.data")
    report = ["perf", "report", "-i", data, "--stdio", "--no-children", "-g", "none", "-s", "sym"]
    window = ",".join(f"{ns // 10**9}.{ns % 10**9:09}" for ns in facts_of(project)["window_ns"])
    for rows, part in (
        (tables_of(project)["hotspots"], ["--time", window]),
        (table("hotspots", data).to_dict("records"), []),
    ):
        printed = subprocess.run(report + part, capture_output=True, text=True, check=True).stdout
        percent, name = re.search(r"(?m)^ +([\d.]+)% +\[.\] (\S+)", printed).groups()
        first = hottest(rows, rank=1)
        assert first["function"] == name == "hot"
        assert (first["module"], first["profiler"]) == ("libwork.so", "perf")
        assert first["share"] == pytest.approx(float(percent) / 100, rel=0.001)
    assert_nothing_is_left(project)


def test_perf_alone_covers_the_window_and_not_the_start(tmp_path):
    project, variables = in_private(tmp_path)
    command = [sys.executable, PLANTED, "--rounds=100", "--steps=1000"]
    project.write(command=command, profilers="perf", profiler_options={"perf": "-F 2000"})
    project.run(env=variables)
    tables = tables_of(project)
    assert hottest(tables["hotspots"], rank=0)["function"].startswith("adler32")
    assert cost_by_rank(tables["hotspots"], "crc32") == {0: 0}
    record = json.loads(next(project.out.glob("runs/*/ranks/rank0.record.json")).read_text())
    profiled = [step["step"] for step in record["steps"] if step["phase"] == "profiled"]
    on_core_s = sum(record["context"]["pauses"]["cpu_ns"][step] for step in profiled) / 1e9
    assert cost_by_rank(tables["hotspots"], "")[0] == pytest.approx(on_core_s, rel=0.2)
    assert_nothing_is_left(project)


def test_a_program_without_python_runs_under_perf_with_its_words_kept_out_of_the_data(tmp_path):
    project, variables = in_private(tmp_path)
    main = "#include <stdio.h>\nint main(int n, char **v) { work(9e7); puts(v[1]); return n != 3; }"
    build = ["gcc", "-O1", "-fno-inline", "-xc", "-", "-o", tmp_path / "solve"]
    subprocess.run(build, input=LIBRARY + main, text=True, check=True)
    words = ["./solve", AWKWARD, f"--token={SECRET}"]
    done = project.cli("record", "--profiler=perf", "--out=out", "--", *words, env=variables)
    assert done.stdout.splitlines()[0] == AWKWARD
    assert hottest(table("hotspots", project.out).to_dict("records"), rank=0)["function"] == "hot"
    assert_nothing_is_left(project)


@pytest.mark.parametrize("options", [[], ["--threads"]])
def test_a_recording_by_hand_counts_once_and_has_its_names_after_the_program_is_gone(
    tmp_path, monkeypatch, options
):
    tools.need("perf")
    monkeypatch.setenv("HOME", str(tmp_path))
    program, folder = tmp_path / "solve", tmp_path / "profile"
    build = ["gcc", "-O1", "-fno-inline", "-xc", "-", "-o", program]
    subprocess.run(build, input=LIBRARY + "int main() { work(3e7); }", text=True, check=True)
    folder.mkdir()
    record = ["perf", "record", "-q", "-e", "cpu-clock:u", "-c", "1000000", *options, program]
    subprocess.run(record, cwd=folder, check=True)
    text = subprocess.check_output(["perf", "script", "-i", "perf.data"], cwd=folder, text=True)
    if not options:
        (folder / "perf.txt").write_text(text)
    program.unlink()
    rows = table("hotspots", folder).to_dict("records")
    assert cost_by_rank(rows, "hot") == {0: pytest.approx(text.count(" hot+0x") / 1000)}
    assert table("notes", folder)["message"].tolist() == (
        [] if options else ["skipped: a copy of perf.data"]
    )


REFUSES = "echo 'Error: ... perf_event_paranoid setting is 4' >&2; exit 255"


def test_a_perf_that_is_missing_or_may_not_record_is_refused_before_any_run(project):
    project.write(profilers="torch,perf")
    folder = tools.install(project.folder, "perf", REFUSES)
    said = project.run(status=2, env=os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}).stderr
    assert re.search(r"perf is not allowed to record on .*perf_event_paranoid", said, re.DOTALL)
    (folder / "perf").unlink()
    said = project.run(status=2, env=os.environ | {"PATH": str(folder)}).stderr
    assert "`perf` is not on PATH. Install" in said
    assert not project.out.exists()


def test_a_recorded_job_runs_on_where_perf_may_not_record(project):
    folder = tools.install(project.folder, "perf", REFUSES)
    command = [sys.executable, PLANTED, "--steps=300", "--rounds=3"]
    variables = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
    done = project.cli("record", "--profiler=perf", "--out=out", "--", *command, env=variables)
    assert "perf is not allowed to record" in " ".join(done.stderr.split())
