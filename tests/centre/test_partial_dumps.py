"""Dumps in JSON, without jobs, without ids, and with CPU times that mislead."""

import gzip
import json
from pathlib import Path

import pytest

from rankscope._pipeline.accounting.dumps import read_dumps
from rankscope.errors import RankscopeError
from tests.centre.dumps import COLUMNS, job, run, step, table, text, write

RECORDED = Path(__file__).parents[1] / "fixtures" / "sacct"
"""The same jobs on two versions of Slurm: an array, and a requeued, suspended and mixed one."""


def recorded(name):
    return json.loads(gzip.decompress((RECORDED / f"{name}.json.gz").read_bytes()))


def jobs_in(*dumps):
    rows = table(*(f"--sacct={dump}" for dump in dumps), "--by=job")
    return sorted(rows, key=lambda row: (row["job_id"], row["start"]))


def as_the_text(version):
    """CPU times are cut to the millisecond, in the text after their sum and in JSON before it."""
    rows = jobs_in(RECORDED / f"{version}.txt.gz")
    return [
        row | {"cpu_efficiency": pytest.approx(row["cpu_efficiency"], abs=1e-3)} for row in rows
    ]


@pytest.mark.parametrize("name", ["22.05", "24.11-v40", "24.11-v42"])
def test_json_gives_what_the_text_of_the_same_jobs_gives(name):
    dump, twin = RECORDED / f"{name}.json.gz", RECORDED / f"{name[:5]}.txt.gz"
    found = jobs_in(dump)
    assert found == as_the_text(name[:5]) == jobs_in(dump, twin)
    assert [row["job_id"] for row in found] == ["1", "2", "3_0", "3_1", "5", "5", "6", "7+0", "7+1"]
    assert found[0]["cpu_efficiency"] > 0.1


def test_the_wrong_start_of_21_08_and_the_step_ids_of_23_02(tmp_path, monkeypatch):
    expected = as_the_text("22.05")
    monkeypatch.setattr("rankscope._pipeline.accounting.dumps._BLOCK_BYTES", 50)
    dump = recorded("22.05")
    for one in dump["jobs"]:
        one["time"]["start"] = one["time"]["eligible"]
        for each in one["steps"]:
            each["step"]["id"] = {"job_id": one["job_id"], "step_id": str(each["step"]["id"])}
    (tmp_path / "dump").write_text(json.dumps(dump) * 2)
    assert jobs_in(tmp_path / "dump") == expected


def test_json_has_the_use_of_gpus_and_tasks_that_never_started(tmp_path):
    one, held = (recorded("24.11-v42")["jobs"][0] for _ in range(2))
    one["tres"]["allocated"].append({"type": "gres", "name": "gpu", "count": 2})
    one["time"]["elapsed"] = one["steps"][0]["time"]["elapsed"] = 600
    usage = {"type": "gres", "name": "gpuutil", "count": 50}
    one["steps"] = one["steps"][:1]
    one["steps"][0]["tres"]["requested"]["total"].append(usage)
    held |= {"job_id": 40, "array": {"job_id": 40, "task": "0x17"}, "steps": []}
    held["time"] |= {"start": 0xFFFFFFFE, "elapsed": 0}
    held["state"]["current"] = ["CANCELLED"]
    (tmp_path / "dump").write_text(json.dumps([one, held]))
    first, second = table("--sacct", tmp_path / "dump", "--by=job")
    assert first["gpu_utilisation"] == 0.25
    assert (second["job_id"], second["start"], second["cpu_hours"]) == ("40_[0-2,4]", None, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(recorded("22.05"))[:-900], "cut short"),
        ('{"jobs": [], "errors": [{"error": "Connection refused"}]}', "listed errors"),
        ('{"jobs": [{"job_id": 1, "job_state": ["RUNNING"]}]}', "not as sacct lists them"),
        ('{"nodes": []}', "without a list of `jobs`"),
    ],
    ids=lambda value: value if len(value) < 25 else "",
)
def test_other_json_is_refused(tmp_path, content, cause):
    (tmp_path / "dump").write_text(content)
    with pytest.raises(RankscopeError, match=f"dump: .*{cause}"):
        read_dumps([tmp_path / "dump"])


def test_jobs_are_rebuilt_from_their_steps(tmp_path):
    wide = job(1, hours=3, nodes=2, cpus=8, gpus=4)
    first, again = job(2, hours=2, State="CANCELLED"), job(2, 5, 1)
    batch = step(job(1, hours=3, gpus=2), "batch", State="FAILED")
    steps = [batch, step(wide, "extern"), step(wide, 0, TotalCPU="12:00:00")]
    steps += [step(first, "batch"), step(again, "batch")]
    dump = write(tmp_path, steps)
    names = ("jobs", "attempts", "cpu_hours", "gpu_hours", "failed_gpu_hours", "cpu_efficiency")
    assert [table("--sacct", dump)[0][name] for name in names] == [2, 3, 36, 12, 12, 0.5]
    assert "lists only steps" in run("allocation", "--sacct", dump).stderr
    jobs = write(tmp_path, [wide, first, again], name="jobs")
    (row,) = table("--sacct", dump, "--sacct", jobs)
    assert [row[name] for name in names] == [2, 3, 36, 12, 0, 0.5]


@pytest.mark.parametrize("lacking", [[], ["User", "Partition", "Timelimit"]])
def test_without_ids_steps_follow_their_job_and_twins_stay_two(tmp_path, lacking):
    one = job(1, hours=2, gpus=2)
    rows = [one, step(one, "batch", NTasks=1), step(one, 0, NTasks=2, MaxRSS="1G")]
    columns = [name for name in COLUMNS[2:] if name not in lacking]
    dump = write(tmp_path, [*rows, job(2, 5, gpus=1), job(3, 5, gpus=1)], columns)
    for dumps in (["--sacct", dump], ["--sacct", dump] * 2):
        (row,) = table(*dumps)
        assert (row["jobs"], row["gpu_hours"], row["memory_efficiency"]) == (3, 6, 0.25)
    assert [row["job_id"] for row in jobs_in(dump)] == ["line 2", "line 5", "line 6"]


def test_without_ids_steps_that_look_like_jobs_are_refused(tmp_path):
    rows = [job(1), step(job(1), "batch", JobName="batch"), step(job(1), 0)]
    (tmp_path / "dump").write_text(text(rows, ["JobName", "Account", "Elapsed", "AllocCPUS"]))
    with pytest.raises(RankscopeError, match=r"line 3 is a step.* -X"):
        read_dumps([tmp_path / "dump"])


@pytest.mark.parametrize(("name", "is_named"), [("impossible", True), ("zero", False)])
def test_cpu_times_that_mislead(corpus, tmp_path, name, is_named):
    dump = corpus / "misleading" / f"cpu_time_{name}.psv"
    assert table("--sacct", dump)[0]["cpu_efficiency"] == 0.75
    warnings = run("allocation", "--sacct", dump, "--out", tmp_path).stderr
    for told in (warnings, (tmp_path / "physics" / "index.html").read_text()):
        assert ("leaves out job 2," in told) == is_named
