"""GPU hours that a dump cannot tell, and jobs that it lists more than once."""

import csv

import pytest

from tests.centre.dumps import COLUMNS, job, report, run, table, text, write

TIMELESS = ["JobID", "Account", "State", "Elapsed", "AllocCPUS", "NNodes"]


def gpu_hours(*dumps):
    rows = table(*(f"--sacct={dump}" for dump in dumps))
    return {row["account"]: row["gpu_hours"] for row in rows}


def test_without_any_listed_gpu_every_figure_of_gpus_is_null(tmp_path):
    (tmp_path / "grants").write_text("physics: {gpu_hours: 100}")
    dump, out = write(tmp_path, [job(1, hours=10, State="FAILED")]), tmp_path / "out"
    done = run("allocation", "--sacct", dump, "--grants", tmp_path / "grants", "--out", out)
    tables = report(out / "physics")["tables"] | report(out)["tables"]
    for name in ("account", "accounts", "users", "partitions", "outcomes", "sizes", "jobs"):
        assert {(row["gpu_hours"], row["cpu_hours"]) for row in tables[name]} == {(None, 40)}
    assert {(row["gpu_hours"], row["grant_left"]) for row in tables["burn_down"]} == {(None, None)}
    unknown = ("failed_gpu_hours", "grant_used", "grant_share")
    assert [tables["account"][0][name] for name in unknown] == [None] * 3
    with (out / "physics" / "jobs.csv").open() as file:
        assert [(row["gpus"], row["gpu_hours"]) for row in csv.DictReader(file)] == [("", "")]
    pages = [(folder / "index.html").read_text() for folder in (out, out / "physics")]
    assert all("GPU hours are unknown" in told for told in (*pages, done.stderr))
    assert "cannot tell how much of it was used" in pages[1]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({}, 0),
        ({"Cluster": "beta"}, None),
        ({"ReqTRES": "cpu=4,gres/gpu=2"}, None),
        ({"ReqTRES": "cpu=4,gres/gpu:v100=2"}, None),
        ({"ReqTRES": "cpu=4,gres/gpu=0,gres/gpumem=1G"}, 0),
        ({"ReqTRES": "gres/gpu=2", "Timelimit": "damaged"}, None),
        ({"ReqGRES": "gpu:2"}, None),
        ({"AllocTRES": "cpu=4,gres/shard=2,node=1"}, None),
        ({"Cluster": "beta", "AllocTRES": "cpu=4,gres/gpu=0,node=1"}, 0),
    ],
)
def test_no_gpus_are_zero_only_where_slurm_would_have_listed_them(tmp_path, other, expected):
    rows = [
        job(1, gpus=2, Cluster="alpha"),
        job(3, Cluster="alpha"),
        job(2, Account="biology", Cluster="alpha") | other,
    ]
    dump = write(tmp_path, rows, [*COLUMNS, "Cluster", "ReqTRES", "ReqGRES"])
    assert gpu_hours(dump) == {"physics": 2, "biology": expected}


def test_a_site_that_counts_one_type_of_gpu_does_not_tell_of_the_others(tmp_path):
    rows = [job(1, AllocTRES="cpu=4,gres/gpu:a100=2"), job(2, Account="biology")]
    assert gpu_hours(write(tmp_path, rows)) == {"physics": 2, "biology": None}


@pytest.mark.parametrize(("partition", "expected"), [("main", 0), ("gpu-long", None)])
def test_a_dump_may_be_from_before_gpus_were_counted(tmp_path, partition, expected):
    earlier = write(tmp_path, [job(1, Account="biology", Partition=partition)], name="earlier")
    later = write(tmp_path, [job(2, 900, gpus=2)])
    assert gpu_hours(earlier, later) == {"physics": 2, "biology": expected}


def attempts(*ends):
    """Of job 7, as (state, hours)."""
    return [job(7, 10 * at, hours, State=state) for at, (state, hours) in enumerate(ends)]


DONE, AGAIN, LOST, RUNS = ("COMPLETED", 3), ("REQUEUED", 2), ("NODE_FAIL", 2), ("RUNNING", 1)


@pytest.mark.parametrize("columns", [TIMELESS, COLUMNS], ids=["without times", "with times"])
@pytest.mark.parametrize("joint", ["header", "blank line and header", "nothing", "two files"])
@pytest.mark.parametrize(
    ("january", "february", "expected"),
    [
        ([DONE], [DONE], (1, 3)),
        ([LOST], [LOST], (1, 2)),
        ([RUNS], [DONE], (1, 3)),
        ([AGAIN, AGAIN, DONE], [AGAIN, AGAIN, DONE], (3, 7)),
        ([LOST, LOST, RUNS], [LOST, LOST, DONE], (3, 7)),
        ([AGAIN, RUNS], [AGAIN, AGAIN, DONE], (3, 7)),
    ],
)
def test_a_job_listed_twice_counts_once_with_all_its_attempts(
    tmp_path, january, february, expected, joint, columns
):
    first, second = (text(attempts(*ends), columns) for ends in (january, february))
    dumps = {
        "header": [first + second],
        "blank line and header": [f"{first}\n{second}"],
        "nothing": [first + second.partition("\n")[2]],
        "two files": [first, second],
    }[joint]
    for at, content in enumerate(dumps):
        (tmp_path / str(at)).write_text(content)
    (row,) = table(*(f"--sacct={tmp_path / str(at)}" for at in range(len(dumps))))
    assert (row["jobs"], row["attempts"], row["node_hours"]) == (1, *expected)


def test_a_header_tells_that_a_requeued_attempt_is_listed_again(tmp_path):
    dump = tmp_path / "dump"
    dump.write_text(text(attempts(AGAIN), TIMELESS) + text(attempts(AGAIN, DONE), TIMELESS))
    assert table("--sacct", dump)[0]["node_hours"] == 5


def test_tasks_whose_ids_are_cut_alike_count_each_and_once(tmp_path):
    (tmp_path / "dump").write_text(text([job("12345678_10+")] * 3, TIMELESS) * 2)
    assert table("--sacct", tmp_path / "dump")[0]["node_hours"] == 3
