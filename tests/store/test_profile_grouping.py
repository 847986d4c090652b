"""Which profiles make up a run, and which rank each is."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import rankscope
from rankscope._base.engine import LocalEngine
from rankscope._pipeline.merge.cache import merge_into
from tests.nsys_exports import EPOCH_NS, Export
from tests.profiles import SAMPLES, write_callgrind, write_pstats, write_vtune, written
from tests.traces import Trace, note_codes, table, values, write_campaign

VTUNE = SAMPLES / "vtune"


def totals(*sources):
    rows = table("hotspots", *sources)
    return rows.groupby(["run", "rank"])["self_cost"].sum().round(6).to_dict()


def warnings(*sources):
    notes = table("notes", *sources)
    return list(notes[notes["level"] == "warning"]["message"])


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job").mkdir()
    return tmp_path / "job"


def test_a_subset_of_ranks_is_one_run_without_warnings_or_made_up_facts(job):
    paths = [write_pstats(job / f"rank{rank}.pstats", work=rank + 1.0) for rank in (0, 7)]
    for sources in ([job], paths):
        assert totals(*sources) == {("job", 0): 1, ("job", 7): 8}
        assert table("notes", *sources).empty
    assert values(table("ranks", job), "world_size", "clock_offset_us") == [(None, None)] * 2


def test_profilers_are_runs_of_one_configuration_and_never_summed(job):
    for rank in range(2):
        write_pstats(job / f"rank{rank}.pstats", work=1.0)
        write_vtune(job / f"rank{rank}.csv", work=10.0)
    Trace(0, 1).step(1, 0, 10).write(job)
    assert sorted(values(table("runs", job), "run", "config", "profiler")) == [
        ("job", "job", "torch"),
        ("job/cprofile", "job", "cprofile"),
        ("job/vtune", "job", "vtune"),
    ]
    assert sorted(totals(job).values()) == [1, 1, 10, 10]
    assert warnings(job) == []


def test_folders_of_one_rank_each_complete_one_another_for_each_profiler(job):
    for rank in range(3):
        write_pstats(job / f"rank{rank}" / "python.prof", work=1.0)
        write_callgrind(job / f"rank{rank}" / "callgrind.out", 50 + rank, work=9)
    assert totals(job) == {
        (f"job/{name}", rank): cost
        for name, cost in (("cprofile", 1), ("callgrind", 9))
        for rank in range(3)
    }


def test_a_rank_that_comes_twice_starts_another_run(job):
    for name, cost in (("before", 5.0), ("after", 2.0)):
        for rank in range(2):
            write_pstats(job / f"{name}.rank{rank}.prof", work=cost + rank / 10)
    by_run = table("hotspots", job).groupby("run")["self_cost"].agg(list)
    assert sorted(by_run) == [[2, 2.1], [5, 5.1]]


def test_short_runs_with_nearly_the_same_costs_stay_apart(job):
    write_pstats(job / "after.rank0.prof", work=0.001)
    write_pstats(job / "before.rank0.prof", work=0.002)
    assert sorted(totals(job).values()) == [0.001, 0.002]


def test_files_of_one_program_without_ranks_are_numbered_with_a_warning(job):
    for pid in (9, 10):
        write_callgrind(job / f"callgrind.out.{pid}", pid, main=1, work=pid)
    write_callgrind(job / "callgrind.out.10.1", 10, part=2, work=100)
    write_callgrind(job / "other.out", 77, start=3, solve=4)
    assert sorted((rank, cost) for (_, rank), cost in totals(job).items()) == [
        (0, 7),
        (0, 10),
        (1, 111),
    ]
    assert note_codes(job) == {"assumed_ranks"}


def test_files_without_ranks_that_are_named_one_by_one_stand_side_by_side(job):
    paths = [write_pstats(job / f"try{cost}.prof", work=float(cost)) for cost in (1, 2)]
    assert totals(*paths) == {("job/try1.prof", 0): 1, ("job/try2.prof", 0): 2}


@pytest.mark.parametrize("names", ["{}", "rank0.{}", "{n}-export"])
def test_the_reports_of_one_vtune_result_count_once(job, names):
    for n, path in enumerate(VTUNE.glob("solver.*")):
        name = names.format(path.name, n=n if path.suffix == ".csv" else "")
        if "hotspots" in path.name and "export" in name:
            name = f"functions{path.suffix}"
        shutil.copy(path, job / name)
    assert totals(job) == {("job", 0): 10.000412}
    rows = table("hotspots", job).set_index("function")
    assert rows.at["pack<float, 4>", "inclusive_cost"] == 3.5
    assert warnings(job) == []


def test_results_of_nodes_join_and_their_summaries_do_not_count_again(job):
    text = (VTUNE / "by_process.csv").read_text()
    written(job / "vt.ada.hotspots.csv", text)
    written(job / "vt.bob.hotspots.csv", text.replace("rank 0", "rank 2").replace("k 1", "k 3"))
    shutil.copy(VTUNE / "solver.summary.csv", job / "vt.ada.summary.csv")
    shutil.copy(VTUNE / "solver.topdown.csv", job / "vt.bob.topdown.csv")
    assert totals(job) == {("job", r): (1208.373456, 1212.500056)[r % 2] for r in range(4)}
    assert warnings(job) == []


@pytest.mark.parametrize("steps_ms", [[], [[5.0]] * 4], ids=["without records", "with records"])
def test_a_campaigns_run_of_some_ranks_has_no_notes(tmp_path, steps_ms):
    run = {"profiler": "vtune", "ranks": 4, "steps_ms": steps_ms}
    ranks = write_campaign(tmp_path, {"v": run}) / "runs" / "v" / "ranks"
    for rank in (1, 2):
        for view in ("hotspots", "topdown", "summary"):
            shutil.copy(VTUNE / f"solver.{view}.csv", ranks / f"rank{rank}.vtune.{view}.csv")
    assert totals(tmp_path) == {("v", 1): 10.000412, ("v", 2): 10.000412}
    assert table("notes", tmp_path).empty
    assert values(table("runs", ranks), "profiler") == ["vtune"]


def test_a_store_keeps_hotspots_once_the_files_are_gone(job, tmp_path):
    write_pstats(job / "rank3.pstats", work=2.0)
    expected = table("hotspots", job)
    merge_into([job], tmp_path / "first.h5", LocalEngine(1))
    shutil.rmtree(job)
    merge_into([tmp_path / "first.h5"], tmp_path / "second.h5", LocalEngine(1))
    assert rankscope.open(tmp_path / "second.h5").table("hotspots").equals(expected)


def test_sessions_of_nsys_from_different_times_are_runs_of_their_own(job):
    export = gzip.decompress((SAMPLES / "nsys" / "two_ranks.sqlite.gz").read_bytes())
    written(job / "report1.sqlite", export)
    with closing(sqlite3.connect(written(job / "report2.sqlite", export))) as later:
        later.execute("UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = utcEpochNs + 3e11")
        for (name,) in later.execute("SELECT name FROM sqlite_master").fetchall():
            columns = {row[1] for row in later.execute(f"PRAGMA table_info({name})")}
            for column in columns & {"globalTid", "globalPid"}:
                later.execute(f"UPDATE {name} SET {column} = {column} + (1000 << 24)")
        later.commit()
    Trace(0, 2).step(1, 0, 10).write(job)
    assert values(table("ranks", job), "run", "rank") == [
        ("job", 0),
        *((f"job/report{number}", rank) for number in (1, 2) for rank in (0, 1)),
    ]


def test_before_and_after_are_two_jobs_and_not_two_ranks(job):
    for name, cost in (("before", 5.0), ("after", 2.0)):
        write_pstats(job / f"{name}.prof", work=cost)
    assert totals(job) == {("job/before.prof", 0): 5, ("job/after.prof", 0): 2}


@pytest.mark.parametrize(
    ("names", "later_s", "runs"),
    [(("a", "b"), 1, 1), (("a", "b"), 3600, 2), (("train", "train_optimized"), 1, 2)],
)
def test_traces_without_ranks_are_one_job_unless_time_or_name_says_not(job, names, later_s, runs):
    for at, name in enumerate(names):
        trace, start_us = Trace(host=f"node{at}"), at * later_s * 10**6
        del trace.header["distributedInfo"]
        trace.step(1, start_us, start_us + 10).write(job, f"{name}.json")
    ranks = table("ranks", job)
    assert (len(ranks), ranks["run"].nunique()) == (2, runs)


@pytest.mark.parametrize(("names", "runs"), [(("r.1", "r.2"), 1), (("report1", "report2"), 2)])
def test_jobs_of_one_container_are_not_windows_of_one_process(job, names, runs):
    for at, name in enumerate(names):
        export = Export(start_ns=EPOCH_NS + at * 60 * 10**9)
        export.kernel("a", 1, 2).write(job / f"{name}.sqlite")
    assert values(table("ranks", job), "rank") == [0] * runs


@pytest.mark.parametrize("second", ["A100", "H100"])
def test_ranks_on_different_gpus_are_doubted(job, second):
    for rank, name in enumerate(("A100", second)):
        export = Export(f"node{rank}").add("TARGET_INFO_GPU", id=0, name=name)
        export.kernel("a", 1, 2).write(job / f"rank{rank}.sqlite")
    assert ("mixed_gpus" in note_codes(job)) == (second == "H100")


@pytest.mark.parametrize(
    ("names", "hosts", "runs"), [("a b", "xx", 1), ("a b", "xy", 2), ("old new", "xx", 2)]
)
def test_the_same_pid_does_not_make_two_jobs_one(job, names, hosts, runs):
    for at, (name, host) in enumerate(zip(names.split(), hosts, strict=True)):
        Trace(host=host).step(1, 100 * at, 100 * at + 10).write(job, f"{name}.json")
    for sources in ([job], sorted(job.iterdir())):
        assert len(table("runs", *sources)) == runs


def test_a_run_that_started_more_ranks_than_planned_is_described_by_those(tmp_path):
    write_campaign(tmp_path, {"r": {"steps_ms": [[100] * 5] * 2}})
    path = tmp_path / "runs" / "r" / "run.json"
    failed = {"ranks": 1, "state": "failed", "cause": "world_size"}
    path.write_text(json.dumps(json.loads(path.read_text()) | failed))
    assert values(table("runs", tmp_path), "ranks", "state") == [(2, "failed")]
